"""Turns what an algorithm holds into named tensors, and back. Nothing is pickled, so loading runs no code.

Each attribute has a tensor with its outline in JSON, and one more for each tensor or array inside it.
"""

import hashlib
import json
import random
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_TORCHS_OWN = frozenset(vars(nn.Module()))
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "deque": deque}
_OTHER = "other"  # what cannot be saved, and stays as `setup` made it
HELD, OPTIMIZER = "algorithm", "optimizer"  # before the attributes' names


class Held:
    """Make it right after `setup`. A text that still has its value from then is not saved, as it may be a secret.

    If `setup` is known to repeat itself, as a built-in one does, nor is any other plain attribute that is unchanged.
    A user's may copy the model's weights, which are others when a training resumes.
    """

    def __init__(self, algorithm: nn.Module, given: Collection[str], device: torch.device, repeats: bool) -> None:
        self._algorithm, self._given, self._device = algorithm, given, device
        plain = ((name, value) for name, value in self._attributes() if name in vars(algorithm))
        self._at_first = {name: _digest(value) for name, value in plain if repeats or _has_text(value)}

    def tensors(self, with_optimizers: bool = True) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        for name, value in self._attributes():
            is_optimizer = isinstance(value, torch.optim.Optimizer)
            if (is_optimizer and not with_optimizers) or (not is_optimizer and self._is_as_at_first(name, value)):
                continue
            key, inside = f"{OPTIMIZER if is_optimizer else HELD}.{name}", list[Tensor]()
            found[key] = as_tensor(json.dumps(_outline(value, inside)).encode())
            found |= {f"{key}.{number}": tensor for number, tensor in enumerate(inside)}
        return found

    @torch.no_grad()
    def load(self, state: Mapping[str, Tensor]) -> None:
        # Modules go first, since a plain attribute may refer to their tensors.
        for key in sorted(state, key=lambda key: key.partition(".")[2] in vars(self._algorithm)):
            part, _, name = key.partition(".")
            if part in (HELD, OPTIMIZER) and "." not in name and (part == HELD or hasattr(self._algorithm, name)):
                current = getattr(self._algorithm, name, None)
                value = self._restored(json.loads(as_bytes(state[key])), current, key, state)
                if value is not current:
                    setattr(self._algorithm, name, value)

    def unsaved(self) -> list[str]:
        """The attributes with something inside that cannot be saved."""
        return [name for name, value in self._attributes() if f'["{_OTHER}"' in json.dumps(_outline(value, []))]

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        own = self._algorithm
        plain = {name: value for name, value in vars(own).items() if name not in _TORCHS_OWN}
        named = {**own._modules, **own._parameters, **own._buffers, **plain}
        return ((name, value) for name, value in named.items() if name not in self._given)

    def _is_as_at_first(self, name: str, value: Any) -> bool:
        return name in self._at_first and self._at_first[name] == _digest(value)

    def _restored(self, outline: Any, current: Any, key: str, state: Mapping[str, Tensor]) -> Any:
        """`current` itself wherever something else may refer to it, as an optimizer does to a parameter."""

        def inner(part: Any, now: Any = None) -> Any:
            return self._restored(part, now, key, state)

        match outline:
            case ["tensor", number, was_on_cpu]:
                stored = state[f"{key}.{number}"]
                if isinstance(current, Tensor) and (current.shape, current.dtype) == (stored.shape, stored.dtype):
                    if isinstance(current, nn.Parameter) or (current.requires_grad and current.is_leaf):
                        return current.copy_(stored)
                    if not current.requires_grad and current.equal(stored.to(current.device)):
                        return current
                return stored.to("cpu" if was_on_cpu else self._device, copy=True)
            case ["array", number, is_scalar]:
                array = state[f"{key}.{number}"].numpy(force=True).copy()
                return array[()] if is_scalar else array
            case ["dict", pairs]:
                restored = current if isinstance(current, dict) else {}
                items = [(inner(name), value) for name, value in pairs]
                values = {name: inner(value, restored.get(name)) for name, value in items}
                restored.clear()
                restored.update(values)
                return restored
            case [kind, items, longest] if kind in _SEQUENCES:
                before = [*current] if isinstance(current, list | tuple) else []
                found = [inner(item, before[at] if at < len(before) else None) for at, item in enumerate(items)]
                return deque(found, longest) if kind == "deque" else _SEQUENCES[kind](found)
            case ["stateful" | "generator", _] if current is None:
                cure = "make each network, optimizer and generator in setup(), and not in a later step"
                raise ValueError(f"{key.partition('.')[2]} could not be loaded from a checkpoint: {cure}")
            case ["stateful", content]:
                current.load_state_dict(inner(content))
            case ["generator", content]:
                _set_generator(current, inner(content))
            case ["value", value]:
                return value
        return current


def as_tensor(content: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())


def as_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy(force=True).tobytes()


def generator_state(value: Any) -> Any:
    """None unless it is a generator of random numbers."""
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState | torch.Generator):
        return value.get_state()
    return value.getstate() if type(value) is random.Random else None


def _set_generator(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def _outline(value: Any, tensors: list[Tensor]) -> list[Any]:
    """It adds the tensors inside the value to `tensors`."""
    if isinstance(value, Tensor):
        tensors.append(value.detach())
        return ["tensor", len(tensors) - 1, value.is_cpu]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        tensors.append(torch.from_numpy(np.array(value)))
        return ["array", len(tensors) - 1, isinstance(value, np.generic)]
    if value is None or isinstance(value, int | float | str):
        return ["value", value]
    if isinstance(value, dict):
        return ["dict", [[_outline(name, tensors), _outline(each, tensors)] for name, each in value.items()]]
    if type(value) in _SEQUENCES.values():
        return [type(value).__name__, [_outline(each, tensors) for each in value], getattr(value, "maxlen", None)]
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict") and not isinstance(value, type):
        return ["stateful", _outline(value.state_dict(), tensors)]
    if (state := generator_state(value)) is not None:
        return ["generator", _outline(state, tensors)]
    return ["function"] if callable(value) else [_OTHER]


def _has_text(value: Any) -> bool:
    if isinstance(value, dict | list | tuple | set):
        return any(map(_has_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str)


def _digest(value: Any) -> bytes:
    tensors: list[Tensor] = []
    found = hashlib.sha256(json.dumps(_outline(value, tensors)).encode())
    for tensor in tensors:
        found.update(f"{tensor.shape}{tensor.dtype}".encode())
        found.update(tensor.reshape(-1).contiguous().view(torch.uint8).numpy(force=True).data)
    return found.digest()
