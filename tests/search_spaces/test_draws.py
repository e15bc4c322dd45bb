"""Distributions and quasi-random draws, from the study file alone."""

import math
import subprocess
import sys

import pytest

from search_spaces import StudyFileError, load, paper

LR, DECAY = {"optimizer.lr": {"loguniform": [1e-3, 1]}}, {"optimizer.weight_decay": {"uniform": [0, 0.01]}}
BETA = {"beta": {"uniform": [0, 1]}}


def drawn(methods, changes=(), **search):
    found = {}
    for point in load({"dataset": "digits", "methods": methods, "search": search}, changes).points:
        values = {
            key: point.parameters[key] if key in point.parameters else point.recipe.value(key) for key in point.keys
        }
        found.setdefault(point.method, []).append(values)
    return found


def column(rows, name):
    return [row[name] for row in rows]


def test_draws_fill_each_range_evenly_with_numbers_that_can_be_retyped():
    space = LR | {"batch_size": {"integers": [17, 32]}, "optimizer.momentum": {"uniform": [0.99, 0.999]}}
    rows = drawn({"cvar": BETA}, space=space, draws=16)["cvar"]
    assert sorted(column(rows, "batch_size")) == list(range(17, 33))
    quantiles = [
        column(rows, "beta"),
        [1 + math.log10(lr) / 3 for lr in column(rows, "optimizer.lr")],
        [(momentum - 0.99) / 0.009 for momentum in column(rows, "optimizer.momentum")],
    ]
    for each in quantiles:  # Sobol points put one in each sixteenth
        assert sorted(each) == pytest.approx([(k + 0.5) / 16 for k in range(16)], abs=0.5 / 16 + 0.003)
    assert all(value == float(f"{value:.3g}") for name in ("beta", "optimizer.lr") for value in column(rows, name))


def test_more_draws_than_rounding_leaves_are_still_distinct_and_inside_the_range():
    values = column(drawn({"tilted": {"gamma": {"uniform": [0, 2]}}}, draws=600)["tilted"], "gamma")
    assert (len(set(values)), min(values) > 0, max(values) < 2) == (600, True, True)


def test_draws_are_paired_and_are_kept_whatever_else_changes():
    methods = {"mean": {}, "cvar": BETA, "dro": {}}
    first = drawn(methods, space=LR | DECAY, draws=5)
    for name in (*LR, *DECAY):
        assert column(first["mean"], name) == column(first["cvar"], name) == column(first["dro"], name)
    assert all(radius in map(pytest.approx, paper.GRIDS["dro"]["radius"]) for radius in column(first["dro"], "radius"))
    wider = {"a": {"criterion": "cvar", "batch_size": [10, 20], **BETA}, "dro": {}, "cvar": BETA, "mean": {}}
    grown = drawn(wider, space=DECAY | LR | {"optimizer.momentum": 0.9}, draws=11)
    for method, rows in first.items():
        assert [row | {"optimizer.momentum": 0.9} for row in rows] == grown[method][:5]
    narrower = drawn(methods, ["search.space.optimizer.lr.loguniform=[0.1, 1]"], space=LR | DECAY, draws=5)["cvar"]
    assert column(narrower, "beta") == column(first["cvar"], "beta")
    assert min(column(narrower, "optimizer.lr")) > 0.1
    assert drawn(methods, space=LR | DECAY, draws=5, seed=1)["mean"] != first["mean"]


@pytest.mark.parametrize("seed", range(4))
def test_a_finite_space_is_drawn_without_repeats_and_stays_paired(seed):
    space = {"optimizer.lr": [0.1, 0.01, 1], "batch_size": [20, 10]}
    methods = {"mean": {}, "cvar": {"beta": [0.1, 0.5, 0.9]}, "fixed": {"criterion": "cvar", "batch_size": 5}}
    found = drawn(methods, space=space, draws=25, seed=seed)
    distinct = {method: len({tuple(row.values()) for row in rows}) for method, rows in found.items()}
    assert distinct == {method: len(rows) for method, rows in found.items()} == {"mean": 6, "cvar": 18, "fixed": 25}
    assert [{name: row[name] for name in space} for row in found["cvar"][:6]] == found["mean"]
    assert column(found["fixed"], "optimizer.lr")[:18] == column(found["cvar"], "optimizer.lr")
    assert {m: rows[:4] for m, rows in found.items()} == drawn(methods, space=space, draws=4, seed=seed)


def test_without_draws_the_shared_axes_multiply():
    found = drawn({"mean": {}, "cvar": {"beta": [0.1, 0.5]}}, space={"optimizer.lr": [1, 0.1]})
    assert [tuple(row.values()) for row in found["cvar"]] == [(0.1, 1), (0.1, 0.1), (0.5, 1), (0.5, 0.1)]
    assert column(found["mean"], "optimizer.lr") == [1, 0.1]


def test_a_plugin_still_gets_a_mapping_that_looks_like_a_distribution():
    file = {
        "dataset": "digits",
        "model": {"name": "./mine.py:net", "start": {"uniform": [0, 1]}},
        "methods": {"mine": {"criterion": "./mine.py:Mine", "prior": [{"uniform": [0, 1]}]}},
    }
    for search in ({}, {"search": {"draws": 1}}):
        [point] = load(file | search, ["model.integers=1", "methods.mine.model.uniform=2"]).points
        assert point.parameters == {"prior": {"uniform": [0, 1]}}
        assert point.recipe.model.model_extra == {"start": {"uniform": [0, 1]}, "integers": 1, "uniform": 2}


def test_confirmation_seeds_stay_as_they_grow_and_avoid_the_files():
    def seeds(confirm, own=3):
        return load({"dataset": "digits", "seeds": own, "search": {"confirm": confirm}}).search.confirmation_seeds

    assert seeds(2) == seeds(5, own=40)[:2]
    assert seeds(2, own=[7, seeds(1)[0]]) == seeds(3)[1:]


@pytest.mark.parametrize(
    ("beta", "search", "message"),
    [
        ({"uniform": [0.5, 0.5]}, {"draws": 4}, "beta.uniform: the range is empty"),
        ({"uniform": [0.9, 0]}, {"draws": 4}, r"the range is reversed: write \[0, 0.9\]"),
        ({"integers": [3, 1]}, {"draws": 4}, "the range is reversed"),
        ({"integers": [0.2, 1]}, {"draws": 4}, "must be whole numbers"),
        ({"loguniform": [0, 1]}, {"draws": 4}, "above 0"),
        ({"uniform": [0, 1, 5]}, {"draws": 4}, "two numbers"),
        ({"log_uniform": [0.1, 1]}, {"draws": 4}, "did you mean 'loguniform'"),
        ([], {"draws": 4}, "this list is empty"),
        ({"uniform": [0, 1]}, None, "needs a number of draws"),
        (0.5, {"space": LR, "confirm": 2}, "search.space.optimizer.lr.loguniform: a distribution needs"),
        (0.5, {"adaptive": 4}, "search.adaptive: proposals start from the draws"),
        (0.5, {"draws": 0}, "search.draws: must be greater than or equal to 1"),
        (0.5, {"draw": 4}, "did you mean 'draws'"),
        (0.5, {"space": {"beta": [0.1]}}, "search.space.beta: not every method has this key"),
        (0.5, {"space": {"optimizer.lr": [-1]}}, "search.space.optimizer.lr: must be greater than 0"),
        (0.5, {"space": LR, "draws": 4, "adaptive": 10**9}, "past the limit of 100,000"),
        (0.5, {"confirm": 10**9}, "past the limit of 100,000"),
    ],
)
def test_a_mistake_is_named(beta, search, message):
    with pytest.raises(StudyFileError, match=message):
        load({"dataset": "digits", "methods": {"cvar": {"beta": beta}}, "search": search})


def test_a_file_without_search_imports_no_sampler():
    code = (
        "import sys, search_spaces, study.planning.proposals; search_spaces.load('demo'); "
        "print({'scipy.stats', 'optuna'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
