"""The one place that imports MLflow's client and connects it."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from study.core.credentials import is_ambiguous, one_line, redacted, remember
from study.core.errors import InputError, StudyError
from study.core.specification import digest
from study.tracking import address, layout

os.environ.update(address.environment())  # MLflow reads these as it is imported

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from study.tracking import database

__all__ = ["Metric", "MlflowClient", "Param", "Run", "RunTag"]

_REFUSED = "Connection refused"
# Without the second tag the UI opens on its views for language models, which show no runs.
_EXPERIMENT_TAGS = {layout.FORMAT: "1", "mlflow.experimentKind": "custom_model_development"}


@contextlib.contextmanager
def explained(uri: str) -> Iterator[None]:
    """Turns the errors of MLflow, of its database drivers and of the network into one short line."""
    remember(uri)
    try:
        yield
    except StudyError:
        raise
    except Exception as error:
        reason = one_line(getattr(error, "orig", None) or error)  # SQLAlchemy adds the statement and a link
        if is_ambiguous(uri):  # the error may quote a part of the password as a port or a path
            reason = f"{type(error).__name__}. If its password holds a / or an @, write %2F or %40"
        elif _REFUSED in str(error):
            reason = "the connection was refused: check the address, and that the server is running"
        # Without its cause, which a traceback would show with the address in it.
        raise StudyError(f"MLflow at {uri} cannot be used: {reason}") from None


def connect(uri: str, create: bool = False, is_own: bool = False) -> MlflowClient:
    """`is_own` allows a damaged SQLite file to be set aside and made again."""
    if (path := address.database_file(uri)) is not None:
        return database.open_to_write(path, is_own) if create else database.open_to_read(path)
    if address.is_database_server(uri):  # MLflow would try for 100 seconds, and log each failure
        sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
    return MlflowClient(uri)


def experiment(client: MlflowClient, uri: str, name: str, create: bool = False) -> Experiment:
    path = address.database_file(uri)
    # MLflow's own default is under the working folder. A server chooses for itself.
    artifacts = path and (path.parent / "mlflow-artifacts" / digest(name, 12))
    found = client.get_experiment_by_name(name)
    if found is None and create:
        return client.get_experiment(
            client.create_experiment(name, artifacts.as_uri() if artifacts else None, _EXPERIMENT_TAGS)
        )
    if found is None:
        names = ", ".join(each.name for each in client.search_experiments(max_results=20) if layout.FORMAT in each.tags)
        raise InputError(f"MLflow at {redacted(uri)} has no experiment {name!r}. Its studies are: {names or 'none'}")
    if found.lifecycle_stage != "active":
        restore = (
            f"MLFLOW_TRACKING_URI={shlex.quote(redacted(uri))} mlflow experiments restore -x {found.experiment_id}"
        )
        raise InputError(
            f"the experiment {name!r} was deleted in MLflow, which keeps its name. The study's own results are "
            f"untouched. Bring it back with \"{restore}\" and run 'study sync', or give the study another name"
        )
    if create and path and artifacts and layout.FORMAT in found.tags and found.artifact_location != artifacts.as_uri():
        database.follow_move(path, found.experiment_id, found.artifact_location, artifacts.as_uri())
    return found


def all_runs(client: MlflowClient, experiment_id: str, condition: str = "") -> Iterator[Run]:
    """Oldest first."""
    token = None
    while True:
        page = client.search_runs([experiment_id], condition, order_by=["attributes.start_time ASC"], page_token=token)
        yield from page
        if not (token := page.token):
            return


def log_folder(client: MlflowClient, run_id: str, folder: Path, under: str | None) -> None:
    """Avoids `client.log_artifacts`, which caches a run's location and so misses that the study has moved."""
    get_artifact_repository(client.get_run(run_id).info.artifact_uri, client.tracking_uri).log_artifacts(
        str(folder), under
    )
