"""The right to copy a store to MLflow, which one process has at a time."""

import time
from collections.abc import Callable
from typing import Self

from study.store import lease
from study.store.store import Store
from study.tracking import address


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
