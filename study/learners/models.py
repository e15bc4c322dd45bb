"""The built-in models: two MLPs, a linear model, and torchvision's classifiers."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from study.core.errors import InputError, choices
from study.learners import freezing

# Fixed, because torchvision's DEFAULT changes between versions, which would change a stored study's meaning.
_FIRST_WEIGHTS = "IMAGENET1K_V1"
_WITH_SIDE_HEADS = ("googlenet", "inception_v3")


def mlp(input_shape: Sequence[int], num_classes: int, hidden: Sequence[int]) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    width = math.prod(input_shape)
    for units in hidden:
        layers += [nn.Linear(width, units, bias=False), nn.BatchNorm1d(units), nn.ReLU(inplace=True)]
        width = units
    return nn.Sequential(*layers, nn.Linear(width, num_classes))


def plain_mlp(
    input_shape: Sequence[int],
    num_classes: int,
    hidden: Sequence[int],
    init: str = "xavier",
    single_output: bool = False,
) -> nn.Module:
    if single_output and num_classes != 2:
        raise InputError("model.single_output is for data with two classes: remove it")
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in itertools.pairwise([math.prod(input_shape), *hidden, 1 if single_output else num_classes]):
        layer = nn.Linear(inputs, outputs)
        if init == "xavier":
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        layers += [layer, nn.ReLU(inplace=True)]
    # The cross-entropy of the scores 0 and z is the logistic loss of z.
    return nn.Sequential(*layers[:-1], *[nn.ZeroPad1d((1, 0))] * single_output)


def linear(input_shape: Sequence[int], num_classes: int, bias: bool = True, init: str = "torch") -> nn.Module:
    layer = nn.Linear(math.prod(input_shape), num_classes, bias)
    for weight in layer.parameters() if init == "zero" else ():
        nn.init.zeros_(weight)
    return nn.Sequential(nn.Flatten(), layer)


def classifier(name: str, input_shape: Sequence[int], num_classes: int, pretrained: bool | str = False) -> nn.Module:
    """torchvision's model, with a new last layer if it is pretrained on other classes."""
    from torchvision import models  # imported here, as it takes seconds and MLPs do not need it

    if len(input_shape) != 3 or input_shape[0] not in (1, 3):
        raise InputError(
            f"{name} takes images of shape (channels, height, width) with 1 or 3 channels, and an example here has "
            f"shape {tuple(input_shape)}: reshape the data, or choose the model mlp"
        )
    if name not in (known := models.list_models(models)):
        raise InputError(f"the installed torchvision has no model {name!r}: {choices(name, known)}")
    # A side head would make the output a tuple, and needs a second loss that criteria cannot use.
    is_new = name in _WITH_SIDE_HEADS and not pretrained
    options: dict[str, Any] = {"aux_logits": False, "init_weights": True} if is_new else {}
    if name in _WITH_SIDE_HEADS and input_shape[0] == 1:
        options["transform_input"] = False
    model: nn.Module
    if pretrained:
        model = _pretrained(name, _FIRST_WEIGHTS if pretrained is True else pretrained.upper(), options)
        if name == "inception_v3":  # torchvision needs the side heads to load the weights, and removes only GoogLeNet's
            inception: Any = model
            inception.aux_logits, inception.AuxLogits = False, None
        _replace_head(model, num_classes)
    else:
        model = models.get_model(name, num_classes=num_classes, **options)
    if input_shape[0] == 1:
        _take_grey(model)
    return model


_OWN: dict[str, Callable[..., nn.Module]] = {"mlp": mlp, "plain_mlp": plain_mlp, "linear": linear}


def is_torchvision(name: str) -> bool:
    """`name` must be that of a built-in model."""
    return name not in _OWN


def lookup(name: str) -> Callable[..., nn.Module]:
    return partial(classifier, name) if is_torchvision(name) else _OWN[name]


def _pretrained(name: str, weights: str, options: dict[str, Any]) -> nn.Module:
    from torchvision import models

    available = models.get_model_weights(name).__members__
    if weights == "DEFAULT" or weights not in available:
        named = [key for key in available if key != "DEFAULT"]
        raise InputError(f"model.pretrained: {name} has no weights called {weights!r}: {choices(weights, named)}")
    try:
        model: nn.Module = models.get_model(name, weights=available[weights], progress=False, **options)
    except (OSError, RuntimeError, EOFError) as error:
        cure = f"download {available[weights].url} into {torch.hub.get_dir()}/checkpoints"
        raise InputError(f"the pretrained weights of {name} could not be loaded ({error}): {cure}") from None
    return model


def _replace_head(model: nn.Module, outputs: int) -> None:
    name, head = freezing.head(model)
    if len(head.weight) != outputs:
        width, bias = head.weight.shape[1], head.bias is not None
        new = (
            nn.Linear(width, outputs, bias) if isinstance(head, nn.Linear) else nn.Conv2d(width, outputs, 1, bias=bias)
        )
        model.set_submodule(name, new)


def _take_grey(model: nn.Module) -> None:
    """Sums the first kernel over its channels, which equals the stock model on a grey image repeated three times."""
    first = next(layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    first.weight, first.in_channels = nn.Parameter(first.weight.detach().sum(1, keepdim=True)), 1
