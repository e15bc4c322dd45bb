"""Every criterion's gradient in closed form against autograd's, alone and in a stack."""

import pytest
import torch

import criteria
from criteria.base import slopes_of
from criteria.extras import named_by
from criteria.slopes import Slopes
from study.learners.fast.gradients import LossGradient, StackedGradient
from tests.criteria.cases import MEANS, SETTINGS, WITH_EXTRAS, each

WITH_SLOPES = [case for case in (*SETTINGS, *MEANS, *WITH_EXTRAS) if slopes_of(criteria.create(case[0], **case[1]))]


def by_autograd(criterion, losses, extras):
    leaf = losses.clone().requires_grad_()
    criterion(leaf, **extras).backward()
    return leaf.grad


def assert_alike(ours, theirs):
    torch.testing.assert_close(*([each.grad for each in c.parameters()] for c in (ours, theirs)))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@each(WITH_SLOPES)
@pytest.mark.parametrize("size", [2, 7, 200])
def test_a_stack_has_autograds_gradients(name, parameters, size):
    generator = torch.Generator().manual_seed(size)
    losses = torch.empty(3, size).exponential_(generator=generator) * torch.tensor([[0.1], [1], [30]])
    offered = {"groups": torch.arange(size) % 2, "epoch": torch.tensor(size % 3)}
    extras = {key: offered[key] for key in named_by(criteria.lookup(name))}
    ours, theirs = ([criteria.create(name, **parameters) for _ in losses] for _ in range(2))
    expected = torch.stack([by_autograd(*pair, extras) for pair in zip(theirs, losses, strict=True)])
    stack = StackedGradient(list(map(slopes_of, ours)), losses.device)
    with torch.no_grad():
        torch.testing.assert_close(stack(losses, offered), expected, rtol=1e-4, atol=1e-5)
    for key, _ in ours[0].named_parameters():
        torch.testing.assert_close(stack.arguments[key].grad, torch.stack([getattr(c, key).grad for c in theirs]))
    torch.testing.assert_close([c.state_dict() for c in ours], [c.state_dict() for c in theirs])


def test_criteria_are_stacked_only_if_they_agree_in_what_a_stack_shares():
    one, other, third = (Slopes(torch.pow, {"exponent": k, "c": c}) for k, c in ((2, 0.1), (2, 0.5), (3, 0.1)))
    assert one.family == other.family != third.family


@each([case for case in WITH_SLOPES if case not in WITH_EXTRAS])
def test_alone_it_has_autograds_gradient_at_kinks_and_extremes(name, parameters):
    for losses in map(torch.tensor, ([0.0, 0.0, 0.0], [1.5, 1.5], [0.0, 1.0, 3e4], [-2.0, -1.0])):
        ours, theirs = (criteria.create(name, **parameters) for _ in range(2))
        expected = by_autograd(theirs, losses, {})
        with torch.no_grad():
            torch.testing.assert_close(LossGradient(ours)(losses)[1], expected)
        assert_alike(ours, theirs)


@pytest.mark.parametrize(("name", "parameters"), [("cvar", {"beta": 0.83}), ("dro", {"radius": 40.5})])
def test_an_exact_threshold_gives_equal_losses_the_whole_weight(name, parameters):
    stack = StackedGradient([slopes_of(criteria.create(name, **parameters))], torch.device("cpu"))
    assert stack(torch.ones(1, 7), {}).sum().item() == pytest.approx(1)


@pytest.mark.parametrize("radius", [1e-50, 1e-9, 0.01, 0.5, 1.5, 40.5, 1e6])
def test_the_exact_dro_of_a_stack_is_autograds_with_ties_and_outliers_at_any_size(radius):
    criterion, generator = criteria.create("dro", radius=radius), torch.Generator().manual_seed(0)
    stack = StackedGradient([slopes_of(criterion)] * 5, torch.device("cpu"))
    for size in (2, 8, 2000):
        drawn = torch.empty(size).exponential_(generator=generator)
        outlier = drawn.index_fill(0, torch.tensor(1), 1e6)
        losses = torch.stack([drawn.round(), drawn.clamp(max=0.7), drawn * 1e-7, 1000 + drawn, outlier])
        expected = torch.stack([by_autograd(criterion, row, {}) for row in losses])
        torch.testing.assert_close(stack(losses, {}), expected, rtol=1e-4, atol=1e-7)


def test_a_subclass_of_a_built_in_criterion_keeps_its_own_gradient():
    class Doubled(criteria.lookup("tilted")):
        def forward(self, losses):
            return 2 * super().forward(losses)

    with torch.no_grad():
        assert LossGradient(Doubled(0.0))(torch.ones(4))[1].tolist() == [0.5] * 4
