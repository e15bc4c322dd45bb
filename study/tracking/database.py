"""MLflow's SQLite file. It is made atomically. The study's own is migrated if it is old, and made again if damaged.

MLflow is imported only where it is needed, which is seldom.
"""

import contextlib
import functools
import importlib.metadata
import itertools
import logging
import os
import sqlite3
import tempfile
from pathlib import Path

from filelock import FileLock

from study.core.errors import InputError, StudyError
from study.store.files import Files
from study.tracking import address, layout
from study.tracking.guard import settings

_JOURNALS = ("-journal", "-wal", "-shm")  # SQLite would apply an old file's journal to the new one
_LOCK_SECONDS = 30.0
_OTHER_SCHEMA = "its tables are incomplete"
_NOT_ITS_OWN = "It is not this study's alone, so it stays: move it away, or give another --tracking-uri"
log = logging.getLogger(__name__)


class OtherVersion(StudyError):
    """A database of a newer MLflow, or an older one that is not the study's own, cannot take any runs as it is."""

    def __init__(self, uri: str) -> None:
        from study.tracking import schema

        place, version = address.database_file(uri) or uri, importlib.metadata.version("mlflow")
        super().__init__(
            f"{place} was written by a newer MLflow than this one ({version}), and was left as it is: upgrade MLflow "
            "(pip install --upgrade mlflow), or give another --tracking-uri"
            if schema.is_newer(uri)
            else f"{place} has tables that are not those of this MLflow ({version}). It is not this study's alone, so "
            "it was left as it is. Give the address of the MLflow server that uses it (--tracking-uri "
            "http://HOST:PORT). Or its owner can run 'mlflow db upgrade', after which older servers cannot use it"
        )


def check_readable(path: Path) -> None:
    """MLflow would create its tables in any file, even when only reading."""
    if not path.exists():
        raise InputError(f"{path} does not exist: check --tracking-uri, or make it with 'study sync'")
    cure = "check --tracking-uri. If it is a study's own, 'study sync' on the study's folder makes it again"
    try:
        with _connected(path) as connection:
            connection.execute("SELECT 1 FROM experiments, latest_metrics LIMIT 1")
    except sqlite3.Error as error:
        raise InputError(f"{path} is not a database of MLflow's ({error}): {cure}") from None


def make_writable(path: Path, is_own: bool) -> None:
    """`is_own` says that it is the file in the study's folder, which can be made again from the store."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if is_missing(path):
            _make(path, None)
        elif (damage := _damage(path)) or not _is_current(path):
            if not is_own or _has_other_work(path) or (not damage and _is_newer(path)):
                if damage:
                    raise StudyError(f"{path} cannot be used ({damage}). {_NOT_ITS_OWN}")
                raise OtherVersion(address.of_file(path))
            if damage or not _migrate(path):
                _make(path, damage or _OTHER_SCHEMA)


def is_missing(path: Path) -> bool:
    return not path.exists() or not path.stat().st_size


def connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=_LOCK_SECONDS, check_same_thread=False)


@functools.cache
def empty() -> bytes:
    """MLflow's migrations take seconds and cannot go on after an interruption. So they run on a file elsewhere, once
    for each version of MLflow, and the result is kept in the user's cache.
    """
    if content := _cached():
        return content
    with tempfile.TemporaryDirectory() as folder, settings.applied():
        from study.tracking import schema

        schema.opened(address.of_file(Path(folder, "mlflow.db")))
        content = Path(folder, "mlflow.db").read_bytes()
    with contextlib.suppress(StudyError, RuntimeError):  # the home is read-only, or there is none
        Files(_cache_file().parent).write(_cache_file().name, content)
    return content


def _cache_file() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "risksweep" / f"empty-mlflow-{importlib.metadata.version('mlflow')}.db"


def _cached() -> bytes | None:
    with contextlib.suppress(OSError, RuntimeError, sqlite3.Error):
        if not is_missing(path := _cache_file()) and not _damage(path):
            return path.read_bytes()
    return None


def _is_current(path: Path) -> bool:
    """One that looks like an empty database of this MLflow's spares us its import."""
    with contextlib.suppress(sqlite3.Error):
        if _cached() and _version(path) == _version(_cache_file()):
            return True
    from study.tracking import schema

    return schema.is_current(address.of_file(path))


def _is_newer(path: Path) -> bool:
    from study.tracking import schema

    return schema.is_newer(address.of_file(path))


def _version(path: Path) -> set[tuple[str]]:
    with _connected(path) as connection:
        query = "SELECT version_num FROM alembic_version UNION SELECT name FROM sqlite_master WHERE type = 'table'"
        return set(connection.execute(query))


def _migrate(path: Path) -> bool:
    """Keeps users' notes, which making it again would lose. It works on a copy, and returns whether it could."""
    from study.tracking import schema

    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f"{path.name}.") as folder:
        copy = Path(folder, path.name)
        with _connected(path) as old, _connected(copy) as new:
            old.backup(new)
        try:
            schema.migrate(address.of_file(copy))
        except Exception:  # a migration may fail in any way on tables that are not what it expects
            return False
        if not schema.is_current(address.of_file(copy)):
            return False
        with _connected(path) as old, _connected(copy) as new:
            new.backup(old)  # in one transaction
    log.warning("%s was made by an older MLflow, and now has the tables of this one.", path)
    return True


def _make(path: Path, damage: str | None) -> None:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(empty())
        with connection:  # MLflow put the default experiment's artifacts under the working folder of that time
            default = path.parent / layout.artifact_folder("Default")
            connection.execute("UPDATE experiments SET artifact_location = ?", [default.as_uri()])
        content = connection.serialize()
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
    return None


def _has_other_work(path: Path) -> bool:
    """MLflow's own default is also `mlflow.db`, so the one in `--dir` may hold a user's other experiments."""
    others = "experiment_id NOT IN (SELECT experiment_id FROM experiment_tags WHERE key = :tag)"
    query = f"SELECT 1 FROM runs WHERE {others} UNION SELECT 1 FROM experiments WHERE experiment_id != 0 AND {others}"
    with contextlib.suppress(sqlite3.DatabaseError), _connected(path) as connection:
        return connection.execute(query, {"tag": layout.FORMAT}).fetchone() is not None
    return False


def _connected(path: Path) -> "contextlib.closing[sqlite3.Connection]":
    return contextlib.closing(connect(path))
