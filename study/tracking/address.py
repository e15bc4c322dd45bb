"""Where MLflow is, and the settings that keep it quiet. This module does not import it."""

import importlib.util
import os
from pathlib import Path
from urllib.parse import quote, unquote

from study.core.credentials import encoded, remember
from study.core.errors import InputError
from study.store.store import Store

_SQLITE = "sqlite:///"
_DATABASES = ("postgresql", "mysql", "mssql")
_SCHEMES = ("http", "https", "databricks", *_DATABASES)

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
# The writer does its own retrying. A user's environment overrides these.
_NO_RETRIES = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "PGCONNECT_TIMEOUT": "10",
}


def environment() -> dict[str, str]:
    """The variables to add to a process that uses MLflow."""
    return {name: os.environ.get(name, value) for name, value in _NO_RETRIES.items()} | SILENT


def of_store(store: Store, given: str | None = None) -> str:
    """The address that was given, or else the database in the store's folder."""
    if given is not None:
        return checked(given)
    if store.files.folder is None:
        raise InputError(f"{store.location} cannot hold MLflow's database: say where MLflow is with --tracking-uri")
    return of_file(store.files.folder / "mlflow.db")


def is_elsewhere(store: Store, uri: str) -> bool:
    return store.files.folder is None or uri != of_store(store)


def is_own(store: Store, uri: str) -> bool:
    """Whether it is the database in the store's folder. A link there leads to someone else's."""
    return store.files.folder is not None and database_file(uri) == store.files.folder / "mlflow.db"


def is_database_server(uri: str) -> bool:
    return uri.startswith(_DATABASES)


def checked(uri: str) -> str:
    """A SQLite path is made absolute, as other processes will use it."""
    if (path := database_file(remember(uri))) is not None:
        if path.is_dir():
            raise InputError(f"--tracking-uri {uri} is a folder: name a file, as in {_SQLITE}{path}/mlflow.db")
        return of_file(path)
    scheme = uri.partition(":")[0].partition("+")[0]
    if scheme not in _SCHEMES or (scheme != "databricks" and "://" not in uri):
        forms = "http://host:port, sqlite:///path/mlflow.db or postgresql://host/database"
        # It is not shown: in a text of unknown form, any part may be a password.
        raise InputError(f"--tracking-uri is no address of MLflow: write {forms}")
    if uri.startswith("postgresql://") and importlib.util.find_spec("psycopg") is None:
        raise InputError("--tracking-uri postgresql://… needs a driver: pip install 'psycopg[binary]'")
    return remember(encoded(uri))


def database_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(_SQLITE))).expanduser().resolve() if uri.startswith(_SQLITE) else None


def of_file(path: Path) -> str:
    # Only what has a meaning in an address is quoted: MLflow makes the folders of the path as it is written.
    return _SQLITE + "".join(quote(character) if character in "%?" else character for character in path.as_posix())
