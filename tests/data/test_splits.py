"""Validation shares and files, further splits, groups and data for each seed, from arrays and built-in data."""

import json
import logging

import numpy as np
import pytest
import torch

import search_spaces
import study
from search_spaces.bundle import bundle
from study.core import metrics
from study.core.plan import Plan
from study.data import groups, readers
from study.data.conditions import Conditions
from study.planning.planner import prepare
from study.store.store import Store
from tests.in_process import train
from tests.stored import records, results

X, Y = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32), np.arange(200) % 2
SITES = np.array(["north", "south", "west"])[np.arange(200) % 3]
CODE = """
import numpy as np

def arrays():
    return dict(np.load("data.npz"))

def with_own_keys(validation, group, per_seed):
    assert (validation, group, per_seed) == (7, "mine", True)
    return arrays()

def drawn(seed, rows=40):
    x = np.random.default_rng(seed).normal(size=(rows, 2))
    return {"x": x, "y": x.sum(1) + np.random.rand(rows), "x_test_far": x + 3, "y_test_far": x.sum(1)}

def stuck(seed):
    return arrays()
"""


def part(name, rows, groups=None):
    ending = name and f"_{name}"
    return {f"x{ending}": X[rows], f"y{ending}": Y[rows]} | ({} if groups is None else {f"g{ending}": groups[rows]})


PLAIN = part("train", slice(90)) | part("test", slice(90, 150))


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CODE)
    np.savez("val.npz", **part("val", slice(150, 180)))
    np.savez("later.npz", **part("", slice(180, 200)))

    def make(arrays=PLAIN, dataset=(), **keys):
        np.savez("data.npz", **arrays)
        source = {} if "name" in dataset else {"path": "data.npz"}
        fixed = {"name": "s", "model": "linear", "seeds": [1], "epochs": 2, "methods": {"mean": {}}}
        return fixed | {"dataset": source | dict(dataset)} | keys

    return make


@pytest.fixture
def share_of_first_group(monkeypatch):
    def share(groups):
        return (groups == 0).double().mean()

    metric = metrics.Metric(name="first", title="first", better="lower", inputs=("groups",), function=share)
    monkeypatch.setitem(metrics.REGISTRY, "first", metric)


def planned(file):
    """The first trial as a stored plan has it, and its examples."""
    prepared = prepare(search_spaces.load(file))
    trial = Plan.from_json(json.loads(json.dumps(prepared.plan.to_json()))).trials[0]
    assert trial == prepared.plan.trials[0]
    return trial, prepared.examples[trial.specification.data.key]


def names(examples, split):
    return [examples.groups[position] for position in examples.splits[split].extras["groups"]]


def test_groups_are_numbered_once_for_all_splits_with_those_of_train_first():
    train_rows = groups.of_columns({"sex": np.array(["m", "f", "m"]), "band": np.array([10.0, 2.0, 2.0])})
    test_rows = groups.of_columns({"sex": np.array(["diverse", "m"]), "band": np.array([2, 10])})
    positions, found = groups.numbered({"test": test_rows, "train": train_rows}, "here")
    assert found == ("sex=f, band=2", "sex=m, band=2", "sex=m, band=10", "sex=diverse, band=2")
    assert (positions["train"].tolist(), positions["test"].tolist()) == ([2, 0, 1], [3, 2])


@pytest.mark.parametrize("dataset", [{}, {"name": "./mine.py:arrays"}])
def test_groups_and_further_splits_are_read_and_stay_out_of_the_identity(file, dataset, caplog):
    plain = planned(file(PLAIN, dataset))[0]
    more = {"g_train": SITES[:90]} | part("test_far", slice(150, 153), np.array(["east"] * 200))
    with caplog.at_level(logging.INFO):
        trial, examples = planned(file(PLAIN | more, dataset))
    assert trial.id == plain.id and examples.groups == ("north", "south", "west", "east")
    assert names(examples, "train") == SITES[:90].tolist() and "groups" not in examples.splits["test"].extras
    assert examples.group_fingerprints()["train"] == planned(file(PLAIN | {"g_train": np.arange(90) % 3}))[
        1
    ].group_fingerprints().get("train")
    validation = Conditions().rows(Y[:90], 2, 1)[1]
    count = (SITES[validation] == "north").sum()
    assert "examples in train 72, val 18, test 60, test_far 3" in caplog.text
    assert f"group north: train {30 - count}, val {count}, test_far 0" in caplog.text
    assert "no groups in test" in caplog.text and "east has 3 in test_far" in caplog.text


def test_groups_follow_their_examples_into_a_held_out_split_and_combine_with_the_class(file):
    examples = planned(file(part("", slice(None), SITES), {"group": ["class", "g"]}))[1]
    for name, split in examples.splits.items():
        rows = [X[:, 0].tolist().index(value) for value in split.x[:, 0]]
        assert names(examples, name) == [f"class={Y[row]}, g={SITES[row]}" for row in rows]
    digits = planned(file(dataset={"name": "digits", "group": "class"}))[1]
    assert digits.groups == digits.classes and np.array_equal(
        digits.splits["test"].extras["groups"], digits.splits["test"].y
    )


@pytest.mark.parametrize("dataset", [{}, {"name": "./mine.py:arrays"}])
def test_files_give_the_same_splits_as_arrays_and_move_with_the_data(file, dataset, tmp_path):
    inside = planned(file(PLAIN | part("val", slice(150, 180)) | part("test_later", slice(180, 200)), dataset))[0]
    given = file(PLAIN, dataset | {"validation": "val.npz", "splits": {"test_later": "./later.npz"}})
    trial, _ = planned(given)
    assert (trial.id, trial.specification.data.key) == (inside.id, inside.specification.data.key)
    sent = tmp_path / "sent" / bundle(search_spaces.load(given), tmp_path / "sent")
    for name in ("val.npz", "later.npz"):
        (tmp_path / name).rename(tmp_path / f"gone-{name}")
    found = readers.find_again(trial.specification.data, sent.parent / "data.npz" if not dataset else _with_data(sent))
    assert np.array_equal(found.splits["test_later"].x, X[180:])


def _with_data(sent):
    np.savez(sent.parent / "data.npz", **PLAIN)
    return sent.parent


def test_a_built_in_data_set_takes_further_files(file):
    plain, digits = planned(file(dataset={"name": "digits"}))
    np.savez("dim.npz", x=digits.splits["test"].x[:5] / 2, y=[9, 0, 3, 3, 1])
    trial, examples = planned(file(dataset={"name": "digits", "splits": {"test_dim": "dim.npz"}}))
    assert trial.id == plain.id and examples.splits["test_dim"].y.tolist() == [9, 0, 3, 3, 1]


def test_a_share_to_validate_on(file):
    assert planned(file(dataset={"validation": 0.2}))[0].id == planned(file())[0].id
    trial = planned(file(dataset={"validation": 0.1, "subset": 50}))[0]
    assert [len(rows) for rows in Conditions(**trial.specification.data.treatment).rows(Y[:90], 2, 1)] == [45, 5]
    assert [len(rows) for rows in Conditions(validation=0.9).rows(Y[:20], 2, 1)] == [2, 18]


def test_a_function_with_an_argument_that_is_one_of_the_keys_is_refused(file):
    keys = {"name": "./mine.py:with_own_keys", "validation": 7, "group": "mine", "per_seed": True}
    with pytest.raises(study.InputError, match="rename it in both places, as in own_validation"):
        planned(file(dataset=keys))


def test_tasks_that_train_alike_keep_their_own_splits_and_groups(file, share_of_first_group):
    np.savez("sites.npz", **PLAIN, g_test=SITES[90:150], **part("test_far", slice(150, 200)))
    tasks = [{"name": "by class", "dataset.group": "class", "dataset.splits": {"test_far": "later.npz"}}]
    train(file(metrics=["first"], tasks=tasks), "out")
    before = records("out")
    grown = file(metrics=["first"], tasks=[*tasks, {"name": "by site", "dataset": "sites.npz"}, {"name": "bare"}])
    assert study.plan(grown, "out").missing == 0
    train(grown, "out")
    done = study.load("out")
    trials = done.trials()
    assert all(records("out")[training][: len(own)] == own for training, own in before.items())
    assert trials["test_loss"].nunique() == 1
    assert trials["test_first"].tolist() == pytest.approx([1 / 2, 1 / 3, np.nan], nan_ok=True)
    model = done.model(trials.trial_id[0])
    expected = [
        torch.nn.functional.cross_entropy(model(torch.tensor(X[n:])), torch.tensor(Y[n:])).item() for n in (180, 150)
    ]
    assert trials["test_far_loss"].tolist() == pytest.approx([*expected, np.nan], nan_ok=True)
    plan = Store("out").plan()
    assert [plan.groups.get(t.specification.data.key) for t in plan.trials] == [["0", "1"], list(SITES[:3]), None]


def test_other_groups_are_measured_without_training(file, share_of_first_group):
    train(file(PLAIN | {"g_train": SITES[:90]}, metrics=["first"]), "out")
    planned = study.plan(file(PLAIN | {"g_train": SITES[1:91]}, metrics=["first"]), "out")
    assert (planned.missing, planned.to_measure) == (0, 1)


def test_each_seed_has_its_own_data(file):
    dataset = {"name": "./mine.py:drawn", "per_seed": True, "regression": True}
    keys = {"methods": {"mean": {"optimizer.lr": [0.01, 0.1]}}, "normalize_labels": False, "select": {"epoch": "last"}}
    train(file(dataset=dataset, seeds=[3, 2**40], **keys), "out")
    done, before = study.load("out"), results("out")
    trials = done.trials()
    for row in trials.itertuples():
        x = np.random.default_rng(row.seed).normal(size=(40, 2))
        predicted = done.model(row.trial_id)(torch.tensor(x + 3).float()).detach().numpy()[:, 0]
        assert row.test_far_loss == pytest.approx(np.mean((predicted - x.sum(1)) ** 2), rel=1e-4)
    assert done.rerun(trials.trial_id[1], trust_code=True).identical
    assert done.select(per="mean").summary["n"].tolist() == [2]
    grown = file(dataset=dataset, seeds=[5, 2**40, 3], **keys)
    assert study.plan(grown, "out", estimate=True).missing == 2
    train(grown, "out")
    assert all(results("out")[key] == value for key, value in before.items())


def test_data_that_is_the_same_for_every_seed_is_refused(file):
    with pytest.raises(study.InputError, match="gives the same data for every seed"):
        planned(file(dataset={"name": "./mine.py:stuck", "per_seed": True}, seeds=2))


@pytest.mark.parametrize(
    ("arrays", "dataset", "message"),
    [
        ({}, {"validation": 1}, "dataset.validation: must be a file, a folder, or a share"),
        ({}, {"validation": 0.99}, "dataset.validation: that leaves fewer than 2"),
        ({}, {"validation": "absent.npz"}, "dataset.validation: .*absent.npz does not exist"),
        ({}, {"validation": "data.npz"}, "names the training data itself"),
        ({}, {"validation": "."}, "must be an .npz file"),
        (
            {},
            {"validation": "val.npz", "splits": {"test_a": "val.npz"}},
            "splits.test_a: this names the data of val too",
        ),
        (part("val", slice(190, 199)), {"validation": 0.1}, "a validation split of its own"),
        (part("val", slice(190, 199)), {"validation": "val.npz"}, "remove the key validation"),
        (part("test_a", slice(170, 179)), {"splits": {"test_a": "later.npz"}}, "remove test_a from splits"),
        (part("test_a", slice(0)), {}, "x_test_a has 0 examples"),
        ({}, {"splits": {"later": "later.npz"}}, "begin its name with val_ or test_"),
        ({}, {"splits": {"test_a:b": "later.npz"}}, "go on with a-z"),
        ({}, {"splits": {"test_a": 3}}, "write a path"),
        ({}, {"splits": ["test_a"]}, "has no split test_a"),
        ({}, {"group": "sex"}, "group cannot be 'sex'"),
        ({}, {"group": "g"}, "no array g_SPLIT"),
        ({}, {"group": "class", "regression": True}, "regression has no classes"),
        ({"g_train": SITES}, {}, "x_train has 90 rows and g_train has 200"),
        ({"g_train": np.full(90, np.nan)}, {}, "hold nan at position 0"),
        ({"g_train": SITES[:90], "g_test": Y[:60]}, {}, "of different kinds"),
        ({}, {"split_column": "fold"}, "split_column does not apply"),
        ({}, {"per_seed": True}, "gives a data function the seed"),
        ({}, {"name": "./mine.py:arrays", "per_seed": True}, "has no argument seed"),
        ({}, {"name": "./mine.py:drawn", "per_seed": True, "seed": 1}, "seed is not for the file to give"),
    ],
)
def test_bad_input_is_refused(file, arrays, dataset, message):
    with pytest.raises(study.InputError, match=message):
        study.plan(file(PLAIN | arrays, dataset))
