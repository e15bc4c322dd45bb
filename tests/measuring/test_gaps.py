"""Fairness gaps, and metrics by a named column."""

import math

import numpy as np
import pytest
import torch
from fairlearn import metrics as fairlearn
from sklearn.metrics import roc_auc_score

import search_spaces
import study
from study.analysis.against_baseline import AgainstBaseline
from study.analysis.by_group import ByGroup
from study.core.metrics import REGISTRY
from study.reporting.report import page
from study.tracking import sync
from tests.clinics import patients, study_of
from tests.in_process import train

GAPS = ("demographic_parity", "equal_opportunity", "equalized_odds")
OWN = """
def share(predicted, groups, group_names, of: str):
    return predicted[groups == group_names.index(of)].float().mean()
"""


def gap(name, labels, predicted, groups, classes=2):
    arrays = {"labels": labels, "predicted": predicted, "groups": groups}
    inputs = {key: torch.tensor(each) for key, each in arrays.items()} | {"num_classes": classes, "num_groups": 4}
    return REGISTRY[name].compute(inputs).item()


def theirs(name, labels, predicted, groups):
    return getattr(fairlearn, f"{name}_difference")(labels, predicted, sensitive_features=groups)


@pytest.mark.parametrize("name", GAPS)
def test_gaps_equal_fairlearns_and_with_more_classes_are_the_largest_of_any(name):
    labels, predicted, groups = np.random.default_rng(0).integers([[3], [3], [3]], size=(3, 150))
    each = [theirs(name, labels == label, predicted == label, groups) for label in range(3)]
    assert gap(name, labels, predicted, groups, 3) == pytest.approx(max(each))
    assert gap(name, labels % 2, predicted % 2, groups) == pytest.approx(each[1])


def test_a_group_without_positives_has_no_true_positive_rate():
    assert gap("equal_opportunity", [1, 1, 1, 0], [1, 1, 0, 0], [0, 1, 1, 2]) == 0.5
    assert math.isnan(gap("equal_opportunity", [1, 0], [1, 0], [0, 1]))


@pytest.mark.parametrize("keys", [{}, {"folds": 3}])
def test_metrics_by_columns_that_are_added_later_train_nothing_and_get_verdicts(tmp_path, monkeypatch, keys):
    (tmp_path / "own.py").write_text(OWN)
    frame, methods = patients(900), {"mean": {}, "cvar": {"beta": 0.5}}
    file = study_of(frame, tmp_path, {"ignore": "race", "group": "hospital"} | keys, methods=methods, epochs=2)
    train(file, tmp_path / "s")
    own = {"name": "men", "function": f"{tmp_path}/own.py:share", "better": "lower", "by": "sex", "of": "male"}
    by = [
        ("equalized_odds", "race"),
        ("equalized_odds", "sex"),
        ("equal_opportunity", "race"),
        ("worst_group_auc", "race"),
    ]
    file["metrics"] = [*({"name": name, "by": column} for name, column in by), "demographic_parity", own]
    assert study.plan(file, tmp_path / "s").missing == 0
    done = study.load(train(file, tmp_path / "s").location)
    row = done.select().by_seed.iloc[-1]
    rows = done.predictions(method="cvar", seed=row["seed"], split="test").join(frame[["race", "sex"]], on="row")
    labels, predicted = rows["label"] == "well", rows["prediction"] == "well"
    areas = [roc_auc_score(each["label"], each["probability_well"]) for _, each in rows.groupby("race")]
    wanted = {
        "test_equalized_odds_race": theirs("equalized_odds", labels, predicted, rows["race"]),
        "test_equalized_odds_sex": theirs("equalized_odds", labels, predicted, rows["sex"]),
        "test_equal_opportunity": theirs("equal_opportunity", labels, predicted, rows["race"]),
        "test_demographic_parity": theirs("demographic_parity", labels, predicted, rows["group"]),
        "test_worst_group_auc": min(areas),
        "test_men": predicted[rows["sex"] == "male"].mean(),
    }
    assert row[list(wanted)].to_dict() == pytest.approx(wanted)
    assert set(done.verdicts().set_index("metric").loc[list(wanted), "basis"]) == {"seeds and examples"}
    monkeypatch.setattr(sync, "sync", lambda *_, **__: "")
    monkeypatch.setattr(page, "_FIGURES", dict.fromkeys(page._FIGURES, lambda *_: []) | {"gaps": page.gaps.draw})
    assert "Fairness gaps against accuracy" in done.report().read_text()


def test_a_gap_selects_follows_its_column_and_needs_enough_positives_in_each_group(tmp_path):
    frame, keys = patients(), {"metrics": [{"name": "equal_opportunity", "by": "race"}]}
    keys |= {
        "select": {"metric": "val_equal_opportunity", "epoch": "last"},
        "methods": {"cvar": {"beta": [0, 0.5, 0.9]}},
    }
    done = study.load(train(study_of(frame, tmp_path, {"ignore": "race"}, **keys), tmp_path / "s").location)
    before = done.trials()
    best = before.groupby("seed")["val_equal_opportunity"].min()
    assert sorted(done.select().choices["val_equal_opportunity"]) == sorted(best)
    assert set(done.intervals().query("metric == 'test_equal_opportunity'")["note"]) == {"too few examples"}
    train(study_of(frame.assign(race=frame["hospital"]), tmp_path, {"ignore": "race"}, **keys), tmp_path / "s")
    after = done.trials()
    assert after["trial_id"].equals(before["trial_id"])
    assert not after["test_equal_opportunity"].equals(before["test_equal_opportunity"])


def test_the_worst_group_by_a_column_is_not_the_datas_own_and_retrains_no_method(tmp_path):
    file = study_of(patients(600), tmp_path, {"group": "sex"}, methods={"mean": {}, "dfr": {}}, epochs=1)
    train(file, tmp_path / "s")
    file["metrics"] = [{"name": "worst_group_acc", "by": "race"}]
    assert study.plan(file, tmp_path / "s").missing == 0
    done = study.load(train(file, tmp_path / "s").location)
    tests = AgainstBaseline(ByGroup(done._results()))
    by_race = done.select().by_seed.groupby("method")["test_worst_group_acc"].mean()
    by_sex = done.groups().query("split == 'test'").groupby(["method", "seed"])["acc"].min().groupby("method").mean()
    found = tests.main.query("metric == 'test_worst_group_acc'"), tests.by_group.query("metric == 'worst_group_acc'")
    assert [each["difference"].item() for each in found] == pytest.approx(
        [e["dfr"] - e["mean"] for e in (by_race, by_sex)]
    )


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ({"name": "equalized_odds", "by": "races"}, "did you mean 'race'"),
        ({"name": "equalized_odds", "by": "a"}, "sorts them into a few bands"),
        ({"name": "auc", "by": "race"}, "auc takes none"),
        ("equalized_odds", "by: COLUMN"),
    ],
)
def test_a_wrong_column_is_refused(tmp_path, metric, words):
    with pytest.raises((study.InputError, search_spaces.StudyFileError), match=words):
        study.plan(study_of(patients(), tmp_path, {}, metrics=[metric]), tmp_path / "s")
