"""A folder holds one study: another file is refused, and a moved or edited one goes on."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import search_spaces
import study
from search_spaces.bundle import bundle
from study.api import launch
from study.planning import planner
from study.planning.code import submitted
from study.planning.study_file import open_study
from tests.in_process import run_worker

FILE = {"dataset": "digits", "model": "linear", "seeds": 1, "epochs": 1, "methods": {"mean": {}}}
OTHER = {"methods": {"mean": {}, "cvar": {"beta": 0.5}}}


def write(path, changes=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(FILE | dict(changes)))
    return path


def train(file, dir=None, take_over=False):
    """As `study.run` does, without Ray and MLflow."""
    space, store = open_study(file, dir, ())
    prepared, _ = launch.prepare(space, store, curves=False, take_over=take_over)
    store.create()
    store.save_plan(prepared.plan)
    run_worker(prepared, store)
    return store


@pytest.fixture
def first(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    train(path := write(tmp_path / "project/a/study.yaml"))
    return path


def test_another_file_is_refused_and_both_cures_work(first, tmp_path, command):
    second = write(first.parents[1] / "b/study.yaml", OTHER)
    for name in ("run", "plan"):
        ended = command(name, "b/study.yaml")
        assert (ended.code, f"holds the study of {first}" in ended.err) == (2, True)
    for cure in re.findall(r"^  (--.*?)    ", ended.err, re.MULTILINE):
        assert command("plan", second, *cure.split()).code == 0
    space = search_spaces.load(second)
    submitted.write(space.document, sent := tmp_path / "job" / bundle(space, tmp_path / "job"))
    for file in (sent, FILE | OTHER):
        with pytest.raises(study.InputError, match="--take-over"):
            study.plan(file)
    train(second, take_over=True)
    assert study.plan(sent).missing == 0
    with pytest.raises(study.InputError, match="would take its place"):
        study.plan(first)


def test_a_study_that_is_edited_moved_or_copied_goes_on(first, tmp_path, monkeypatch):
    assert study.plan(write(first, OTHER | {"name": "renamed"}), "studies/study").missing == 1
    monkeypatch.chdir(shutil.copytree(first.parents[1], tmp_path / "copy"))
    assert study.plan("a/study.yaml", "studies/study").missing == 1
    assert study.plan(first, shutil.move("studies/study", tmp_path / "results")).missing == 1
    assert study.plan(first.rename(tmp_path / "later.yaml"), tmp_path / "results").missing == 1


def test_an_equal_file_goes_on_and_leaves_the_folder_to_the_first(first):
    train(second := write(first.parents[1] / "b/study.yaml"))
    with pytest.raises(study.InputError, match="would take its place"):
        study.plan(write(second, OTHER))
    assert study.plan(write(first, OTHER)).missing == 1


def test_a_dict_goes_on_under_its_name_alone(tmp_path):
    train(FILE | {"name": "one"}, tmp_path)
    assert study.plan(FILE | OTHER | {"name": "one"}, tmp_path).missing == 1
    with pytest.raises(study.InputError, match="holds the study 'one'"):
        study.plan(FILE | OTHER | {"name": "two"}, tmp_path)


def test_pruning_spares_every_stored_plan_and_the_other_study(first, command):
    def with_weights():
        return {path.parent.name for path in store.files.folder.glob("trainings/*/*.checkpoint.*")}

    train(write(first, {"seeds": [5]}))
    theirs = train(write(first, {"seeds": [6]})).trainings()
    store = train(write(first.parents[1] / "b/study.yaml", {"seeds": [7]}), take_over=True)
    for more in ([], ["--all-studies"]):
        assert command("prune", store.location, "--keep", "all", *more).code == 0
        assert with_weights() == store.trainings() > theirs
    assert f"also holds the study {str(first)!r}" in command("prune", store.location, "--keep", "none").err
    assert with_weights() == theirs
    command("prune", store.location, "--keep", "none", "--all-studies")
    assert with_weights() == set()


def test_a_dict_on_unrelated_data_is_refused_and_pruning_spares_the_earlier_data(tmp_path, command):
    def on(columns, seed):
        frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(40, len(columns))), columns=list(columns))
        return FILE | {"name": "one", "dataset": frame.assign(label=np.arange(40) % 2)}

    theirs = train(on("abc", 0), tmp_path).trainings()
    with pytest.raises(study.InputError, match="holds the study 'one' on other data"):
        study.plan(on("uv", 1), tmp_path)
    train(on("ab", 2), tmp_path)
    assert command("prune", tmp_path, "--keep", "none").code == 0
    assert {path.parent.name for path in tmp_path.glob("trainings/*/*.checkpoint.*")} == theirs


def test_a_dict_on_images_or_a_frame_goes_on_with_more_epochs(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(60, 2)), columns=["a", "b"])
    for name, x in (("images", random.integers(256, size=(60, 1, 4, 4), dtype="uint8")), ("frame", frame)):
        file = FILE | {"dataset": (x, np.arange(60) % 2)}
        space, store = open_study(file, tmp_path / name, ())
        with store.created():
            store.save_plan(planner.prepare(space).plan)
        assert store.plan().encodings and study.plan(file | {"epochs": 2}, tmp_path / name).missing == 1
