"""The private Ray that a study starts before it knows its data."""

import sys

import pytest

from study.core.plan import Resources
from study.host import allocation
from study.scheduling.local import Needs
from tests.processes import Family, private_environment

PROGRAM = """
import os, time
from dataclasses import replace

import psutil
import ray
from ray import tune

from study.core.plan import Resources
from study.scheduling import local, private_ray

def raylets():
    return [each for each in psutil.Process().children() if each.name() == "raylet"]

guess = local.Needs(resources=Resources(), trainings=1, data_bytes=2**20)
with local.LocalRay() as own:
    own.start(guess)
    first = raylets()
    own.start(replace(guess, data_bytes=1000))
    assert raylets() == first
    own.start(replace(guess, data_bytes=2**29))
    [raylet] = raylets()
    assert [raylet] != first and ray.cluster_resources()["object_store_memory"] > 2**29
    while not (ready := [each.pid for each in raylet.children() if each.name() == "ray::IDLE"]):
        pass
    if ray.__version__ >= "2.55":  # as Tune does, a moment before it asks for a worker
        (group := ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])).wait()
        time.sleep(3)
        ray.util.remove_placement_group(group)
    with private_ray.tune_takes_ready_workers():
        where = tune.RunConfig(storage_path=os.getcwd(), verbose=0)
        [result] = tune.Tuner(lambda _: {"worker": os.getpid()}, run_config=where).fit()
    [pid] = ready
    has_torch = any("libtorch" in each.path for each in psutil.Process(pid).memory_maps())
    assert (pid == result.metrics["worker"]) == has_torch == (ray.__version__ >= "2.55")
assert not ray.is_initialized() and not raylets()
"""
SLOW_AGENTS = """
import pathlib, sys, time

if any(word.endswith(("agent.py", "agent/main.py")) for word in sys.orig_argv):
    with open("held", "a") as held:
        held.write("x")
    while pathlib.Path("held").exists():
        time.sleep(0.1)
"""
WITH_SLOW_AGENTS = """
import os, pathlib, time
import ray
from study.scheduling import private_ray

with private_ray.started(num_cpus=1):
    read, held = ray.remote(lambda: os.getenv("GIVEN")), pathlib.Path("held")
    assert ray.get(read.remote()) is None
    while not (held.exists() and held.read_text() == "xx"):
        time.sleep(0.1)
    held.unlink()
    assert ray.get(read.options(runtime_env={"env_vars": {"GIVEN": "yes"}}).remote()) == "yes"
"""


@pytest.mark.parametrize(
    ("cpu", "gpu", "gpus", "slots"), [(1, None, 0, 64), (1, None, 2, 2), (1, 0.25, 1, 4), (8, 0, 4, 8), (1, 1, 0, 0)]
)
def test_as_many_workers_get_ready_as_can_train_at_once(monkeypatch, cpu, gpu, gpus, slots):
    monkeypatch.setattr(allocation, "cores", lambda: 64)
    assert Needs(resources=Resources(cpu=cpu, gpu=gpu), trainings=100, gpus=gpus).slots == slots


@pytest.mark.slow
@pytest.mark.services
@pytest.mark.skipif(sys.platform != "linux", reason="reads which libraries a process has loaded")
def test_a_small_guess_starts_again_and_a_worker_imports_torch_only_if_tune_will_take_it(tmp_path):
    command = [sys.executable, "-c", PROGRAM]
    with Family(command, private_environment(tmp_path / "home"), tmp_path / "log", cwd=tmp_path) as program:
        assert program.wait() == 0, program.output


@pytest.mark.services
def test_ray_starts_without_waiting_for_its_agents_and_finds_them_later(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SLOW_AGENTS)
    environment = private_environment(tmp_path / "home") | {"PYTHONPATH": str(tmp_path)}
    with Family([sys.executable, "-c", WITH_SLOW_AGENTS], environment, tmp_path / "log", cwd=tmp_path) as program:
        assert program.wait() == 0, program.output
