"""Writes a study's report, and logs it to MLflow."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from study.api.evidence import KeptEvidence
from study.api.lookup import Lookup
from study.core.errors import InputError, StudyError
from study.redaction import redacted
from study.reporting.report import folder, names, page
from study.reporting.report.results import Results
from study.store.store import Store
from study.tracking import address, sync

log = logging.getLogger(__name__)


def write_report(lookup: Lookup, out: str | os.PathLike[str] | None, retrain: bool) -> Path:
    """Returns the page's path. MLflow being down or busy is only a warning."""
    source = lookup.source
    plan, store = source.plan(), source.store
    target = _target(out, store, plan.name)
    folder.check(target, [page.PAGE])  # before the seconds that drawing takes

    outcomes = source.outcomes(plan, full_history=True)
    results = Results(plan, outcomes, KeptEvidence(lookup, plan, outcomes, retrain))
    files = page.files(results, source.arguments, has_store=store is not None)
    folder.write(target, files)
    # Without the store a report lacks the loss distributions, so it must not replace the one in MLflow.
    if store is not None:
        _log(store, lookup.tracking_uri, files)
    return target / page.PAGE


def _target(out: str | os.PathLike[str] | None, store: Store | None, name: str) -> Path:
    if out is not None:
        if "://" in str(out):
            raise InputError(redacted(f"--out {out} is an address: a report is written to a folder on this machine"))
        return Path(out).expanduser().resolve()
    if store is not None and store.files.folder is not None:
        return store.files.folder / "report"
    return Path("reports", names.file(name)).resolve()


def _log(store: Store, tracking_uri: str | None, files: Mapping[str, bytes]) -> None:
    try:
        sync.sync(store, address.of_store(store, tracking_uri), report=files)
    except (StudyError, OSError) as error:
        log.warning("The report is written, but is not in MLflow: %s", error)
