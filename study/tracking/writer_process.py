"""The program that the writer's process runs. `writer.py` describes its input and output."""

import contextlib
import gc
import json
import logging
import os
import signal
import sys
import threading
import time
from dataclasses import replace

from study.core.errors import StudyError
from study.core.records import Outcome
from study.store import lease
from study.store.store import Store
from study.store.watcher import Watcher
from study.tracking import database
from study.tracking.guard import explained
from study.tracking.mirror import Mirror
from study.tracking.sync import WriterLease
from study.tracking.writer import NEW_DATABASE

_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 30.0
_RETRY_SECONDS = 5.0


class Copier:
    """Copies the store to MLflow again and again, until the driver ends."""

    def __init__(self, store: Store, uri: str) -> None:
        self._store, self._uri, self._plan = store, uri, store.plan()
        self._watcher = Watcher(store, self._plan)
        self._mirror: Mirror | None = None
        self._lease: WriterLease | None = None
        self._ended, self._finish = threading.Event(), False
        self._has_warned = False

    def run(self) -> bool:
        """Returns whether the last pass worked."""
        threading.Thread(target=self._listen, daemon=True).start()
        with contextlib.ExitStack() as self._held:
            while not self._ended.is_set():
                began = time.monotonic()
                worked = self._pass(last=False)
                # Longer pauses make larger batches, and leave slow storage and servers alone half of the time.
                pause = max(_PAUSE_SECONDS, min(_LONGEST_PAUSE_SECONDS, time.monotonic() - began))
                self._ended.wait(pause if worked else _RETRY_SECONDS)
            # The first failure may only be a connection that went stale.
            done = self._pass(last=True, wait=self._finish) or self._pass(last=True)
            if done and self._lease is not None:
                self._lease.runs_open = False
            return done

    def _pass(self, last: bool, wait: bool = False) -> bool:
        try:
            with explained(self._uri):
                mirror = self._mirror = self._connected(wait)
                self._follow_search(mirror)
                outcomes = self._watcher.outcomes()
                if not last:
                    mirror.copy(outcomes, self._go_on)
                    self._has_warned = False
                    return True
                outcomes = {training: _stopped(outcome) for training, outcome in outcomes.items()}
                mirror.close_open_runs(outcomes)
                if self._finish and mirror.copy(outcomes, self._go_on):
                    mirror.conclude(outcomes)
                return True
        except lease.Held:
            time.sleep(_PAUSE_SECONDS)
        except StudyError as error:
            if not self._has_warned:
                _send(json.dumps(f"{error}. Training does not depend on MLflow."))
            self._has_warned = True
        self._mirror = None
        return False

    def _follow_search(self, mirror: Mirror) -> None:
        """After a kill the latest plan may be that of a launch with another file, which has a writer of its own."""
        if self._plan.unplanned:
            plan = self._store.plan()
            if (plan.name, plan.text) == (self._plan.name, self._plan.text) and plan.search != self._plan.search:
                self._plan = plan
                self._watcher.follow(plan)
                mirror.follow(plan)

    def _connected(self, wait: bool) -> Mirror:
        """`wait` is for the writer of a driver that was killed, which may still be closing its runs."""
        if self._lease is None or self._lease.lost.is_set():
            self._lease = self._held.enter_context(WriterLease(self._store, self._uri, lambda: wait))
            self._mirror = None
        mirror = self._mirror or Mirror(self._store, self._uri, self._plan)
        self._lease.runs_open = True
        return mirror

    def _go_on(self) -> bool:
        _send("")
        return self._finish or not self._ended.is_set()

    def _listen(self) -> None:
        self._finish = sys.stdin.readline().strip() == "finish"
        self._ended.set()


class _ToDriver(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send(json.dumps(record.getMessage()))


def _stopped(outcome: Outcome) -> Outcome:
    """Nothing is running once the driver has ended, even if its lease is still there."""
    return replace(outcome, status="pending") if outcome.status == "running" else outcome


def _send(line: str) -> None:
    with contextlib.suppress(OSError):  # the driver may be dead
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


if __name__ == "__main__":
    gc.disable()  # importing MLflow makes a million objects that never become garbage
    if NEW_DATABASE in sys.argv:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that its temporary folder is removed
        database.empty()
    gc.freeze()
    gc.enable()
    # Slurm and Ray Jobs signal every process of a job. This one ends when the driver does.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    logging.getLogger("study.tracking").addHandler(_ToDriver())
    if not (line := sys.stdin.readline()):  # the launch was refused
        os._exit(1)
    request = json.loads(line)
    # Without the interpreter's clean-up, which takes a second once MLflow is imported.
    os._exit(0 if Copier(Store(request["store"]), request["uri"]).run() else 1)
