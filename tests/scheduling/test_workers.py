"""Workers that are killed, crash or raise, under real Ray Tune."""

import collections
import contextlib
import json
import os
import subprocess
from dataclasses import replace

import pytest
import ray

import study
from study.core.plan import Goal
from study.core.records import Record, Saved
from study.execution import packs, worker
from study.scheduling import nodes
from study.store.store import Store
from tests import faulty
from tests.faulty import study_with
from tests.in_process import train
from tests.stored import assert_in_step, mlflow_runs, records, results

pytestmark = pytest.mark.usefixtures("shared_ray")


def attempts_by_level(folder):
    return [records(folder)[trial.training] for trial in Store(folder).plan().trials]


@pytest.mark.slow
def test_a_group_study_that_is_killed_in_the_middle_of_an_epoch_ends_as_an_unbroken_one(folder, tmp_path):
    methods = {"group_dro": {"step": 0.5, "balance": "groups"}, "vrex": {"penalty": 10, "warmup": 3}}
    for name, method in methods.items():
        method |= {"loss": f"{faulty.__file__}:killing_loss", "loss.countdown": str(tmp_path / name)}
        (tmp_path / name).write_text("20")  # an epoch has six steps, and an evaluation two calls
    grouped = {"dataset": {"name": "digits", "group": "class"}, "metrics": ["worst_group_acc"], "epochs": 5}
    file = study_with(tmp_path, levels=0, methods=methods, **grouped)
    done = study.run(file, folder, progress=False)
    for killed, resumed in attempts_by_level(folder):
        assert (killed["status"], killed["history"]["epoch"], resumed["status"]) == ("running", [0, 1, 2], "complete")
        assert resumed["history"]["time"][:3] == killed["history"]["time"]
    assert results(folder) == results(train(file, tmp_path / "unbroken").location)
    assert done.groups().equals(study.load(tmp_path / "unbroken").groups())


@pytest.mark.slow
def test_faults_touch_no_other_trial_and_the_study_ends_as_an_unbroken_one(folder, tmp_path, command):
    faults = tmp_path / "faults"
    file = tmp_path / "study.yaml"
    file.write_text(json.dumps(study_with(faults, levels=18)))
    study.run(file, tmp_path / "unbroken", progress=False)
    # All three are in the first pack or the second, and strike in epoch 2.
    for name in ("kill-0", "raise-1", "crash-3"):
        (faults / name).write_text("9")

    ended = command("run", file, "--dir", folder)
    assert (ended.code, "1 trial failed: ArithmeticError: the plugin's own fault" in ended.err) == (1, True)
    assert "Traceback" not in ended.err
    status = study.load(folder).status()
    assert (status.counts["complete"], status.counts["failed"]) == (16, 2)
    raised, crashed = status.failures.to_dict("records")
    assert 'raise ArithmeticError("the plugin\'s own fault")' in raised["traceback"]
    assert "its worker died 3 times" in crashed["cause"]
    assert "the plugin's own fault" in command("status", folder).out
    assert mlflow_runs(folder, "faulty")[1][raised["trial_id"]].info.status == "FAILED"
    killed, raising, innocent, _, *others = attempts_by_level(folder)
    assert [attempt["status"] for attempt in killed] == ["running", "complete"]
    assert killed[1]["history"]["time"][:2] == killed[0]["history"]["time"]  # it went on from epoch 1
    assert [attempt["status"] for attempt in raising] == ["failed"] * 3
    assert {len(attempts) for attempts in (innocent, *others)} == {1}

    for path in faults.iterdir():
        path.unlink()
    assert command("run", file, "--dir", folder).code == 0
    assert results(folder) == results(tmp_path / "unbroken")
    assert_in_step(folder)
    assert "cause" not in mlflow_runs(folder, "faulty")[1][raised["trial_id"]].data.tags
    assert command("rerun", folder, raised["trial_id"]).code == 2
    assert command("rerun", folder, raised["trial_id"], "--trust-code").code == 0


def test_a_crash_counts_against_a_trial_only_if_its_node_lives_and_it_saved_nothing():
    launch = packs.Launch(store="", token="ours", goal=Goal(epochs=1), threads=1, checkpoint_seconds=60)
    living = {"node": ray.nodes()[0]["NodeID"]}
    crash = Record(attempt="1", launch="ours", status="running", started=0, updated=0, environment=living)
    forgiven = [
        replace(crash, environment={"node": ray.NodeID.from_random().hex()}),
        replace(crash, checkpoints=(Saved(file="", epoch=1, checksum=0),)),
        replace(crash, launch="an earlier one"),
    ]
    node = packs.Node(id="", gpus=0, examples=None, living_nodes=nodes.living)
    assert [worker.count_failures([each] * 3, launch, node) for each in (crash, *forgiven)] == [3, 0, 0, 0]


@pytest.mark.slow
def test_a_reused_workers_memory_stays_flat(folder, tmp_path):
    # A training holds 4 MB of weights, gradients and momentum, so twenty that leaked would show.
    file = study_with(tmp_path, levels=56, epochs=1, model={"hidden": 4000})
    (tmp_path / "memory.log").touch()
    study.run(file, folder, progress=False)
    by_worker = collections.defaultdict(list)
    for line in (tmp_path / "memory.log").read_text().splitlines():
        by_worker[line.split()[0]].append(int(line.split()[1]))
    assert len(by_worker) <= 2
    sizes = max(by_worker.values(), key=len)
    assert len(sizes) >= 28
    assert min(sizes[-5:]) - max(sizes[:8]) < 25e6


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_the_study_goes_on_once_there_is_room(tmp_path, folder, command):
    disk = tmp_path / "disk"
    disk.mkdir()
    if (
        os.geteuid() != 0
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200k", "tmpfs", disk], check=False).returncode
    ):
        pytest.skip("a small disk cannot be mounted here")
    try:
        (tmp_path / "study.yaml").write_text(json.dumps(study_with(tmp_path / "faults", levels=12)))
        uri = f"sqlite:///{folder}/mlflow.db"
        arguments = ["run", tmp_path / "study.yaml", "--dir", disk, "--tracking-uri", uri]
        ended = command(*arguments)
        assert (ended.code, f"the disk of {disk} is full" in ended.err) == (1, True)
        assert study.load(disk).status().counts["failed"] == 0
        subprocess.run(["mount", "-o", "remount,size=10m", disk], check=True)
        assert command(*arguments).code == 0
        assert_in_step(disk, uri)
        assert all(study.load(disk).rerun(trial_id, trust_code=True).identical for trial_id in results(disk))
        with contextlib.suppress(OSError), (disk / "the-rest").open("wb", buffering=0) as rest:
            while rest.write(bytes(4096)):
                pass
        assert study.load(disk).prune("none") > 0
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
