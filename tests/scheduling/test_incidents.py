"""Parts of a real Ray die, and a cluster refuses a study."""

import contextlib
import json
import sys
from types import SimpleNamespace

import pytest
import ray

from study.scheduling import incidents
from tests.cluster.services import Lab
from tests.faulty import study_with
from tests.processes import BIN, Family, private_environment
from tests.stored import records


def said(driver):
    after_start = driver.output.partition("1 to train")[2].splitlines()[1:]
    others = ("MLflow", "The cluster has", "metrics exporter agent")  # Ray 2.53 misses that agent after half a minute
    return [line for line in after_start if line[3:4] != "%" and not any(words in line for words in others)]


@pytest.mark.services
@pytest.mark.skipif(sys.platform != "linux", reason="Ray watches memory on Linux alone")
def test_a_worker_killed_for_memory_and_a_dead_raylet_are_one_line_each(tmp_path, folder):
    (tmp_path / "study.yaml").write_text(json.dumps(study_with(tmp_path / "faults", levels=1, epochs=1000)))
    (tmp_path / "faults" / "slow").touch()
    # Ray kills its workers when this share of the memory is in use, which is always.
    environment = private_environment(tmp_path / "home") | {"RAY_memory_usage_threshold": "0.001"}
    command = [BIN / "study", "run", "study.yaml", "--dir", folder]
    with Family(command, environment, tmp_path / "log", cwd=tmp_path) as driver:
        driver.until(lambda: "Ray killed a worker" in driver.output)
        [raylet] = driver.titled("raylet/raylet ")
        raylet.kill()
        assert driver.wait() == 1
    assert len(said(driver)) == 2, driver.output
    memory, died = said(driver)
    assert memory.startswith("warning: Ray killed a worker because its node was short of memory (")
    assert died.startswith("error: Ray's raylet on this machine died")
    assert "raise resources.cpu" in memory and "run the same command again" in died


@pytest.mark.services
@pytest.mark.slow
@pytest.mark.parametrize("whose", ["its own", "a cluster's"])
def test_a_dead_head_is_one_line(tmp_path, folder, whose):
    (tmp_path / "study.yaml").write_text(json.dumps(study_with(tmp_path / "faults", levels=1, epochs=1000)))
    (tmp_path / "faults" / "slow").touch()
    command = [BIN / "study", "run", tmp_path / "study.yaml", "--dir", folder]
    with contextlib.ExitStack() as stack:
        lab = Lab(stack)
        if whose == "its own":
            head = driver = lab.start(command)
            words = "Ray's control server (GCS) on this machine died"
        else:
            head = lab.head("--num-cpus=1", "--include-dashboard=false")
            driver, words = lab.start([*command, "--address", lab.address]), f"Ray's head at {lab.address} is gone"
        driver.until(lambda: records(folder))
        [server] = head.titled("gcs/gcs_server")
        server.kill()
        assert driver.wait() == 1
        assert len(said(driver)) == 1, driver.output  # if Ray had ended the process, it would have said so
        assert said(driver)[0].startswith(f"error: {words}") and "run the same command again" in said(driver)[0]


@pytest.mark.services
@pytest.mark.skipif(ray.__version__ >= "2.61", reason="for an older Ray, as in make oldest")
def test_a_token_is_refused_where_the_cluster_has_none():
    with contextlib.ExitStack() as stack:
        lab = Lab(stack)
        lab.head("--num-cpus=1", "--include-dashboard=false", RAY_AUTH_MODE="disabled")
        ended = lab.study("run", "demo", "--address", lab.address)
    assert (ended.returncode, "unset RAY_AUTH_TOKEN" in ended.stderr) == (2, True), ended.stderr


@pytest.mark.usefixtures("shared_ray")
def test_a_study_that_no_node_can_hold_makes_nothing(tmp_path, command):
    ended = command("run", "demo", "--set", "resources.cpu=64", "--dir", tmp_path / "new" / "out")
    assert (ended.code, "no node has more than" in ended.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize(
    ("cpus", "status", "reminders", "words"),
    [(64, "PENDING", 20, "No node has 64 CPU yet"), (1, "PENDING", 2, "are busy"), (1, "RUNNING", 0, "")],
)
def test_a_wait_of_ten_minutes_is_repeated_with_the_way_out(monkeypatch, caplog, cpus, status, reminders, words):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(incidents, "time", clock)
    now = 0
    seen = incidents.Incidents({"CPU": cpus})
    for now in range(0, 601, 10):  # noqa: B007 (the clock reads it)
        seen.look(is_training=status == "RUNNING")
    assert len(caplog.messages) == reminders
    assert all(words in each and "Ctrl-C" in each and "study job stop" in each for each in caplog.messages)
