"""A plan under the study file's keys again, with its defaults filled in: to name its tasks, and to compare studies."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from study.core.plan import Plan
from study.core.search import Axis
from study.core.specification import Component, Specification

Keys = dict[str, str]  # each key's value as text. A key that is switched off is left out
_DIGITS = 8  # of a hash
_CONTENT = "(content)"


def of_study(plan: Plan) -> Keys:
    """What holds for all its tasks and methods."""
    goal, search = plan.goal, plan.search
    keys = {
        "seeds": list(dict.fromkeys(trial.seed for trial in plan.searched.trials)),
        "epochs": goal.epochs,
        "evaluate_every": goal.every,
        "gradient_norm": goal.gradient_norm,
        "metrics": [metric.name for metric in goal.requested],
        **{f"metrics.{m.name} {_CONTENT}": m.key[:_DIGITS] for m in goal.requested if m.risk or m.own},
        "select": vars(plan.rule),
        "report.columns": list(plan.headline),
        "report.baseline": plan.baseline,
        "report.equivalent_within": plan.margins,
        "resources": vars(plan.resources),
        "checkpoint": {"seconds": plan.checkpoint_seconds, "keep": plan.keep},
    }
    if search:
        keys["search"] = {name: getattr(search, name) for name in ("draws", "adaptive", "round_size", "seed")}
        keys["search.halving"] = {"rungs": search.rungs, "factor": search.factor}
        keys["search.confirm"] = search.confirmation_seeds
    return {key: _text(value) for key, value in _flat(keys).items() if value}


def of_method(plan: Plan, task: str, method: str) -> Keys:
    """A key that differs between its settings has the list of its values, or in a search its range."""
    settings = [each for each in plan.searched.settings if (each.task, each.method) == (task, method)]
    keys = _merged([_of_specification(each.specification) | _criterion(each.specification) for each in settings])
    if plan.search and plan.search.draws:
        for name, axis in plan.search.axes.get(method, {}).items():
            keys = {key: text for key, text in keys.items() if not _is_under(key, [name])} | {name: _range(axis)}
    return keys


def of_task(plan: Plan, task: str) -> Keys:
    """The task's own keys: each has one value in all the settings whose method does not name it."""
    found: dict[str, set[str]] = {}
    own = [each for each in plan.settings if each.task == task]
    for setting in [each for each in own if not each.specification.estimator] or own:
        for key, value in _of_specification(setting.specification).items():
            if value and not _is_under(key, setting.values):
                found.setdefault(key, set()).add(_text(value))
    return {key: texts.pop() for key, texts in found.items() if len(texts) == 1}


def conditions(plan: Plan) -> dict[str, Keys]:
    """For each task its data set, that one's conditions, and whatever else tells it from another task."""
    tasks = {task: of_task(plan, task) for task in dict.fromkeys(setting.task for setting in plan.settings)}
    always = {"dataset", *(f"dataset.{name}" for each in plan.settings for name in each.specification.data.treatment)}
    return {
        task: {key: text for key, text in keys.items() if key in always or _sets_apart(key, keys, tasks.values())}
        for task, keys in tasks.items()
    }


def _sets_apart(key: str, keys: Keys, tasks: Iterable[Keys]) -> bool:
    """A key such as `model.hidden` is compared only with the tasks that have the same `model`."""
    part = key.partition(".")[0]
    alike = (other for other in tasks if part == key or other.get(part) == keys.get(part))
    return _CONTENT not in key and any(other.get(key) != keys[key] for other in alike)


def _of_specification(specification: Specification) -> dict[str, Any]:
    """Without the criterion. Data and code also count by their content, and not by where they lie."""
    data = specification.data
    keys: dict[str, Any] = {
        "dataset": data.path or data.name,
        **_flat({"dataset": data.parameters | data.treatment}),
        f"dataset {_CONTENT}": data.fingerprint[:_DIGITS],
        **{f"dataset.splits.{name} {_CONTENT}": each[:_DIGITS] for name, each in data.splits.items()},
        **{f"dataset.group in {name} {_CONTENT}": each[:_DIGITS] for name, each in data.groups.items()},
    }
    keys = {key: _file_name(value) for key, value in keys.items()}
    for name in ("model", "loss", "optimizer"):
        part: Component = getattr(specification, name)
        keys |= {name: part.name} | _flat({name: part.parameters})
    keys |= {"batch_size": specification.batch_size, "precision": specification.precision}
    keys |= _flat(replace(specification.options, extras=(), uses=(), predicts=False).to_json())
    return keys | {f"{name} {_CONTENT}": plugin.revision[:_DIGITS] for name, plugin in specification.plugins.items()}


def _criterion(specification: Specification) -> dict[str, Any]:
    """Its parameters are text already, as 0 is a value like any other here."""
    criterion = specification.criterion
    keys = {"criterion": criterion.name} | {name: _text(value) for name, value in criterion.parameters.items()}
    for kind in ("algorithm", "estimator"):
        if part := getattr(specification, kind):
            keys |= {kind: part.name} | {f"{kind}.{name}": _text(value) for name, value in part.parameters.items()}
    return keys | ({"after.epochs": _text(specification.parent.epochs)} if specification.parent else {})


def _merged(settings: Sequence[Mapping[str, Any]]) -> Keys:
    merged = {}
    for key in dict.fromkeys(key for each in settings for key in each):
        values = [each.get(key) for each in settings]
        if any(values):
            texts = list(dict.fromkeys(map(_text, values)))
            merged[key] = texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"
    return merged


def _range(axis: Axis) -> str:
    return _text(axis.values) if axis.kind == "choice" else f"{axis.kind} {_text(axis.values)}"


def _flat(keys: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in keys.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def _is_under(key: str, names: Iterable[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)


def _file_name(value: Any) -> Any:
    return PurePosixPath(value).name if isinstance(value, str) and value.startswith("/") else value


def _text(value: Any) -> str:
    """Equal numbers are equal texts: 1 and 1.0 are both 1."""
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, float):
        return f"{value:g}" if float(f"{value:g}") == value else repr(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
