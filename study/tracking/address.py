"""Where MLflow is, and the settings that keep it quiet. This module does not import it."""

import importlib.metadata
import importlib.util
import itertools
import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from study.core.errors import InputError
from study.redaction import encoded, redacted, remember
from study.store.files import Linked
from study.store.store import Store
from study.tracking import layout, services

_SQLITE = "sqlite:///"
_DATABASES = ("postgresql", "mysql", "mssql")
_SCHEMES = ("http", "https", "databricks", *_DATABASES)
_POSTGRESQL_DRIVERS = ("psycopg", "psycopg2")

# Without these MLflow sends telemetry, fetches a model catalogue and writes to standard output.
SILENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
}
# By default one call to a server that is down blocks for four minutes, and a retried POST can make a second run.
# So `client.py` does the retrying. A user's environment overrides these.
_NO_RETRIES = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_DATABRICKS_ENDPOINT_HTTP_RETRY_TIMEOUT": "30",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "PGCONNECT_TIMEOUT": "10",
}


def environment() -> dict[str, str]:
    """The variables to add to a process that uses MLflow."""
    return {name: os.environ.get(name, value) for name, value in _NO_RETRIES.items()} | SILENT


def own_database(store: Store) -> Path | None:
    """Where the study's own database is, or would be. A bucket cannot hold one."""
    return store.files.folder and store.files.folder / "mlflow.db"


def of_store(store: Store, given: str | None = None) -> str:
    """The address that was given, or else the database in the store's folder."""
    path = own_database(store)
    if given is not None:
        uri = checked(given)
    elif path is None:
        raise InputError(f"{store.location} cannot hold MLflow's database: say where MLflow is with --tracking-uri")
    else:
        uri = of_file(path)
    if path is not None and (uri == of_file(path) or is_database_server(uri)):
        _refuse_links(path)
    return uri


def _refuse_links(database: Path) -> None:
    """MLflow and SQLite would write through them. The artifacts of a database server are here too."""
    if database.is_symlink():
        raise Linked.at(database, f"remove it, or add --tracking-uri {of_file(Path(os.path.realpath(database)))}")
    artifacts = database.with_name(layout.ARTIFACTS)
    for path in itertools.chain(database.parent.glob(f"{database.name}?*"), [artifacts], artifacts.rglob("*")):
        if path.is_symlink():
            raise Linked.at(path)


def is_elsewhere(store: Store, uri: str) -> bool:
    return (path := own_database(store)) is None or uri != of_file(path)


def is_own(store: Store, uri: str) -> bool:
    """Whether it is the database in the store's folder. A link there leads to someone else's."""
    return own_database(store) is not None and database_file(uri) == own_database(store)


def is_database_server(uri: str) -> bool:
    return services.scheme(uri) in _DATABASES


def is_database(uri: str) -> bool:
    return uri.startswith(_SQLITE) or is_database_server(uri)


def is_server(uri: str) -> bool:
    """Whether it is MLflow's own server, which also has the UI."""
    return uri.startswith(("http://", "https://"))


def checked(uri: str) -> str:
    """A SQLite path is made absolute, as other processes will use it."""
    if (path := database_file(remember(uri))) is not None:
        if path.is_dir():
            raise InputError(f"--tracking-uri {uri} is a folder: name a file, as in {_SQLITE}{path}/mlflow.db")
        return of_file(path)
    scheme = services.scheme(uri)
    try:
        unambiguous = encoded(uri)
    except ValueError as error:
        raise InputError(f"--tracking-uri {uri} was not used: {error}") from None
    if scheme not in _SCHEMES and importlib.metadata.entry_points(group="mlflow.tracking_store", name=scheme):
        return uri  # its form is the plugin's business
    if (service := services.of(uri)).plugin:
        raise InputError(f"--tracking-uri {scheme}:… needs {service.title}'s plugin: pip install {service.plugin}")
    if uri != "databricks" and (scheme not in _SCHEMES or "://" not in uri):
        forms = "http://host:port, sqlite:///path/mlflow.db, postgresql://host/database or databricks"
        # It is not shown: in a text of unknown form, any part may be a password.
        raise InputError(f"--tracking-uri is no address of MLflow: write {forms}, or install the plugin for its kind")
    with_driver(uri)
    return uri if scheme == "databricks" else remember(unambiguous)


def registry(uri: str) -> str:
    """Where models are registered. Left to itself, MLflow would take `MLFLOW_REGISTRY_URI` for that."""
    return uri.replace("databricks", "databricks-uc", 1) if services.scheme(uri) == "databricks" else uri


def with_driver(uri: str) -> str:
    """Names PostgreSQL's driver, as SQLAlchemy's default depends on its version and not on what is installed."""
    if not uri.startswith("postgresql://"):
        return uri
    for driver in filter(importlib.util.find_spec, _POSTGRESQL_DRIVERS):
        return uri.replace("postgresql", f"postgresql+{driver}", 1)
    raise InputError("--tracking-uri postgresql://… needs a driver: pip install 'psycopg[binary]'")


def without_password(uri: str) -> str:
    """For a link or a command, whose readers have credentials of their own."""
    return re.sub(r"(?<=//)[^/]*\*\*\*@", "", redacted(uri))


def arguments(uri: str, experiment: str) -> list[str]:
    """What a command takes in place of a study's folder."""
    return ["--tracking-uri", without_password(uri), f"--experiment={experiment}"]


def database_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(_SQLITE))).expanduser().resolve() if uri.startswith(_SQLITE) else None


def of_file(path: Path) -> str:
    # Only what has a meaning in an address is quoted: MLflow makes the folders of the path as it is written.
    return _SQLITE + "".join(quote(character) if character in "%?" else character for character in path.as_posix())
