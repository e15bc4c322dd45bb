"""Closes the runs that stay RUNNING when a writer dies with its driver, or ends while MLflow is down."""

import logging

from study.core.errors import StudyError
from study.store import lease
from study.store.store import Store
from study.tracking import address

log = logging.getLogger(__name__)


def close_abandoned_runs(store: Store, uri: str | None) -> None:
    """Does nothing, and imports no MLflow, unless a dead writer has left its lease behind."""
    writers = lease.holders(store, lease.WRITER)
    if not writers or any(writer.alive for writer in writers) or lease.holder(store, lease.DRIVER):
        return
    try:
        if uri is None and any(writer.elsewhere for writer in writers):
            raise StudyError("it is not the one in the study's folder")
        from study.tracking.syncing import sync

        sync(store, address.of_store(store, uri))
    except StudyError as error:
        cure = "run the study again, or 'study sync' with its --tracking-uri"
        log.warning("The copy to MLflow was cut off, and runs may show there as RUNNING (%s): %s", error, cure)
