"""The one place that imports MLflow's client and connects it. A server that is busy is asked again."""

import contextlib
import functools
import re
import shlex
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

from study.core.errors import InputError
from study.redaction import redacted
from study.store.store import Store
from study.tracking import address, database, layout
from study.tracking.guard import explained, settings

with settings.applied():  # MLflow starts its telemetry as it is imported
    import sqlalchemy
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
    from mlflow.exceptions import MlflowException, RestException
    from mlflow.store.artifact.artifact_repo import ArtifactRepository
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    from study.tracking import any_version, schema

__all__ = ["Metric", "MlflowClient", "MlflowException", "Param", "Run", "RunTag", "explained"]
T = TypeVar("T")

PAUSES = (0.1, 0.2, 0.5, 1, 2, 4, 8, 15, 30)  # seconds: in all, enough for a limit by the minute to pass
# MLflow keeps the status of such an answer only in its message.
_BUSY = re.compile(r"too many (408|429|502|503|504) error responses|failed with error code (408|429|502|503|504)\b")


def patiently(call: Callable[[], T], result: Callable[[], T | None] = lambda: None) -> T:
    """Calls again while a server says that it is busy. One that is down or hung is not waited for.

    A busy answer may come after the work was done. For a call that must not be repeated, `result` looks for that.
    """
    for pause in PAUSES:
        try:
            return call()
        except Exception as error:
            if not is_busy(error):
                raise
        time.sleep(pause)
        if (found := result()) is not None:
            return found
    return call()


def is_busy(error: Exception) -> bool:
    if isinstance(error, RestException):  # one with a body of unknown form counts as 500
        return error.get_http_status_code() in (429, 500, 503, 504)
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status in (408, 429, 502, 503, 504) or bool(_BUSY.search(str(error)))


class PatientClient:
    """An `MlflowClient` whose calls are retried, except those that create something."""

    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._client, name)
        if name.startswith("create_") or not callable(found):
            return found
        return lambda *arguments, **options: patiently(functools.partial(found, *arguments, **options))


def connect(uri: str, create: bool = False) -> MlflowClient:
    """`create` is for writing. A database that exists keeps its schema."""
    if not address.is_database(uri):
        return cast(MlflowClient, PatientClient(MlflowClient(uri, address.registry(uri))))
    path = address.database_file(uri)
    if path and create:
        database.make_writable(path, is_own=False)
        return schema.opened(uri)
    if path:
        database.check_readable(path)
    # This also finds a server that is down, which MLflow would try for 100 seconds.
    if schema.is_current(uri) or (create and schema.is_unused(uri)):
        return schema.opened(uri)
    if create:
        raise database.OtherVersion(uri)
    if not schema.has_runs(uri):
        raise InputError(f"{uri} is not a database of MLflow's: check --tracking-uri, or fill it with 'study sync'")
    return cast(MlflowClient, any_version.ReadOnlyClient(uri))


def refuse_other_version(uri: str) -> None:
    """Refuses a database that could take runs only after a migration. One that cannot be reached passes."""
    if (path := address.database_file(uri)) is None or not database.is_missing(path):
        with explained(uri), contextlib.suppress(sqlalchemy.exc.DBAPIError):
            if not schema.is_unused(uri) and not schema.is_current(uri):
                raise database.OtherVersion(uri)


def experiment(
    client: MlflowClient, uri: str, name: str, create: bool = False, store: Store | None = None
) -> Experiment:
    """With a database server, a new experiment has its artifacts in the `store`."""
    artifacts = _artifact_location(uri, name, store) if create else None
    found = client.get_experiment_by_name(name)
    if found is None and create:
        return patiently(
            lambda: client.get_experiment(client.create_experiment(name, artifacts, layout.EXPERIMENT_TAGS)),
            lambda: client.get_experiment_by_name(name),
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
            f"untouched. Bring it back with \"{restore}\" and run 'study sync', or name another with --experiment"
        )
    if artifacts and found.artifact_location != artifacts and _is_our_choice(found):
        schema.follow_move(uri, found.experiment_id, found.artifact_location, artifacts)
        return client.get_experiment(found.experiment_id)
    return found


def all_runs(client: MlflowClient, experiment_id: str, condition: str = "", deleted: bool = False) -> Iterator[Run]:
    """Oldest first. With `deleted`, also those that were deleted."""
    token, view = None, ViewType.ALL if deleted else ViewType.ACTIVE_ONLY
    while True:
        page = client.search_runs(
            [experiment_id], condition, run_view_type=view, order_by=["attributes.start_time ASC"], page_token=token
        )
        yield from page
        if not (token := page.token):
            return


def log_folder(client: MlflowClient, run_id: str, folder: Path, under: str | None) -> None:
    """Each file is retried by itself. A server that is busy now and then would never take dozens in a row."""
    repository = _artifacts(client, run_id)
    for file in filter(Path.is_file, sorted(folder.rglob("*"))):
        place = "/".join(filter(None, [under, *file.relative_to(folder).parent.parts]))
        patiently(functools.partial(repository.log_artifact, str(file), place or None))


def has_artifacts(client: MlflowClient, run_id: str, under: str) -> bool:
    repository = _artifacts(client, run_id)
    return bool(patiently(lambda: repository.list_artifacts(under)))


def _artifacts(client: MlflowClient, run_id: str) -> ArtifactRepository:
    """Avoids the client's own calls, which cache a run's location and so miss that the study has moved."""
    return get_artifact_repository(client.get_run(run_id).info.artifact_uri, client.tracking_uri)


def _artifact_location(uri: str, name: str, store: Store | None) -> str | None:
    """A server chooses for itself. For a database, MLflow's default would be under the working folder."""
    if (path := address.database_file(uri)) is not None:
        root = path.parent.as_uri()
    elif store is not None and address.is_database_server(uri):
        root = store.files.folder.as_uri() if store.files.folder else store.location.partition("?")[0]
    else:
        return None
    return f"{root.rstrip('/')}/{layout.artifact_folder(name)}"


def _is_our_choice(found: Experiment) -> bool:
    """Whether we chose where its artifacts are, or left them under this package. A server's choice stays."""
    by_default = Path(__file__).parents[2] / "mlruns" / found.experiment_id
    is_ours = re.search(rf"/{layout.ARTIFACTS}/[0-9a-f]{{12}}$", found.artifact_location) is not None
    return layout.FORMAT in found.tags and (is_ours or found.artifact_location == str(by_default))
