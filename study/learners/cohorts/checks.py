"""Compares a fast step with the plain one on a training's next batches, and then undoes those steps."""

import builtins
import contextlib
import copy
import math
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from study.learners.evaluation import total_norm
from study.learners.gradient import GradientLearner
from study.plugins import importer

Step = Callable[[Tensor], None]
State = dict[str, Tensor]

_STEPS = 3
# The error allowed, relative to the step's length. TF32 and Adam give a few hundredths, and a wrong batch gives 1.
TOLERANCE = 0.1
_Container = dict[Any, Any] | list[Any] | deque[Any]


class PathRejected(Exception):
    """A fast path cannot be used, and the message says why."""


@contextlib.contextmanager
def dry_run(members: Sequence[GradientLearner]) -> Iterator[list[Tensor]]:
    """Yields the next epoch's samples to step on, and afterwards undoes those steps."""
    states, epoch, host = list(map(_copied, members)), members[0].epoch, HostState(members)
    try:
        for member in members:
            member.begin_epoch()
        yield members[0].source.samples(epoch + 1)
    finally:
        host.restore()
        for member, state in zip(members, states, strict=True):
            member.restore(state, epoch)


def verify(step: Step, members: Sequence[GradientLearner]) -> None:
    """Both steps start from the same state each time, so that rounding has no time to grow."""
    with dry_run(members) as samples:
        for sample in samples[:_STEPS]:
            starts, ends = list(map(_copied, members)), []
            for member, start in zip(members, starts, strict=True):
                member.reseed()
                member.step(sample)
                ends.append(_copied(member))
                member.restore(start, member.epoch)
            members[0].reseed()
            step(sample)
            for member, start, end in zip(members, starts, ends, strict=True):
                _compare(member, start, end)


def _compare(member: GradientLearner, start: State, plain: State) -> None:
    fast = member.state()
    parts = {"model": member.model, "criterion": member.criterion}
    weights = {f"{part}.{name}" for part, module in parts.items() for name, _ in module.named_parameters()} & set(fast)
    optimizer = {name for name in fast if name.startswith("optimizer.")}
    # Compared separately, because a running variance of raw pixels is so large that it would hide a wrong weight.
    kinds = {"weights": weights, "optimizer's state": optimizer, "buffers": set(fast) - weights - optimizer}
    for kind, names in kinds.items():
        if not names:
            continue
        length, error = (
            total_norm((other[name].double() - plain[name].double() for name in sorted(names)), torch.float64).item()
            for other in (start, fast)
        )
        # A trial that diverges says nothing about the path.
        if math.isfinite(length) and not error <= TOLERANCE * length:
            raise PathRejected(
                f"after one step its {kind} were {error:.3g} from the plain path's, which moved {length:.3g}"
            )


def _copied(member: GradientLearner) -> State:
    return {name: tensor.clone() for name, tensor in member.state().items()}


class HostState:
    """A snapshot of the members' modules, of the user's own objects and globals, and of the random generators."""

    def __init__(self, members: Sequence[GradientLearner]) -> None:
        modules = [module for member in members for module in (*member.model.modules(), *member.criterion.modules())]
        seen = {id(vars(builtins))}
        files = (sys.modules[type(module).__module__] for module in modules if _is_users(module))
        spaces = [*map(vars, modules), *map(vars, files)]
        self._kept = [(each, copy.copy(each)) for space in spaces for each in _containers(space, seen)]
        values = [value for _, kept in self._kept for value in _values(kept)]
        self._generators = [value for value in values if _is_generator(value)]
        arrays = [value for value in values if isinstance(value, np.ndarray) and value.flags.writeable]
        if members[0].device.type != "cpu":  # when training on a CPU, its tensors and generator are not host state
            self._generators.append(torch.default_generator)
            tensors = [value for value in values if isinstance(value, torch.Tensor) and value.is_cpu]
            arrays += [tensor.detach().numpy() for tensor in tensors if tensor.dtype != torch.bfloat16]
        self._arrays = [(array, array.copy()) for array in arrays]
        self._draws = self._positions()

    def change(self) -> str | None:
        """Describes what has changed since the snapshot and how to avoid that, or returns None."""
        if self._positions() != self._draws:
            return "draws a random number on the host: draw it with torch, on the device of the losses"
        if any(array.tobytes() != kept.tobytes() for array, kept in self._arrays):
            return "changes an array on the host: keep that value in a buffer"
        for live, kept in self._kept:
            if len(live) != len(kept) or not all(map(_is_same, _values(live), _values(kept))):
                return "assigns to an attribute: keep that value in a buffer, and change it in place, as with .copy_()"
        return None

    def restore(self) -> None:
        """Restores the snapshot, except for the generators."""
        for array, before in self._arrays:
            array[...] = before
        for live, kept in self._kept:
            if isinstance(live, dict):  # never empty meanwhile, as it may be a module's globals
                live.update(kept)
                for name in live.keys() - set(kept):
                    del live[name]
            else:
                live.clear()
                live.extend(kept)

    def _positions(self) -> bytes:
        own = [each.get_state().numpy() if isinstance(each, torch.Generator) else each for each in self._generators]
        return pickle.dumps([random.getstate(), np.random.get_state(), *own])


def _containers(value: object, seen: set[int]) -> Iterator[_Container]:
    if isinstance(value, dict | list | deque) and id(value) not in seen:
        seen.add(id(value))
        yield value
        for item in _values(value):
            yield from _containers(item, seen)
    elif isinstance(value, SimpleNamespace) or _is_users(value):
        yield from _containers(getattr(value, "__dict__", None), seen)


def _is_users(value: object) -> bool:
    return type(value).__module__.startswith(importer.PREFIX)


def _values(container: _Container) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _is_same(first: object, second: object) -> bool:
    return first is second or (isinstance(first, int | float) and isinstance(second, int | float) and first == second)


def _is_generator(value: object) -> bool:
    if isinstance(value, torch.Generator):
        return value.device.type == "cpu"
    return type(value) in (random.Random, np.random.Generator, np.random.RandomState)
