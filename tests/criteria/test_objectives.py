"""Training objectives: gradients, thresholds, and the declared properties."""

import pickle

import pytest
import torch

import criteria
from criteria.testing import check_criterion
from tests.criteria.cases import MEANS, SETTINGS, WITH_EXTRAS, doubles, each, exactly

LOSSES = doubles([[0.31, 2.9, 1.17, 0.05, 4.2, 1.83, 0.77], [3.3, 0.62, 0.11, 2.45, 2.6, 1.4, 0.95]])
THRESHOLDED = [("cvar", {"beta": 0.6}), ("dro", {"radius": 0.3}), ("dro", {"radius": 0.3, "order": 3})]


def test_the_settings_cover_every_criterion():
    assert {name for name, _ in SETTINGS + WITH_EXTRAS} == set(criteria.names())


@each(SETTINGS + WITH_EXTRAS)
def test_keeps_the_contract_and_its_declared_properties(name, parameters):
    check_criterion(criteria.create(name, **parameters))


@each([setting for setting in SETTINGS if criteria.create(setting[0], **setting[1]).holder(1) is not None])
@pytest.mark.parametrize("bound", [0.3, 8])
def test_holder_constants_bound_the_change_between_any_two_distributions(name, parameters, bound):
    criterion = criteria.create(name, **parameters)
    constant, exponent = criterion.holder(bound)
    draws = torch.rand(3, 400, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    first, other = (mass / mass.sum(-1, keepdim=True) for mass in draws[:2] ** 12)
    second = torch.lerp(first, other, draws[2, :, :1] ** 6)
    distance = (first - second).cumsum(-1).abs().amax(-1)
    support = torch.linspace(0, bound, 6, dtype=torch.float64)
    change = (criterion.value(support, first) - criterion.value(support, second)).abs()
    assert (change <= constant * distance**exponent + 1e-9).all()


@each([setting for setting in SETTINGS if setting[1].get("f") != "log1p"])
def test_declared_properties_hold_for_negative_losses_too(name, parameters):
    criterion = criteria.create(name, **parameters)
    a, b = 3 * torch.randn(2, 200, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
    at_a, at_b, higher, midway = criterion.value(torch.stack([a, b, a.maximum(b), (a + b) / 2]))
    assert not criterion.monotone or (higher >= at_a - 1e-9).all()
    assert not criterion.convex or (midway <= (at_a + at_b) / 2 + 1e-9).all()


@each(SETTINGS)
def test_gradcheck(name, parameters):
    criterion = criteria.create(name, **parameters).double()
    with torch.random.fork_rng(devices=[]):
        assert torch.autograd.gradcheck(criterion, LOSSES.clone().requires_grad_(), fast_mode=True)


@each(SETTINGS)
def test_objective_equals_value_unless_a_threshold_stands_in(name, parameters):
    criterion = criteria.create(name, **parameters)
    if getattr(criterion, "threshold", "exact") == "exact":
        assert criterion(LOSSES).tolist() == exactly(criterion.value(LOSSES).tolist())
        torch.testing.assert_close(criterion(LOSSES.float()), criterion.value(LOSSES.float()))
    else:
        assert (criterion(LOSSES) >= criterion.value(LOSSES) - 1e-12).all()


@each(MEANS)
def test_the_mean_in_disguise_is_the_mean_bit_for_bit(name, parameters):
    criterion = criteria.create(name, **parameters)
    assert criterion.is_mean
    assert criterion(LOSSES.float()).equal(LOSSES.float().mean(-1))
    assert not criterion.state_dict()
    assert (criterion.monotone, criterion.convex, criterion.holder(3)) == (True, True, (3, 1))
    assert criterion.describe() == "mean"


@each(THRESHOLDED)
def test_a_learned_threshold_starts_at_zero_and_descends_to_the_value(name, parameters):
    criterion = criteria.create(name, threshold="learned", **parameters).double()
    assert {key: tensor.tolist() for key, tensor in criterion.state_dict().items()} == {"theta": 0}
    optimizer = torch.optim.SGD(criterion.parameters(), lr=0)
    for step in range(200):
        optimizer.param_groups[0]["lr"] = 4 * 0.95**step
        optimizer.zero_grad()
        criterion(LOSSES[0]).backward()
        optimizer.step()
    assert criterion(LOSSES[0]).item() == pytest.approx(criterion.value(LOSSES[0]).item(), abs=1e-3)


@each(THRESHOLDED)
def test_threshold_modes_share_their_value(name, parameters):
    learned, exact, frozen = (criteria.create(name, threshold=t, **parameters) for t in ("learned", "exact", "frozen"))
    assert not exact.state_dict()
    assert not frozen.state_dict()
    assert frozen(LOSSES).equal(learned(LOSSES))
    learned.theta.data.fill_(2)
    assert learned.value(LOSSES).equal(exact.value(LOSSES))
    assert frozen.value(LOSSES).equal(exact.value(LOSSES))


def test_frozen_cvar_is_the_mean_with_a_larger_step():
    objective = criteria.create("cvar", beta=0.75, threshold="frozen")(LOSSES)
    assert objective.tolist() == exactly((4 * LOSSES.mean(-1)).tolist())


@each([("cvar", {"beta": 0.6}), ("dro", {"radius": 0.3, "threshold": "exact"}), ("evar", {"beta": 0.5})])
def test_gradients_flow_through_vmap(name, parameters):
    criterion, losses = criteria.create(name, **parameters), LOSSES.clone().requires_grad_()
    mapped, plain = (torch.autograd.grad(f(losses).sum(), losses) for f in (torch.vmap(criterion), criterion))
    torch.testing.assert_close(mapped, plain)


@each(SETTINGS)
def test_survives_pickling(name, parameters):
    criterion = criteria.create(name, **parameters)
    restored = pickle.loads(pickle.dumps(criterion))
    assert restored(LOSSES).equal(criterion(LOSSES))
    assert (repr(restored), restored.describe()) == (repr(criterion), criterion.describe())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@each(SETTINGS)
def test_a_cuda_graph_replays_the_objective_on_new_losses(name, parameters):
    criterion = criteria.create(name, **parameters).cuda()
    losses = LOSSES[0].float().cuda().requires_grad_()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.autograd.grad(criterion(losses), losses)
    with torch.cuda.graph(graph, stream=stream):
        objective = criterion(losses)
        (gradient,) = torch.autograd.grad(objective, losses)
    losses.detach().copy_(LOSSES[1])
    graph.replay()

    on_cpu = LOSSES[1].float().requires_grad_()
    expected = criteria.create(name, **parameters)(on_cpu)
    torch.testing.assert_close(objective.cpu(), expected)
    torch.testing.assert_close(gradient.cpu(), torch.autograd.grad(expected, on_cpu)[0])
    weights = torch.arange(7)
    assert criterion.value(LOSSES.cuda(), weights).tolist() == exactly(criterion.value(LOSSES, weights).tolist())
