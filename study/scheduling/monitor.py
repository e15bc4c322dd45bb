"""Watches a launch through the store: it reports progress, and decides when the workers are to stop."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import NamedTuple

from study.core.errors import StoreError
from study.core.plan import Plan, Setting, Trial
from study.core.records import Outcome, Record, Status
from study.execution.packs import Prepared, WorkItem, epochs_done
from study.reporting.progress import Progress, Wait, stages
from study.store.lease import Lease
from study.store.watcher import Watcher

_GRACE_SECONDS = 30.0
_SHORTEST_SECONDS = 30.0  # that count as a stall
_TIMES_LONGER = 5  # than any epoch so far, which leaves room for a machine that has become busy
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
log = logging.getLogger(__name__)


class Monitor:
    """`ends` is the time, by the monotonic clock, at which the launch is to stop."""

    def __init__(
        self,
        plan: Plan,
        items: Sequence[WorkItem],
        watcher: Watcher,
        driver: Lease,
        progress: Progress,
        ends: float = math.inf,
    ) -> None:
        self.interrupted = self.aborted = False
        self.error: str | None = None
        self._plan, self._items, self._watcher, self._driver, self._progress = plan, items, watcher, driver, progress
        self.ends = ends
        self._deadline: float | None = None  # for the workers to save their work
        self._stalls = Stalls(plan, driver.token)
        self._later_cost = 0.0  # of the stages of a search that are still to come
        self.lock = threading.Lock()  # held by whoever uses the watcher while it is `watching`

    def follow(self, prepared: Prepared, items: Sequence[WorkItem]) -> None:
        """Takes a search's latest plan, and adds what that is missing to this launch's work."""
        plan, known = prepared.plan, {(item.training, item.until) for item in self._items}
        self._plan = plan
        self._items = [*self._items, *(item for item in items if (item.training, item.until) not in known)]
        self._later_cost = sum(
            prepared.costs[each.task, each.method] * (each.trials * (plan.goal.epochs + 1) + each.epochs)
            for each in (plan.search.unplanned if plan.search else ())
        )
        self._stalls.follow(plan)

    @property
    def stopping(self) -> bool:
        is_time = time.monotonic() >= self.ends
        return is_time or self.interrupted or self.error is not None or self._driver.lost.is_set()

    def should_end(self) -> bool:
        """True once the workers have saved their work after a request to stop, or have had long enough."""
        return self._deadline is not None and time.monotonic() >= self._deadline

    def abort(self, error: str) -> None:
        """Ends the launch without waiting for the workers, which are gone."""
        self.error, self.aborted = error, True
        self._progress.hide()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Reads the store in a thread."""
        over = threading.Event()
        thread = threading.Thread(target=self._watch, args=[over], daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def _watch(self, over: threading.Event) -> None:
        while not over.is_set():
            began = time.monotonic()
            with self.lock, contextlib.suppress(StoreError):  # the workers report a store that stays broken
                self._look()
            # A store that is slow to read is read less often, but a request to stop is passed on at once.
            until = time.monotonic() + max(1.0, 20 * (time.monotonic() - began))
            while not over.wait(0.2) and not self.stopping and time.monotonic() < until:
                pass

    def _look(self) -> None:
        asked = self._deadline is not None
        if self.stopping and not asked:
            self._deadline = time.monotonic() + _GRACE_SECONDS
            self._driver.ask_to_stop()
            if self.interrupted:
                log.warning("Stopping: each trial saves at the end of its epoch. Press Ctrl-C again to stop at once.")
        outcomes = self._watcher.outcomes()
        if asked and not any(outcome.status == "running" for outcome in outcomes.values()):
            self._deadline = 0.0
        self.show(outcomes)

    def show(self, outcomes: Mapping[str, Outcome]) -> None:
        goal = self._plan.goal
        left = self._later_cost
        for item in self._items:
            if self.status(outcomes[item.training]) in ("pending", "running"):
                done = max(item.epochs_done, epochs_done(outcomes[item.training], item.goal(goal)))
                left += replace(item, epochs_done=done).cost(goal) if done <= item.goal(goal).last else 0
        statuses = [(t, self.status(outcomes[t.training], t)) for t in self._plan.trials]
        counts = Counter(status for _, status in statuses)
        counts["pending"] += sum(self._plan.unplanned.values())
        total = self._later_cost + sum(item.cost(goal) for item in self._items)
        going = (trial for trial, status in statuses if status in ("pending", "running"))
        self._progress.update(
            counts, 1 - left / (total or 1), self._stalls.waits(outcomes), stages(self._plan.search, going)
        )
        seconds = self._progress.seconds_left
        self._driver.expect(None if seconds is None else min(seconds, max(0.0, self.ends - time.monotonic())))

    def status(self, outcome: Outcome, trial: Trial | None = None) -> Status:
        """A failure of an earlier launch counts as pending, because this launch will try again."""
        stale = (
            outcome.status == "failed" and outcome.record is not None and outcome.record.launch != self._driver.token
        )
        status = outcome.status_of(trial) if trial else outcome.status
        return "pending" if stale and status == "failed" else status

    @contextlib.contextmanager
    def handling_signals(self) -> Iterator[None]:
        """The first signal asks the workers to save and stop. A second Ctrl-C ends them at once."""

        def interrupt(number: int, _frame: FrameType | None) -> None:
            if self.interrupted and number == signal.SIGINT:  # a terminal that closes sends SIGHUP twice
                self._deadline = 0.0
            self.interrupted = True

        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in _SIGNALS:
                    # An ignored signal stays ignored, as SIGHUP is under nohup. None is a handler not set by Python.
                    if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                        stack.callback(signal.signal, number, before)
                        signal.signal(number, interrupt)
            yield


class _Seen(NamedTuple):
    record: Record
    at: float  # by the driver's monotonic clock, as a node's clock may differ


class Stalls:
    """Finds the running trials whose records have stopped changing. A record changes only when an epoch ends.

    A trial has stalled only if its own setting is known to be much quicker. Otherwise its epoch may just be long.
    """

    def __init__(self, plan: Plan, launch: str) -> None:
        self._launch = launch
        self.follow(plan)
        self._seen: dict[str, _Seen] = {}
        # The most seconds between two records.
        self._by_setting: dict[Setting, float] = defaultdict(float)
        self._by_method: dict[tuple[str, str], float] = defaultdict(float)

    def follow(self, plan: Plan) -> None:
        self._trials = {trial.training: trial for trial in reversed(plan.trials)}

    def waits(self, outcomes: Mapping[str, Outcome]) -> list[Wait]:
        """Stalled trials first, and then the longest wait. `outcomes` are by training."""
        now, found = time.monotonic(), []
        for training, outcome in outcomes.items():
            if training in self._trials and outcome.record is not None and outcome.record.launch == self._launch:
                self._note(training, outcome.record, now)
        for training, seen in self._seen.items():
            trial = self._trials[training]
            own = self._by_setting[trial.setting]
            usual = own or self._by_method[trial.setting.task, trial.setting.method]
            if outcomes[training].status == "running" and now - seen.at > max(_SHORTEST_SECONDS, _TIMES_LONGER * usual):
                found.append(Wait(trial=trial, seconds=now - seen.at, has_stalled=own > 0))
        return sorted(found, key=lambda wait: (not wait.has_stalled, -wait.seconds))

    def _note(self, training: str, record: Record, now: float) -> None:
        before = self._seen[training].record if training in self._seen else None
        if before is not None and before.attempt != record.attempt:
            before = None
        if before is not None and before.updated == record.updated:
            return
        self._seen[training] = _Seen(record, now)
        if record.reached and record.status != "failed":
            seconds = (record.updated - (before.updated if before else record.started)) / 1000
            setting = self._trials[training].setting
            method = setting.task, setting.method
            self._by_setting[setting] = max(self._by_setting[setting], seconds)
            self._by_method[method] = max(self._by_method[method], seconds)
