"""Which MLflow and which experiment the runs go to."""

import contextlib
import json
import shutil

import pytest
from mlflow import MlflowClient

import study
from study.scheduling.jobs import Job
from study.tracking import address
from tests.cluster.services import Lab, find
from tests.faulty import study_with
from tests.stored import assert_in_step, make_store, mlflow_runs

ONE = {"m": [{1: [0.5, 0.6]}]}


def experiments(uri):
    return {each.name for each in MlflowClient(uri).search_experiments()} - {"Default"}


def test_the_experiment_is_remembered_for_each_mlflow_and_moves_with_the_folder(tmp_path, folder, command):
    lab = f"sqlite:///{shutil.copy(folder / 'mlflow.db', tmp_path)}"
    [trial] = make_store(folder, ONE).plan().trials
    assert command("sync", folder, "--tracking-uri", lab, "--experiment", "-it's ours").code == 0
    moved = study.load(folder.rename(tmp_path / "moved"))
    moved.sync(lab)
    moved.sync()
    assert (experiments(lab), experiments(f"sqlite:///{moved.dir}/mlflow.db")) == ({"-it's ours"}, {"by-hand"})
    run_id = mlflow_runs(lab, "-it's ours")[1][trial.id].info.run_id
    assert study.load(moved.dir, tracking_uri=lab)._lookup(None, False).find(run_id)[1].id == trial.id


def test_another_study_of_the_same_name_does_not_take_the_experiment_unasked(tmp_path, folder, command):
    lab = f"--tracking-uri=sqlite:///{folder}/mlflow.db"
    for methods in (ONE, {"earlier": ONE["m"]}):
        make_store(tmp_path / "a", methods)
        assert command("sync", tmp_path / "a", lab).code == 0
    make_store(tmp_path / "b", ONE)
    ended = command("sync", tmp_path / "b", lab)
    assert (ended.code, "holds another study's runs" in ended.err) == (2, True)
    assert "earlier" in command("select", lab, "--experiment=by-hand").out
    for cure in ("--experiment=by-hand-2", "--experiment=by-hand"):
        assert (cure in ended.err, command("sync", tmp_path / "b", lab, cure).code) == (True, 0)
    assert "earlier" not in command("select", lab, "--experiment=by-hand").out


@pytest.mark.usefixtures("shared_ray")
def test_run_takes_an_experiment_and_says_that_it_ignores_the_variable(tmp_path, folder, command, monkeypatch):
    (tmp_path / "study.yaml").write_text(json.dumps(study_with(tmp_path / "faults", levels=1, epochs=1)))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/unasked.db")
    ran = command("run", tmp_path / "study.yaml", "--dir", folder, "--experiment", "ours")
    assert_in_step(folder, experiment="ours")
    for ended in (ran, command("sync", folder)):
        assert (ended.code, ended.err.count('add --tracking-uri "$MLFLOW_TRACKING_URI"')) == (0, 1)
    assert (experiments(f"sqlite:///{folder}/mlflow.db"), (tmp_path / "unasked.db").exists()) == ({"ours"}, False)


@pytest.mark.parametrize("flags", [["--experiment", " "], ["--experiment", "a\nb"], ["--tracking-uri", "databricks"]])
def test_a_name_that_cannot_be_is_refused_before_anything_is_stored(tmp_path, command, flags):
    ended = command("run", "demo", "--dir", tmp_path / "out", *flags)
    assert (ended.code, "Give one with --experiment" in ended.err, list(tmp_path.iterdir())) == (2, True, [])


def test_a_job_gets_the_experiment_and_the_credentials_of_its_mlflow_alone(tmp_path, monkeypatch):
    sent = []
    monkeypatch.setattr(Job, "submit", lambda _, __, arguments, ___, variables: sent.append((arguments, variables)))
    for name in ("DATABRICKS_TOKEN", "AZURE_CLIENT_SECRET", "MLFLOW_TRACKING_TOKEN"):
        monkeypatch.setenv(name, f"the value of {name}")
    for uri in ("databricks", "http://127.0.0.1:1"):
        study.submit("demo", tmp_path, address="http://127.0.0.1:1", tracking_uri=uri, experiment="/Shared/x")
    assert [arguments[-1] for arguments, _ in sent] == ["--experiment=/Shared/x"] * 2
    assert [
        {name for name, value in variables.items() if value == f"the value of {name}"} for _, variables in sent
    ] == [
        {"DATABRICKS_TOKEN", "MLFLOW_TRACKING_TOKEN"},
        {"MLFLOW_TRACKING_TOKEN"},
    ]


def test_the_driver_of_postgresql_is_named():
    assert address.with_driver("postgresql://db/x") == "postgresql+psycopg://db/x"
    assert address.with_driver("postgresql+pg8000://db/x") == "postgresql+pg8000://db/x"


@pytest.mark.slow
@pytest.mark.skipif(not find("initdb"), reason="needs PostgreSQL")
def test_with_postgresql_the_artifacts_are_in_the_studys_folder(tmp_path, monkeypatch):
    make_store(tmp_path / "out", ONE)
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:
        uri = (lab := Lab(stack)).postgres()
        monkeypatch.setenv("PGPASSWORD", lab.environment["PGPASSWORD"])
        study.load("out").sync(uri)
        assert_in_step("out", address.with_driver(uri))
    [written] = tmp_path.rglob("summary.csv")
    assert written.is_relative_to(tmp_path / "out" / "mlflow-artifacts")
