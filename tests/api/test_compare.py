"""`study compare`, on studies that were really trained and on stores that are written record by record."""

import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.datasets import load_wine

import study
from study.core.metrics import of_risk
from study.core.plan import Goal, Rule
from study.core.specification import Component, Risk
from study.store.store import Store
from tests import in_process
from tests.analysis import by_hand
from tests.reporting.stores import SPECIFICATION, grid, plan_of, write

STORES = Path(__file__).parents[1] / "stores"
WINE = load_wine(as_frame=True).frame.assign(strong=lambda rows: rows["alcohol"] > 13)
FILE = {
    "dataset": {"path": "./train.csv", "test": "./test.csv", "label": "target"},
    "model": "linear",
    "normalize": True,
    "optimizer": {"name": "sgd", "lr": 0.1},
    "select": {"epoch": "last"},
    "seeds": 4,
    "epochs": 2,
    "methods": {"mean": {}, "cvar": {"beta": [0.2, 0.5]}},
}


def trained(folder, test=WINE[::3], **keys):
    folder.mkdir()
    WINE.drop(WINE.index[::3]).to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    (folder / "s.yaml").write_text(yaml.safe_dump({"name": folder.name} | FILE | keys, sort_keys=False))
    return in_process.train(folder / "s.yaml", folder / "out").location


@pytest.fixture(scope="module")
def wines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wines")
    methods = {"mean": {}, "cvar": {"beta": [0.2, 0.5, 0.8]}, "tilted": {"gamma": 1}}
    return [
        trained(folder / "a"),
        trained(folder / "b", optimizer={"name": "sgd", "lr": 0.02}, methods=methods, seeds=3),
    ]


def made(tmp_path, first, second, status=lambda trial: "complete", **options):
    folders = write(tmp_path / "a", first), write(tmp_path / "b", second, status)
    return study.compare(*folders, **options)


def obstacles(found):
    rows = found.differences[found.differences["verdict"] == "incomparable"]
    assert rows[["difference", "lower", "upper", "p", "p_holm"]].isna().all(axis=None)
    return dict(zip(rows["metric"], rows["note"], strict=True))


def test_the_files_differ_in_what_was_edited_and_in_nothing_else(wines):
    seeds = [str(list(study.load(each).trials()["seed"].unique().tolist())) for each in wines]
    assert study.compare(*wines).files.to_numpy().tolist() == [
        ["", "", "seeds", *seeds],
        ["", "", "methods", "[cvar, mean]", "[cvar, mean, tilted]"],
        ["", "", "optimizer.lr", "0.1", "0.02"],
        ["", "cvar", "beta", "[0.2, 0.5]", "[0.2, 0.5, 0.8]"],
    ]


@pytest.mark.parametrize("baseline", [None, "mean"])
def test_the_numbers_are_selections_and_scipys(wines, baseline):
    found = study.compare(*wines, baseline=baseline, metric="val_loss")
    a, b = (study.load(each).select("val_loss") for each in wines)
    for label, own in (("a", a), ("b", b)):
        rows = found.summary[found.summary["study"] == label].drop(columns="study").reset_index(drop=True)
        pd.testing.assert_frame_equal(rows, own.headline, check_dtype=False)
    rows = found.differences.query("metric == 'test_loss'").set_index("method")
    tables = (study.load(each).predictions(split="test") for each in wines)
    before, after = (table.set_index(["method", "seed", "row"]).sort_index() for table in tables)
    for method in ["mean", "tilted"] if baseline else ["mean"]:  # they have one setting, which every rule selects
        gaps = (after.loc[method, "loss"] - before.loc["mean", "loss"]).dropna().unstack()
        assert list(rows.loc[method, ["n", "lower", "upper", "p"]]) == pytest.approx([3, *by_hand.of_means(gaps)])
    assert rows["p_holm"].min() == pytest.approx(rows["p"].count() * rows["p"].min())
    assert list(rows.loc["mean", ["verdict", "note"]]) == ["worse", "paired on 3 of 4 seeds"]
    assert f"the best of 3 settings against {1 if baseline else 2}" in rows.loc["cvar", "note"]
    assert baseline or list(rows.loc["tilted", ["verdict", "note"]]) == ["incomparable", "a has no method tilted"]


def test_an_edited_test_file_under_the_same_study_file_is_not_compared(tmp_path, wines):
    found = study.compare(wines[0], trained(tmp_path / "c", test=WINE[3::3]))
    assert list(found.files["key"]) == ["dataset (content)"]
    assert obstacles(found) == dict.fromkeys(["test_loss", "test_acc", "norm"], "different data")
    assert found.summary["note"][1] == "test_loss, test_acc, norm cannot be compared with a's (different data)"


def test_metrics_of_different_groups_are_not_compared(tmp_path):
    keys = {"methods": {"mean": {}}, "metrics": ["worst_group_acc"], "select": {"metric": "val_worst_group_acc"}}
    folders = [trained(tmp_path / g, dataset=FILE["dataset"] | {"group": g}, **keys) for g in ("strong", "target")]
    assert obstacles(study.compare(*folders)) == {"test_worst_group_acc": "different groups"}


def test_a_copy_is_the_same_and_goes_by_its_folder(tmp_path, command):
    copies = [shutil.copytree(STORES / "format-1", tmp_path / name / "key") for name in ("x", "y")]
    found = study.compare(copies[0], study.load(copies[1]))
    assert list(found.files) == ["task", "method", "key", "x/key", "y/key"] and found.files.empty
    assert set(found.differences["verdict"]) == {"same"} and set(found.differences["note"]) == {""}
    assert "The files do not differ" in command("compare", *copies).err


RISKS = [of_risk("tail", Risk(key=key, criterion=Component("cvar", {"beta": 0.5}))) for key in ("one", "other")]
BASE = SPECIFICATION
GOAL = Goal(epochs=2, requested=(RISKS[0],))
COLUMNS = ("test_loss", "test_acc", "val_acc", "test_tail", "norm")


@pytest.mark.parametrize(
    ("base", "others", "expected"),
    [
        (replace(BASE, batch_size=10), {}, {}),
        (replace(BASE, loss=Component("hinge")), {}, dict.fromkeys(["test_loss", "test_tail"], "different losses")),
        (replace(BASE, model=Component("linear")), {}, {"norm": "different models"}),
        (
            replace(BASE, data=replace(BASE.data, treatment={"label_noise": 0.2})),
            {},
            {"val_acc": "different examples in val"},
        ),
        (
            BASE,
            {"goal": replace(GOAL, requested=(RISKS[1],))},
            {"test_tail": "different definitions of the metric"},
        ),
        (
            BASE,
            {"goal": replace(GOAL, requested=()), "headline": ()},
            {"test_tail": "not measured in b"},
        ),
        (BASE, {"seeds": [7, 8]}, dict.fromkeys(COLUMNS, "no seed in common")),
    ],
)
def test_only_what_means_the_same_is_compared(tmp_path, base, others, expected):
    keys = {"goal": GOAL, "headline": COLUMNS}
    found = made(tmp_path, plan_of(grid("mean", base=BASE), **keys), plan_of(grid("mean", base=base), **keys | others))
    assert obstacles(found) == expected and tuple(found.differences["metric"]) == COLUMNS
    assert not found.files.empty


def test_tasks_are_matched_by_name_unless_each_study_has_one(tmp_path):
    plans = [plan_of([s for task in tasks for s in grid("mean", task=task)]) for tasks in ("p", "q", "pq", "qr")]
    assert set(made(tmp_path / "one", *plans[:2]).differences["task"]) == {"p / q"}
    found = made(tmp_path / "two", *plans[2:])
    assert found.files.to_numpy().tolist() == [["", "", "tasks", "[p, q]", "[q, r]"]]
    assert dict(found.differences.groupby("task")["note"].first()) == {"q": "", "r": "a has no such task"}


def test_studies_with_no_method_in_common_still_show_what_differs(tmp_path):
    tasks = grid("cvar", task="p", beta=[0.5]) + grid("cvar", task="q", base=replace(BASE, batch_size=10), beta=[0.5])
    found = made(tmp_path, plan_of(grid("mean")), plan_of(tasks), baseline="mean")
    assert found.files.to_numpy().tolist()[2:] == [["digits / q", "", "batch_size", "200", "10"]]
    assert dict(found.differences.groupby("task")["n"].min()) == {"digits / p": 3, "digits / q": 3}


def test_a_study_that_diverged_and_another_rule_are_named(tmp_path):
    settings = grid("mean") + grid("cvar", beta=[0.5])
    plans = plan_of(settings), plan_of(settings, rule=Rule(metric="val_loss"))
    found = made(tmp_path, *plans, lambda trial: "diverged" if trial.setting.values else "complete")
    notes = dict(found.differences.groupby("method")["note"].first())
    assert notes == {"mean": "selected by different rules", "cvar": "nothing is selected in b"}
    assert found.summary["note"].iloc[-1] == "3 of 3 trials diverged"
    assert found.files.to_numpy().tolist() == [["", "", "select.metric", "val_acc", "val_loss"]]


def test_a_verdict_on_half_a_grid_says_so(tmp_path):
    def status(trial):
        return (
            "complete" if trial.setting.values["beta"] < 0.9 else {1: "failed", 2: "pending", 3: "diverged"}[trial.seed]
        )

    plan = plan_of(grid("cvar", beta=[0.5, 0.9]))
    assert set(made(tmp_path, plan, plan, status).differences["note"]) == {"in b, 2 trials have no result yet"}


def test_a_verdict_on_a_threshold_that_never_arrived_says_so(tmp_path):
    keys = {"dataset": FILE["dataset"] | {"label": "proline", "regression": True}, "seeds": 2, "epochs": 6}
    keys |= {
        "optimizer": {"name": "adamw", "lr": 0.01},
        "select": {"metric": "val_loss", "epoch": "last"},
        "normalize_labels": False,
    }
    exact = trained(tmp_path / "a", methods={"cvar": {"beta": 0.9, "threshold": "exact"}}, **keys)
    found = study.compare(
        exact, trained(tmp_path / "b", methods={"cvar": {"beta": 0.9, "threshold": "learned"}}, **keys)
    )
    assert found.differences["note"].str.endswith("in b, a learned threshold never arrived").all()


def test_a_key_of_the_only_shared_method_is_not_said_of_all(tmp_path):
    plans = [plan_of([s for task in "pq" for s in grid("cvar", task=task, beta=[beta])]) for beta in (0.5, 0.9)]
    assert made(tmp_path, *plans).files.to_numpy().tolist() == [["", "cvar", "beta", "0.5", "0.9"]]


def test_a_search_differs_by_its_ranges_and_its_verdicts_are_of_settings(tmp_path):
    a, b = (Store(shutil.copytree(STORES / "format-2", tmp_path / name)) for name in "ab")
    plan = b.plan()
    axes = {
        m: {n: replace(x, values=[0.001, 1.0]) if x.is_shared else x for n, x in own.items()}
        for m, own in plan.search.axes.items()
    }
    b.save_plan(replace(plan, search=replace(plan.search, axes=axes)))
    row = ["", "", "optimizer.lr", "loguniform [0.01, 0.3]", "loguniform [0.001, 1]"]
    assert study.compare(a.location, b.location).files.to_numpy().tolist() == [row]

    search = {"space": {"optimizer.lr": {"loguniform": [0.1, 0.11]}}, "draws": 2}
    folders = [trained(tmp_path / f"e{n}", methods={"mean": {}}, search=search, epochs=n) for n in (1, 4)]
    assert study.compare(*folders).differences["verdict"][0] == "better setting"


def test_the_command_prints_each_format_and_refuses_bad_input(wines, command, tmp_path):
    found = study.compare(*wines)
    ended = command("compare", *wines)
    assert ended.code == 0 and "the same method in a, paired" in ended.err
    assert all(name in ended.out for name in ("key", "test_acc_mean", "verdict"))
    assert max(map(len, ended.out.splitlines())) <= 100
    assert ended.out.count("a has no method tilted") == 1
    assert list(json.loads(command("compare", *wines, "--format", "json").out)) == ["files", "summary", "differences"]
    printed = command("compare", *wines, "--table", "differences", "--format", "csv").out
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(printed)), found.differences.replace("", np.nan), check_dtype=False
    )
    for arguments, message in [
        ([wines[0]], "two or more"),
        ([wines[0], wines[0]], "is given twice"),
        ([wines[0], tmp_path], str(tmp_path)),
        ([*wines, "--baseline", "tilted"], "the first study, a, has no method 'tilted'"),
        ([*wines, "--epoch", 3], "a: epoch must be"),
        ([*wines, "--format", "csv"], "add --table"),
    ]:
        ended = command("compare", *arguments)
        assert (ended.code, ended.out) == (2, "") and message in ended.err
