"""Which loss each trial's numbers are in. Losses of different definitions cannot be compared, and nor can their risks.

A definition is the loss function with its parameters, the labels' units, and the examples that it is measured on.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from study.core.columns import MetricColumn
from study.core.plan import Plan, Rule, Setting
from study.core.specification import Specification
from study.core.splits import TRAIN, VAL

_MOST_NAMED = 4
_FUNCTION = "function"
_SPLIT_SIZES = ("subset", "validation")  # the conditions that divide the examples between training and validation


def depends_on_loss(column: MetricColumn) -> bool:
    return "losses" in column.metric.inputs


def by_trial(plan: Plan, split: str) -> dict[str, str]:
    """A name for each trial's loss on a split. Within a task, two names are equal exactly if the definitions are."""
    tasks: dict[str, list[Setting]] = defaultdict(list)
    for setting in plan.settings:
        tasks[setting.task].append(setting)
    names: dict[Setting, str] = {}
    for settings in tasks.values():
        names |= zip(settings, _names([each.specification for each in settings], split), strict=True)
    return {trial.id: names[trial.setting] for trial in plan.trials}


def selected_among(plan: Plan, rule: Rule) -> dict[tuple[str, str], str]:
    """A note for each task and method whose settings the rule ranks by losses of different definitions."""
    columns = [plan.goal.columns[name] for name in (rule.metric, rule.prefer) if name]
    notes: dict[tuple[str, str], str] = {}
    for column in reversed([column for column in columns if depends_on_loss(column) and column.split]):
        names, found = by_trial(plan, str(column.split)), defaultdict(set)
        for trial in plan.trials:
            found[trial.setting.task, trial.setting.method].add(names[trial.id])
        notes |= {
            method: f"{column.name} selects among different losses ({listed(losses)}), which favours the smallest scale"
            for method, losses in found.items()
            if len(losses) > 1
        }
    return notes


def listed(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    more = f" and {len(distinct) - _MOST_NAMED} more" if len(distinct) > _MOST_NAMED else ""
    return " / ".join(distinct[:_MOST_NAMED]) + more


def _names(specifications: Sequence[Specification], split: str) -> list[str]:
    """The loss function's name, and whatever else differs from one definition to another."""
    definitions = [definition(specification, split) for specification in specifications]
    keys = [json.dumps(each, sort_keys=True) for each in definitions]
    distinct = dict(zip(keys, definitions, strict=True))
    first = dict(zip(reversed(keys), reversed(specifications), strict=True))
    names = {}
    for key, own in distinct.items():
        alike = [other for other in distinct.values() if other[_FUNCTION] == own[_FUNCTION]]
        details = []
        for name, value in own.items():
            is_parameter = name.startswith("loss.")
            others = alike if is_parameter else distinct.values()
            if name != _FUNCTION and any(other.get(name) != value for other in others):
                shown = first[key].loss.parameters[name.removeprefix("loss.")] if is_parameter else value
                details.append(f"{name.removeprefix('loss.')}={json.dumps(shown, ensure_ascii=False)}")
        names[key] = " ".join([first[key].loss.name, *details]).replace('"', "")
    return [names[key] for key in keys]


def definition(specification: Specification, split: str) -> dict[str, Any]:
    """Losses on a split can be compared exactly if this is equal."""

    def code(value: Any) -> Any:
        plugin = specification.plugins.get(value) if isinstance(value, str) else None
        return value if plugin is None else [plugin.attribute, plugin.revision]

    loss, is_normalized = specification.loss, specification.options.normalize_labels
    # The training split's labels decide the standard units.
    sizes = {k: v for k, v in specification.data.treatment.items() if k in _SPLIT_SIZES and is_normalized}
    return {
        _FUNCTION: code(loss.name),
        **{f"loss.{name}": code(value) for name, value in loss.parameters.items()},
        **({"normalize_labels": True} if is_normalized else {}),
        **examples(specification, split),
        **sizes,
    }


def examples(specification: Specification, split: str) -> dict[str, Any]:
    """What decides a split's examples and their labels, besides the seed."""
    data = specification.data
    conditions = dict(data.treatment)
    is_clean = conditions.pop("clean_validation", False)
    if split != TRAIN and (split != VAL or is_clean):
        conditions = {k: v for k, v in conditions.items() if k in _SPLIT_SIZES and split == VAL}
    given = {f"{split} data": data.splits[split][:8]} if split in data.splits else {}
    return {"data": data.fingerprint[:8], **given, **conditions}
