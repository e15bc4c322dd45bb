"""Every rule, on curves written by hand, from the store and from a real MLflow alone."""

import json
import random
import shutil
import statistics
from dataclasses import replace

import pandas as pd
import pytest

import study
from study.core.plan import Goal
from tests.stored import add_record, history, make_store

CASES = {
    "one_diverged": [{1: [0.95]}, {1: [0.5, 0.8]}, {1: [0.5, 0.9]}],
    "all_diverged": [{1: [0.9]}, {1: []}],
    "crossing": [{1: [0.9, 0.6]}, {1: [0.7, 0.8]}],
    "tie": [{1: [0.1, 0.7]}, {1: [0.1, 0.8]}, {1: [0.1, 0.8]}, {1: [0.1, 0.2]}],
    "seeds_disagree": [{1: [0, 0.9], 2: [0, 0.1]}, {1: [0, 0.6], 2: [0, 0.6]}, {1: [0, 0.99], 2: None}],
    "near": [{1: [0, 0.80]}, {1: [0, 0.896]}, {1: [0, 0.90]}],
}


@pytest.fixture(scope="module", params=["store", "mlflow"])
def done(request, tmp_path_factory, empty_mlflow):
    folder = tmp_path_factory.mktemp("selection")
    make_store(folder / "store", CASES)
    if request.param == "store":
        return study.load(folder / "store")
    uri = f"sqlite:///{shutil.copy(empty_mlflow, folder)}"
    study.load(folder / "store").sync(uri)
    shutil.rmtree(folder / "store")
    shutil.rmtree(folder / "mlflow-artifacts")
    return study.load(tracking_uri=uri, experiment="by-hand")


def chosen(done, method, columns=("level",), **rule):
    choices = done.select(**rule).choices
    return choices.loc[choices["method"] == method, list(columns)].to_numpy().tolist()


def test_a_diverged_trial_cannot_win_and_the_table_says_so(done):
    assert chosen(done, "one_diverged") == chosen(done, "one_diverged", epoch="best") == [[2]]
    summary = done.select().summary.set_index("method")
    assert summary.loc["one_diverged", "note"] == "1 of 3 trials diverged; 1 of 1 winners is at an end of the grid"
    assert summary.loc["all_diverged", ["n", "note"]].tolist() == [0, "2 of 2 trials diverged"]
    assert summary.loc["all_diverged", "test_loss_mean":"norm_std"].isna().all()


def test_last_and_best_report_the_test_metrics_of_their_own_epoch(done):
    columns = ("level", "epoch", "test_loss")
    assert chosen(done, "crossing", columns) == [[1, 2, 11.2]]
    assert (
        chosen(done, "crossing", columns, epoch="best") == chosen(done, "crossing", columns, epoch=1) == [[0, 1, 1.1]]
    )


def test_a_loss_is_minimised(done):
    assert chosen(done, "crossing", metric="val_loss") == [[1]]


def test_a_tie_goes_to_the_first_setting_and_is_flagged(done):
    assert chosen(done, "tie", ("level", "tied", "edge")) == [[1, True, False]]
    assert chosen(done, "crossing", ("tied", "edge")) == [[False, True]]


def test_the_mean_over_seeds_leaves_out_a_setting_that_lacks_one(done):
    assert chosen(done, "seeds_disagree", ("seed", "level")) == [[1, 2], [2, 1]]
    assert chosen(done, "seeds_disagree", ("seed", "level"), per="mean") == [[1, 1], [2, 1]]
    assert "1 of 6 trials pending" in done.select().summary.set_index("method").loc["seeds_disagree", "note"]


def test_the_smallest_norm_near_the_best_score(done):
    assert chosen(done, "near", ("level", "tied"), within=0.005, prefer="norm") == [[1, False]]
    assert chosen(done, "near", within=0.003, prefer="norm") == [[2]]


def test_the_columns_are_the_documented_ones(done):
    metrics = ["train_loss", "val_loss", "test_loss", "train_acc", "val_acc", "test_acc", "norm"]
    columns = ["trial_id", "task", "method", "seed", "status", "epoch", "level", *metrics]
    selection = done.select()
    assert list(done.trials()) == list(done.history()) == columns
    assert list(selection.choices) == [*columns, "tied", "edge"]
    assert list(selection.hyperparameters) == ["task", "method", "parameter", "mean", "std", "n"]
    reported = [f"{name}_{statistic}" for name in ("test_loss", "test_acc", "norm") for statistic in ("mean", "std")]
    assert list(selection.summary) == ["task", "method", "n", *reported, "note"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"metric": "test_acc"}, "validation metrics only"),
        ({"prefer": "test_loss"}, "validation metrics only"),
        ({"metric": "val_accuracy"}, "did you mean 'val_acc'"),
        ({"epoch": 3}, "from 0 to 2"),
        ({"per": "seeds"}, "did you mean 'seed'"),
        ({"within": -1}, "0 or more"),
    ],
)
def test_a_wrong_rule_is_refused(done, rule, message):
    with pytest.raises(study.InputError, match=message):
        done.select(**rule)


@pytest.mark.parametrize("per", ["seed", "mean"])
@pytest.mark.parametrize("epoch", ["last", "best"])
def test_random_studies_agree_with_a_plain_calculation(tmp_path, per, epoch):
    draw, seeds = random.Random(0), (3, 1, 2)
    methods = {
        f"m{m}": [{seed: [draw.randint(1, 6) for _ in range(3)] for seed in seeds} for _ in range(4)] for m in range(12)
    }
    tenths = {
        m: [{s: [v / 10 for v in curve] for s, curve in each.items()} for each in grid] for m, grid in methods.items()
    }
    make_store(tmp_path, tenths, epochs=3)
    selection = study.load(tmp_path).select(epoch=epoch, per=per)
    for index, grid in enumerate(methods.values()):
        at = [{s: curve.index(max(curve)) if epoch == "best" else 2 for s, curve in each.items()} for each in grid]
        scores = [{s: each[s][at[level][s]] for s in seeds} for level, each in enumerate(grid)]
        by_seed = {s: [each[s] if per == "seed" else sum(each.values()) for each in scores] for s in seeds}
        levels = [by_seed[s].index(max(by_seed[s])) for s in seeds]
        losses = [10 * level + s + (at[level][s] + 1) / 10 for level, s in zip(levels, seeds, strict=True)]
        for table, prefix, values in (
            (selection.summary, "test_loss_", losses),
            (selection.hyperparameters, "", levels),
        ):
            found = table.loc[index, [f"{prefix}mean", f"{prefix}std"]].tolist()
            assert found == pytest.approx([statistics.mean(values), statistics.stdev(values)])


def test_a_study_with_nothing_trained_has_empty_tables(tmp_path):
    make_store(tmp_path, {"m": [{1: None}]})
    done = study.load(tmp_path)
    for rule in ({}, {"epoch": "best"}, {"per": "mean"}):
        assert done.select(**rule).summary[["n", "note"]].to_numpy().tolist() == [[0, "1 of 1 trials pending"]]
    assert done.history().empty
    assert done.trials().loc[0, "epoch"] is pd.NA


def test_names_stay_text_in_every_format(tmp_path, command):
    name = "=1+1|<b>$x_1$ 50% [red]"
    make_store(tmp_path, {name: [{1: [0.1, 1 / 3]}]})
    printed = {
        format: command("trials", tmp_path, "--format", format).out
        for format in ("table", "csv", "json", "markdown", "latex")
    }
    assert name in printed["table"]
    assert f",'{name}," in printed["csv"]
    assert [(row["method"], row["val_acc"]) for row in json.loads(printed["json"])] == [(name, 1 / 3)]
    assert r"=1+1\|\<b\>\$x_1\$ 50% \[red\]" in printed["markdown"]
    assert r"\textless{}b\textgreater{}\$x\_1\$ 50\%" in printed["latex"]


@pytest.mark.parametrize("name", ["order", "position", "score", "preference", "n", "setting", "index"])
def test_a_hyperparameter_may_have_any_name_that_is_not_reserved(tmp_path, name):
    make_store(tmp_path, {"m": [{1: [0, 0.1], 2: [0, 0.1]}, {1: [0, 0.9], 2: [0, 0.9]}]}, parameter=name)
    for per in ("seed", "mean"):
        selection = study.load(tmp_path).select(per=per)
        assert selection.choices[name].tolist() == [1, 1]
        assert selection.hyperparameters[["parameter", "mean", "std"]].to_numpy().tolist() == [[name, 1, 0]]


def test_an_epoch_that_was_not_evaluated_is_refused(tmp_path):
    store = make_store(tmp_path, {"m": [{1: None}]}, epochs=10)
    store.save_plan(replace(store.plan(), goal=Goal(epochs=10, every=5)))
    add_record(store, store.plan().trials[0].training, history([0, 0.1, 0.2]) | {"epoch": [0, 5, 10]})
    with pytest.raises(study.InputError, match="the nearest epoch that was is 5"):
        study.load(tmp_path).select(epoch=4)
