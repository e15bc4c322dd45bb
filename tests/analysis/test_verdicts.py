"""The crossed test against its definition, its level on trained models, and the limits of what a verdict claims."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from benchmarks import verdicts as simulation
from study.analysis import crossed, verdicts
from study.analysis.crossed import Estimate, Part
from study.analysis.verdicts import Contrast
from study.core.metrics import REGISTRY, of_risk
from study.core.plan import Goal
from study.core.specification import Component, Risk
from study.measuring import resampling
from study.measuring.resampling import Resampled
from study.measuring.scorer import computable
from tests.analysis import by_hand

COLUMNS = Goal(epochs=1).columns


def risk(name, **parameters):
    return of_risk("tail", Risk(key="tail", criterion=Component(name, parameters)))


def models(count, size=400, classes=2, seed=0):
    """Two methods' results on the same examples. The models of one method share much of their error."""
    random = np.random.default_rng(seed)
    labels, groups = random.integers(classes, size=size), random.choice(3, size, p=[0.5, 0.3, 0.2])
    for _ in range(2):
        shared, found = 1.5 * np.eye(classes)[labels] + random.normal(size=(size, classes)), []
        for _ in range(count):
            outputs = shared + 0.3 * random.normal(size=shared.shape)
            chances = np.exp(outputs) / np.exp(outputs).sum(1, keepdims=True)
            own = {"outputs": outputs, "predicted": outputs.argmax(1), "confidence": chances.max(1)}
            own |= {"labels": labels, "groups": groups, "num_classes": classes, "num_groups": 3}
            found.append(own | {"losses": -np.log(chances[range(size), labels])})
        yield found


def estimated(ours, theirs, value, sampling):
    samplings = [[sampling(Resampled(each, "test")) for each in pair] for pair in zip(ours, theirs, strict=True)]
    return crossed.estimate([value(a) - value(b) for a, b in zip(ours, theirs, strict=True)], samplings)


def rows_of(results, rows):
    return {name: each if isinstance(each, int) else each[rows] for name, each in results.items()}


def right(results):
    return (results["predicted"] == results["labels"]).astype(float)


def auc(results):
    chances = np.exp(results["outputs"]) / np.exp(results["outputs"]).sum(1, keepdims=True)
    return np.mean([metrics.roc_auc_score(results["labels"] == k, each) for k, each in enumerate(chances.T)])


@pytest.mark.parametrize(("name", "each"), [("loss", lambda results: results["losses"]), ("acc", right)])
@pytest.mark.parametrize("group", [None, 2])
def test_a_mean_has_the_interval_of_the_definition(name, each, group):
    ours, theirs = models(5)
    rows = slice(None) if group is None else ours[0]["groups"] == group
    found = estimated(ours, theirs, lambda r: each(r)[rows].mean(), lambda r: r.sampling(REGISTRY[name], group))
    expected = by_hand.of_means([(each(a) - each(b))[rows] for a, b in zip(ours, theirs, strict=True)], name == "acc")
    assert [*found.interval(), found.p()] == pytest.approx(expected, rel=1e-9)


@pytest.fixture
def many_resamples(monkeypatch):
    monkeypatch.setattr(resampling, "_MOST_RESAMPLES", 2000)
    resampling._resamples.cache_clear()
    yield
    resampling._resamples.cache_clear()


@pytest.mark.parametrize(("name", "classes"), [("loss", 2), ("acc", 2), ("auc", 2), ("auc", 3)])
@pytest.mark.parametrize("visits", [1, 4])
def test_the_closed_form_equals_the_bootstrap(many_resamples, name, classes, visits):
    methods = [[rows_of(r, np.arange(150).repeat(visits)) for r in own] for own in models(2, 150, classes)]
    if visits > 1:
        methods = [[r | {"units": np.arange(150).repeat(visits) * 7} for r in own] for own in methods]
    formula, resampled = (
        estimated(*methods, lambda _: 0.0, lambda r, how=how: how(r, REGISTRY[name])).of_examples.variance
        for how in (Resampled.sampling, Resampled.bootstrapped)
    )
    assert resampled == pytest.approx(formula, rel=0.1)


BY_HAND = {
    "auc": auc,
    "f1": lambda r: 2 * (r["labels"] & r["predicted"]).sum() / (r["labels"].sum() + r["predicted"].sum()),
    "worst_group_loss": lambda r: max(r["losses"][r["groups"] == each].mean() for each in range(3)),
    "cvar": lambda r: np.sort(r["losses"])[-80:].mean(),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_any_other_metric_varies_as_on_resamples_of_our_own(many_resamples, name):
    (ours, theirs), value = models(2), BY_HAND[name]
    metric, random = REGISTRY.get(name) or risk(name, beta=0.8), np.random.default_rng(1)
    resamples = random.integers(400, size=(150 if name == "auc" else 1000, 400))
    gaps = [[value(rows_of(a, r)) - value(rows_of(b, r)) for r in resamples] for a, b in zip(ours, theirs, strict=True)]
    found = estimated(ours, theirs, value, lambda results: results.sampling(metric))
    assert found.of_examples.variance == pytest.approx(np.cov(gaps)[0, 1], rel=0.25 if name == "auc" else 0.15)


@pytest.mark.parametrize("name", ["calibration_error", "worst_group_acc", "balanced_acc", "cvar"])
def test_the_quick_ways_to_resample_give_the_metrics_own_values(name):
    [results], _ = models(1, classes=3)
    metric = REGISTRY.get(name) or risk(name, beta=0.8)
    resampled, resamples = Resampled(results, "test"), resampling._resamples(400, None)[:5]
    expected = [resampled._value(computable(metric), rows_of(results, rows)) for rows in resamples]
    assert list(resampled._values(computable(metric), resamples)) == pytest.approx(expected, rel=1e-12)


def test_repeated_visits_count_as_one_patient():
    once = list(models(3, 60))
    visits = [[rows_of(r, np.arange(60).repeat(5)) | {"units": np.arange(300) // 5} for r in own] for own in once]
    for metric in (REGISTRY["acc"], REGISTRY["worst_group_acc"]):
        one, five = (estimated(*each, lambda _: 0.0, lambda r, m=metric: r.sampling(m)) for each in (once, visits))
        assert (five.of_examples, five.examples) == (pytest.approx(one.of_examples), one.examples)


def test_test_sets_that_each_seed_draws_anew_are_in_the_seeds_spread():
    ours, theirs = zip(*([own[0] for own in models(1, seed=seed)] for seed in range(4)), strict=True)
    found = estimated(ours, theirs, lambda r: right(r).mean(), lambda r: r.sampling(REGISTRY["acc"]))
    assert found.p() == pytest.approx(stats.ttest_rel(*([right(r).mean() for r in m] for m in (ours, theirs))).pvalue)


@pytest.mark.parametrize(
    ("metric", "examples"),
    [
        (risk("cvar", beta=0.95), 20),
        (risk("cvar", beta=0.99), 4),
        (risk("mean"), 400),
        (REGISTRY["worst_group_acc"], None),
    ],
)
def test_a_metric_knows_how_many_examples_it_rests_on(metric, examples):
    [results], _ = models(1)
    assert Resampled(results, "test").sampling(metric).examples == (examples or np.bincount(results["groups"]).min())


@pytest.mark.slow
def test_ties_are_rarely_called_a_difference_on_trained_models(monkeypatch):
    monkeypatch.setattr(simulation, "DRAWS", 1)
    rates = simulation.rates(simulation.trained_pool(3, population=3000), 200, [10], test_sets=100)
    assert rates.loc["false"].to_numpy().mean() <= 7 and rates.loc["false"].to_numpy().max() <= 10
    assert rates.loc["seeds alone"].to_numpy().min() > 25
    assert rates.loc["power", "loss"].item() > 2 * rates.loc["false", "loss"].item()


def test_holm_steps_down_within_each_family_and_passes_over_gaps():
    p = pd.Series([0.01, 0.04, math.nan, 0.03, 0.005, 0.9, 0.6, 0.7])
    adjusted = verdicts.holm(p, np.array([0, 0, 0, 0, 0, 0, 1, 1]))
    assert list(adjusted) == pytest.approx([0.04, 0.09, math.nan, 0.09, 0.025, 0.9, 1, 1], nan_ok=True)


def contrast(mean=0.1, seeds=1e-5, examples=1e-5, metric="test_acc", size=500, **others):
    parts = {"of_seeds": Part(seeds, 9), "of_examples": examples and Part(examples, size - 1)}
    return Contrast(
        task="t", column=COLUMNS[metric], estimate=Estimate(n=10, mean=mean, examples=size, **parts), **others
    )


@pytest.mark.parametrize(
    ("keys", "verdict", "note"),
    [
        ({}, "better", ""),
        ({"metric": "test_loss"}, "worse", ""),
        ({"metric": "norm"}, "higher", ""),
        ({"metric": "norm", "mean": -1, "settings": (9, 1)}, "lower", ""),
        ({"metric": "val_acc"}, "higher", ""),
        ({"metric": "train_loss", "mean": -0.1}, "lower", ""),
        ({"settings": (10, 1)}, "better setting", "the best of 10 settings against 1"),
        ({"settings": (10, 1), "mean": -0.1}, "worse", ""),
        ({"settings": (1, 10), "mean": -0.1}, "worse setting", "the best of 1 setting against 10"),
        ({"flattered": "it lost seeds"}, "unclear", "it lost seeds"),
        ({"flattered": "it lost seeds", "mean": -0.1}, "worse", "it lost seeds"),
        ({"baseline_flattered": "it lost seeds", "mean": -0.1}, "unclear", "it lost seeds"),
        ({"flattered": "it lost seeds", "mean": 0.001, "margin": 0.02}, "unclear", "it lost seeds"),
        ({"size": 19}, "too few examples", "it rests on 19 examples"),
        ({"group_size": 7, "examples": None}, "too few examples", "it rests on 7 examples"),
        ({"examples": None}, "better on this test set", "the seeds alone"),
        ({"examples": None, "settings": (2, 1)}, "better setting on this test set", "the seeds alone"),
        ({"mean": 0.001, "margin": 0.02}, "equivalent", ""),
        ({"mean": 0.001, "margin": 0.01}, "unclear", "could be up to 0.01, and it takes more seeds and more test"),
        ({"mean": 0.01, "seeds": 1e-3}, "unclear", "it takes more seeds to tell"),
        ({"mean": 0.01, "examples": 1e-3}, "unclear", "it takes more test examples to tell"),
        ({"luck": 0.0}, "better", ""),
        ({"luck": 0.1}, "better setting", "other draws might reverse it"),
        ({"luck": math.nan}, "better setting", "other draws might reverse it"),
    ],
)
def test_a_verdict_claims_no_more_than_is_known(keys, verdict, note):
    [row] = verdicts.judged([contrast(**keys)]).to_dict("records")
    assert row["verdict"] == verdict and note in row["note"] and bool(note) == bool(row["note"])


def test_the_primary_metric_is_corrected_over_the_methods_and_all_else_together():
    one = contrast(mean=0.012)
    table = verdicts.judged([replace(one, is_primary=True)] * 2 + [one] * 6 + [replace(one, task="other")])
    assert list(table["p_holm"] / table["p"]) == pytest.approx([2] * 2 + [6] * 6 + [1])
    assert list(table["verdict"]) == ["better"] * 2 + ["unclear"] * 6 + ["better"]


def test_training_and_validation_columns_change_no_other_test():
    table = verdicts.judged([contrast(mean=0.012, metric=name) for name in ("test_acc", "val_acc", "train_acc")])
    assert list(table["p_holm"] / table["p"]) == pytest.approx([1, 2, 2])


def test_equal_results_on_the_seeds_that_are_left_are_not_the_same():
    equal = replace(contrast(flattered="it lost seeds"), estimate=crossed.estimate([0.0, 0.0], None))
    assert list(verdicts.judged([equal]).loc[0, ["verdict", "needs", "note"]]) == ["unclear", "", "it lost seeds"]


@pytest.mark.parametrize(("size", "truth"), [(114, 0.98), (114, 0.97), (200, 0.95), (30, 0.9), (200, 0.02), (200, 0.5)])
def test_an_accuracys_own_interval_holds_its_level_near_the_ends(size, truth):
    covered = 0.0
    for count in range(size + 1):
        results = {"losses": np.zeros(size), "labels": np.ones(size, int), "predicted": (np.arange(size) < count) * 1}
        found = crossed.estimate([count / size] * 5, [[Resampled(results, "test").sampling(REGISTRY["acc"])]] * 5)
        lower, upper = found.interval_of_share()
        covered += stats.binom.pmf(count, size, truth) * (lower <= truth <= upper)
        if count in (0, size) or 0.3 < count / size < 0.7:
            exact = stats.binomtest(count, size).proportion_ci()
            assert (lower, upper) == pytest.approx(tuple(exact), abs=1 / size)
    assert covered >= 0.95


def test_the_luck_of_the_draws_joins_both_parts_of_the_variance():
    [p] = verdicts.judged([contrast(seeds=4e-4, examples=5e-4, luck=0.04)])["p_search"]
    degrees = by_hand.degrees((4e-4, 9), (5e-4, 499), (16e-4, 2))
    assert p == pytest.approx(2 * stats.t.sf(0.1 / 0.05, degrees))


def test_by_the_seeds_alone_it_is_the_t_test_and_what_has_no_spread_is_not_tested():
    found, test = crossed.estimate([0.6, 0.55, 0.5], None), stats.ttest_1samp([0.6, 0.55, 0.5], 0)
    assert [*found.interval(), found.p()] == pytest.approx([*test.confidence_interval(), test.pvalue])
    gaps = [[301 / 360 - 300 / 360, 312 / 360 - 311 / 360], [0.2], [0.0, 0.0]]
    table = verdicts.judged([replace(contrast(), estimate=crossed.estimate(each, None)) for each in gaps])
    assert list(table["verdict"]) == ["unclear", "unclear", "same"]
    assert table[["lower", "upper", "p", "p_holm"]].isna().all(axis=None)


@pytest.mark.parametrize("seeds", [2, 3])
def test_few_seeds_hold_the_level_where_they_are_most_of_the_variance(seeds):
    random, parts = np.random.default_rng(0), {"n": seeds, "of_examples": crossed.Part(0.1, 9999)}
    drawn = zip(random.normal(size=4000), 0.9 * random.chisquare(seeds - 1, 4000) / (seeds - 1), strict=True)
    ps = [crossed.Estimate(mean=mean, of_seeds=crossed.Part(a, seeds - 1), **parts).p() for mean, a in drawn]
    assert 0.03 < np.mean(np.less(ps, 0.05)) < 0.06
