"""`submit` and `job`: a study on a cluster, as a job that outlives this process."""

from __future__ import annotations

import logging
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from study.api.launch import checked_hours
from study.core.errors import InputError
from study.execution import provenance
from study.planning.study_file import Overrides, StudyFile, as_input_error, open_study
from study.redaction import holds_password
from study.tracking import address as tracking_address
from study.tracking import destination, services

if TYPE_CHECKING:
    from study.scheduling.jobs import Job

log = logging.getLogger(__name__)


def submit(
    file: StudyFile,
    dir: str | os.PathLike[str] | None = None,
    *,
    address: str,
    set: Overrides = (),
    tracking_uri: str | None = None,
    experiment: str | None = None,
    curves: bool = False,
    take_over: bool = False,
    hours: float | None = None,
) -> Job:
    """Starts `run` as a Ray job, and does not wait for it. The package, plugins and local data files are sent along.

    `address` is that of Ray's dashboard. `dir` and `tracking_uri` are as the cluster sees them. This
    process's credentials for that MLflow are sent along too. `hours` count from the start of the job.
    """
    from search_spaces.bundle import LARGEST_BYTES
    from study.planning.code import upload
    from study.planning.planner import check_names
    from study.scheduling import shared_files
    from study.scheduling.jobs import Job

    checked_hours(hours)
    space, store = open_study(file, dir, set)
    uri = tracking_address.of_store(store, tracking_uri)
    if holds_password(uri):
        cure = "put it in MLFLOW_TRACKING_PASSWORD or PGPASSWORD, which are sent along"
        raise InputError(f"a job's command is shown in Ray's dashboard, and --tracking-uri holds a password: {cure}")
    destination.mention_variable(tracking_uri)
    if experiment is not None:
        services.of(uri).check_name(experiment)
    variables = services.credentials(uri) | {provenance.VARIABLE: provenance.commit(space.document.folder) or ""}
    check_names(space)
    with tempfile.TemporaryDirectory() as folder:
        with as_input_error():
            sent = upload.write(space, Path(folder), lambda paths: shared_files.among(paths, address, LARGEST_BYTES))
        arguments = ["run", str(sent), "--dir", store.location, "--address", "auto", "--tracking-uri", uri]
        arguments += [] if experiment is None else [f"--experiment={experiment}"]
        arguments += ["--curves"] * curves + ["--take-over"] * take_over + [f"--hours={hours}"] * bool(hours)
        started = Job.submit(address, Path(folder), arguments, store.location, variables)
    log.info("%s was submitted, and writes to %s", space.name, store.location)
    return started


def job(id: str, *, address: str) -> Job:
    """A job that was submitted earlier, to follow or to stop."""
    from study.scheduling.jobs import Job

    return Job(address, id)
