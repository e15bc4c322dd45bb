"""The paths that change how a CPU multiplies: oneDNN, bfloat16 and Winograd's convolution."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from study.core.errors import InputError
from study.core.plan import Goal
from study.core.specification import Component
from study.learners import machine
from study.learners.fast import convolutions, paths, products, winograd
from study.learners.gradient import GradientLearner
from tests.learners.reference import METHODS, SEED, specify

CPU, GOAL = torch.device("cpu"), Goal(epochs=2)
WIDE = {"hidden": [256, 8, 128, 160]}  # two of its layers are large, and one of those has a gradient for its inputs
on_x86 = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="oneDNN's products are used on x86 only")


def wide(name="mlp", **changes):
    return replace(specify(METHODS[0], **changes), model=Component(name, WIDE))


def pretend(monkeypatch, processor, capability):
    monkeypatch.setattr(machine, "processor", lambda: processor)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)


def one_step(specification, data, chosen):
    """The change in the weights, and the outputs before it."""
    training = GradientLearner(specification, SEED, data, GOAL, chosen)
    before = nn.utils.parameters_to_vector(training.model.parameters()).detach()
    outputs = training.outputs(training.source.passes()[0].chunks)[0]
    training.begin_epoch()
    training.step(training.source.samples(1)[0])
    return nn.utils.parameters_to_vector(training.model.parameters()).detach() - before, outputs


@on_x86
def test_this_torch_has_the_private_operators():
    assert products.has_onednn()


@on_x86
@pytest.mark.parametrize(
    "layout", [torch.clone, lambda t: t.mT.contiguous().mT, lambda t: t.repeat(1, 1, 2)[..., :130]]
)
def test_a_product_and_its_first_and_second_derivatives_are_those_in_float64(layout):
    generator = torch.Generator().manual_seed(0)
    x, weight = torch.randn(2, 5, 130, generator=generator), torch.randn(2, 140, 130, generator=generator) / 10
    found = []
    for dtype, by_onednn in ((torch.float32, True), (torch.float64, False)):
        leaves = [layout(each.to(dtype)).requires_grad_() for each in (x, weight)]
        value = products.linear(*leaves, by_onednn).sin().sum()
        first = torch.autograd.grad(value, leaves, retain_graph=True)
        slope = torch.autograd.grad(value, leaves[0], create_graph=True)[0]
        found.append([value, *first, *torch.autograd.grad(slope.square().sum(), leaves)])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4, check_dtype=False)


@on_x86
@pytest.mark.parametrize(
    ("name", "precision", "chosen", "least", "most"),
    [
        ("mlp", "tf32", ("folded", "direct", "onednn"), 0, 1e-4),
        ("mlp", "tf32", ("onednn",), 0, 1e-4),
        ("plain_mlp", "tf32", ("onednn",), 0, 1e-4),
        ("mlp", "bf16", ("folded", "direct_bf16", "onednn"), 1e-3, 0.15),
    ],
)
def test_a_step_is_the_plain_one_but_for_rounding(digits, monkeypatch, name, precision, chosen, least, most):
    plain, outputs = one_step(wide(name), digits, ())
    calls, linear = [], products._linear
    monkeypatch.setattr(products, "_linear", lambda *given: calls.append(1) or linear(*given))
    fast, fast_outputs = one_step(wide(name, precision=precision), digits, chosen)
    assert calls
    assert least <= (fast - plain).norm() / plain.norm() <= most
    torch.testing.assert_close(fast_outputs, outputs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("count", "bias"), [(1, True), (5, False)])
def test_winograds_convolution_has_the_stock_outputs_and_gradients(count, bias):
    torch.manual_seed(0)
    stock = nn.Sequential(nn.Conv2d(64, 72, 3, padding=1, bias=bias))
    x = torch.randn(count, 64, 4, 4)
    network = convolutions.rewritten(copy.deepcopy(stock), x[:1], ["winograd"])
    assert isinstance(network[0], winograd.FourByFour)
    found = []
    for module, leaf in ((network, x.clone().requires_grad_()), (stock.double(), x.double().requires_grad_())):
        outputs = module(leaf)
        found.append([outputs, *torch.autograd.grad(outputs.sin().sum(), [leaf, *module.parameters()])])
    for ours, exact in zip(*found, strict=True):
        assert (ours - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize(
    ("processor", "precision", "small", "large"),
    [
        pytest.param(("AMD EPYC", "AVX512"), "tf32", "folded direct", "folded direct onednn", marks=on_x86),
        (("Intel(R) Xeon(R)", "AVX512"), "tf32", "folded direct", "folded direct"),
        (("AMD EPYC", "AVX2"), "tf32", "folded direct", "folded direct"),
        (("AMD EPYC", "AVX2"), "bf16", "folded", "folded direct_bf16"),
    ],
)
def test_the_rule_follows_the_processor_and_the_size(digits, monkeypatch, processor, precision, small, large):
    pretend(monkeypatch, *processor)
    models = specify(precision=precision), wide(precision=precision)
    assert [" ".join(GradientLearner(each, SEED, digits, GOAL).paths) for each in models] == [small, large]


def test_a_stored_training_keeps_its_paths_whatever_the_rule_says(monkeypatch):
    pretend(monkeypatch, "AMD EPYC", "AVX512")
    monkeypatch.setenv(paths.SKIP_VARIABLE, "direct")
    assert paths.reused({"device": "cpu", "paths": "folded direct"}, wide(), CPU) == ("folded", "direct")
    assert "direct" not in paths.choose(wide(), CPU)
    monkeypatch.setenv(paths.SKIP_VARIABLE, "folded,one_dnn")
    with pytest.raises(InputError, match=r"RISKSWEEP_SKIP_PATHS names 'one_dnn'.*onednn"):
        paths.choose(wide(), CPU)


def test_a_machine_that_lacks_a_path_says_so_and_goes_on(monkeypatch, caplog):
    pretend(monkeypatch, "AMD EPYC", "AVX512")
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(products, "has_onednn", products.has_onednn.__wrapped__)
    assert "onednn" not in paths.choose(wide(), CPU)
    assert paths.reused({"device": "cpu", "paths": "folded onednn later"}, wide(), CPU) == ("folded",)
    assert f"'onednn', which torch {torch.__version__} on this machine lacks" in caplog.text
    assert "'later', which this version of risksweep lacks" in caplog.text
