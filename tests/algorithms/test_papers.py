"""What papers need: selection on test, groups that overlap, and results beside the published ones."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import study
from study.cli import main
from tests.algorithms.studies import G, X, Y, file
from tests.in_process import train

METHODS = {"mean": {}, "cvar": {"beta": [0.3, 0.6, 0.95]}}


def test_selection_on_test_needs_its_key_and_every_output_says_so(caplog, capsys):
    keys = {"methods": METHODS, "seeds": [1, 2, 3], "epochs": 4}
    with pytest.raises(study.InputError, match="oracle: true"):
        study.plan(file({}, **keys, select={"metric": "test_acc"}), "out")
    done = study.load(
        train(file({}, **keys, select={"metric": "test_acc", "epoch": "best", "oracle": True}), "out").location
    )
    curves, summary = done.history(), done.select().headline.set_index("method")
    for prefix, metric in (("", "test_acc"), ("honest_", "val_acc")):
        best = curves.loc[curves.groupby(["method", "seed"])[metric].idxmax()].groupby("method")["test_acc"].mean()
        assert summary[f"{prefix}test_acc_mean"].to_dict() == pytest.approx(best.to_dict())
    assert (summary["test_acc_mean"] > summary["honest_test_acc_mean"]).any()
    assert not done.select("val_acc").rule.oracle

    for table in (summary, done.verdicts(), done.intervals()):
        assert table["note"].str.contains("selected on test").all()
    assert not done.verdicts()["verdict"].str.contains("better|worse|equivalent").any()
    assert "selected on test" in " ".join(study.compare(done, shutil.copytree("out", "copy")).differences["note"])
    for call in (done.predictions, done.groups, done.classes, done.test_losses):
        caplog.clear()
        call()
        assert "selected on test" in caplog.text
    oracle = {"metric": "test_acc", "epoch": "best", "oracle": True}
    caplog.clear()
    study.evaluate(file({}, **keys, select=oracle), "out")
    assert "selected on test" in caplog.text
    with pytest.raises(study.InputError, match="no honest result"):
        study.plan(file({}, **keys, select=oracle, search={"confirm": 2}), "out")
    page = done.report()
    assert all("Selected on test" in each.read_text() for each in (page, *page.parent.glob("tables/*.tex")))
    assert page.read_text().count("Selected on test") > page.read_text().count("<img ")  # on each figure too
    assert "No test result takes part" not in page.read_text()
    with pytest.raises(SystemExit):
        main(["select", "out"])
    assert "There is no verdict, because the settings were selected on the test split" in capsys.readouterr().out


def test_each_value_of_each_column_is_a_group_in_the_metrics_the_tables_and_the_verdicts():
    table = (
        pd.DataFrame(X)
        .add_prefix("f")
        .assign(site=np.array(list("abc"))[G], age=np.where(X[:, 3] > 0, "old", "young"), label=Y)
    )
    table.to_csv("table.csv", index=False)
    dataset = {"path": "./table.csv", "group": ["site", "age"], "overlapping_groups": True, "test_fraction": 0.4}
    metrics = ["worst_group_acc", "group_balanced_acc", "worst_group_auc", "group_balanced_auc"]
    methods = {"mean": {}, "group_dro": {"balance": "groups"}}
    done = study.load(train(file({}, dataset=dataset, methods=methods, metrics=metrics, seeds=[1, 2]), "out").location)
    rows = done.predictions(method="mean", seed=1, split="test").join(table[["site", "age"]], on="row")
    members = {f"{name}={value}": own for name in ("site", "age") for value, own in rows.groupby(name)}
    accuracies = {name: (own["label"] == own["prediction"]).mean() for name, own in members.items()}
    areas = [roc_auc_score(own["label"], own["probability_1"]) for own in members.values()]
    groups = done.groups().query("method == 'mean' and seed == 1 and split == 'test'").set_index("group")
    assert groups["acc"].to_dict() == pytest.approx(accuracies)
    assert groups["examples"].to_dict() == {name: len(own) for name, own in members.items()}
    expected = [min(accuracies.values()), np.mean([*accuracies.values()]), min(areas), np.mean(areas)]
    assert list(done.trials().iloc[0][[f"test_{name}" for name in metrics]]) == pytest.approx(expected)
    assert list(rows["group"]) == list("site=" + rows["site"] + ", age=" + rows["age"])
    assert (
        done.verdicts().set_index("metric").loc[[f"test_{m}" for m in metrics], "basis"].eq("seeds and examples").all()
    )
    tests = pd.read_csv(done.report().parent / "tables/group_comparison.csv")
    assert set(tests["group"].dropna()) == set(members)

    combined = file({}, dataset=dataset | {"overlapping_groups": False}, methods=methods, seeds=[1, 2])
    assert study.load(train(combined, "combined").location).trials()["norm"].equals(done.trials()["norm"])
    with pytest.raises(study.InputError, match="two columns or more"):
        study.plan(file({"criterion": "mean"}, dataset=dataset | {"group": "site"}), "other")


PUBLISHED = {
    "source": "A paper",
    "winners": [{"method": "cvar", "beta": 0.6}],
    "results": [
        {"method": "mean", "metric": "test_acc", "value": 0.75, "within": 0.25},
        {"method": "cvar", "metric": "test_acc", "value": 0.1, "within": 0.05},
        {"method": "cvar", "metric": "test_loss", "above": "mean", "by": 5},
        {"method": "mean", "metric": "test_loss", "value": 0.5},
    ],
}


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.slow
def test_reproduce_trains_the_winners_or_one_added_method_and_compares(folder):
    keys = file({}, methods=METHODS, published=PUBLISHED, seeds=[1, 2])
    found = study.reproduce(keys, folder, progress=False)
    trials = found.study.trials()
    assert list(trials["beta"].dropna()) == [0.6, 0.6] and list(found.table["agrees"]) == ["yes", "no", "no", ""]
    assert found.table["ours"][1] == pytest.approx(trials.query("method == 'cvar'")["test_acc"].mean())
    assert study.plan(keys, folder).missing == 4

    own = study.reproduce(keys, folder, method="mixup", set=["methods.mixup={alpha: 1}"], progress=False)
    assert set(own.study.trials()["method"]) == {"mixup"}
    assert list(own.table["note"]) == ["not trained"] * 4 + ["", ""] and not own.table["agrees"].any()
    assert list(own.table["metric"][4:]) == ["test_acc", "test_loss"] and own.table["ours"][4:].notna().all()
    with pytest.raises(study.InputError, match="no method 'cvarr'"):
        study.reproduce(keys, folder, method="cvarr")
    with pytest.raises(study.InputError, match="nothing to compare with"):
        study.reproduce("demo", folder)
