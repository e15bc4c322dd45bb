"""The product takes only what it was given, and leaves its host's process as it found it."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.environments import ROOT, borrowing
from tests.faulty import study_with
from tests.processes import Family, private_environment
from tests.stored import results

# It has imported neither Ray nor torch, so Ray starts while the study is planned.
PLAIN_PROGRAM = """
import faulthandler, json, os, resource, signal, sys

import study

def settings():
    signals = {f"signal {number}": signal.getsignal(number) for number in signal.valid_signals()}
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    return {**os.environ, **signals, "folder": os.getcwd(), "files": limit, "faults": faulthandler.is_enabled()}

resource.setrlimit(resource.RLIMIT_NOFILE, (1000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
before = settings()
study.run("study.yaml", "new", progress=False)
after = settings()
with open("changes.json", "w") as file:
    json.dump([key for key in before | after if before.get(key) != after.get(key)], file)
"""
SET_BY_IMPORTS = {"RAY_CLIENT_MODE", "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK", "TORCHINDUCTOR_CACHE_DIR"}


def lone_raylet(program):
    """A raylet's fork has its title for a moment, until it starts its own program."""
    found = program.titled("raylet/raylet ")
    return found if len(found) == 1 else []


@pytest.mark.services
@pytest.mark.skipif(sys.platform != "linux", reason="needs taskset")
@pytest.mark.slow
def test_a_wheel_under_uv_and_taskset_gets_one_worker_and_keeps_its_hosts_settings(tmp_path, folder):
    project = tmp_path / "project"
    python, uv = borrowing(project / ".venv"), pytest.importorskip("uv").find_uv_bin()
    environment = private_environment(tmp_path / "home") | {"PYTHONPATH": ""}
    install = [uv, "pip", "install", "--offline", "--no-deps", "--no-build-isolation", "--python", python, ROOT]
    subprocess.run(install, env=environment, check=True)  # builds a wheel
    (project / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    (project / "study.yaml").write_text(json.dumps(study_with(tmp_path, levels=8, epochs=1)))
    (tmp_path / "memory.log").touch()  # each training adds its process's id
    shutil.copy(ROOT / "tests" / "api" / "host_program.py", project)
    environment |= {"RAY_OVERRIDE_RESOURCES": '{"CPU": 64}', "RAY_AUTH_MODE": "disabled"}  # as on a cluster's node
    one_core = ["taskset", "--cpu-list", max(os.sched_getaffinity(0))]
    command = [*one_core, uv, "run", "--offline", "--no-sync", "host_program.py", folder]
    with Family(command, environment, tmp_path / "log", cwd=project) as program:
        [raylet] = program.until(lambda: lone_raylet(program))
        assert ",CPU,1," in " ".join(raylet.cmdline())
        assert raylet.environ()["RAY_AUTH_MODE"] == "token"
        assert program.wait() == 0, program.output
    assert len(results(folder)) == 8
    found = json.loads((project / "changes.json").read_text())
    trainers = {int(line.split()[0]) for line in (tmp_path / "memory.log").read_text().splitlines()}
    assert len(trainers - {found.pop("id")}) == 1
    assert found == {
        "changes": {"plan": [], "run": [], "select": [], "evaluate": [], "rerun": []},
        "signals": [signal.SIGTERM, signal.SIGUSR1],
    }


@pytest.mark.slow
@pytest.mark.services
@pytest.mark.skipif(sys.platform != "linux", reason="needs taskset")
def test_a_ray_that_starts_early_keeps_to_one_core_and_leaves_the_settings_too(tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps(study_with(tmp_path, levels=8, epochs=1)))
    (tmp_path / "memory.log").touch()
    environment = private_environment(tmp_path / "home") | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 64}'}
    command = ["taskset", "--cpu-list", max(os.sched_getaffinity(0)), sys.executable, "-c", PLAIN_PROGRAM]
    with Family(command, environment, tmp_path / "log", cwd=tmp_path) as program:
        [raylet] = program.until(lambda: lone_raylet(program))
        assert not (tmp_path / "new").exists()  # which is made after planning
        assert ",CPU,1," in " ".join(raylet.cmdline())
        assert "--num_prestart_python_workers=1" in raylet.cmdline()
        assert program.wait() == 0, program.output
        trainers = {int(line.split()[0]) for line in (tmp_path / "memory.log").read_text().splitlines()}
        assert len(trainers - {program.process.pid}) == 1
    assert len(results(tmp_path / "new")) == 8
    assert set(json.loads((tmp_path / "changes.json").read_text())) <= SET_BY_IMPORTS
