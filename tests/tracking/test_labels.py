"""A run's name, colour and description, and what users make of them."""

import contextlib
import gzip
import shlex
import shutil
import sqlite3
from importlib import metadata
from pathlib import Path

import pytest
from packaging.version import Version

import study
from study.store.store import Store
from study.tracking import edits, sync
from study.tracking.layout import COLOUR, NAME, NOTE
from tests import in_process
from tests.stored import add_record, history, make_store, mlflow_runs
from tests.tracking.test_database import execute
from tests.tracking.test_tracking import summary_run

STORES = Path(__file__).parents[1] / "stores"


@pytest.fixture
def released(tmp_path):
    """The study in `format-1`, with the database that `study sync` of release 0.1 made of it in another folder."""
    if Version(metadata.version("mlflow")) < Version("3.19"):
        pytest.skip("a later MLflow made that database")
    folder = shutil.copytree(STORES / "format-1", tmp_path / "small")
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(gzip.decompress((STORES / "format-1-mlflow.sql.gz").read_bytes()).decode())
        (folder / "mlflow.db").write_bytes(connection.serialize())
    return folder


def test_a_name_has_the_bad_end_first_and_a_description_the_cause_and_the_command(folder):
    store = make_store(folder, {"cvar": [{1: [0.5, 0.6], 2: [0.5], 3: None, 4: None}]})
    trials = store.plan().trials
    add_record(store, trials[2].training, {}, status="failed", error="ValueError: ``` [x](http://y) <b>")
    add_record(store, trials[3].training, history([0, 0.1]), status="pending")
    study.load(folder).sync()
    runs = [mlflow_runs(folder, "by-hand")[1][trial.id] for trial in trials]
    assert [run.info.run_name for run in runs] == [
        "task cvar level=0 seed=1",
        "diverged: task cvar level=0 seed=2",
        "failed: task cvar level=0 seed=3",
        "interrupted: task cvar level=0 seed=4",
    ]
    assert {run.data.tags[COLOUR] for run in runs} == {"#0072B2"}
    notes = [run.data.tags[NOTE].splitlines() for run in runs]
    assert [shlex.split(note[-1]) for note in notes] == [["study", "rerun", str(folder), each.id] for each in trials]
    assert "not finite in epoch 2" in notes[1][0]
    assert "    ValueError: ``` [x](http://y) <b>" in notes[2]  # indented, so Markdown shows it as text


def test_a_failed_run_has_its_epoch_and_a_cause_that_fits_the_page(folder):
    store = make_store(folder, {"m": [{1: None, 2: None}]})
    late, early = store.plan().trials
    cause = "ValueError: " + " ".join(["too long"] * 30)
    add_record(store, late.training, history([0, 0.1]), status="failed", reached=2, error=cause)
    add_record(store, early.training, {}, status="failed", error=cause)
    study.load(folder).sync()
    runs = mlflow_runs(folder, "by-hand")[1]
    notes = [runs[trial.id].data.tags[NOTE].split("\n\n") for trial in (late, early)]
    assert [note[0].split("**")[1] for note in notes] == [
        "This trial failed in epoch 2.",
        "This trial failed before its first epoch.",
    ]
    assert (notes[0][1].split(), max(map(len, notes[0][1].splitlines())) <= 84) == (cause.split(), True)


def test_a_run_in_another_mlflow_has_a_command_for_those_without_the_folder(folder, tmp_path):
    [trial] = make_store(tmp_path / "study", {"m": [{1: [0.5, 0.6]}]}).plan().trials
    study.load(tmp_path / "study").sync(uri := f"sqlite:///{folder}/mlflow.db", experiment="it's $ours")
    note = mlflow_runs(uri, "it's $ours")[1][trial.id].data.tags[NOTE]
    command = ["study", "rerun", "--tracking-uri", uri, "--experiment=it's $ours", trial.id]
    assert shlex.split(note.splitlines()[-1]) == command


@pytest.mark.parametrize("offset", [0, 1], ids=["the run goes on", "the run is replaced"])
def test_what_a_user_wrote_survives_a_change_of_what_we_write(folder, offset):
    store = make_store(folder, {"m": [{1: None}]})
    [trial] = store.plan().trials
    add_record(store, trial.training, history([0, 0.1]), status="failed", error="ValueError: no")
    study.load(folder).sync()
    client, runs = mlflow_runs(folder, "by-hand")
    mine = {NAME: "my name", COLOUR: "#123456", "owner": "me", "stage": "draft"}
    for run in (runs[trial.id], summary_run(client)):
        for name, value in (mine | {NOTE: f"Above.\n\n{run.data.tags[NOTE]}\n\nBelow,\n    indented."}).items():
            client.set_tag(run.info.run_id, name, value)
    add_record(store, trial.training, history([0, 0.1, 0.2], offset))
    for _ in range(2):
        study.load(folder).sync()
    run, summary = mlflow_runs(folder, "by-hand")[1][trial.id], summary_run(client)
    assert (run.info.run_id != runs[trial.id].info.run_id) == offset
    for tags in (run.data.tags, summary.data.tags):
        assert tags.items() >= mine.items()
        assert (tags[NOTE].startswith("Above.\n\n"), tags[NOTE].endswith("\n\nBelow,\n    indented.")) == (True, True)
        assert ("failed" in tags[NOTE], tags[NOTE].count("    study re")) == (False, 1)


def test_a_description_that_is_too_long_loses_our_last_lines_and_none_of_a_users():
    ours = edits.Labels("name", "#000000", "\n".join(f"line {number}" for number in range(100)))
    note = edits.merged(ours, {NOTE: "mine " * 20}, 200)[NOTE]
    assert (note.startswith("mine " * 20), "line 0\nline 1\n" in note, len(note) <= 200) == (True, True, True)
    assert note.endswith("too long for a description.")


def test_a_deleted_summary_returns_with_its_notes_and_its_report(released):
    sync.sync(Store(released), f"sqlite:///{released}/mlflow.db", {"index.html": b"page"})
    client, _ = mlflow_runs(released, "small")
    [summary] = client.search_runs(["1"], "tags.kind = 'summary'")
    client.set_tag(summary.info.run_id, NOTE, "Mine alone.")
    client.delete_run(summary.info.run_id)
    study.load(released).sync()
    [again] = client.search_runs(["1"], "tags.kind = 'summary'")
    assert again.data.tags[NOTE].startswith("Mine alone.\n\n**[Open the report](")
    assert [path.read_text() for path in released.glob(f"*/*/{again.info.run_id}/artifacts/report/*")] == ["page"]


def test_the_summary_has_plain_erm_where_it_is_only_a_setting_of_another_method(folder):
    file = {"name": "by-hand", "dataset": "digits", "model": {"hidden": 8}, "seeds": 1, "epochs": 1}
    in_process.train(file | {"methods": {"tilted": {"gamma": [0, 1]}}}, folder)
    (done := study.load(folder)).sync()
    [loss] = done.trials(setting={"gamma": 0})["test_loss"]
    lines = summary_run(mlflow_runs(folder, "by-hand")[0]).data.tags[NOTE].splitlines()
    assert ["digits", "plain", "ERM", "1", f"{loss:.4g}"] in [line.split()[:5] for line in lines]


def test_the_runs_of_the_release_are_brought_up_to_date_and_none_is_made_again(released):
    def kept():
        tables = ["SELECT run_uuid, lifecycle_stage FROM runs", "SELECT * FROM metrics", "SELECT * FROM params"]
        return [sorted(execute(released / "mlflow.db", query)) for query in tables]

    execute(released / "mlflow.db", f"UPDATE tags SET value = 'Mine.' || char(10) || value WHERE key = '{NOTE}'")
    for table, column in (("runs", "name"), ("tags", "value")):
        execute(released / "mlflow.db", f"UPDATE {table} SET {column} = 'renamed' WHERE {column} = 'mean seed=17716'")
    before = kept()
    study.load(released).sync()
    assert kept() == before
    client, runs = mlflow_runs(released, "small")
    names = {run.info.run_name for run in runs.values()}
    assert names >= {"renamed", "mean seed=961412"}
    assert all(f"study rerun {released} {trial_id}" in run.data.tags[NOTE] for trial_id, run in runs.items())
    assert len({(run.data.tags["method"], run.data.tags[COLOUR]) for run in runs.values()}) == 4
    [summary] = client.search_runs(["1"], "tags.kind = 'summary'")
    note = summary.data.tags[NOTE]
    assert note.startswith("Mine.\n") and "0.6214" in note
