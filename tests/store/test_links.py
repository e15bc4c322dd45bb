"""Someone else's store may hold symbolic links. Nothing is written or deleted through one."""

import os
import shutil

import pytest

import study
from study.reporting.report import folder as report_folder
from study.store.files import Files
from tests import in_process
from tests.stored import make_store, snapshot

FILE = {"dataset": "digits", "model": "linear", "seeds": 1, "epochs": 1, "methods": {"mean": {}}}


def linked(path, outside):
    """Moves it out of the store, and leaves a link."""
    outside.mkdir(exist_ok=True)
    if not path.exists():
        path.write_text("mine")
    path.symlink_to(path.rename(outside / path.name))
    return snapshot(outside)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return in_process.train(FILE, tmp_path_factory.mktemp("trained")).files.folder


@pytest.mark.parametrize("pattern", ["trainings", "trainings/*", "plans", "leases"])
def test_training_and_pruning_stay_inside_the_store(trained, tmp_path, command, pattern):
    store = shutil.copytree(trained, tmp_path / "store")
    (store / "leases").mkdir(exist_ok=True)
    before = linked(next(store.glob(pattern)), tmp_path / "outside")
    ended = command("prune", store, "--keep", "none")
    assert (ended.code, "is a symbolic link" in ended.err) == ((0, False) if "*" in pattern else (2, True))
    if pattern != "leases":
        with pytest.raises(study.InputError, match="is a symbolic link"):
            in_process.train(FILE | {"epochs": 2}, store)
    assert snapshot(tmp_path / "outside") == before
    assert len(study.load(store).trials()) == 1


@pytest.mark.parametrize(
    "pattern",
    ["mlflow.db", "mlflow.db.lock", "mlflow.db-journal", "mlflow-artifacts", "*/*/*/artifacts", "*/*/*/*/trials.csv"],
)
def test_mlflow_stays_inside_the_store(folder, tmp_path, command, pattern):
    make_store(folder, {"m": [{1: [0.5, 0.6]}]})
    study.load(folder).sync()
    before = linked(next(folder.glob(pattern), folder / pattern), tmp_path / "outside")
    make_store(folder, {"m": [{1: [0.5, 0.6], 2: [0.7, 0.8]}]})
    for arguments in (["sync", folder], ["run", "demo", "--dir", folder]):
        ended = command(*arguments)
        assert (ended.code, "is a symbolic link" in ended.err) == (2, True)
    assert snapshot(tmp_path / "outside") == before


@pytest.mark.parametrize("name", ["", "index.html", "tables", "tables/a.csv"])
def test_a_report_refuses_a_link(tmp_path, name):
    report = tmp_path / "report"
    report_folder.write(report, {"index.html": b"old", "tables/a.csv": b"old"})
    before = linked(report / name, tmp_path / "outside")
    with pytest.raises(study.InputError, match="is a symbolic link"):
        report_folder.write(report, {"index.html": b"new", "tables/a.csv": b"new"})
    assert snapshot(tmp_path / "outside") == before
    assert not any(each.startswith(name) for each in report_folder.listed(report))  # so none is copied to MLflow


def test_a_file_that_is_replaced_or_deleted_leaves_what_it_points_to(tmp_path):
    report, outside = tmp_path / "report", tmp_path / "outside"
    report_folder.write(report, {"index.html": b"old", "old/a.csv": b"old"})
    for name in ("old", ".risksweep-report.json.partial", "replaced", "deleted"):
        linked(report / name, outside)
    os.link(report / "index.html", outside / "second name")
    before = snapshot(outside)
    report_folder.write(report, {"index.html": b"new"})
    Files(report).write("replaced", b"new")
    Files(report).delete("deleted")
    assert (snapshot(outside), (report / "replaced").read_text()) == (before, "new")


def test_the_folder_itself_may_be_a_link(trained, tmp_path):
    (tmp_path / "link").symlink_to(shutil.copytree(trained, tmp_path / "store"))
    assert study.load(tmp_path / "link").prune("none") > 0
