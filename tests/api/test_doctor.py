"""`study doctor` on this machine. A cluster's nodes are examined in tests/cluster."""

import json
from dataclasses import replace

import pytest
import torch

from study.checks import doctor
from study.core.specification import Component
from study.learners import machine
from study.learners.fast import mlp, paths
from tests.learners.conftest import replayed  # noqa: F401

SMALL = replace(doctor.WORK[0], name="small", model=Component("mlp", {"hidden": [8]}), methods=2)
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="names the paths of a CPU")


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(doctor, "WORK", (SMALL,))
    monkeypatch.setattr(doctor, "_SECONDS_TIMED", 0)


def statuses(ended):
    return {row["path"]: row["status"] for row in json.loads(ended.out)["checks"]}


def test_every_path_that_would_be_taken_is_checked_and_timed(command):
    ended = command("doctor", "--format", "json")
    chosen, found = paths.choose(SMALL.specifications(1)[0], torch.device("cpu")), json.loads(ended.out)
    assert (ended.code, statuses(ended), found["problems"]) == (0, dict.fromkeys(chosen, "ok"), [])
    assert (found["nodes"][0]["device"], found["nodes"][0]["torch"]) == ("cpu", torch.__version__)
    assert found["rates"][0]["examples_per_second"] > 0


@pytest.mark.parametrize("path", ["direct", "folded"])
def test_a_path_that_is_wrong_is_named_and_its_cure_works(command, monkeypatch, path):
    backward, folded = mlp.Direct.backward, mlp.folded

    def with_rolled_labels(self, batch):
        return backward(self, batch._replace(labels=batch.labels.roll(1)))

    if path == "direct":
        monkeypatch.setattr(mlp.Direct, "backward", with_rolled_labels)
    else:
        monkeypatch.setattr(mlp, "folded", lambda *given: lambda x: 2 * folded(*given)(x))
    ended = command("doctor", "--format", "json")
    assert (ended.code, [name for name, status in statuses(ended).items() if status != "ok"]) == (1, [path])
    assert f"set RISKSWEEP_SKIP_PATHS={path}" in ended.out
    monkeypatch.setenv("RISKSWEEP_SKIP_PATHS", path)
    ended = command("doctor")
    assert (ended.code, "skipped_paths" in ended.out, "No problem was found." in ended.out) == (0, True, True)


def test_a_gpus_paths_are_checked_and_timed_on_a_full_stack(command, monkeypatch, replayed):  # noqa: F811
    choose = paths.choose
    monkeypatch.setattr(paths, "choose", lambda specification, _: choose(specification, torch.device("cuda")))
    ended = command("doctor", "--format", "json")
    assert (ended.code, statuses(ended)) == (0, {"folded": "ok", "batched": "ok", "graph": "ok"})
    assert json.loads(ended.out)["rates"][0]["together"] == 50 and replayed


def test_what_there_was_no_time_for_is_not_called_right(command):
    ended = command("doctor", "--seconds", 0)
    assert (ended.code, "not checked: out of time" in ended.out, "raise --seconds" in ended.out) == (0, True, True)


def test_an_unusable_card_is_a_problem_and_the_cpu_is_examined(command, monkeypatch):
    monkeypatch.setattr(machine, "_is_installed", lambda: True)
    ended = command("doctor")
    assert (ended.code, "finds no GPU that it can use" in ended.out, " ok " in ended.out) == (1, True, True)


@pytest.mark.parametrize("wrong", [("--seconds", "nan"), ("--seconds", -1), ("--address", "http://127.0.0.1:1")])
def test_bad_input_is_refused(command, wrong):
    ended = command("doctor", *wrong)
    assert (ended.code, ended.out, "Checking" in ended.err) == (2, "", False)


def test_a_launch_names_its_device_and_a_card_that_cannot_be_used(command, tmp_path, monkeypatch):
    from study.scheduling import cluster

    def stop(*_):
        raise KeyboardInterrupt

    def launch(gpu):
        return command("run", "demo", "--dir", tmp_path, "--set", "seeds=1", "--set", f"resources.gpu={gpu}")

    monkeypatch.setattr(cluster, "connected", stop)
    monkeypatch.setattr(cluster.ray, "is_initialized", lambda: False)
    monkeypatch.setattr(machine, "usable_gpus", lambda **_: (["H100", "H100"], None))
    assert ", on 2 × H100\n" in launch("auto").err
    monkeypatch.setattr(machine, "usable_gpus", lambda **_: ([], "torch cannot run a kernel on V100"))
    said = launch("auto").err
    assert ", on the CPU, " in said and "warning: A GPU is left idle, because torch cannot run" in said
    ended = launch(1)
    assert (ended.code, "asks for 1 GPU, but torch cannot run a kernel on V100" in ended.err) == (2, True)
