"""The one place that imports MLflow's client and connects it."""

import contextlib
import os
import shlex
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from study.core.credentials import redacted
from study.core.errors import InputError, StudyError
from study.core.specification import digest
from study.tracking import address, layout

os.environ.update(address.environment())  # MLflow reads these as it is imported

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

__all__ = ["Metric", "MlflowClient", "Param", "Run", "RunTag"]

# Without the second tag the UI opens on its views for language models, which show no runs.
_EXPERIMENT_TAGS = {layout.FORMAT: "1", "mlflow.experimentKind": "custom_model_development"}


@contextlib.contextmanager
def explained(uri: str) -> Iterator[None]:
    """Turns the errors of MLflow, of its database drivers and of the network into one short line."""
    try:
        yield
    except StudyError:
        raise
    except Exception as error:
        reason = redacted(" ".join(str(error).split()))[:300] or type(error).__name__
        raise StudyError(f"MLflow at {redacted(uri)} cannot be used: {reason}") from error


def connect(uri: str, create: bool = False) -> MlflowClient:
    path = address.database_file(uri)
    if path is None:
        return MlflowClient(uri)
    if not create:
        _require_database(path)
        return MlflowClient(uri)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):  # processes that open a fresh database at once crash in its migrations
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
        _follow_move(path, found, artifacts)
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


def _require_database(path: Path) -> None:
    """Checked first, because MLflow would create its tables in any file, even when only reading."""
    if not path.exists():
        raise InputError(f"{path} does not exist: check --tracking-uri, or make it with 'study sync'")
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=30)) as connection:
            connection.execute("SELECT 1 FROM experiments LIMIT 1")
    except sqlite3.Error as error:
        raise InputError(f"{path} is not a database of MLflow's ({error}): check --tracking-uri") from None


def _follow_move(database: Path, moved: Experiment, artifacts: Path) -> None:
    """MLflow stores absolute paths and has no call to change them. After a move it would write to the old folder."""
    old, new = moved.artifact_location, artifacts.as_uri()
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        connection.execute(
            "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) "
            "WHERE experiment_id = ? AND instr(artifact_uri, ?) = 1",
            (new, len(old) + 1, moved.experiment_id, old),
        )
        connection.execute(
            "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (new, moved.experiment_id)
        )
