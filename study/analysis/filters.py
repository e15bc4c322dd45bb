"""Picks out some of a plan's trials. A value that no trial has is an error, as it is most often a misspelling."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from study.core.errors import InputError, choices
from study.core.plan import Plan, Trial

_AS_PRINTED = 1e-3  # the relative error of a number that is copied from a rounded table
_MOST_SHOWN = 30


def matching(plan: Plan, task: Any, method: Any, seed: Any, setting: Mapping[str, Any] | None) -> list[Trial]:
    """Each condition is one value or several, of which a trial must have any. It must meet all the conditions."""
    conditions: list[tuple[str, Any, Callable[[Trial], Any]]] = [
        ("task", task, lambda trial: trial.setting.task),
        ("method", method, lambda trial: trial.setting.method),
        ("seed", seed, lambda trial: trial.seed),
    ]
    for name, wanted in (setting or {}).items():
        if name not in plan.hyperparameters:
            cure = choices(name, plan.hyperparameters) if plan.hyperparameters else "this study has none"
            raise InputError(f"there is no hyperparameter {name!r}: {cure}")
        conditions.append((name, wanted, _hyperparameter(name)))
    trials = list(plan.trials)
    for name, wanted, of in conditions:
        if wanted is not None:
            held = {_text(value): value for value in map(of, plan.trials) if value is not None}
            several = isinstance(wanted, Iterable) and not isinstance(wanted, str) and _text(wanted) not in held
            kept = {_spelled(name, each, held) for each in (wanted if several else [wanted])}
            trials = [trial for trial in trials if _text(of(trial)) in kept]
    return trials


def _hyperparameter(name: str) -> Callable[[Trial], Any]:
    return lambda trial: trial.setting.values.get(name)


def _text(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, list | bool) else str(value)


def _spelled(name: str, wanted: Any, held: Mapping[str, Any]) -> str:
    """The key in `held` that is meant: the same text, or the same but for case and spaces, or the nearest number."""
    text = _text(wanted)
    if text in held:
        return text
    alike = [key for key in held if key.casefold().split() == text.casefold().replace(",", ", ").split()]
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    gaps = {key: abs(value - number) for key, value in held.items() if isinstance(value, int | float)}
    near = [
        key for key, gap in gaps.items() if gap <= (_AS_PRINTED * abs(number) if isinstance(held[key], float) else 0)
    ]
    if found := alike or sorted(near, key=gaps.__getitem__):
        return found[0]
    raise InputError(f"no trial has the {name} {text!r}: {choices(text, list(held)[:_MOST_SHOWN])}")
