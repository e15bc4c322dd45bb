import pytest
import torch

from criteria import compare_candidates, create

SURROGATE = {"bold": [0.1, 0.1, 0.1, 2.1], "timid": [0.6, 0.6, 0.8, 0.8]}
ZERO_ONE = {"timid": [0, 0, 1, 1], "bold": [0, 0, 0, 1]}


def test_the_tail_picks_the_less_accurate_model():
    mean, tail = compare_candidates(SURROGATE, ZERO_ONE, {"a": create("mean"), "b": create("cvar", beta=0.5)})
    assert (mean.criterion, mean.model, mean.error, mean.most_accurate) == ("a", "bold", 0.25, True)
    assert (tail.model, tail.error, tail.least_error, tail.most_accurate) == ("timid", 0.5, 0.25, False)
    assert (mean.value, tail.value) == pytest.approx((0.6, 0.8))


def test_a_tie_counts_against_the_criterion():
    errors = torch.tensor([[0, 0, 0, 1], [0, 0, 1, 1], [1, 1, 1, 0]])
    (pick,) = compare_candidates(errors, errors, create("cvar", beta=0.75))
    assert (pick.model, pick.tied, pick.most_accurate) == ("model 3", ("model 1", "model 2"), False)


@pytest.mark.parametrize(
    ("zero_one", "message"),
    [
        ({"bold": [0, 0, 0, 1]}, r"zero-one losses are of \['bold'\]"),
        (SURROGATE, "loss number 1 of 'bold' is 0.1, but a zero-one loss is 0 or 1"),
        (ZERO_ONE | {"bold": [0, 1]}, "'bold' has 4 surrogate losses but 2 zero-one losses"),
    ],
)
def test_losses_that_do_not_match_are_refused(zero_one, message):
    with pytest.raises(ValueError, match=message):
        compare_candidates(SURROGATE, zero_one, create("mean"))
