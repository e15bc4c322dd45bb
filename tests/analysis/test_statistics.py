"""The statistics on made-up numbers, where the answer is known."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import criteria
from study.analysis import averages, baseline
from study.core.plan import Goal
from study.store import migrations
from tests.reporting.stores import grid, plan_of

COLUMNS = Goal(epochs=1).columns


def test_the_front_keeps_equals_and_drops_gaps():
    table = pd.DataFrame({"test_loss": [1, 1, 1, 2, 0, 3], "test_acc": [0.8, 0.8, 0.7, 0.9, math.nan, 0.9]})
    assert list(averages.on_pareto_front(table, [COLUMNS["test_loss"], COLUMNS["test_acc"]])) == [
        True,
        True,
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("count", [1, 7, 360, 1001])
def test_tail_risks_are_the_criterias(count):
    losses = np.random.default_rng(count).normal(size=count)
    risks = averages.tail_risks(losses)
    for level in (90, 95, 99):
        expected = criteria.create("cvar", beta=level / 100).value(torch.from_numpy(losses))
        assert risks[f"cvar{level}"] == pytest.approx(expected.item())
    assert risks["quantile95"] == sorted(losses)[math.ceil(0.95 * count) - 1]


def test_a_curve_has_only_the_epochs_that_every_seed_has():
    history = pd.DataFrame({"trial_id": list("aaabb"), "epoch": [0, 1, 2, 0, 2], "norm": [1.0, 50.0, 3.0, 3.0, 7.0]})
    curve = averages.curve(history, "norm")
    assert curve["mean"].to_dict() == {0: 2, 2: 5}
    assert list(curve["std"]) == pytest.approx([stats.tstd([1, 3]), stats.tstd([3, 7])])


@pytest.mark.parametrize("name", migrations._MEAN_AT)
def test_the_criteria_agree_on_where_they_are_the_mean(name):
    others = {"human_aligned": {"a": 0.3}}.get(name, {})
    assert criteria.create(name, **migrations._MEAN_AT[name], **others).is_mean


def test_plain_erm_has_the_tasks_own_recipe():
    tuned = grid("cvar", beta=[0.0, 0.5], lr=[0.01, 0.1])
    found = baseline.reference(plan_of(tuned + grid("flooding", theta=[0.1])), "digits")
    assert found.values == {"beta": 0, "optimizer.lr": 0.1}
    assert baseline.reference(plan_of(tuned[:1] + grid("flooding", theta=[0.0])), "digits") is None


def test_a_method_is_not_plain_erm_by_its_label_alone():
    assert baseline.plain_method(plan_of(grid("mean", lr=[0.1, 0.01])), "digits") == "mean"
    assert not baseline.plain_method(plan_of([replace(grid("cvar", beta=[0.5])[0], method="mean")]), "digits")
    renamed = plan_of([*grid("cvar", beta=[0.0, 0.5]), erm := replace(grid("mean")[0], method="erm")])
    renamed = renamed.only([*renamed.trials, replace(renamed.trials[-1], setting=replace(erm, stage="confirm"))])
    assert (baseline.plain_method(renamed, "digits"), baseline.reference(renamed, "digits")) == ("erm", None)
