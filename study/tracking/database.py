"""MLflow's SQLite file: it is made atomically, and the study's own is set aside and made again if it is damaged."""

import contextlib
import functools
import itertools
import logging
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.db import utils

from study.core.errors import InputError, StudyError
from study.store.files import Files
from study.tracking import address, layout

_JOURNALS = ("-journal", "-wal", "-shm")  # SQLite would apply an old file's journal to the new one
_LOCK_SECONDS = 30.0
_OTHER_SCHEMA = "its tables are incomplete, or of another version of MLflow"
log = logging.getLogger(__name__)


def open_to_read(path: Path) -> MlflowClient:
    """Checked first, because MLflow would create its tables in any file, even when only reading."""
    if not path.exists():
        raise InputError(f"{path} does not exist: check --tracking-uri, or make it with 'study sync'")
    cure = "check --tracking-uri. If it is a study's own, 'study sync' on the study's folder makes it again"
    try:
        with _connected(path) as connection:
            connection.execute("SELECT 1 FROM experiments LIMIT 1")
    except sqlite3.Error as error:
        raise InputError(f"{path} is not a database of MLflow's ({error}): {cure}") from None
    if not _has_schema(path):
        raise InputError(f"{path} cannot be read, as {_OTHER_SCHEMA}: {cure}")
    return _client(path)


def open_to_write(path: Path, is_own: bool) -> MlflowClient:
    """`is_own` says that it is the file in the study's folder, which can be made again from the store."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists() or not path.stat().st_size:
            _make(path, None)
        elif damage := _damage(path):
            if not is_own or _has_other_runs(path):
                cure = "move it away, upgrade it with 'mlflow db upgrade', or give another --tracking-uri"
                raise StudyError(f"{path} cannot be used ({damage}). It is not this study's alone, so it stays: {cure}")
            _make(path, damage)
        return _client(path)


def follow_move(path: Path, experiment_id: str, old: str, new: str) -> None:
    """MLflow stores absolute paths and has no call to change them. After a move it would write to the old folder."""
    with _connected(path) as connection, connection:
        connection.execute(
            "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) "
            "WHERE experiment_id = ? AND instr(artifact_uri, ?) = 1",
            (new, len(old) + 1, experiment_id, old),
        )
        connection.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (new, experiment_id))


@functools.cache
def empty() -> bytes:
    """MLflow's migrations take seconds and cannot go on after an interruption, so they run on a file elsewhere."""
    with tempfile.TemporaryDirectory() as folder:
        _client(Path(folder, "mlflow.db"))
        return Path(folder, "mlflow.db").read_bytes()


def _make(path: Path, damage: str | None) -> None:
    content = empty()
    aside = _set_aside(path, _JOURNALS if damage is None else ("", *_JOURNALS))
    if damage is not None:
        log.warning(
            "%s cannot be used (%s). It is kept as %s, and made again from the study.", path, damage, aside.name
        )
    Files(path.parent).write(path.name, content)


def _set_aside(path: Path, endings: tuple[str, ...]) -> Path:
    names = (Path(f"{path}.damaged-{number}") for number in itertools.count(1))
    aside = next(name for name in names if not any(Path(f"{name}{end}").exists() for end in ("", *_JOURNALS)))
    for ending in endings:
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{ending}").rename(f"{aside}{ending}")
    return aside


def _damage(path: Path) -> str | None:
    """A file that is locked, read-only or on a failing disk is not damaged: that error is raised."""
    try:
        with _connected(path) as connection:
            if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return "some of its pages are damaged"
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        return str(error)
    return None if _has_schema(path) else _OTHER_SCHEMA


def _has_schema(path: Path) -> bool:
    """The two questions that MLflow asks on opening. It would answer a no by migrating the file in place."""
    engine = sqlalchemy.create_engine(address.of_file(path), poolclass=sqlalchemy.NullPool)
    try:
        utils._verify_schema(engine)
    except MlflowException:
        return False
    return bool(utils._all_tables_exist(engine))


def _has_other_runs(path: Path) -> bool:
    """MLflow's own default is also `mlflow.db`, so the one in `--dir` may hold a user's other work."""
    ours = "SELECT experiment_id FROM experiment_tags WHERE key = ?"
    with contextlib.suppress(sqlite3.DatabaseError), _connected(path) as connection:
        others = connection.execute(f"SELECT 1 FROM runs WHERE experiment_id NOT IN ({ours})", [layout.FORMAT])
        return others.fetchone() is not None
    return False


def _client(path: Path) -> MlflowClient:
    client = MlflowClient(address.of_file(path))
    # MLflow keeps its connections for the life of the process, and they may lead to a file that was since replaced.
    client._tracking_client.store.engine.dispose()
    return client


@contextlib.contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as connection:
        yield connection
