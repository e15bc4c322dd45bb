"""Copies a store to MLflow once, in this process."""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path

from study.store import lease
from study.store.store import Store
from study.store.watching import Watcher
from study.tracking import address, client
from study.tracking.mirror import Mirror

log = logging.getLogger(__name__)


def sync(store: Store, uri: str, report: Path | None = None) -> str:
    """Returns the experiment's id. `report` is a folder to add to the summary run."""
    plan = store.plan()
    with sole_writer(store, uri), client.explained(uri):
        mirror = Mirror(uri, plan)
        outcomes = Watcher(store, plan).outcomes()
        mirror.copy(outcomes)
        mirror.conclude(outcomes)
        if report is not None:
            mirror.attach(report, "report")
    return mirror.experiment_id


@contextlib.contextmanager
def sole_writer(store: Store, uri: str) -> Iterator[None]:
    """Waits for the writer of a driver that has died, which ends by itself. A living driver's is not waited for."""
    deadline = time.monotonic() + lease.LAPSE_SECONDS
    while lease.holder(store, lease.WRITER) and not lease.holder(store, lease.DRIVER) and time.monotonic() < deadline:
        time.sleep(0.2)
    with lease.Lease(store, lease.WRITER, address.is_elsewhere(store, uri)) as held:
        yield
        held.unfinished = False
