"""Makes the model, the criterion and the algorithm that a specification names."""

import contextlib
import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import criteria
from study.core.specification import Component, Plugin, Specification
from study.learners import keywords, models
from study.learners.algorithm import Algorithm, Host
from study.learners.held import Held
from study.plugins import resolve

_ALGORITHMS_STREAM = 0x616C676F  # of random numbers. It differs from the epochs' streams
SUPPLIED = ("input_shape", "num_classes")  # given to a model's function if its signature names them
NORMALIZATION, LABEL_SCALE = "normalization", "label_scale"  # before the names of their tensors in a checkpoint


def model(specification: Specification, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    build, arguments = resolve(specification.model, specification.plugins, models.lookup)
    wanted = inspect.signature(build).parameters
    supplied: dict[str, Any] = dict(zip(SUPPLIED, (input_shape, outputs), strict=True))
    built = build(**{name: value for name, value in supplied.items() if name in wanted}, **arguments)
    if not isinstance(built, nn.Module):
        raise TypeError(f"{specification.model.name} must return a torch.nn.Module, not {type(built).__name__}")
    return keywords.adapted(built) if specification.model.name in specification.plugins else built


def algorithm(
    kind: Callable[..., Algorithm],
    arguments: Mapping[str, Any],
    host: Host,
    network: nn.Module,
    input_shape: tuple[int, ...],
    outputs: int,
    seed: int,
    given: Mapping[str, Any],
) -> tuple[Algorithm, Held]:
    """Built and set up, under random numbers of its own. `given` has its optimizer, loss and criterion."""
    seed_generators(int(np.random.SeedSequence([seed, _ALGORITHMS_STREAM]).generate_state(1)[0]))
    built, device = kind(**arguments), next(network.parameters()).device
    if "_modules" not in vars(built):
        raise TypeError(f"the constructor of {type(built).__name__} must begin with super().__init__()")
    ours = {**given, "model": network, "epoch": 0, "input_shape": input_shape, "num_outputs": outputs, "device": device}
    for name, value in ours.items():
        if hasattr(built, name):
            raise TypeError(f"{type(built).__name__} sets self.{name}, which the study gives it: choose another name")
        setattr(built, name, value)
    vars(built)["_host"] = host  # which may be a module, and is no part of the algorithm
    built.to(device).setup()
    if built.model is not network:
        raise TypeError("setup() replaces self.model: keep yours under another name, and define predict(self, inputs)")
    is_built_in = type(built).__module__.startswith(f"{__package__}.")
    return built.to(device), Held(built, {*ours, "_host", "_last"} - {"optimizer"}, device, repeats=is_built_in)


def seed_generators(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


@contextlib.contextmanager
def own_random_numbers() -> Iterator[None]:
    """Puts the caller's generators back afterwards."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        yield


def under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names begin with the prefix, under the rest of their names."""
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}


def criterion(component: Component, plugins: Mapping[str, Plugin], **supplied: Any) -> criteria.Criterion:
    cls, arguments = resolve(component, plugins, criteria.lookup)
    built: criteria.Criterion = cls(**arguments | supplied)
    return built
