import itertools
import math

import numpy as np
import pytest
import torch

from criteria import loss_complexity


def exact_rademacher(matrix):
    signs = np.array(list(itertools.product([-1, 1], repeat=matrix.shape[1])))
    events = np.array([row <= threshold for row in matrix for threshold in row])
    return np.abs(signs @ events.T).max(1).mean() / matrix.shape[1]


def fewest_orderings(matrix):
    orders = itertools.permutations(range(matrix.shape[1]))
    sorts = {frozenset(np.flatnonzero((np.diff(matrix[:, order]) >= 0).all(1))) for order in orders}
    return next(
        count
        for count in itertools.count(1)
        if any(len(frozenset().union(*chosen)) == len(matrix) for chosen in itertools.combinations(sorts, count))
    )


@pytest.mark.parametrize("levels", [2, 4, 1000])
def test_the_estimate_agrees_with_all_signs_enumerated(levels):
    matrix = np.random.default_rng(levels).integers(levels, size=(4, 10))
    found = loss_complexity(matrix, draws=20_000)
    assert found.rademacher == pytest.approx(exact_rademacher(matrix), abs=4 * found.standard_error)
    assert found.standard_error < 0.002
    assert found.rademacher_epsilon == pytest.approx(2 * found.rademacher + 3 * math.sqrt(math.log(40) / 20))
    assert found.dkw_epsilon == pytest.approx(math.sqrt(math.log(160) / 20))


def test_the_posters_corollary_is_too_small_and_the_corrected_bound_holds():
    losses = np.arange(10)[None]
    assert exact_rademacher(losses) == pytest.approx(0.3527, abs=5e-5)
    found = loss_complexity(losses, draws=5000)
    assert math.sqrt(math.log(4) / 20) < found.rademacher < found.permutation_bound
    assert found.permutation_bound == pytest.approx(math.sqrt(2 * math.log(4) / 10))


@pytest.mark.parametrize("seed", range(20))
def test_orderings_are_never_too_few(seed):
    matrix = np.random.default_rng(seed).integers(2 + seed % 2, size=(5, 4))
    found = loss_complexity(matrix, draws=2)
    assert fewest_orderings(matrix) <= found.orderings <= len(np.unique(matrix, axis=0))
    assert exact_rademacher(matrix) <= found.permutation_bound


@pytest.mark.parametrize(
    ("matrix", "orderings"),
    [
        ([[1, 2, 3], [1, 4, 9], [3, 2, 1]], 2),
        ([[0, 0, 1], [1, 0, 1], [5, 5, 5]], 1),
        ([[0, 0, 1], [1, 0, 1], [0, 1, 1]], 2),
    ],
)
def test_models_that_rank_the_examples_alike_share_an_ordering(matrix, orderings):
    assert loss_complexity(matrix).orderings == orderings


def test_the_seed_alone_decides_the_estimate():
    state = torch.get_rng_state()
    assert loss_complexity([1, 2, 3], seed=1) == loss_complexity([1, 2, 3], seed=1) != loss_complexity([1, 2, 3])
    assert torch.equal(state, torch.get_rng_state())


def test_models_must_share_their_examples():
    with pytest.raises(ValueError, match="'a' has 2, 'b' has 1"):
        loss_complexity({"a": [1, 2], "b": [1]})
