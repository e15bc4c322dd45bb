"""A lab's database, made by an older MLflow, which must stay as it is. The study's own is migrated."""

import contextlib
import sqlite3

import alembic.command
import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from mlflow.store.db import utils
from mlflow.store.tracking.dbmodels.initial_models import Base
from sklearn.datasets import load_digits

import study
from tests import in_process
from tests.cluster.services import SERVICES, Lab
from tests.processes import free_port, healthy
from tests.stored import assert_in_step, mlflow_runs
from tests.tracking.test_database import execute

OLDER_MLFLOW = SERVICES.parent / "older-mlflow" / "bin" / "mlflow"  # .ci/run installs it
REVISION_OF_2_22 = "0584bdc529eb"
FILE = {
    "name": "lab",
    "dataset": "digits",
    "model": {"hidden": 8},
    "seeds": 1,
    "epochs": 2,
    "methods": {"mean": {}, "cvar": {"beta": [0.2, 0.5]}},
}


def as_older(path):
    """Puts the rows of a database into the tables that MLflow's own migrations make up to version 2.22."""
    current = path.rename(path.with_name("current.db"))
    engine = sqlalchemy.create_engine(f"sqlite:///{path}", poolclass=sqlalchemy.NullPool)
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        config = utils._get_alembic_config(str(engine.url))
        config.attributes["connection"] = connection
        alembic.command.upgrade(config, REVISION_OF_2_22)
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("ATTACH ? AS current", [str(current)])
        for table in ("experiments", "experiment_tags", "runs", "tags", "params", "metrics", "latest_metrics"):
            columns = ", ".join(row[1] for row in connection.execute(f"PRAGMA main.table_info({table})"))
            connection.execute(f"INSERT INTO main.{table} ({columns}) SELECT {columns} FROM current.{table}")
    current.unlink()


def assert_is_only_read(command, folder, uri, contents, reading):
    """`contents` gives the schema and the rows. Each command must print what it prints from the folder."""
    before, tracked = contents(), ["--tracking-uri", uri, "--experiment", "lab"]
    for arguments in reading:
        ended = command(*arguments, *tracked)
        assert (ended.code, ended.out) == (0, command(arguments[0], folder, *arguments[1:]).out), ended.err
        assert contents() == before, arguments
    new = folder.with_name("new")
    for arguments in (["sync", folder], ["ui", folder], ["run", "demo", "--dir", new]):
        ended = command(*arguments, "--tracking-uri", uri)
        assert (ended.code, "--tracking-uri http://" in ended.err, "mlflow db upgrade" in ended.err) == (1, True, True)
        assert (contents() == before, new.exists()) == (True, False), arguments


def test_anothers_older_database_is_only_read_and_the_studys_own_is_migrated(tmp_path, folder, command):
    trial = in_process.train(FILE, folder).plan().trials[0]
    study.load(folder).sync()
    client, runs = mlflow_runs(folder, "lab")
    client.set_tag(runs[trial.id].info.run_id, "mine", "keep this")
    as_older(folder / "mlflow.db")
    (labs := tmp_path / "lab.db").write_bytes((folder / "mlflow.db").read_bytes())
    reading = [["select", "--epoch=best", "--format=csv"], ["trials"], ["history", "--format=csv"], ["rerun", trial.id]]
    assert_is_only_read(command, folder, f"sqlite:///{labs}", labs.read_bytes, reading)

    assert "now has the tables of this one" in command("sync", folder).err
    assert_in_step(folder)
    assert mlflow_runs(folder, "lab")[1][trial.id].data.tags["mine"] == "keep this"


@pytest.mark.slow
@pytest.mark.skipif(not OLDER_MLFLOW.exists(), reason="needs the older MLflow that .ci/run installs")
def test_an_older_server_takes_the_runs_and_still_starts_after_every_command(tmp_path, folder, command):
    def serving(lab):
        places = ["--backend-store-uri", uri, "--artifacts-destination", tmp_path / "artifacts"]
        server = lab.start([OLDER_MLFLOW, "server", "--host", "127.0.0.1", "--port", port, "--workers", 1, *places])
        server.until(lambda: healthy(port))
        return server

    x, y = load_digits(return_X_y=True)
    np.savez(tmp_path / "digits.npz", x=x / 16, y=y, g=y % 2)
    file = FILE | {"dataset": {"path": str(tmp_path / "digits.npz")}}
    trial = in_process.train(file, folder).plan().trials[0]
    labs, port = tmp_path / "lab.db", free_port()
    uri, url = f"sqlite:///{labs}", f"http://127.0.0.1:{port}"
    with contextlib.ExitStack() as stack:
        lab = Lab(stack)
        with serving(lab):
            assert command("sync", folder, "--tracking-uri", url).code == 0
        assert execute(labs, "SELECT version_num FROM alembic_version") == [(REVISION_OF_2_22,)]
        before = labs.read_bytes()
        reading = [["select", "--format=csv"], ["trials"], ["history"], ["groups"], ["classes"], ["rerun", trial.id]]
        assert_is_only_read(command, folder, uri, labs.read_bytes, reading)
        assert command("report", "--tracking-uri", uri, "--experiment=lab", "--out", tmp_path / "report").code == 0
        ended = command("report", folder, "--tracking-uri", uri)
        assert (ended.code, "is not in MLflow" in ended.err) == (0, True)
        ended = command("export", folder, trial.id, "--tracking-uri", uri, "--out", tmp_path / "m", "--register=m")
        assert (ended.code, "mlflow db upgrade" in ended.err, labs.read_bytes() == before) == (1, True, True)
        with serving(lab):
            served = study.load(tracking_uri=url, experiment="lab").history()
    pd.testing.assert_frame_equal(served, study.load(folder).history())
