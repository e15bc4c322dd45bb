"""The part of a model that `freeze` keeps as it was built."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from study.core.errors import InputError, choices

CHECKSUMS = "frozen.checksums"  # in a checkpoint, in place of the frozen weights
_TOLERANCE = 1e-5  # of a tensor's norm: another processor may round a random initial weight otherwise


class Frozen:
    """Freezes the model: all but its head if `freeze` is True, and else the modules that it names.

    The frozen part stays in evaluation mode, so its batch statistics are fixed and its dropout is off.
    """

    def __init__(self, model: nn.Module, freeze: bool | Sequence[str]) -> None:
        self._head = head(model)[1] if isinstance(freeze, bool) else None
        self._parts = [model] if isinstance(freeze, bool) else [_named(model, name) for name in freeze]
        frozen = {weight for part in self._parts for weight in part.parameters()}
        frozen -= set(self._head.parameters()) if self._head is not None else set()
        for weight in frozen:
            weight.requires_grad_(False)
        if not any(weight.requires_grad for weight in model.parameters()):
            raise InputError("model.freeze leaves no weight to train: name fewer modules")
        if not frozen:
            raise InputError("model.freeze finds no weight to freeze: name a module that has some, or remove it")
        weights = {name: t for name, t in model.state_dict(keep_vars=True).items() if t in frozen}
        self._names = list(weights)
        self.checksums = torch.stack([_checksum(weight.detach()) for weight in weights.values()])
        self.hold()

    def let_gradients_through(self) -> None:
        """Call it once, on a model that will be trained."""
        for layer in {each for part in self._parts for each in part.modules() if isinstance(each, nn.RNNBase)}:
            _WithoutCudnn(layer)

    def hold(self) -> None:
        """Call it after each `model.train()`."""
        for part in self._parts:
            part.eval()
        if self._head is not None:
            self._head.train()

    def left_out_of(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A model's `state_dict` without the frozen weights."""
        frozen = set(self._names)
        return {name: tensor for name, tensor in state.items() if name not in frozen}

    def require_same(self, stored: Tensor) -> None:
        """A checkpoint is worthless on top of other weights than those that it was trained on."""
        ours, stored = self.checksums, stored.cpu()
        is_alike = ours.shape == stored.shape
        other = ((ours - stored).abs().amax(1) > _TOLERANCE * stored[:, 1]).nonzero() if is_alike else [0]
        if len(other):
            raise InputError(
                f"the frozen weights are not those that this trial was trained on, beginning with "
                f"{self._names[int(other[0])]}. A checkpoint leaves them out: bring back the pretrained weights of "
                "that time, or train on the new ones in another folder"
            )


class _WithoutCudnn:
    """Hooks that turn cuDNN off while a frozen recurrent layer runs after a trained one.

    The gradient must then pass through it, and cuDNN refuses that in evaluation mode. torch's own kernels allow it.
    """

    def __init__(self, layer: nn.RNNBase) -> None:
        self._turned_off = False
        layer.register_forward_pre_hook(self._before, with_kwargs=True)
        layer.register_forward_hook(self._after, always_call=True)

    def _before(self, _: nn.Module, args: Any, kwargs: Any) -> None:
        inputs = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if any(each.requires_grad for each in inputs) and torch.is_grad_enabled() and torch.backends.cudnn.enabled:
            torch.backends.cudnn.enabled, self._turned_off = False, True

    def _after(self, *_: Any) -> None:
        if self._turned_off:
            torch.backends.cudnn.enabled, self._turned_off = True, False


def head(model: nn.Module) -> tuple[str, nn.Linear | nn.Conv2d]:
    """The last linear or convolutional layer, in the order in which the model's layers were assigned."""
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not layers:
        raise InputError("the model has no Linear or Conv2d layer to be its head: under freeze, name its modules")
    return layers[-1]


def _named(model: nn.Module, name: str) -> nn.Module:
    try:
        return model.get_submodule(name)
    except AttributeError:
        known = [each for each, _ in model.named_modules() if each and each.count(".") <= name.count(".")]
        raise InputError(f"model.freeze: the model has no module {name!r}: {choices(name, known)}") from None


def _checksum(weight: Tensor) -> Tensor:
    values = weight.double()
    return torch.stack([values.sum(), values.norm()]).cpu()
