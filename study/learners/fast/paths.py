"""The fast paths by name, and the fixed rule that chooses them. It uses no timing, and ignores the rest of the pack."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from study.core.errors import InputError, choices
from study.core.specification import Specification
from study.learners import machine, models
from study.learners.fast import products
from study.learners.optimizers import OPTIMIZERS

DIRECT = "direct"  # an MLP's gradient written out, without autograd
DIRECT_BF16 = "direct_bf16"  # the same, with the hidden layers' products in bfloat16
ONEDNN = "onednn"  # large float32 products through oneDNN
FOLDED = "folded"  # an MLP evaluated with its batch normalisation folded into the weights
THRESHOLDS = "thresholds"  # the gradient of a criterion with an exact threshold in closed form
CHANNELS_LAST = "channels_last"
SMALL_MAPS = "small_maps"  # convolutions on maps of up to four pixels as matrix products
WINOGRAD = "winograd"  # 3×3 convolutions on 4×4 maps with a quarter of the products
BY_PIXELS = "by_pixels"  # a user's model of large images evaluated in chunks of a fixed number of pixels
BATCHED = "batched"  # one seed's MLPs as batched products, with their criteria, optimizers and evaluation
GRAPH = "graph"  # the whole step replayed as a CUDA graph
_OF_IMAGES = (CHANNELS_LAST, SMALL_MAPS, WINOGRAD, BY_PIXELS)
ALL = (DIRECT, DIRECT_BF16, ONEDNN, FOLDED, THRESHOLDS, *_OF_IMAGES, BATCHED, GRAPH)
SKIP_VARIABLE = "RISKSWEEP_SKIP_PATHS"
_NONE = "plain"
_MOST_LOSSES = 1024  # in a larger batch, a loop in Python gains little or nothing over torch
log = logging.getLogger(__name__)


def choose(specification: Specification, device: torch.device) -> tuple[str, ...]:
    on_gpu, name = device.type == "cuda", specification.model.name
    if not specification.is_default:
        return (BY_PIXELS,) if _is_large_image(specification.data.input_shape) and not specification.learner else ()
    chosen = []
    if name == "mlp":
        chosen.append(FOLDED)
        if not on_gpu:
            chosen.append(DIRECT_BF16 if specification.precision == "bf16" else DIRECT)
    elif models.is_torchvision(name) and name not in specification.plugins:
        chosen += [CHANNELS_LAST, SMALL_MAPS]
        if not on_gpu and specification.precision != "bf16":  # it would multiply the rounding errors of fewer bits
            chosen.append(WINOGRAD)
    elif name in specification.plugins and _is_large_image(specification.data.input_shape):
        chosen.append(BY_PIXELS)
    if on_gpu:
        chosen += [BATCHED, GRAPH] if _can_be_stacked(specification) else [GRAPH]
    elif name not in specification.plugins and _prefers_onednn():
        chosen.append(ONEDNN)
    if specification.options.freeze:  # the others compute with weights of their own making
        chosen = [path for path in chosen if path in (CHANNELS_LAST, BY_PIXELS, GRAPH)]
    if not on_gpu and _solves_few_losses(specification):
        chosen.append(THRESHOLDS)
    return tuple(path for path in chosen if path not in skipped() + unsuited(specification.data.streamed))


def unsuited(is_streamed: bool) -> list[str]:
    """Stacks and graphs need their batches gathered on the device."""
    return [BATCHED, GRAPH] if is_streamed else []


def skipped() -> list[str]:
    """The paths that the user keeps new trainings from."""
    names = os.environ.get(SKIP_VARIABLE, "").replace(",", " ").split()
    for name in names:
        if name not in ALL:
            raise InputError(f"{SKIP_VARIABLE} names {name!r}, which is no fast path: {choices(name, ALL)}")
    return names


def to_environment(paths: Sequence[str]) -> dict[str, str]:
    """As one string, so that an MLflow tag keeps it unchanged."""
    return {"paths": " ".join(paths) or _NONE}


def reused(environment: Mapping[str, Any], specification: Specification, device: torch.device) -> tuple[str, ...]:
    """The paths of a training that was stored with this environment, for going on with it or repeating it here."""
    recorded = tuple(path for path in environment.get("paths", _NONE).split() if path != _NONE)
    if (environment.get("device") == "cpu") == (device.type == "cpu"):
        return tuple(filter(_is_here, recorded))
    # On another kind of device the rule chooses again. `small_maps` is never added: it changes the optimizer's state.
    return tuple(path for path in choose(specification, device) if path != SMALL_MAPS or path in recorded)


def _can_be_stacked(specification: Specification) -> bool:
    """A stack's size affects its rounding, so it is not deterministic. And it takes one gradient in each step."""
    is_single = not OPTIMIZERS[specification.optimizer.name].calls_backward
    return specification.model.name in ("mlp", "plain_mlp") and is_single and not specification.options.deterministic


def _solves_few_losses(specification: Specification) -> bool:
    criterion, size = specification.criterion, specification.batch_size
    is_exact = criterion.name in ("cvar", "dro") and criterion.parameters.get("threshold", "exact") == "exact"
    return is_exact and isinstance(size, int) and size <= _MOST_LOSSES


def _is_large_image(shape: Sequence[int]) -> bool:
    """The shortest axis is taken for the channels, as a user's model may have them first or last."""
    return len(shape) >= 3 and math.prod(sorted(shape)[1:]) > 32 * 32


def _prefers_onednn() -> bool:
    """MKL is the faster of the two with AVX2, and on Intel's processors, where it uses AVX-512 too."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and "intel" not in machine.processor().lower() and products.has_onednn()


def _is_here(path: str) -> bool:
    if path in ALL and (path != ONEDNN or products.has_onednn()):
        return True
    lacking = f"torch {torch.__version__} on this machine" if path in ALL else "this version of risksweep"
    log.warning(
        "the trial used the fast path '%s', which %s lacks: without it, its rounding will differ", path, lacking
    )
    return False
