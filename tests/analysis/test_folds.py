"""Studies with folds and held-out domains, from the file to the tables."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import study
from benchmarks import folds as simulation
from study.analysis import averages, selection
from study.api.lookup import StoreReader
from study.core.records import Outcome
from study.store.store import Store
from study.tracking import sync
from tests.clinics import LOGISTIC, patients, study_of
from tests.in_process import train

OWN = "def worst(losses):\n    return losses.sort().values[-30:].mean()\n"


def trained(file, folder):
    return study.load(train(file, folder).location)


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folds")
    (folder / "own.py").write_text(OWN)
    own = {"name": "tail", "function": f"{folder}/own.py:worst", "better": "lower"}
    methods = {"mean": {}, "cvar": {"beta": [0.1, 0.5]}, "jtt": {"first_epochs": 1, "upweight": 2}}
    keys = {"methods": methods, "metrics": ["auc", "worst_group_acc", own], "report": {"columns": ["test_auc"]}}
    return trained(study_of(patients(), folder, {"folds": 3, "group": "race"}, **keys), folder / "store")


def test_a_seeds_metrics_are_those_of_all_its_folds_predictions_together(folded):
    chosen, rows = folded.select(), folded.predictions(split="test")
    assert (len(chosen.choices), len(chosen.by_seed), list(chosen.summary["n"])) == (18, 6, [2, 2, 2])
    for row in chosen.by_seed.itertuples():
        own = rows[(rows["method"] == row.method) & (rows["seed"] == row.seed)]
        right = own["label"] == own["prediction"]
        assert sorted(own["row"]) == list(range(240))
        assert [row.test_acc, row.test_loss, row.test_auc, row.test_worst_group_acc, row.test_tail] == pytest.approx(
            [
                right.mean(),
                own["loss"].mean(),
                metrics.roc_auc_score(own["label"], own["probability_well"]),
                right.groupby(own["group"]).mean().min(),
                own["loss"].nlargest(30).mean(),
            ]
        )
        losses = folded.test_losses()[f"patients/{row.method}/{row.seed}"]
        assert np.allclose(losses, own.sort_values("row")["loss"])
    assert chosen.summary["test_auc_mean"][1] == pytest.approx(chosen.by_seed["test_auc"][2:4].mean())
    each = chosen.choices.groupby(["method", "fold"], sort=False)["test_auc"].mean()
    assert np.allclose(chosen.folds["test_auc_mean"], each)
    groups = folded.groups().query("split == 'test' and method == 'jtt'").groupby("seed")
    assert list(groups["examples"].sum()) == [240, 240]
    assert sorted(groups["acc"].min()) == pytest.approx(sorted(chosen.by_seed["test_worst_group_acc"][4:]))


def test_each_fold_selects_on_its_own_validation_rows(folded):
    rows = folded.trials(method="cvar")
    for per, keys in (("seed", ["seed", "fold"]), ("mean", ["fold"])):
        scores = rows.groupby([*keys, "beta"])["val_loss"].mean()
        best = scores.groupby(keys).idxmin()
        chosen = folded.select("val_loss", "last", per).choices.query("method == 'cvar'")
        assert set(chosen[[*keys, "beta"]].itertuples(index=False, name=None)) == set(best)


def test_the_interval_is_the_crossed_one_widened_for_the_folds(folded):
    rows = folded.predictions(split="test").pivot(index="row", columns=["method", "seed"], values="loss")
    gaps = rows["jtt"] - rows["mean"]
    seeds, examples = gaps.mean().var() / 2, gaps.cov().iloc[0, 1] / 240 * (1 + 3 / 2)
    bounds = [part * free / stats.chi2.ppf(0.2, free) for part, free in ((seeds, 1), (examples, 239))]
    degrees = sum(bounds) ** 2 / (bounds[0] ** 2 + bounds[1] ** 2 / 239)
    tests = folded.verdicts().set_index(["method", "metric"])
    assert tests.loc[("jtt", "test_loss"), "upper"] == pytest.approx(
        gaps.mean().mean() + stats.t.ppf(0.975, degrees) * (seeds + examples) ** 0.5, rel=1e-4
    )
    assert tests.loc[("jtt", "test_tail"), "basis"] == "seeds and examples"  # stored, as its code is not trusted


def test_the_report_mlflow_a_rerun_and_a_comparison_know_the_folds(folded, tmp_path, empty_mlflow):
    uri = f"sqlite:///{tmp_path / 'mlflow.db'}"
    (tmp_path / "mlflow.db").write_bytes(empty_mlflow.read_bytes())
    sync.sync(Store(folded.dir), uri)
    page = study.load(folded.dir, tracking_uri=uri).report()
    assert "pooled over its folds" in page.read_text() and len(pd.read_csv(page.parent / "tables/folds.csv")) == 9
    tracked, chosen = study.load(tracking_uri=uri, experiment="clinics"), folded.select()
    alone = tracked.select()
    assert alone.choices["trial_id"].equals(chosen.choices["trial_id"])
    assert np.allclose(alone.summary["test_acc_mean"], chosen.summary["test_acc_mean"])
    assert alone.summary["test_auc_mean"].isna().all() and "pooling the folds" in alone.summary["note"][0]
    assert tracked.rerun(chosen.choices["trial_id"].iloc[-1], trust_code=True).difference == 0
    assert set(study.compare(folded, shutil.copytree(folded.dir, tmp_path / "copy")).differences["verdict"]) == {"same"}


def test_pooled_results_equal_cross_val_predict(tmp_path):
    frame = patients()[["a", "b", "c", "label"]]
    patients(40, 1)[frame.columns].to_csv(tmp_path / "val.csv", index=False)  # so that all the other folds' rows train
    keys = {"methods": {"logistic": LOGISTIC}, "normalize": False, "seeds": 1, "metrics": ["auc", "f1"]}
    done = trained(
        study_of(frame, tmp_path, {"folds": 5, "validation": str(tmp_path / "val.csv")}, **keys), tmp_path / "s"
    )
    ours, x, y = done.predictions(split="test").sort_values("row"), frame[["a", "b", "c"]], frame["label"] == "well"
    theirs = cross_val_predict(LogisticRegression(), x, y, cv=PredefinedSplit(ours["fold"]), method="predict_proba")
    assert np.allclose(ours["probability_well"], theirs[:, 1], atol=1e-4)
    assert list(done.select().by_seed.loc[0, ["test_auc", "test_f1", "test_loss"]]) == pytest.approx(
        [metrics.roc_auc_score(y, theirs[:, 1]), metrics.f1_score(y, theirs.argmax(1)), metrics.log_loss(y, theirs)],
        1e-4,
    )


def test_a_folds_test_labels_change_neither_its_search_nor_its_weights(tmp_path):
    frame = patients().assign(part=np.arange(240) % 2)
    flipped = frame["label"].where(frame["part"] == 1, frame["label"].map({"sick": "well", "well": "sick"}))
    search = {
        "space": {"optimizer.lr": {"loguniform": [0.001, 1]}},
        "draws": 3,
        "adaptive": 2,
        "round": 1,
        "confirm": 2,
    }
    studies = [
        trained(study_of(each, tmp_path, {"folds": "part"}, search=search, seeds=1), tmp_path / str(place))
        for place, each in enumerate([frame, frame.assign(label=flipped)])
    ]
    kept = ["stage", "seed", "optimizer.lr", "train_loss", "val_loss", "norm"]
    before, after = ([done.trials().query(f"fold == {fold}")[kept].to_numpy() for fold in (0, 1)] for done in studies)
    assert len(before[0]) == 7 and np.array_equal(before[0], after[0]) and not np.array_equal(before[1], after[1])
    winners = [done.select().choices.query("fold == 0") for done in studies]
    assert winners[0][[*kept, "epoch"]].equals(winners[1][[*kept, "epoch"]])
    assert winners[0]["test_acc"].to_numpy() == pytest.approx(1 - winners[1]["test_acc"].to_numpy())
    reader = StoreReader(Store(studies[0].dir))
    plan = reader.plan().searched
    *others, last = plan.trials
    settings = averages.settings(plan.only(others), reader.outcomes(plan, True), [])
    assert last.fold == 1 and list(settings["only_in_folds"][:3]) == [""] * 3 and "0" in set(settings["only_in_folds"])
    assert "on 2 fresh seeds" in studies[0].select().summary["note"][0]


def test_a_seed_that_lacks_a_fold_has_no_result(folded):
    reader = StoreReader(Store(folded.dir))
    plan = reader.plan()
    outcomes = reader.outcomes(plan, True) | {plan.trials[1].id: Outcome(status="diverged")}
    assert list(selection.select(plan, outcomes, plan.rule).summary["n"]) == [1, 2, 2]


def test_the_table_of_domains_has_each_ones_mean_over_seeds_their_mean_and_their_worst(tmp_path, command):
    methods = {"mean": {}, "group_dro": {"step": 0.1}}
    done = trained(study_of(patients(), tmp_path, {"leave_out": "hospital"}, methods=methods), tmp_path / "s")
    rows = done.select().choices.pivot_table("test_acc", ["method", "seed"], "task")
    table = done.domains().query("metric == 'test_acc'").set_index("method").drop(columns="metric")
    means, overall = rows.groupby("method").mean(), rows.mean(axis="columns").groupby("method")
    wanted = means.assign(mean=overall.mean(), mean_std=overall.std(), worst=means.min(axis="columns"))
    pd.testing.assert_frame_equal(table.sort_index(), wanted, check_names=False)
    assert "worst" in command("domains", done.dir).out and "too few tasks" in command("across-tasks", done.dir).out
    assert list(done.across_tasks()["independent"].unique()) == [3]
    plan = Store(done.dir).plan()
    for trial in (each for each in plan.trials if (each.setting.task, each.seed) == ("west", plan.trials[0].seed)):
        shutil.rmtree(tmp_path / "s/trainings" / trial.training)
    assert done.domains()["west"].notna().all() and done.domains()[["mean", "worst"]].isna().all(axis=None)


def test_a_score_that_a_held_out_domain_cannot_give_is_refused(tmp_path):
    keys = {"metrics": ["equalized_odds"], "select": {"metric": "val_equalized_odds"}}
    with pytest.raises(study.InputError, match="fewer than two groups"):
        study.plan(
            study_of(patients(), tmp_path, {"leave_out": "hospital", "validate_on": "domains"}, **keys), tmp_path / "s"
        )


def test_losses_in_each_domains_own_units_are_not_averaged(tmp_path):
    frame = patients().assign(label=lambda rows: rows["a"] * 3 + np.random.default_rng(0).normal(0, 2, 240))
    file = study_of(frame, tmp_path, {"leave_out": "hospital", "regression": True}, seeds=1)
    table = trained(file, tmp_path / "s").domains().set_index("metric")
    assert table.loc["test_loss", ["mean", "worst"]].isna().all() and table.loc["test_loss", "north"] > 0
    assert table.loc["test_rmse", "worst"] == table.loc["test_rmse", ["north", "south", "west"]].max()


def test_each_training_domain_can_select_in_turn_without_the_test_domain(tmp_path):
    frame, keys = patients(), {"leave_out": "hospital", "test_domain": "south", "validate_on": "domains"}
    rule = {"metric": "val_loss", "epoch": "last"}
    file = study_of(frame, tmp_path, keys, methods={"cvar": {"beta": [0, 0.3, 0.6]}}, select=rule)
    done = trained(file, tmp_path / "s")
    rows, chosen = done.trials(), done.select().choices
    scores = rows[rows["fold"] > 0].groupby(["seed", "beta"])["test_loss"].mean()
    assert set(zip(chosen["seed"], chosen["beta"], strict=True)) == set(scores.groupby("seed").idxmin())
    assert sorted(chosen["val_loss"]) == pytest.approx(sorted(scores.groupby("seed").min()))
    assert set(frame["hospital"][done.predictions(split="test")["row"]]) == {"south"}
    frame.loc[frame["hospital"] == "south", ["a", "label"]] = [0.5, "sick"]
    other = trained(study_of(frame, tmp_path, keys, methods=file["methods"], select=rule), tmp_path / "t").select()
    assert other.choices[["beta", "val_loss", "norm"]].equals(chosen[["beta", "val_loss", "norm"]])


def test_ties_are_rarely_called_a_difference_under_folds_or_across_tasks(monkeypatch):
    monkeypatch.setattr(simulation, "SEEDS", 5)
    rates = simulation.false_verdicts(simulation.CASES["30 weak features"], 100).mean(axis="columns")
    assert rates["false"] <= 7 < rates["not widened"]
    rates = simulation.across(10, 3, 200)
    assert rates["false"] <= 7 < 15 < rates["as if independent"]
