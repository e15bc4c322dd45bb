"""Kills workers, a node, the driver and MLflow at random moments, and checks that nothing is lost or left behind.

The long form is `make chaos`. The seed fixes the kinds of fault and the waits before them.
"""

import argparse
import contextlib
import json
import os
import random
import time
from collections import Counter

import psutil

import study
from study.store.store import Store
from study.tracking import address
from tests.cluster.services import Lab
from tests.faulty import study_with
from tests.processes import BIN, free_port, healthy, wait_for
from tests.stored import assert_in_step, results, resumed

KINDS = ("kill_worker", "kill_node", "kill_driver", "kill_mlflow")
WORKER = "ray::ResourceTrainable"  # as Tune calls a trainer that asks for resources


def object_stores(processes):
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found |= {each.path for each in process.memory_maps() if "/plasma" in each.path}
    return found


class Chaos:
    def __init__(self, lab, seed):
        self.lab, self.draw, self.struck = lab, random.Random(seed), Counter()
        self.port = free_port()
        self.uri = f"http://127.0.0.1:{self.port}"
        self.slow = lab.folder / "faults" / "slow"
        file = study_with(self.slow.parent, levels=4, epochs=40, checkpoint={"seconds": 1})
        (lab.folder / "study.yaml").write_text(json.dumps(file))
        self.mlflow = self.start_mlflow()
        # With Ray's default it takes half a minute to give a node up.
        lab.head("--include-dashboard=false", RAY_health_check_period_ms="500", RAY_health_check_initial_delay_ms="0")
        self.nodes = [lab.node(), lab.node()]
        self.unbroken = results(self.study("unbroken", []))

    def start_mlflow(self):
        return self.lab.mlflow(self.port, f"sqlite:///{self.lab.folder}/mlflow.db", self.lab.folder / "artifacts")

    def start_driver(self):
        places = ["--dir", self.folder, "--address", self.lab.address, "--tracking-uri", self.uri]
        return self.lab.start([BIN / "study", "run", self.file, "--set", f"name={self.folder.name}", *places])

    def study(self, name, faults, file="study.yaml"):
        """The trials are slowed while there are faults to come. A driver that was killed is started again."""
        self.folder, self.file = self.lab.folder / name, file
        if faults:
            self.slow.write_text("0.4")
        self.drivers = [self.start_driver()]
        try:
            self.strike(faults)
            self.check_the_end()
        finally:  # or a study that failed would keep the nodes from the next
            self.slow.unlink(missing_ok=True)
            for driver in self.drivers:
                driver.kill()
        return self.folder

    def strike(self, faults):
        for kind in faults:
            # Most faults wait for training to be under way. The others meet a start-up or a recovery.
            if self.draw.random() < 0.7 or kind == "kill_worker":
                self.await_progress()
            time.sleep(self.draw.uniform(0, 2))
            getattr(self, kind)()
            self.struck[kind] += 1
        self.mlflow.until(lambda: healthy(self.port))
        self.slow.unlink(missing_ok=True)

    def check_the_end(self):
        assert self.drivers[-1].wait(600) == 0, self.drivers[-1].output
        assert "(raylet)" not in self.drivers[-1].output, self.drivers[-1].output
        assert "MLflow may lack" not in self.drivers[-1].output, self.drivers[-1].output
        assert_in_step(self.folder, self.uri)
        wait_for(lambda: not self.workers() and not any(driver.members() for driver in self.drivers), 60)

    def round(self, name, faults):
        """Returns how many attempts went on from a checkpoint."""
        assert results(self.study(name, faults)) == self.unbroken
        return resumed(self.folder)

    def run(self, kills, per_study):
        kinds = [kind for _ in range(0, kills, len(KINDS)) for kind in self.draw.sample(KINDS, len(KINDS))][:kills]
        for start in range(0, kills, per_study):
            faults = kinds[start : start + per_study]
            count = self.round(f"after-{start}", faults)
            print(f"{start + len(faults)} of {kills}: whole after {', '.join(faults)}; {count} resumed", flush=True)

    def await_progress(self):
        def written():
            return set(self.folder.glob("trainings/*/*.checkpoint.safetensors"))

        before = written()

        def is_under_way():
            """A first stage or an estimator writes its only checkpoint as it ends, and leaves nothing to resume."""
            records = [Store(self.folder).records(file.parent.name)[-1] for file in written() - before]
            return any(record.status == "running" and record.checkpoints for record in records)

        self.drivers[-1].until(is_under_way, 300)

    def workers(self):
        return [worker for node in self.nodes for worker in node.titled(WORKER)]

    def kill_worker(self):
        workers = sorted(self.drivers[-1].until(self.workers), key=lambda worker: worker.pid)
        with contextlib.suppress(psutil.NoSuchProcess):
            workers[int(self.draw.random() * len(workers))].kill()

    def kill_node(self):
        """Not the driver's own: Ray 2.53 joins it to any node with its address, and here all have that."""
        index = self.draw.randrange(2)
        if object_stores(self.nodes[index].titled("raylet/raylet ")) & object_stores(self.drivers[-1].members()):
            index = 1 - index
        self.nodes.pop(index).kill()
        self.nodes.append(self.lab.node())

    def kill_driver(self):
        """Half of the time with its writer, as when its machine is lost."""
        driver = self.drivers[-1]
        driver.members()
        driver.kill() if self.draw.random() < 0.5 else driver.process.kill()
        driver.wait()
        self.drivers.append(self.start_driver())

    def kill_mlflow(self):
        self.mlflow.kill()
        self.mlflow = self.start_mlflow()

    def freeze_mlflow(self):
        """From a moment of training until every trial has ended."""
        self.mlflow.until(lambda: healthy(self.port))
        self.await_progress()
        frozen = self.mlflow.members()
        for process in frozen:
            process.suspend()
        self.slow.unlink()
        self.drivers[-1].until(lambda: study.load(self.folder).status().counts["complete"] == len(self.unbroken))
        for process in frozen:
            process.resume()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--per-study", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    os.environ.update(address.environment())
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        chaos = Chaos(Lab(stack), options.seed)
        chaos.run(options.kills, options.per_study)
        print(dict(chaos.struck))
