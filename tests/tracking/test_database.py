"""The making and mending of `mlflow.db`."""

import contextlib
import shutil
import sqlite3
from dataclasses import replace

import pytest
from mlflow.store.db import utils

import study
from study.core import metrics
from study.store.lease import DRIVER, Lease
from study.store.store import Store
from study.tracking import database
from study.tracking.client import connect
from study.tracking.writer import Writer
from tests.stored import assert_in_step, make_store

ONE = {"m": [{1: [0.5, 0.6]}]}


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def overwrite_a_page(path):
    [(page,)], [(size,)] = (
        execute(path, statement)
        for statement in ("SELECT rootpage FROM sqlite_master WHERE name = 'metrics'", "PRAGMA page_size")
    )
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


DAMAGE = {
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:50_000]),
    "not a database": lambda path: path.write_text("some words " * 100),
    "a bad page": overwrite_a_page,
    "half migrated": lambda path: execute(path, "UPDATE alembic_version SET version_num = '451aebb31d03'"),
    "a table short": lambda path: execute(path, "DROP TABLE latest_metrics"),
}


@pytest.fixture
def quick_migrations(monkeypatch, empty_mlflow):
    """Copies the tables that real migrations made earlier, which saves three seconds each time."""

    def copy(engine):
        shutil.copyfile(empty_mlflow, engine.url.database)
        engine.dispose()

    monkeypatch.setattr(utils, "_initialize_tables", copy)


@pytest.mark.usefixtures("quick_migrations")
def test_a_damaged_database_is_kept_and_made_again(folder, command):
    make_store(folder, ONE)
    study.load(folder).sync()
    path = folder / "mlflow.db"
    for number, damage in enumerate(DAMAGE.values(), 1):
        damage(path)
        damaged = path.read_bytes()
        ended = command("sync", folder)
        assert (ended.code, f"It is kept as mlflow.db.damaged-{number}," in ended.err) == (0, True), ended.err
        assert (folder / f"mlflow.db.damaged-{number}").read_bytes() == damaged
        connect(f"sqlite:///{path}")  # which closes this process's connections to the old file
        assert_in_step(folder)
    assert command("sync", folder).err == "MLflow is up to date.\n"


@pytest.mark.services
def test_a_running_study_mends_its_database_and_says_so(folder, caplog):
    store = make_store(folder, ONE)
    DAMAGE["cut off"](folder / "mlflow.db")
    with Lease(store, DRIVER), Writer(store, f"sqlite:///{folder}/mlflow.db", "study sync"):
        pass
    assert ("is kept as mlflow.db.damaged-1" in caplog.text, "may lack" in caplog.text) == (True, False)
    assert_in_step(folder)


@pytest.mark.parametrize("damage", ["cut off", "half migrated"])
def test_no_other_database_is_set_aside_or_changed(folder, tmp_path, command, damage):
    make_store(tmp_path / "study", ONE)
    other = folder / "mlflow.db"
    DAMAGE[damage](other)
    before = other.read_bytes()
    ended = [command("sync", tmp_path / "study", "--tracking-uri", f"sqlite:///{other}")]
    (tmp_path / "study" / "mlflow.db").symlink_to(other)
    ended += [command("sync", tmp_path / "study")]
    ended += [command("select", "--tracking-uri", f"sqlite:///{other}", "--experiment", "x")]
    assert [(each.code, each.err.count("\n")) for each in ended] == [(1, 1), (2, 1), (2, 1)]
    assert (other.read_bytes() == before, list(tmp_path.rglob("*damaged*"))) == (True, [])


def test_a_database_that_holds_a_users_other_runs_stays(folder, command):
    make_store(folder, ONE)
    connect(f"sqlite:///{folder}/mlflow.db").create_run("0")
    DAMAGE["half migrated"](folder / "mlflow.db")
    ended = command("sync", folder)
    assert (ended.code, "mlflow db upgrade" in ended.err, list(folder.glob("*damaged*"))) == (1, True, [])


def test_a_database_of_a_newer_mlflow_is_left_as_it_is(folder, tmp_path, command):
    make_store(folder, ONE)
    study.load(folder).sync()
    execute(path := folder / "mlflow.db", "CREATE TABLE of_the_future (note TEXT)")
    execute(path, "UPDATE alembic_version SET version_num = 'f00d12345678'")
    before = path.read_bytes()
    make_store(tmp_path / "other", ONE)
    ended = [command("sync", folder), command("sync", tmp_path / "other", f"--tracking-uri=sqlite:///{path}")]
    assert [(each.code, "upgrade MLflow" in each.err) for each in ended] == [(1, True)] * 2
    assert command("select", f"--tracking-uri=sqlite:///{path}", "--experiment=by-hand").code == 0
    assert (path.read_bytes() == before, list(folder.glob("*damaged*"))) == (True, [])


@pytest.mark.parametrize("uri", ["http://127.0.0.1:1", "sqlite:///{}/mlflow.db"])
def test_the_registry_is_that_of_the_tracking_address(folder, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "http://127.0.0.1:2")
    assert connect(uri.format(folder))._registry_uri == uri.format(folder)


def test_a_locked_database_is_not_taken_for_a_damaged_one(folder, command, monkeypatch):
    make_store(folder, ONE)
    monkeypatch.setattr(database, "_LOCK_SECONDS", 0.01)
    with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        ended = command("sync", folder)
    assert (ended.code, "locked" in ended.err, list(folder.glob("*damaged*"))) == (1, True, [])


def test_an_interruption_in_the_migrations_leaves_no_database(tmp_path, command, monkeypatch):
    def interrupt(engine):
        assert execute(engine.url.database, "SELECT name FROM sqlite_master WHERE name = 'runs'")
        raise KeyboardInterrupt

    make_store(tmp_path, ONE)
    database.empty.cache_clear()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(utils, "_upgrade_db", interrupt)
    assert command("sync", tmp_path).code == 130
    assert {path.name for path in tmp_path.glob("mlflow.db*")} <= {"mlflow.db.lock"}
    assert not (tmp_path / "cache").exists()


@pytest.mark.usefixtures("quick_migrations")
def test_the_empty_database_is_cached_and_a_bad_or_unwritable_cache_does_no_harm(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    whole = database.empty.__wrapped__()
    [cached] = tmp_path.glob("risksweep/*")
    assert cached.read_bytes() == whole
    DAMAGE["cut off"](cached)
    assert len(database.empty.__wrapped__()) == len(whole) == cached.stat().st_size
    monkeypatch.setenv("XDG_CACHE_HOME", str(cached))  # no folder can be made in a file
    assert len(database.empty.__wrapped__()) == len(whole)


def test_a_metric_of_a_newer_version_is_named_in_the_store_and_in_mlflow(folder, command, monkeypatch):
    plan = make_store(folder, {"m": [{1: None}]}).plan()
    with monkeypatch.context() as newer:
        newer.setitem(metrics.REGISTRY, "future", metrics.Metric(name="future", title="future", better="lower"))
        Store(folder).save_plan(replace(plan, goal=replace(plan.goal, requested=(metrics.REGISTRY["future"],))))
        study.load(folder).sync()
    for place in ([folder], ["--tracking-uri", f"sqlite:///{folder}/mlflow.db", "--experiment", "by-hand"]):
        ended = command("select", *place)
        assert (ended.code, "a newer version of risksweep wrote" in ended.err, "'future'" in ended.err) == (
            2,
            True,
            True,
        )
