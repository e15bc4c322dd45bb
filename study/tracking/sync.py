"""Copies a store to MLflow once, in this process."""

import logging
from collections.abc import Mapping

from study.core.errors import StudyError
from study.store import lease
from study.store.store import Store
from study.store.watcher import Watcher
from study.tracking import address, destination
from study.tracking.guard import explained
from study.tracking.lease import WriterLease, abandoned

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
