"""How the driver takes a request to stop."""

import signal
import time
from types import SimpleNamespace

import pytest

from study.execution import packs
from study.reporting.progress import Progress
from study.scheduling import monitor
from study.store import lease
from study.store.watcher import Watcher
from tests.processes import wait_for
from tests.stored import add_record, history, make_store


@pytest.fixture(autouse=True)
def signals_not_ignored():
    """The monitor leaves an ignored signal alone, and `nohup` or a shell's `&` starts the tests with some ignored."""
    before = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(("second", "at_once"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
def test_a_stop_is_passed_on_between_looks_and_only_a_second_ctrl_c_cuts_it_short(
    tmp_path, monkeypatch, second, at_once
):
    store, late, looks = make_store(tmp_path, {"m": [{1: None}]}), [0], []
    plan = store.plan()
    monkeypatch.setattr(monitor, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + late[0]))

    def slowly(*_):
        late[0] = 100  # so the next look is half an hour away
        looks.append(1)

    with lease.Lease(store, lease.DRIVER) as driver:
        add_record(store, plan.trials[0].training, history([0]), status="running", launch=driver.token)
        watcher, progress = Watcher(store, plan), Progress(shown=False)
        monkeypatch.setattr(progress, "update", slowly)
        items = packs.missing(plan, watcher.outcomes(), {(plan.settings[0].task, "m"): 1})
        watching = monitor.Monitor(plan, items, watcher, driver, progress)
        with watching.handling_signals(), watching.watching():
            wait_for(lambda: looks)
            signal.raise_signal(signal.SIGINT)
            wait_for(lambda: not lease.driver_wants_work(store, driver.token), 20)
            assert not watching.should_end()
            signal.raise_signal(second)
            assert watching.should_end() == at_once
