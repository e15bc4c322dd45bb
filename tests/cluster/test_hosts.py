"""Studies that are submitted from a laptop to a head and two workers, none of which sees the user's files.

The tests share the hosts, and run in their order: the first has no worker yet, and the last one ends the head.
"""

import contextlib
import itertools
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml
from PIL import Image

import study
from tests import in_process, searches
from tests.cluster.hosts import DASHBOARD, Hosts, starts, why_impossible
from tests.cluster.services import find
from tests.processes import BIN

pytestmark = [pytest.mark.slow, pytest.mark.services]
WORKERS = ("steady", "flaky")
SMALL = {"model": "linear", "seeds": 2, "epochs": 2, "methods": {"mean": {}}}
SEARCH = {
    "space": {"optimizer.lr": {"loguniform": [0.01, 1]}},
    "draws": 4,
    "halving": {"first_epochs": 2, "factor": 2},
    "confirm": 1,
}
DATA_FUNCTIONS = """
from pathlib import Path

from torchvision import transforms
from torchvision.datasets import ImageFolder

def digits(degrees: float = 10):
    print("reading the digits")
    plain = transforms.Compose([transforms.Grayscale(), transforms.ToTensor()])
    moved = transforms.Compose([transforms.RandomAffine(degrees), plain])
    return {
        "train": ImageFolder("digits/train", moved),
        "train_eval": ImageFolder("digits/train", plain),
        "test": ImageFolder(Path(__file__).parent / "digits/test", plain),
    }
"""
# At each step a training notes its host and its raylet, and waits while there is a file for that host and step.
GATED = """
import os, platform, time
from pathlib import Path

import torch

import criteria

__files__ = []

class Gated(criteria.Criterion):
    def __init__(self, gates: str, beta: float):
        super().__init__()
        self.gates, self.cvar = Path(gates), criteria.create("cvar", beta=beta)
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, losses):
        self.steps += 1
        (self.gates / f"{platform.node()}-{os.environ.get('RAY_RAYLET_PID')}-{int(self.steps)}").touch()
        while (self.gates / f"hold-{platform.node()}-{int(self.steps)}").exists():
            time.sleep(0.1)
        return self.cvar(losses)
"""


@pytest.fixture(scope="module")
def hosts():
    if reason := why_impossible():
        pytest.skip(reason)
    with contextlib.ExitStack() as stack:
        hosts = Hosts(stack)
        head = hosts.ray_node("head")
        head.until(lambda: starts(head))
        yield hosts


@pytest.fixture(scope="module")
def workers(hosts):
    """By host, its `ray-node`. One of them starts as slowly as on a busy machine."""
    (hosts.temporary("steady") / "busy").touch()
    nodes = {name: hosts.ray_node(name) for name in WORKERS}
    for node in nodes.values():
        node.until(lambda node=node: starts(node))
    return nodes


def images(folder, seed):
    rng = np.random.default_rng(seed)
    for split, count in (("train", 15), ("test", 5)):
        for label in (0, 1):
            (folder / split / str(label)).mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(60 * label, 190 + 60 * label, (8, 8), np.uint8)
                Image.fromarray(pixels).save(folder / split / str(label) / f"{number}.png")
    return folder


def written(folder, name, **keys):
    (folder / name).write_text(yaml.safe_dump(keys, sort_keys=False))
    return folder / name


def submitted(hosts, *arguments):
    """The words that name the job, and a command that follows it."""
    ended = hosts.study("submit", *arguments, "--address", DASHBOARD)
    assert ended.returncode == 0, ended.stderr
    job = [ended.stdout.strip(), "--address", DASHBOARD]
    return job, hosts.start("laptop", BIN / "study", "job", "follow", *job)


def gated(hosts, name, **keys):
    """A study file, and the folder of its gates. Each worker's are shut in the first and in the second epoch."""
    (gates := hosts.shared / f"{name}-gates").mkdir()
    for host, step in itertools.product(WORKERS, (5, 8)):  # an epoch has six
        (gates / f"hold-{host}-{step}").touch()
    (hosts.files / "gated.py").write_text(GATED)
    criterion = {"criterion": "./gated.py:Gated", "gates": str(gates)}
    methods = {"mild": criterion | {"beta": 0.1}, "steep": criterion | {"beta": 0.8}}
    keys = SMALL | {"dataset": "digits", "epochs": 4, "checkpoint": {"seconds": 0}, "methods": methods} | keys
    return written(hosts.files, f"{name}.yaml", **keys), gates


def test_a_cluster_without_workers_says_so(hosts):
    written(hosts.temporary("head"), "early.yaml", dataset="digits", **SMALL)
    ended = hosts.run("head", BIN / "study", "run", "early.yaml", "--address", "auto")
    assert (ended.returncode, "error: no worker has joined the cluster yet" in ended.stderr) == (2, True), ended.stderr


def test_a_node_starts_at_its_first_try_on_a_busy_machine(hosts, workers):
    workers["steady"].until(lambda: not (hosts.temporary("steady") / "busy").exists())
    assert re.match(r"ray-node: steady is ready", workers["steady"].output), workers["steady"].output


def test_data_that_streams_trains_on_the_workers_and_is_sent_unless_they_have_it(hosts, workers, tmp_path):
    project = hosts.files / "project"
    images(project / "photos", 1), images(project / "digits", 2)
    (project / "mine.py").write_text(DATA_FUNCTIONS)
    tasks = [
        {"name": "sent", "dataset": {"path": "photos", "stream": True}},
        {"name": "shared", "dataset": {"path": str(images(hosts.shared / "scans", 3)), "stream": True}},
        {"name": "function", "dataset": "./mine.py:digits"},
    ]
    file, out = written(project, "images.yaml", tasks=tasks, **SMALL), hosts.shared / "images"
    ended = hosts.study("submit", "project/images.yaml", "--dir", out, "--address", DASHBOARD, "--follow")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert ("reading the digits" in ended.stderr, "reading the digits" in ended.stdout) == (True, False)
    uploads = hosts.temporary("head").glob("ray-node.*/session_2*/runtime_resources/working_dir_files/*")
    assert {image.parents[2].name for each in uploads for image in each.rglob("*.png")} == {"photos", "digits"}
    in_process.train(file, tmp_path / "local")
    assert searches.tables(out) == searches.tables(tmp_path / "local")
    assert set(study.load(out).trials()["status"]) == {"complete"}


def test_data_that_only_the_head_has_is_refused_before_training(hosts, workers):
    images(hosts.temporary("head") / "own", 4)
    written(hosts.files, "lacking.yaml", dataset={"path": "/tmp/own", "stream": True}, **SMALL)
    out = hosts.shared / "lacking"
    ended = hosts.study("submit", "lacking.yaml", "--dir", out, "--address", DASHBOARD, "--follow")
    assert re.search(r"error: the node (steady|flaky) cannot read the data.* /tmp/own/", ended.stdout), ended.stdout
    assert (ended.returncode, out.exists()) == (1, False)


@pytest.mark.skipif(not find("weed"), reason="needs SeaweedFS, which .ci/run installs")
def test_a_search_on_s3_with_a_worker_cut_off_and_healed_ends_as_a_local_one(hosts, workers, tmp_path):
    hosts.s3()
    file, gates = gated(hosts, "search", search=SEARCH)
    store = "s3://studies/search"
    _, follower = submitted(hosts, file.name, "--dir", store, "--tracking-uri", "sqlite:////tmp/mlflow.db")

    def raylets(host):
        """Those that have trained there."""
        return {mark.name.split("-")[1] for mark in gates.glob(f"{host}-*")}

    follower.until(lambda: all(any(gates.glob(f"{host}-*-5")) for host in WORKERS))
    before = raylets("flaky")
    hosts.cut_off("flaky")
    (gates / "hold-flaky-5").unlink()  # it ends its epoch, and tries to store it
    follower.until(lambda: "The node flaky was lost" in follower.output)
    hosts.heal("flaky")
    follower.until(lambda: raylets("flaky") > before)  # it is back, and has work
    for gate in gates.glob("hold-*"):
        gate.unlink()
    in_process.train(file, tmp_path / "local")
    assert follower.wait() == 0, follower.output
    assert "flaky is back in the cluster" in workers["flaky"].output

    program = f"import json; from tests import searches; print(json.dumps(searches.tables({store!r})))"
    read = hosts.run("laptop", sys.executable, "-c", program)
    assert read.returncode == 0, read.stderr
    assert json.loads(read.stdout) == searches.tables(tmp_path / "local")


def test_no_command_waits_for_ever_for_a_head_that_has_lost_power(hosts, workers):
    file, _ = gated(hosts, "last")
    job, follower = submitted(hosts, file.name, "--dir", hosts.shared / "last")
    follower.until(lambda: follower.output)
    hosts.power_off("head")
    with ThreadPoolExecutor() as pool:
        asked = list(pool.map(lambda verb: hosts.study("job", verb, *job), ("status", "stop")))
    for code, said in [(follower.wait(), follower.output), *((each.returncode, each.stderr) for each in asked)]:
        assert (code, "does not answer" in said, "submit the study again" in said) == (1, True, True), said
    assert all(node.process.poll() is None for node in workers.values())  # they wait for the head to come back
