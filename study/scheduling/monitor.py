"""Watches a launch through the store: it reports progress, and decides when Tune is to stop."""

import contextlib
import logging
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType

from study.core.errors import StoreError
from study.core.plan import Plan
from study.core.records import Outcome, Status
from study.reporting.progress import Progress
from study.scheduling.work import Job, epochs_done
from study.store.lease import Lease
from study.store.watching import Watcher

_GRACE_SECONDS = 30.0
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, plan: Plan, jobs: Sequence[Job], watcher: Watcher, driver: Lease, progress: Progress) -> None:
        self.interrupted = False
        self.error: str | None = None
        self._plan, self._jobs, self._watcher, self._driver, self._progress = plan, jobs, watcher, driver, progress
        self._deadline: float | None = None
        self._over = threading.Event()

    @property
    def stopping(self) -> bool:
        return self.interrupted or self.error is not None or self._driver.lost.is_set()

    def should_end(self) -> bool:
        """True once the workers have saved their work after a request to stop, or have had long enough."""
        return self._deadline is not None and time.monotonic() >= self._deadline

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        thread = threading.Thread(target=self._watch, daemon=True)
        with self._signals():
            thread.start()
            try:
                yield
            finally:
                self._over.set()
                thread.join()

    def _watch(self) -> None:
        while not self._over.is_set():
            began = time.monotonic()
            with contextlib.suppress(StoreError):  # the workers report a store that stays broken
                self._look()
            # A store that is slow to read is read less often, but a request to stop is passed on at once.
            until = time.monotonic() + max(1.0, 20 * (time.monotonic() - began))
            while not self._over.wait(0.2) and not self.stopping and time.monotonic() < until:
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
        left = 0.0
        for job in self._jobs:
            if self.status(outcomes[job.training]) in ("pending", "running"):
                done = max(job.epochs_done, epochs_done(outcomes[job.training], goal))
                left += replace(job, epochs_done=done).cost(goal)
        counts = Counter(self.status(outcomes[trial.training]) for trial in self._plan.trials)
        self._progress.update(counts, 1 - left / sum(job.cost(goal) for job in self._jobs))

    def status(self, outcome: Outcome) -> Status:
        """An earlier launch's failure is pending, as this one will try it again."""
        stale = (
            outcome.status == "failed" and outcome.record is not None and outcome.record.launch != self._driver.token
        )
        return "pending" if stale else outcome.status

    @contextlib.contextmanager
    def _signals(self) -> Iterator[None]:
        def interrupt(number: int, _frame: FrameType | None) -> None:
            if self.interrupted and number == signal.SIGINT:  # a terminal that closes sends SIGHUP twice
                self._deadline = 0.0
            self.interrupted = True

        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in _SIGNALS:
                    if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None):  # as under nohup
                        stack.callback(signal.signal, number, before)
                        signal.signal(number, interrupt)
            yield
