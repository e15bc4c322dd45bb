"""The budget curve and the luck of the draws against counts over every sample, and the verdicts in a null study."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from study.analysis import crossed, draws
from study.core.plan import Goal, Rule
from study.core.records import Outcome
from study.core.search import ADAPTIVE, DRAW, Axis, Search
from tests.analysis import null_study
from tests.reporting.stores import grid, plan_of

SEEDS, COUNT = (1, 2), 6
RULES = [
    Rule(per="mean"),
    Rule(per="seed"),
    Rule(metric="val_loss", per="mean"),
    Rule(metric="val_loss", per="seed", within=0.25),
    Rule(per="mean", within=0.25, prefer="norm"),
    Rule(per="seed", prefer="norm"),
]


def made(rule, seed):
    """Six draws with many ties, two of which diverge. A seventh is unfinished, and an adaptive setting is the best."""
    random, numbers, outcomes = np.random.default_rng(seed), {}, {}
    settings = grid("cvar", beta=[draw / 10 for draw in range(COUNT + 2)])
    settings = [replace(s, stage=ADAPTIVE if k > COUNT else DRAW, draw=k) for k, s in enumerate(settings)]
    search = Search(draws=COUNT + 1, axes={"cvar": {"beta": Axis(kind="uniform", values=[0, 1], is_shared=False)}})
    plan = plan_of(settings, SEEDS, Goal(epochs=1), rule=rule, search=search)
    for trial in plan.trials:
        key = trial.setting.draw, trial.seed
        row = {name: random.integers(4) / 4 for name in ("val_acc", "val_loss", "norm")} | {"test_acc": random.random()}
        row |= {"val_acc": 1.0, "val_loss": -1.0} if key[0] >= COUNT else {}
        status = {(1, 1): "diverged", (1, 2): "diverged", (4, 2): "diverged", (COUNT, 2): "failed"}.get(key, "complete")
        outcomes[trial.id] = Outcome(
            status=status, history={"epoch": [1]} | {name: [value] for name, value in row.items()}
        )
        numbers |= {key: row} if status == "complete" else {}
    [found] = draws.finished(plan, outcomes)
    return plan, found, numbers


def won(sample, seeds, numbers, rule):
    """The winner's test accuracy, or None."""
    rivals = [draw for draw in sorted(set(sample)) if all((draw, seed) in numbers for seed in seeds)]

    def mean(draw, name):
        return sum(numbers[draw, seed][name] for seed in seeds) / len(seeds)

    scores = {draw: mean(draw, rule.metric) * (-1 if rule.metric == "val_loss" else 1) for draw in rivals}
    tied = [draw for draw in rivals if scores[draw] >= max(scores.values()) - rule.within]
    return mean(min(tied, key=lambda draw: mean(draw, "norm") if rule.prefer else 0), "test_acc") if tied else None


@pytest.mark.parametrize(("rule", "seed"), list(itertools.product(RULES, range(3))))
def test_the_budget_curve_is_the_mean_over_every_subset(rule, seed):
    plan, found, numbers = made(rule, seed)
    curve = draws.budget_curve(plan, found, ["test_acc"])
    assert list(curve["draws"]) == list(range(1, COUNT + 1))
    for size, expected, share in curve.itertuples(index=False):
        contests = [SEEDS] if rule.per == "mean" else [[seed] for seed in SEEDS]
        results = [
            [won(s, seeds, numbers, rule) for s in itertools.combinations(range(COUNT), size)] for seeds in contests
        ]
        assert expected == pytest.approx(np.mean([np.mean([r for r in each if r is not None]) for each in results]))
        assert share == pytest.approx(np.mean([each.count(None) / len(each) for each in results]))


@pytest.mark.parametrize("rule", [RULES[0], RULES[4]])
def test_the_luck_is_the_deviation_over_every_bootstrap_sample(rule):
    plan, found, numbers = made(rule, 0)
    samples = pd.Series(map(frozenset, itertools.product(range(COUNT), repeat=COUNT))).value_counts(normalize=True)
    chances = samples.groupby([won(sample, SEEDS, numbers, rule) for sample in samples.index]).sum()
    chances = chances[chances >= 0.01]
    expected = math.sqrt(np.cov(chances.index, aweights=chances, ddof=0))
    assert draws.luck(plan, found, ["test_acc"])["test_acc"] == pytest.approx(expected)


def test_the_luck_is_unknown_with_few_draws_and_none_once_all_are_drawn():
    plan, found, _ = made(RULES[0], 0)
    assert math.isnan(draws.luck(plan, replace(found, rows=found.rows.query("draw < 4"), count=4), ["norm"])["norm"])
    axes = {"cvar": {"beta": Axis(kind="integers", values=[1, COUNT], is_shared=False)}}
    assert draws.luck(replace(plan, search=Search(draws=COUNT, axes=axes)), found, ["norm"]) == {"norm": 0}


def test_one_criterion_under_different_draws_is_rarely_called_better():
    found = null_study.verdicts(200, steepness=30)
    assert found["report"].isin(["better", "worse"]).mean() <= crossed.ALPHA
    assert found["seeds"].isin(["better", "worse"]).mean() > 0.3  # the two winners do differ, and fresh seeds show it


def test_a_clearly_better_criterion_is_called_better():
    assert (null_study.verdicts(20, steepness=3, gain=4)["report"] == "better").mean() >= 0.8
