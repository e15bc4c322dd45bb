"""Makes the model and the criterion that a specification names."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

import criteria
from study.core.specification import Component, Plugin, Specification
from study.learners import models
from study.learners.freezing import CHECKSUMS, Frozen
from study.learners.normalization import LabelScale, Normalization
from study.plugins import resolve

SUPPLIED = ("input_shape", "num_classes")  # given to a model's function if its signature names them
NORMALIZATION, LABEL_SCALE = "normalization", "label_scale"  # before the names of their tensors in a checkpoint


def model(specification: Specification, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    build, arguments = resolve(specification.model, specification.plugins, models.lookup)
    wanted = inspect.signature(build).parameters
    supplied: dict[str, Any] = dict(zip(SUPPLIED, (input_shape, outputs), strict=True))
    built = build(**{name: value for name, value in supplied.items() if name in wanted}, **arguments)
    if not isinstance(built, nn.Module):
        raise TypeError(f"{specification.model.name} must return a torch.nn.Module, not {type(built).__name__}")
    return built


def for_inference(
    specification: Specification, input_shape: tuple[int, ...], outputs: int, seed: int, state: Mapping[str, Tensor]
) -> nn.Module:
    """The trained model in a checkpoint's tensors, on the CPU and in evaluation mode. It takes raw inputs.

    It is the stock module, or an `nn.Sequential` that has the inputs' normalisation before that module, the way back to
    the labels' units after it, or both.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # a model may draw tensors that its state_dict leaves out
        built = model(specification, input_shape, outputs)
    weights = {name.removeprefix("model."): t for name, t in state.items() if name.startswith("model.")}
    if CHECKSUMS in state:
        frozen, whole = Frozen(built, specification.options.freeze), built.state_dict()
        frozen.require_same(state[CHECKSUMS])
        weights |= {name: whole[name] for name in whole.keys() - frozen.left_out_of(whole).keys()}
    built.load_state_dict(weights)

    def moments(part: str) -> list[Tensor]:
        return [state[f"{part}.{name}"].to("cpu", copy=True) for name in ("mean", "std")]

    before = [Normalization(*moments(NORMALIZATION))] if specification.options.normalize else []
    after = [LabelScale(*moments(LABEL_SCALE))] if specification.options.normalize_labels else []
    return (nn.Sequential(*before, built, *after) if before or after else built).eval()


def criterion(component: Component, plugins: Mapping[str, Plugin], **supplied: Any) -> criteria.Criterion:
    cls, arguments = resolve(component, plugins, criteria.lookup)
    built: criteria.Criterion = cls(**arguments | supplied)
    return built
