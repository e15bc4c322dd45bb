"""Identities, and the bad input that only the criteria or the data can tell."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import search_spaces
from study.planning.planner import prepare
from tests.stored import make_store, snapshot

BASE = {"dataset": "digits", "model": {"hidden": 8}, "seeds": [1], "methods": {"cvar": {"beta": 0.5}}}
BASE["threshold"] = "learned"


def trials(**changes):
    return prepare(search_spaces.load(BASE | changes)).plan.trials


def test_identities_never_change():
    """Stored studies are found by them."""
    [trial] = trials()
    assert (trial.id, trial.training) == ("t0a103073b353ecb", "9c34875efd891b02705d")


@pytest.mark.parametrize(
    "change",
    [
        {"epochs": 7, "name": "other", "resources": {"cpu": 2}, "checkpoint": {"seconds": 1}},
        {"select": {"metric": "val_tail"}, "risks": {"tail": {"criterion": "cvar", "beta": 0.9}}},
        {"methods": {"label": {"criterion": "CVaR", "beta": [0.5000000000001], "threshold": "Learned"}}},
        {
            "optimizer": {"name": "SGD", "lr": 1e-1, "momentum": 0.9, "noise": 0},
            "batch_size": 200.0,
            "precision": "tf32",
        },
        {"methods": {"cvar": {"beta": 0.5, "model.hidden": [[8]]}}, "model": "mlp"},
    ],
)
def test_what_does_not_decide_the_numbers_is_not_in_the_identity(change):
    assert trials(**change)[0].training == trials()[0].training


def test_all_that_decides_the_numbers_is_in_the_identity():
    changes = [
        {},
        {"seeds": [2]},
        {"batch_size": 100},
        {"precision": "float32"},
        {"model": {"hidden": 9}},
        {"optimizer": {"lr": 0.2}},
        {"optimizer": {"momentum": 0}},
        {"optimizer": {"noise": 1}},
        {"methods": {"cvar": {"beta": 0.50000000001}}},
        {"methods": {"cvar": {"beta": 0.5, "threshold": "exact"}}},
        {"methods": {"flooding": {"theta": 0.5}}},
        {"methods": {"softad": {"theta": 0.5}}},
    ]
    assert len({trials(**change)[0].training for change in changes}) == len(changes)


def test_equal_trainings_share_an_identity_but_not_a_trial():
    found = trials(methods={"mean": {}, "cvar": {"beta": 0}, "dro": {"radius": 0}, "tilted": {"gamma": -0.0}})
    assert (len({trial.training for trial in found}), len({trial.id for trial in found})) == (1, 4)


def test_two_spellings_of_a_number_are_one_setting():
    found = trials(methods={"softad": {"theta": [1, 1.0], "optimizer.lr": [1e-3, 0.001, "1e-3"]}})
    assert [trial.setting.values for trial in found] == [{"theta": 1.0, "optimizer.lr": 0.001}]


def test_the_demo_is_the_papers_protocol(command, tmp_path):
    ended = command("plan", "demo", "--dir", tmp_path / "new", "--format", "json")
    preview = json.loads(ended.out)
    assert (ended.code, preview["trials"], preview["missing"], preview["trainings"]) == (0, 250, 250, 240)
    assert {row["method"]: row["collapse"] for row in preview["methods"]}["tilted"] == "same"
    assert not (tmp_path / "new").exists()


def test_the_estimate_of_disk_is_near_what_a_stored_study_takes(command, tmp_path):
    stored = Path(__file__).parents[1] / "stores" / "format-1"
    ended = command("plan", stored / "study.yaml", "--dir", tmp_path, "--estimate", "--format", "json")
    estimate = json.loads(ended.out)["estimate"]
    taken = sum(map(len, snapshot(stored).values()))
    assert taken < estimate["disk_bytes"] < 8 * taken  # the stored one lacks MLflow's database and outputs
    assert estimate["seconds"] > 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("epoch: 3", ["line 2", "epoch", "did you mean 'epochs'"]),
        ("dataset: digits", ["line 2", "dataset", "repeated"]),
        ("methods: {cvar: {beta: [0.5, 1]}}", ["line 2", "methods.cvar.beta", "[0, 1)"]),
        ("methods: {cvra: {beta: 0.5}}", ["line 2", "methods.cvra", "did you mean 'cvar'"]),
        ("methods: {cvar: {betta: 0.5}}", ["methods.cvar.betta", "did you mean 'beta'"]),
        ("methods: {cvar: {threshold: exakt}}", ["methods.cvar.threshold", "did you mean 'exact'"]),
        ("methods: {cvar: {rerun: 3}}", ["methods.cvar.rerun", "column"]),
        ("methods: {cvar: {seed: 3}}", ["methods.cvar.seed", "column"]),
        ("methods: {mine: {criterion: ./gone.py:Mine}}", ["methods.mine.criterion", "gone.py cannot be read"]),
        ("tasks: [{dataset: {name: mnist, root: ''}}]", ["tasks.0.dataset.root", "the path is empty"]),
        ("methods: {cvar: {beta: '0.5'}}", ["methods.cvar.beta", "remove the quotes"]),
        ("select: {epoch: 3}\nevaluate_every: 5", ["select.epoch", "is not evaluated"]),
        ("select: {metric: test_acc}", ["line 2", "select.metric", "validation metrics only"]),
        ("metrics: [balanced_ac]", ["line 2", "metrics.0", "did you mean 'balanced_acc'"]),
        ("risks: {loss: {criterion: mean}}", ["risks.loss", "another label"]),
        ("tasks: [{dataset: {path: ./gone.npz}}]", ["tasks.0.dataset.path", "gone.npz"]),
        ("tasks: [{dataset: {path: ./study.yaml}}]", ["tasks.0.dataset", "study.yaml"]),
    ],
)
def test_bad_input_exits_with_2_before_anything_is_touched(command, tmp_path, line, words):
    make_store(tmp_path / "out", {"m": [{1: [0.5, 0.6]}]})
    (tmp_path / "study.yaml").write_text(f"dataset: digits\n{line}\n")
    before = snapshot(tmp_path)
    ended = command("run", tmp_path / "study.yaml", "--dir", tmp_path / "out")
    assert (ended.code, ended.out) == (2, "")
    assert [word for word in [str(tmp_path / "study.yaml"), *words] if word not in ended.err] == []
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "demo", "--dir", "file"], "is a file"),
        (["run", "demo", "--dir", "file/below"], "cannot write"),
        (["run", "demo", "--tracking-uri", "./mlruns"], "is no address of MLflow"),
        (["run", "demo", "--address", "http://127.0.0.1:8265"], "study submit"),
        (["run", "demo", "--address", "127.0.0.1"], "HOST:PORT"),
        (["submit", "demo", "--address", "127.0.0.1:6379"], "Ray's dashboard"),
        (["status", "."], "holds no study"),
        (["select"], "give either the study's folder"),
        (["select", "--tracking-uri", "sqlite:///gone.db", "--experiment", "x"], "does not exist"),
        (["select", "--tracking-uri", "sqlite:///file", "--experiment", "x"], "is not a database of MLflow's"),
        (["status", "x" * 300], "too long"),
        (["rerun", "."], "study rerun DIR TRIAL_ID"),
    ],
)
def test_a_wrong_path_or_address_exits_with_2(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("mine")
    ended = command(*arguments)
    assert (ended.code, message in ended.err) == (2, True), ended.err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("arguments", [["--help"], ["status", "."], ["select", "."], ["trials", "."]])
def test_reading_commands_import_neither_torch_nor_ray(tmp_path, arguments):
    make_store(tmp_path, {"m": [{1: [0.5, 0.6]}]})
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "study", *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow"}
