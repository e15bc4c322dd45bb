"""What the progress says of a trial that hangs, and of one whose epochs are long. The clock is the test's."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from study.execution import packs
from study.reporting import progress
from study.scheduling import monitor
from study.store import lease
from study.store.watcher import Watcher
from tests.stored import add_record, history, make_store


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Gives `follow(ends, until)`: one trial of ten epochs is watched, and its epochs end at those seconds."""
    store, clock = make_store(tmp_path, {"m": [{1: None}]}, epochs=10), [0]
    plan = store.plan()
    [trial] = plan.trials
    for module in (progress, monitor):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def follow(ends, until):
        with lease.Lease(store, lease.DRIVER) as driver, progress.Progress() as shown:
            watcher = Watcher(store, plan)
            items = packs.missing(plan, watcher.outcomes(), {("task", "m"): 1})
            watching = monitor.Monitor(plan, items, watcher, driver, shown)
            record = add_record(store, trial.training, {}, status="running", launch=driver.token)
            for clock[0] in sorted({*ends, *range(0, until, 10)}):
                if clock[0] in ends:
                    epoch = ends.index(clock[0]) + 1
                    updated, curve = record.started + 1000 * clock[0], history([0.0] * (epoch + 1))
                    store.save_record(trial.training, replace(record, updated=updated, reached=epoch, history=curve))
                watching.show(watcher.outcomes())
        return trial.id

    return follow


def test_a_log_names_the_trial_that_hangs_and_promises_no_time(launch, capsys, caplog):
    trial = launch([2, 4, 6, 8, 10, 12, 14, 16], until=600)
    lines = capsys.readouterr().err.splitlines()
    stalled = [line for line in lines if re.search(rf"trial {trial} has stalled since \d\d:\d\d:\d\d$", line)]
    assert lines[0].endswith(" left") and len(set(stalled)) == 1
    assert lines[-len(stalled) :] == stalled and len(lines) - len(stalled) <= 3
    assert caplog.text.count(f"Trial {trial} (task, m, seed 1) has stalled since") == 1


def test_so_does_a_terminal(launch, capsys, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    trial = launch([2, 4, 6], until=60)
    last_frame = capsys.readouterr().err.rpartition("\x1b[2K")[2]
    assert (f"trial {trial} has stalled since" in last_frame, "left" in last_frame) == (True, False)


def test_long_epochs_are_no_fault(launch, capsys, caplog):
    launch([600, 1200, 2400, 3000], until=3500)
    said = capsys.readouterr().err
    assert ("stalled" in said, caplog.text) == (False, "")
    assert "has been in one epoch since" in said and said.endswith(" left\n")


def test_a_trial_that_goes_on_is_no_longer_called_stalled(launch, capsys):
    launch([2, 4, 100, 102, 104], until=120)
    said = capsys.readouterr().err
    assert "has stalled" in said and said.endswith(" left\n")
