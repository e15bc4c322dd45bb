import json
import threading

from study.cli import status_command
from study.store import lease
from study.store.store import Store
from tests.in_process import train
from tests.searches import FILE, searching


def test_watch_shows_the_time_that_the_driver_expects_until_it_ends(command, tmp_path, monkeypatch):
    train(searching(FILE, draws=2, adaptive=None, confirm=None), tmp_path)
    monkeypatch.setattr(status_command, "_PAUSE_IN_A_LOG", 0.05)
    driver = lease.Lease(Store(tmp_path), lease.DRIVER)
    driver.expect(3723)
    driver.acquire()
    shown = json.loads(command("status", tmp_path, "--format", "json").out)
    assert (shown["is_running"], shown["seconds_left"]) == (True, 3723)
    assert [row["method"] for row in shown["methods"]] == ["mean", "cvar"]

    overview = status_command._overview
    monkeypatch.setattr(status_command, "_overview", lambda found: (release.set(), overview(found))[1])
    release = threading.Event()
    threading.Thread(target=lambda: (release.wait(30), driver.release())).start()
    ended = command("status", tmp_path, "--watch")
    lines = [line for line in ended.out.splitlines() if line.startswith("search:")]
    assert lines == ["search: 8 trials, 8 complete. About 1:02:03 left.", "search: 8 trials, 8 complete."]
    assert "beta=" in ended.out and "cpu_hours" in ended.out
