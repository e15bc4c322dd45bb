"""Lets a model in the style of transformers be called like any other: with its inputs, for a tensor of scores.

Hooks do this, and no wrapper, so that the model keeps its class, its methods and the names of its weights.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn


def adapted(model: nn.Module) -> nn.Module:
    """The same model. One that has no part from transformers and takes a single argument is left as it is."""
    if any(map(_is_stock, model.modules())) or len(_arguments(model)) > 1:
        model.register_forward_pre_hook(_as_keywords, with_kwargs=True)
        model.register_forward_hook(_logits)
    return model


def _as_keywords(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any] | None:
    if len(args) != 1 or not isinstance(inputs := args[0], Mapping):
        return None
    # A model of the user's own may want the dict itself, as forward(self, inputs) does.
    wants_keywords = _is_stock(model) or (len(inputs) > 1 and inputs.keys() <= _arguments(model))
    return ((), {**inputs, **kwargs}) if wants_keywords else None


def _logits(model: nn.Module, _: Any, outputs: Any) -> Any:
    if isinstance(logits := getattr(outputs, "logits", None), Tensor):
        return logits
    if _is_stock(model) and not isinstance(outputs, Tensor):
        cure = "build it with a head, as AutoModelForSequenceClassification does, and leave return_dict on"
        raise TypeError(f"{type(model).__name__} returns no logits: {cure}")
    return outputs


def _is_stock(module: nn.Module) -> bool:
    """Every model of transformers has this attribute, and wrappers such as PEFT's pass it on."""
    return hasattr(module, "main_input_name")


def _arguments(model: nn.Module) -> set[str]:
    try:
        found = inspect.signature(model.forward).parameters.values()
    except ValueError:  # TorchScript has no signature
        return set()
    return {each.name for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
