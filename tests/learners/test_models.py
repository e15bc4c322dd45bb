"""torchvision's models, and the rewrite of their convolutions."""

import copy
import itertools
from functools import partial

import pytest
import torch
import torchvision
from torch import nn

from search_spaces.schema.training import CLASSIFIERS
from study.core.errors import InputError
from study.core.plan import Goal
from study.learners import components, models
from study.learners.fast import convolutions, layout
from study.learners.gradient import GradientLearner
from tests.learners.reference import METHODS, SEED, Plain, assert_agrees, specify, trained


def test_every_name_that_a_file_may_give_is_one_of_torchvisions():
    assert set(CLASSIFIERS) <= set(torchvision.models.list_models(torchvision.models))


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "padding", "dilation"),
    [
        *((size, 3, stride, 1, 1) for size, stride in itertools.product([(1, 1), (2, 2), (1, 2), (4, 1)], [1, 2])),
        ((2, 2), 1, 2, 0, 1),
        ((2, 2), 5, 1, 2, 1),
        ((2, 2), 3, 1, 2, 2),
        ((2, 2), 2, 1, 0, 1),
        ((2, 2), (1, 3), 1, (0, 1), 1),
    ],
)
def test_a_rewritten_convolution_has_the_same_outputs_and_takes_the_same_step(size, kernel, stride, padding, dilation):
    stock = nn.Sequential(nn.Conv2d(3, 5, kernel, stride, padding, dilation)).double()
    model, x = copy.deepcopy(stock), torch.randn(4, 3, *size, dtype=torch.float64)
    network = convolutions.rewritten(model, x[:1], ["small_maps"])
    assert not isinstance(network[0], nn.Conv2d)
    found = []
    for module in (stock, network):
        leaf = x.clone().requires_grad_()
        outputs = module(leaf)
        outputs.sin().sum().backward()
        found.append((outputs, leaf.grad))
        for parameter in module.parameters():
            parameter.data -= parameter.grad
    torch.testing.assert_close(*found, rtol=0, atol=1e-12)
    torch.testing.assert_close(model.state_dict(), stock.state_dict(), rtol=0, atol=1e-12)
    assert sum(tap.numel() for tap in convolutions.idle_weights(network)) == (stock[0].weight.grad == 0).sum()


@pytest.mark.parametrize("settings", [{"groups": 2}, {"padding_mode": "circular"}, {"padding": "same"}, {"padding": 3}])
def test_other_convolutions_are_left_alone(settings):
    model = nn.Sequential(nn.Conv2d(2, 2, 3, **{"padding": 1} | settings))
    assert type(convolutions.rewritten(model, torch.zeros(1, 2, 2, 2), ["small_maps"])[0]) is nn.Conv2d


@pytest.mark.parametrize(("side", "spread"), [(1, True), (7, True), (2, False)])
def test_vggs_pooling_becomes_a_deterministic_copy_where_it_is_one(side, spread):
    model, x = nn.Sequential(nn.AdaptiveAvgPool2d((7, 7))), torch.randn(2, 3, side, side, requires_grad=True)
    network = convolutions.rewritten(model, x.detach()[:1], ["small_maps"])
    assert isinstance(network[0], convolutions.Broadcast) == spread
    torch.testing.assert_close(*[(each(x), torch.autograd.grad(each(x).sin().sum(), x)) for each in (model, network)])


def test_a_resnet_steps_as_the_stock_one_and_its_idle_weights_decay(images):
    settings = {"lr": 0.001, "momentum": 0.9, "weight_decay": 50.0}
    specification = specify(METHODS[0], "resnet18", ("sgd", settings))
    training = trained(specification, images, epochs=1)
    assert training.paths[:3] == ("channels_last", "small_maps", "winograd")
    plain = Plain(specification, images, partial(torchvision.models.resnet18, num_classes=10), **settings)
    initial = copy.deepcopy(plain.model.state_dict())
    assert_agrees(training, plain.run(1), 2e-4)
    corner = training.state()["model.layer4.1.conv1.weight"][:, :, 0, 0]
    torch.testing.assert_close(corner, 0.95 * initial["layer4.1.conv1.weight"][:, :, 0, 0])
    # Without the decay, which would hide it, the gradient itself is the stock model's.
    for name in ("conv1.weight", "layer3.1.conv1.weight", "layer4.0.conv1.weight", "layer4.1.conv2.weight"):
        ours, theirs = (side.model.state_dict()[name] - 0.95 * initial[name] for side in (training, plain))
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_half_of_resnet34_is_idle_on_small_images():
    with torch.device("meta"):
        model = torchvision.models.resnet34(num_classes=10)
        idle = convolutions.idle_weights(convolutions.rewritten(model, torch.zeros(1, 3, 32, 32), ["small_maps"]))
    assert sum(tap.numel() for tap in idle) == 5 * 8 * 512 * 512 + 5 * 512 * 256


def test_a_grey_model_starts_as_the_stock_one_on_three_equal_channels():
    built = []
    for channels in (1, 3):
        torch.manual_seed(0)
        built.append(components.model(specify(model="squeezenet1_1"), (channels, 32, 32), 10).eval())
    grey = torch.rand(2, 1, 32, 32)
    torch.testing.assert_close(built[0](grey), built[1](grey.expand(-1, 3, -1, -1)))


@pytest.mark.parametrize(("name", "head"), [("squeezenet1_1", "classifier.1."), ("shufflenet_v2_x0_5", "fc.")])
def test_a_pretrained_model_keeps_all_but_its_head(name, head, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    stored = torchvision.models.get_model(name).state_dict()
    file = torchvision.models.get_model_weights(name).IMAGENET1K_V1.url.rpartition("/")[2]
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(stored, tmp_path / "hub/checkpoints" / file)
    model = models.classifier(name, (3, 32, 32), 7, pretrained=True)
    assert all(torch.equal(t, stored[key]) for key, t in model.state_dict().items() if not key.startswith(head))
    assert model.eval()(torch.zeros(2, 3, 32, 32)).shape == (2, 7)

    (tmp_path / "hub/checkpoints" / file).write_bytes(b"")
    with pytest.raises(InputError, match=f"could not be loaded .*: download https://.*{file} into"):
        models.classifier(name, (3, 32, 32), 7, pretrained=True)


@pytest.mark.parametrize(("name", "channels"), [("googlenet", 3), ("inception_v3", 1)])
def test_a_pretrained_model_with_side_heads_is_built_without_them(name, channels, monkeypatch):
    """On tensors without memory, as the weights' files are large."""
    with torch.device("meta"):
        stored = torchvision.models.get_model(name, init_weights=False).state_dict()
        monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: stored)
        model = models.classifier(name, (channels, 96, 96), 7, pretrained=True)
        assert model.train()(torch.zeros(2, channels, 96, 96)).shape == (2, 7)
    assert list(model.state_dict()) == [key for key in stored if not key.lower().startswith("aux")]


def test_a_layout_that_changes_the_outputs_is_dropped_with_a_warning(digits, monkeypatch, caplog):
    forward = convolutions.SmallMap.forward
    monkeypatch.setattr(convolutions.SmallMap, "forward", lambda self, maps: -forward(self, maps))
    monkeypatch.setattr(layout, "_verdicts", {})
    assert GradientLearner(specify(model="resnet18"), SEED, digits, Goal(epochs=1)).paths == ()
    assert "resnet18 runs in torchvision's own layout" in caplog.text
