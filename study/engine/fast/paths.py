"""The fast paths by name, and the fixed rule that chooses them. It uses no timing, and ignores the rest of the pack."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from study.core.specification import Specification
from study.engine import models

DIRECT = "direct"  # an MLP's gradient written out, without autograd
FOLDED = "folded"  # an MLP evaluated with its batch normalisation folded into the weights
CHANNELS_LAST = "channels_last"
SMALL_MAPS = "small_maps"  # convolutions on maps of up to four pixels as matrix products
STACKED = "stacked"  # one seed's MLPs as batched products
GRAPH = "graph"  # the whole step replayed as a CUDA graph
_NONE = "plain"


def choose(specification: Specification, device: torch.device) -> tuple[str, ...]:
    on_gpu, name = device.type == "cuda", specification.model.name
    chosen = []
    if name == "mlp":
        chosen.append(FOLDED)
        if not on_gpu and specification.precision != "bf16":
            chosen.append(DIRECT)
        # A stack's size affects its rounding, so it is not deterministic. SAM needs two passes, which a stack lacks.
        exact = specification.options.get("deterministic", False)
        # Its criteria see only their losses, detached from the outputs.
        sees_outputs = "outputs" in specification.options.get("extras", ())
        if on_gpu and not exact and not sees_outputs and specification.optimizer.name != "sam":
            chosen.append(STACKED)
    elif models.is_torchvision(name) and name not in specification.plugins:
        chosen += [CHANNELS_LAST, SMALL_MAPS]
    return (*chosen, GRAPH) if on_gpu else tuple(chosen)


def to_environment(paths: Sequence[str]) -> dict[str, str]:
    """As one string, so that an MLflow tag keeps it unchanged."""
    return {"paths": " ".join(paths) or _NONE}


def reused(environment: Mapping[str, Any], specification: Specification, device: torch.device) -> tuple[str, ...]:
    """The paths of a training that was stored with this environment, for going on with it or repeating it here."""
    recorded = tuple(path for path in environment.get("paths", _NONE).split() if path != _NONE)
    if (environment.get("device") == "cpu") == (device.type == "cpu"):
        return recorded
    # On another kind of device the rule chooses again. `small_maps` is never added: it changes the optimizer's state.
    return tuple(path for path in choose(specification, device) if path != SMALL_MAPS or path in recorded)
