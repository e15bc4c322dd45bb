"""The `study` command as its own process, with the Ray that it starts for itself."""

import json
import os
import re
import signal
import sys
import time
import urllib.request

import psutil
import pytest

import study
from tests.faulty import study_with
from tests.processes import BIN, Family, connections, free_port, private_environment, wait_for
from tests.stored import assert_in_step, make_store, mlflow_runs, records, results

pytestmark = pytest.mark.services


def start(tmp_path, *arguments):
    return Family([BIN / "study", *arguments], private_environment(tmp_path / "home"), tmp_path / "log", cwd=tmp_path)


def sockets_of(family):
    return {each for process in family.members() for each in connections(process)}


def assert_on_loopback(sockets):
    assert any(each.status == psutil.CONN_LISTEN for each in sockets)
    addresses = {end.ip.removeprefix("::ffff:") for each in sockets for end in (each.laddr, each.raddr) if end}
    assert addresses <= {"127.0.0.1", "::1"}


def is_live_in_mlflow(folder):
    try:
        return any(
            run.info.status == "RUNNING" and run.data.metrics for run in mlflow_runs(folder, "faulty")[1].values()
        )
    except AttributeError:  # the experiment is not there yet
        return False


@pytest.mark.slow
def test_a_study_survives_each_signal_and_stays_local(tmp_path, folder, shared_ray):
    file = study_with(tmp_path / "faults", levels=3, epochs=150, checkpoint={"seconds": 1000})
    (tmp_path / "study.yaml").write_text(json.dumps(file))
    (tmp_path / "faults" / "slow").touch()
    for name in ("study.py", "criteria.py"):
        (tmp_path / name).write_text("raise SystemExit('a file of the user was imported')")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        with start(tmp_path, "run", "study.yaml", "--dir", folder) as driver:
            driver.until(lambda: is_live_in_mlflow(folder))
            assert_on_loopback(sockets_of(driver))
            assert driver.titled("raylet/raylet") != []
            assert driver.titled("dashboard/dashboard.py") == []  # the API server, which calls cloud metadata addresses
            # A terminal, or `timeout`, signals the whole group.
            (os.kill if number == signal.SIGKILL else os.killpg)(driver.process.pid, number)
            code = driver.wait()
            wait_for(lambda: not is_live_in_mlflow(folder), 60)
            counts = study.load(folder).status().counts
            assert (counts["running"], counts["failed"], counts["pending"] > 0) == (0, 0, True)
            statuses = study.load(folder).trials().set_index("trial_id")["status"]
            for trial_id, run in mlflow_runs(folder, "faulty")[1].items():
                assert run.info.status == {"pending": "KILLED", "complete": "FINISHED"}[statuses[trial_id]]
            if number != signal.SIGKILL:
                assert (code, "Run the same command again" in driver.output) == (130, True), driver.output
                assert "Traceback" not in driver.output
                latest = [attempts[-1] for attempts in records(folder).values()]
                assert all(each["checkpoints"][-1]["epoch"] == each["history"]["epoch"][-1] for each in latest)
                wait_for(lambda: not driver.members(), 20)

    (tmp_path / "faults" / "slow").unlink()
    with start(tmp_path, "run", "study.yaml", "--dir", folder) as driver:
        assert driver.wait() == 0
    assert re.findall(r"(?im)^.*(?:\bray\b|tune|INFO|WARN|pid=|\x1b).*$", driver.output) == []
    assert re.search(r"100%  3 complete\n.*Test loss", driver.output, re.DOTALL)
    # Ray's token would be in .ray, and MLflow's telemetry leaves its id in .config.
    assert {path.name for path in (tmp_path / "home").iterdir()} <= {"ray_bootstrap_config.yaml", ".cache"}
    study.run(file, tmp_path / "unbroken", progress=False)
    assert results(folder) == results(tmp_path / "unbroken")
    assert_in_step(folder)


@pytest.mark.slow
def test_the_demo_is_quiet_and_on_loopback_from_start_to_end(tmp_path):
    sockets, api_servers = set(), []
    with start(tmp_path, "run", "demo") as driver:
        while driver.process.poll() is None:
            sockets |= sockets_of(driver)
            api_servers += driver.titled("dashboard/dashboard.py")
            time.sleep(0.5)
        assert (driver.wait(), api_servers) == (0, []), driver.output
    assert_on_loopback(sockets)
    assert re.findall(r"(?im)^.*(?:\bray\b|tune|INFO|pid=|\x1b).*$", driver.output) == []
    assert study.load(tmp_path / "studies" / "demo").status().counts["complete"] == 250


def test_a_terminal_that_closes_leaves_time_to_save(tmp_path, folder):
    file = study_with(tmp_path / "faults", levels=1, epochs=1000, checkpoint={"seconds": 1000})
    (tmp_path / "study.yaml").write_text(json.dumps(file))
    (tmp_path / "faults" / "slow").touch()
    window, terminal = os.openpty()
    attached = (
        "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_DFL); "  # the tests may run under nohup
        "os.login_tty(int(sys.argv[1])); os.execv(sys.argv[2], sys.argv[2:])"
    )
    command = [sys.executable, "-c", attached, terminal, BIN / "study", "run", "study.yaml", "--dir", folder]
    environment = private_environment(tmp_path / "home") | {"TERM": "xterm"}
    with Family(command, environment, tmp_path / "log", cwd=tmp_path, pass_fds=[terminal]) as driver:
        os.close(terminal)
        while not any(attempts[-1]["history"] for attempts in records(folder).values()):
            os.read(window, 10_000)  # the progress bar
        os.close(window)
        os.killpg(driver.process.pid, signal.SIGHUP)  # as the shell does too
        assert driver.wait() == 130
    [[saved]] = records(folder).values()
    assert (saved["status"], saved["checkpoints"][-1]["epoch"]) == ("pending", saved["history"]["epoch"][-1])


def test_more_than_this_machine_has_is_refused_before_anything_starts(tmp_path):
    with start(tmp_path, "run", "demo", "--set", "resources.gpu=64") as driver:
        assert (driver.wait(), "64 GPU, and this machine has" in driver.output) == (2, True)
    assert not (tmp_path / "studies").exists()


def test_the_ui_serves_the_runs_on_loopback_and_ends_with_its_command(tmp_path, folder, command):
    make_store(folder, {"m": [{1: [0.1]}, {1: [0.1, 0.6]}]})
    port = free_port()
    with start(tmp_path, "ui", folder, "--port", port) as ui:
        link = ui.until(
            lambda: re.search(r"http://\S+/experiments/(\d+)/runs\?\S*workflowType=machine_learning", ui.output)
        )
        assert_on_loopback(sockets_of(ui))
        query = json.dumps({"experiment_ids": [link[1]], "filter": "tags.selected = 'true'"}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/ajax-api/2.0/mlflow/runs/search", query, {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            assert [run["info"]["run_name"] for run in json.load(answer)["runs"]] == ["task m level=1 seed=1"]
        ended = command("ui", folder, "--port", port)
        assert (ended.code, "--port" in ended.err) == (2, True)
        ui.process.send_signal(signal.SIGINT)
        assert ui.wait() == 130
        wait_for(lambda: not ui.members(), 20)


@pytest.mark.usefixtures("shared_ray")
def test_a_study_trains_while_mlflow_is_down_and_sync_catches_up(tmp_path, folder, command):
    (tmp_path / "study.yaml").write_text(json.dumps(study_with(tmp_path / "faults", levels=2)))
    down = f"http://me:very-secret@127.0.0.1:{free_port()}"
    ended = command("run", tmp_path / "study.yaml", "--dir", folder, "--tracking-uri", down)
    assert (ended.code, "study sync" in ended.err, "very-secret" in ended.err) == (0, True, False)
    assert command("sync", folder, "--tracking-uri", down).code == 1
    assert command("sync", folder).code == 0
    assert_in_step(folder)
