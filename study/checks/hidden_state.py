"""Refuses a user's code that keeps state which a checkpoint would lose.

A checkpoint holds parameters and buffers. With any other state a resumed trial gets other numbers than a whole one, and
an exported model differs from the trained one. A cache, or a value that is kept only to be looked at, is no such state.
"""

import ast
import contextlib
import hashlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Self
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from study.core.errors import InputError
from study.core.specification import Specification
from study.data import calls
from study.learners.gradient import GradientLearner
from study.learners.held import generator_state

_TORCHS_OWN = frozenset(vars(nn.Module()))
_ADDING = ("append", "extend", "add")
_DEEPEST = 6
_LOST = "and a checkpoint holds only parameters and buffers, so a resumed trial would get other numbers"
_CURE = "keep it as a tensor with register_buffer, and change that in place. Draw random numbers with torch.rand"


class Start(NamedTuple):
    """A training before its first step: copies of what a checkpoint holds, and a summary of all else, by attribute."""

    saved: dict[str, Tensor]
    unsaved: dict[str, Any]

    @classmethod
    def of(cls, training: GradientLearner) -> Self:
        return cls(_saved(training), _unsaved(training))


def refuse(
    training: GradientLearner, start: Start, rows: Tensor, objective: Tensor, build: Callable[[], GradientLearner]
) -> None:
    """`training` has got `objective` for the sample `rows`, under the seed 0. `build` makes it anew."""
    changed = {name for name, value in _unsaved(training).items() if start.unsaved.get(name, "absent") != value}
    if changed and (names := _deciding(changed, build)):
        raise InputError(f"{' and '.join(names)} changes in a step and is used in the next, {_LOST}: {_CURE}")
    for name, tensor in training.state().items():
        if name not in start.saved or start.saved[name].shape != tensor.shape:
            cure = "register it in __init__ with its final shape, and change it in place"
            raise InputError(f"a step makes or resizes {name}, so a checkpoint could not be loaded: {cure}")
    training.restore(start.saved, 0)
    if not _is_same(_objective(training, rows), objective):
        places = ", ".join(sorted(changed)) or "a global variable, an attribute of a class, or a generator of its own"
        problem = f"the same step gives another objective the second time. Its state is in {places}"
        raise InputError(f"{problem}, {_LOST}: {_CURE}")


def _deciding(changed: Collection[str], build: Callable[[], GradientLearner]) -> list[str]:
    """Those of the attributes that carry something from one step to the next."""
    going_on, fresh = build(), build()
    examples = torch.cat(going_on.source.samples(1))
    size = min(len(going_on.source.samples(1)[0]), len(examples) // 2)
    if size < 2:
        return []
    first, second = examples[:size], examples[size : 2 * size]
    _objective(going_on, first)
    after_first, checkpoint = _unsaved(going_on), _saved(going_on)
    with _watched(going_on, changed) as read:
        objective = _objective(going_on, second)
    after_both = _unsaved(going_on)
    fresh.restore(checkpoint, 0)
    is_resumed_alike = _is_same(_objective(fresh, second), objective)
    after_second = _unsaved(fresh)
    # A cache is the same whichever batches came before.
    varying = [n for n in sorted(read) if not after_first.get(n) == after_both.get(n) == after_second.get(n)]
    used = [name for name in varying if _is_used(name.rpartition(".")[2], going_on.specification)]
    return used or ([] if is_resumed_alike else sorted(read))


def _objective(training: GradientLearner, rows: Tensor) -> Tensor:
    with calls.seeded(0):
        return training.objective(rows).detach()


def _is_same(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=1e-6, atol=0, equal_nan=True)


def _saved(training: GradientLearner) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in training.state().items()}


def _attributes(training: GradientLearner) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each attribute of a module that is not saved: its name in messages, the dict that holds it, and its key there."""
    for part, root in (("model", training.model), ("criterion", training.criterion)):
        for prefix, module in root.named_modules(prefix=part):
            yield from ((f"{prefix}.{key}", vars(module), key) for key in list(vars(module)) if key not in _TORCHS_OWN)
            unsaved = module._non_persistent_buffers_set & module._buffers.keys()
            yield from ((f"{prefix}.{key}", module._buffers, key) for key in unsaved)


def _unsaved(training: GradientLearner) -> dict[str, Any]:
    registered = {id(module) for root in (training.model, training.criterion) for module in root.modules()}
    storages = {tensor.untyped_storage().data_ptr() for tensor in training.state().values()}
    packages = {
        type(m).__module__.partition(".")[0] for m in (*training.model.modules(), *training.criterion.modules())
    }

    def summary(value: Any, depth: int = 0) -> Any:
        """Equal for equal values. Libraries' objects, such as a logger or a file, count only by their type."""
        if id(value) in registered or depth > _DEEPEST:
            return None
        if isinstance(value, Tensor):
            if value.layout != torch.strided or value.untyped_storage().data_ptr() in storages:
                return None
            return summary(value.detach().reshape(-1).contiguous().view(torch.uint8).numpy())
        if isinstance(value, np.ndarray):
            return hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, Mapping):
            return [(repr(key), summary(each, depth + 1)) for key, each in value.items()]
        if isinstance(value, list | tuple | set | deque):
            return [summary(each, depth + 1) for each in value]
        if value is None or isinstance(value, int | float | str | np.generic):
            return repr(value)
        if (state := generator_state(value)) is not None:
            return summary(state, depth + 1)
        is_own = isinstance(value, SimpleNamespace) or type(value).__module__.partition(".")[0] in packages
        return summary(getattr(value, "__dict__", None), depth + 1) if is_own else type(value).__name__

    return {name: summary(holder[key]) for name, holder, key in _attributes(training)}


@contextlib.contextmanager
def _watched(training: GradientLearner, names: Collection[str]) -> Iterator[set[str]]:
    """Gives those of the attributes that are read meanwhile, before anything is assigned to them.

    They are taken out of their modules, so that reading one calls `__getattr__`, which puts it back.
    """
    read: set[str] = set()
    hidden = {
        (id(holder), key): (name, holder, holder[key]) for name, holder, key in _attributes(training) if name in names
    }
    original = nn.Module.__getattr__

    def put_back(module: nn.Module, key: str) -> Any:
        for holder in (vars(module), vars(module).get("_buffers")):
            if (found := hidden.pop((id(holder), key), None)) is not None:
                read.add(found[0])
                return found[1].setdefault(key, found[2])
        return original(module, key)

    for (_, key), (_, holder, _) in hidden.items():
        del holder[key]
    with mock.patch.object(nn.Module, "__getattr__", put_back):
        yield read
    for (_, key), (_, holder, value) in hidden.items():
        holder.setdefault(key, value)


def _is_used(attribute: str, specification: Specification) -> bool:
    """Whether the user's code does more with an attribute than to assign, add or append to it, as to a log."""
    sources = [
        text for plugin in specification.plugins.values() if plugin.files for text in plugin.files.files.values()
    ]
    nodes = [node for text in sources for node in ast.walk(ast.parse(text))]
    methods = [node.func for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)]
    appended = {method.value for method in methods if method.attr in _ADDING}
    # Others' methods, such as x.log(), may have the attribute's name.
    others = {method for method in methods if ast.unparse(method.value) != "self"}
    uses = [node for node in nodes if isinstance(node, ast.Attribute) and node.attr == attribute and node not in others]
    return not uses or any(isinstance(node.ctx, ast.Load) and node not in appended for node in uses)
