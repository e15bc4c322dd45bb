"""Copies a store to MLflow once, and the right to do so, which one process has at a time."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Self

from study.core.errors import StudyError
from study.store import lease
from study.store.store import Store
from study.store.watcher import Watcher
from study.tracking import address, destination
from study.tracking.guard import explained

log = logging.getLogger(__name__)


def sync(store: Store, uri: str, report: Mapping[str, bytes] | None = None, experiment: str | None = None) -> None:
    """`report` has the files to add to the summary run."""
    from study.tracking.mirror import Mirror

    plan = store.plan()
    # The writer of a dead driver ends by itself in a moment. That of a living driver does not.
    writer = WriterLease(store, uri, wait=lambda: lease.holder(store, lease.DRIVER) is None)
    with writer as held, explained(uri):
        if experiment == plan.name:  # which allows it to take that experiment from another study
            destination.remember(store, uri, plan.name, experiment)
        mirror = Mirror(store, uri, plan, experiment)
        destination.remember(store, uri, plan.name, experiment)
        outcomes = Watcher(store, plan).outcomes()
        mirror.copy(outcomes)
        mirror.conclude(outcomes, report)
        held.runs_open = False


def close_abandoned_runs(store: Store, uri: str | None) -> None:
    """Runs stay RUNNING if a writer dies with its driver, or ends while MLflow is down. This closes them."""
    if not (writers := abandoned(store)):
        return
    try:
        if uri is None and any(writer.elsewhere for writer in writers):
            raise StudyError("it is not the one in the study's folder")
        sync(store, address.of_store(store, uri))
    except StudyError as error:
        cure = "run the study again, or 'study sync' with its --tracking-uri"
        log.warning("The copy to MLflow was cut off, and runs may show there as RUNNING (%s): %s", error, cure)


class WriterLease:
    """Held inside a `with` block. While `wait()` is true, it first gives another writer up to 30 seconds to end.

    While `runs_open` is set, MLflow may show runs as RUNNING that are not. Leaving the block then leaves an expired
    lease in the store, as a crash would, and a later command that finds it closes those runs.
    """

    def __init__(self, store: Store, uri: str, wait: Callable[[], bool]) -> None:
        self._store, self._wait = store, wait
        self._lease = lease.Lease(store, lease.WRITER, elsewhere=address.is_elsewhere(store, uri))
        self.lost, self.runs_open = self._lease.lost, False

    def __enter__(self) -> Self:
        deadline = time.monotonic() + lease.EXPIRY_SECONDS
        while lease.holder(self._store, lease.WRITER) and self._wait() and time.monotonic() < deadline:
            time.sleep(0.2)
        self._lease.acquire()
        self.runs_open = self._lease.replaced_another
        return self

    def __exit__(self, *_: object) -> None:
        self._lease.release(leave_expired=self.runs_open)


def abandoned(store: Store) -> list[lease.Holder]:
    """The writers that ended with runs open, unless a living writer or driver will close those runs."""
    writers = lease.holders(store, lease.WRITER)
    if not writers or any(writer.alive for writer in writers) or lease.holder(store, lease.DRIVER):
        return []
    return writers
