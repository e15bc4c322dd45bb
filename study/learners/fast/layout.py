"""Lays a built-in model out for speed, and checks once in each process that it is still the same function."""

import copy
import logging
from collections.abc import Collection

import torch
from torch import Tensor, nn

from study.learners.fast import convolutions, products
from study.learners.fast.paths import CHANNELS_LAST, DIRECT_BF16, FOLDED, ONEDNN, SMALL_MAPS, WINOGRAD

_TOLERANCE = 0.02  # of the outputs' norm: far above TF32's rounding, and far below a wrong tap
_OF_IMAGES = (CHANNELS_LAST, SMALL_MAPS, WINOGRAD)
_verdicts: dict[tuple[object, ...], str | None] = {}
log = logging.getLogger(__name__)


def laid_out(model: nn.Module, example: Tensor, paths: Collection[str]) -> nn.Module:
    """The module to compute with. It shares the model's memory, and `example` is a batch of one."""
    if CHANNELS_LAST in paths:
        model.to(memory_format=torch.channels_last)
    is_rewritten = SMALL_MAPS in paths or WINOGRAD in paths or (ONEDNN in paths and FOLDED not in paths)
    return convolutions.rewritten(model, example, paths) if is_rewritten else model


def checked(name: str, model: nn.Module, example: Tensor, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Returns `paths`, without those that the model is too small for, and those that change its outputs."""
    if not any(path in paths for path in _OF_IMAGES):
        is_large = any(products.is_large(weight) for weight in model.parameters() if weight.ndim == 2)
        return tuple(path for path in paths if is_large or path not in (ONEDNN, DIRECT_BF16))
    key = (name, example.shape, example.device, paths)
    if key not in _verdicts:
        _verdicts[key] = _fault(model, example, paths)
    if _verdicts[key] is None:
        return paths
    log.warning("%s runs in torchvision's own layout, which is slower: %s", name, _verdicts[key])
    return tuple(path for path in paths if path not in (*_OF_IMAGES, ONEDNN))


@torch.no_grad()
def _fault(model: nn.Module, example: Tensor, paths: Collection[str]) -> str | None:
    inputs = torch.randn(2, *example.shape[1:], generator=torch.Generator().manual_seed(0)).to(example.device)
    trial = copy.deepcopy(model).eval()
    expected = trial(inputs)  # an error here is the model's own
    try:
        found = laid_out(trial, example, paths).eval()(inputs.contiguous(memory_format=torch.channels_last))
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AttributeError, IndexError) as error:
        return f"{type(error).__name__}: {error}"
    return None if (found - expected).norm() <= _TOLERANCE * expected.norm() else "the faster one gave other outputs"
