"""The one place that imports MLflow's client and connects it."""

import contextlib
import functools
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from study.core.errors import InputError
from study.redaction import redacted
from study.store.store import Store
from study.tracking import address, database, layout
from study.tracking.guard import explained, settings

with settings.applied():  # MLflow starts its telemetry as it is imported
    import sqlalchemy
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
    from mlflow.exceptions import MlflowException
    from mlflow.store.artifact.artifact_repo import ArtifactRepository
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    from study.tracking import any_version, retries, schema

__all__ = ["Metric", "MlflowClient", "MlflowException", "Param", "Run", "RunTag", "explained", "retries"]


def connect(uri: str, create: bool = False) -> MlflowClient:
    """`create` is for writing. A database that exists keeps its schema."""
    if not address.is_database(uri):
        return cast(MlflowClient, retries.PatientClient(MlflowClient(uri, address.registry(uri))))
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
        return retries.patiently(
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
        retries.patiently(functools.partial(repository.log_artifact, str(file), place or None))


def has_artifacts(client: MlflowClient, run_id: str, under: str) -> bool:
    repository = _artifacts(client, run_id)
    return bool(retries.patiently(lambda: repository.list_artifacts(under)))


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
