"""The body of the writer's process. `writer.py` describes what it hears and says."""

import contextlib
import json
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
from study.store.watching import Watcher
from study.tracking import address, client
from study.tracking.mirror import Mirror

_PAUSE_SECONDS = 1.0
_RETRY_SECONDS = 5.0
_PATIENCE_SECONDS = 60.0


class Follower:
    def __init__(self, store: Store, uri: str) -> None:
        self._store, self._uri, self._plan = store, uri, store.plan()
        self._watcher = Watcher(store, self._plan)
        self._mirror: Mirror | None = None
        self._lease: lease.Lease | None = None
        self._ended, self._finish = threading.Event(), False
        self._in_trouble = False

    def follow(self) -> bool:
        """Whether MLflow was left as the driver asked."""
        threading.Thread(target=self._listen, daemon=True).start()
        began_at = time.monotonic()
        with contextlib.ExitStack() as self._held:
            while not self._ended.is_set():
                began = time.process_time()
                worked = self._pass(last=False)
                # Longer pauses make larger batches, which cost MLflow less for each point.
                self._ended.wait(
                    max(_PAUSE_SECONDS, min(10.0, time.process_time() - began)) if worked else _RETRY_SECONDS
                )
            while self._finish and self._lease is None and time.monotonic() < began_at + _PATIENCE_SECONDS:
                if lease.holder(self._store, lease.WRITER) is None:
                    break
                time.sleep(0.2)  # the writer of a driver that was killed is still closing its runs
            # The first failure may only be a connection that went stale.
            done = self._pass(last=True) or self._pass(last=True)
            if done and self._lease is not None:
                self._lease.unfinished = False
            return done

    def _pass(self, last: bool) -> bool:
        try:
            with client.explained(self._uri):
                mirror = self._mirror = self._connected()
                outcomes = self._watcher.outcomes()
                if not last:
                    mirror.copy(outcomes, self._go_on)
                    self._in_trouble = False
                    return True
                outcomes = {training: _stopped(outcome) for training, outcome in outcomes.items()}
                mirror.close_open_runs(outcomes)
                if self._finish and mirror.copy(outcomes, self._go_on):
                    mirror.conclude(outcomes)
                return True
        except lease.Held:
            time.sleep(_PAUSE_SECONDS)
        except StudyError as error:
            if not self._in_trouble:
                _say(json.dumps(f"{error}. Training does not depend on MLflow."))
            self._in_trouble = True
        self._mirror = None
        return False

    def _connected(self) -> Mirror:
        if self._lease is None or self._lease.lost.is_set():
            wanted = lease.Lease(self._store, lease.WRITER, address.is_elsewhere(self._store, self._uri))
            self._lease, self._mirror = self._held.enter_context(wanted), None
        mirror = self._mirror or Mirror(self._uri, self._plan)
        self._lease.unfinished = True  # until its runs are closed, which a later command must otherwise see to
        return mirror

    def _go_on(self) -> bool:
        _say("")
        return self._finish or not self._ended.is_set()

    def _listen(self) -> None:
        self._finish = sys.stdin.readline().strip() == "finish"
        self._ended.set()


def _stopped(outcome: Outcome) -> Outcome:
    """The driver has ended, and its workers with it, though its lease is not yet gone."""
    return replace(outcome, status="pending") if outcome.status == "running" else outcome


def _say(line: str) -> None:
    with contextlib.suppress(OSError):  # the driver may be dead
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


if __name__ == "__main__":
    # Slurm and Ray Jobs signal every process of a job. This one ends when the driver does.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    request = json.loads(sys.stdin.readline())
    # Without the interpreter's clean-up, which takes a second once MLflow is imported.
    os._exit(0 if Follower(Store(request["store"]), request["uri"]).follow() else 1)
