"""Subsets, imbalance and label noise."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import search_spaces
from study.core.errors import InputError
from study.core.specification import Data
from study.data.checks import to_examples
from study.data.examples import Split
from study.data.resident import Resident
from study.planning.planner import prepare
from tests.stored import SPECIFICATION

ROWS = np.arange(10_000)
# An example's input is its row, and its true label the row's last digit.
DATA = Resident.of(
    to_examples({"train": Split(ROWS, ROWS % 10), "test": Split(ROWS[:50], ROWS[:50] % 10)}, "rows"),
    torch.device("cpu"),
)


def sides(seed=1, **treatment):
    """For training and for validation, the label that each row ends up with."""
    specification = replace(SPECIFICATION, data=Data(name="rows", fingerprint="", treatment=treatment))
    shared = DATA.source(specification, seed).passes()[0]
    x, rows = torch.cat(shared.chunks(1000)), [shared.splits["train"], shared.splits["val"]]
    assert sorted(torch.cat(rows).tolist()) == list(range(len(x)))
    return [dict(zip(x[each, 0].int().tolist(), shared.labels[each].tolist(), strict=True)) for each in rows]


def wrong(side):
    return {row: label for row, label in side.items() if label != row % 10}


def counts(side):
    return np.bincount([row % 10 for row in side])


def test_the_plain_split_is_the_papers():
    order = ROWS.copy()
    np.random.default_rng(17716).shuffle(order)
    assert [list(side) for side in sides(17716)] == [order[:8000].tolist(), order[8000:].tolist()]


def test_subsets_are_seeded_and_nested():
    small, large = sides(subset=500), sides(subset=2000)
    assert [len(side) for side in small] == [400, 100]
    assert all(a.items() < b.items() < c.items() for a, b, c in zip(small, large, sides(), strict=True))
    assert small == sides(subset=500) != sides(2, subset=500)


def test_noise_changes_the_stated_share_uniformly_and_nothing_shared():
    train, validation = sides(label_noise=0.45)
    assert (len(wrong(train)), len(wrong(validation))) == (3600, 900)
    shifts = np.bincount([(label - row) % 10 for row, label in wrong(train).items()])[1:]
    assert len(shifts) == 9 and np.abs(shifts - 400).max() < 4 * np.sqrt(400)
    assert wrong(sides(label_noise=0.1)[0]).items() < wrong(train).items()
    assert wrong(sides(2, label_noise=0.45)[0]) != wrong(train)
    assert (
        DATA.splits["train"].y.tolist() == (ROWS % 10).tolist()
        and DATA.splits["test"].y.tolist() == (ROWS[:50] % 10).tolist()
    )


@pytest.mark.parametrize(
    ("profile", "shares"), [("long_tailed", np.geomspace(1, 0.02, 10)), ("step", np.repeat([1, 0.02], 5))]
)
def test_imbalance(profile, shares):
    for thinned, whole in zip(sides(imbalance=50, imbalance_profile=profile), sides(), strict=True):
        assert np.abs(counts(thinned) - shares * counts(whole)).max() <= 0.5 + 1e-9
    assert counts(sides(imbalance=1e9, imbalance_profile=profile)[0]).min() == 1


def test_clean_validation_changes_validation_alone():
    harsh = {"subset": 5000, "imbalance": 10, "label_noise": 0.3}
    train, validation = sides(**harsh, clean_validation=True)
    assert train == sides(**harsh)[0] and validation == sides(subset=5000)[1]


def test_the_draws_that_stored_results_rest_on():
    assert sides(subset=10, imbalance=2, label_noise=0.5) == [
        {6053: 5, 9294: 4, 2081: 8, 4462: 5, 7436: 9, 4527: 7, 3502: 2, 3490: 0},
        {347: 1, 2479: 9},
    ]


def training(**keys):
    study = {"dataset": {"name": "digits", **keys}, "model": "linear", "methods": {"mean": {}}, "seeds": 1}
    return prepare(search_spaces.load(study)).plan.trials[0].training


def test_a_condition_is_in_the_identity_only_where_it_has_an_effect():
    assert training() == training(subset=1) == training(subset=1437, label_noise=0, clean_validation=True)
    assert training(subset=0.5, imbalance_profile="step") == training(subset=718)
    others = [{"subset": 718}, {"label_noise": 0.1}, {"label_noise": 0.1, "clean_validation": True}, {"imbalance": 2}]
    assert len({training(**keys) for keys in [{}, *others]}) == 5
    with pytest.raises(InputError, match=r"dataset\.subset: .* 10 to 1,437"):
        training(subset=5000)
