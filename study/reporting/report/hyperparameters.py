"""The selected hyperparameters, laid out as in Holland's Table 1: a row for each method, a column for each task."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from search_spaces import paper
from search_spaces.grids import rounded
from study.core.plan import Plan, Rule, Setting
from study.core.specification import Options, Specification
from study.reporting import formats
from study.reporting.report import columns, names, numerals
from study.reporting.report.results import Results
from study.reporting.report.table import Cell, Column, Table, estimate, words

_PAPER = ["paper_mean", "paper_std", "paper_differs_in"]
_SPREAD = "Mean ± sample standard deviation over seeds, or the value that every seed selected."
SOURCE = "Table 1 of Holland, Criterion Collapse and Loss Distribution Control, ICML 2024"
_MODELS = {"cifar10": "resnet34", "cifar100": "resnet34", "fashion_mnist": "mlp", "svhn": "resnet18"}
# Mean and standard deviation, for the data sets in the order above.
_TABLE_1 = {
    ("cvar", "beta"): ((0.14, 0.15), (0.28, 0.13), (0.46, 0.13), (0.20, 0.12)),
    ("dro", "radius"): ((0.02, 0.04), (0.0, 0.0), (0.0, 0.0), (0.17, 0.20)),
    ("flooding", "theta"): ((0.05, 0.06), (0.03, 0.05), (0.01, 0.0), (0.01, 0.0)),
    ("softad", "theta"): ((0.06, 0.05), (0.15, 0.13), (0.01, 0.0), (0.19, 0.19)),
    ("tilted", "gamma"): ((0.0, 0.0), (0.0, 0.0), (0.0, 0.0), (0.0, 0.0)),
}
_EPOCHS, _BATCH_SIZE, _HIDDEN = 250, 200, [1000]
_STEP = {"lr": 0.1, "momentum": 0.9, "schedule": "constant", "factor": 0.1}  # any other key is off at 0
_SUBSET = {"subset"}


@dataclass(frozen=True)
class Published:
    mean: float
    std: float
    differences: list[str]  # how the study departs from the paper's protocol


def published(plan: Plan, task: str, method: str, parameter: str) -> Published | None:
    """None unless the method is the paper's on the paper's task, which may be cut down."""
    settings = [setting for setting in plan.settings if (setting.task, setting.method) == (task, method)]
    first = settings[0].specification
    row = _TABLE_1.get((first.criterion.name, parameter))
    if row is None or not all(_is_papers(setting.specification) for setting in settings):
        return None
    return Published(*row[list(_MODELS).index(first.data.name)], _differences(plan, settings, parameter))


def _is_papers(specification: Specification) -> bool:
    criterion, step = specification.criterion.parameters, specification.optimizer.parameters
    return (
        _MODELS.get(specification.data.name) == specification.model.name
        and not specification.model.parameters.get("pretrained")
        and not specification.data.parameters
        and specification.data.treatment.keys() <= _SUBSET
        and (specification.loss.name, specification.optimizer.name) == ("cross_entropy", "sgd")
        and all(value == _STEP[name] if name in _STEP else not value for name, value in step.items())
        and specification.batch_size == _BATCH_SIZE
        and specification.options in (Options(), Options(deterministic=True))
        and criterion.get("threshold") != "exact"
        and criterion.get("order", 2) == 2
    )


def _differences(plan: Plan, settings: list[Setting], parameter: str) -> list[str]:
    first = settings[0].specification
    seeds = {trial.seed for trial in plan.trials}
    grid, theirs = sorted(setting.values[parameter] for setting in settings), _grid(first.criterion.name, parameter)
    checks = {
        f"{plan.goal.epochs} epochs, not {_EPOCHS}": plan.goal.epochs == _EPOCHS,
        "a subset of the data": not first.data.treatment,
        "other hidden layers": all(
            s.specification.model.parameters.get("hidden", _HIDDEN) == _HIDDEN for s in settings
        ),
        "other seeds": seeds == set(paper.SEEDS),
        "other grids": len(grid) == len(theirs) and all(map(math.isclose, grid, theirs)),
        "another selection rule": plan.rule == Rule(),
    }
    return [difference for difference, agrees in checks.items() if not agrees]


def _grid(criterion: str, parameter: str) -> list[float]:
    written = paper.GRIDS[criterion][parameter]
    if isinstance(written, dict):
        first, last, count = written["linspace"]
        written = [first + (last - first) * step / (count - 1) for step in range(count)]
    return list(rounded(written))


def table(results: Results, is_brief: bool = False) -> Table | None:
    """If it `is_brief`, it has only the values that were chosen among several, and not the paper's."""
    axes: dict[tuple[str, str, str], Setting] = {}
    for setting in results.plan.settings:
        for name in setting.values:
            axes.setdefault((setting.task, setting.method, name), setting)
    if not axes:
        return None
    numeric = results.selection.hyperparameters.set_index(["task", "method", "parameter"]).to_dict("index")
    rows = {key: _row(results, *key, numeric.get(key, {})) for key in axes}
    lines = {(method, name): names.parameter(name, setting) for (_, method, name), setting in axes.items()}
    if is_brief:
        chosen = {key[1:] for key, row in rows.items() if row["n"] and not row["is_fixed"]}
        if not (lines := {line: title for line, title in lines.items() if line in chosen}):
            return None
    shown = [
        columns.methods(results, pd.DataFrame({"method": [method for method, _ in lines]})),
        words("Parameter", list(lines.values()), role="key"),
    ]
    is_one = results.plan.search is not None and results.plan.rule.per == "mean"  # so there is no deviation to show
    spread = "One setting won for all seeds." if is_one else _SPREAD
    if len(results.selection.folds):
        spread = "Mean ± sample standard deviation over seeds and folds, or the value that all of them selected."
    caption = f"The selected hyperparameters. {spread}"
    for task in results.tasks:
        ours = [rows.get((task, *line), {}) for line in lines]
        shown.append(Column(formats.printable(task), [_ours(row) for row in ours], numeric=True))
        if published := [row for row in ours if not is_brief and "paper_mean" in row]:
            differences = dict.fromkeys(part for row in published for part in row["paper_differs_in"].split("; "))
            differences.pop("", None)
            cells = [estimate(row.get("paper_mean", math.nan), row.get("paper_std", math.nan), 2) for row in ours]
            shown.append(Column("Paper (full protocol)" if differences else "Paper", cells, numeric=True))
            if differences:
                caption += f" The paper's values are from its full protocol, and {task} differs from that: "
                caption += f"{'; '.join(differences)}."
    data = pd.DataFrame(rows.values(), columns=["task", "method", "parameter", "mean", "std", "n", "values", *_PAPER])
    if data["paper_mean"].notna().any():
        caption += f" “Paper” is {SOURCE}."
    return Table(name="hyperparameters", caption=caption, data=data, columns=shown)


def _row(results: Results, task: str, method: str, name: str, numbers: dict[Any, Any]) -> dict[str, Any]:
    rows = results.selection.choices
    chosen = rows[(rows["task"] == task) & (rows["method"] == method)]
    values = [results.trials[trial_id].setting.values.get(name) for trial_id in chosen["trial_id"]]
    counts = "; ".join(f"{value} (×{count})" for value, count in Counter(map(names.value, values)).most_common())
    row = {"task": task, "method": method, "parameter": name, "n": len(chosen), "counts": counts} | numbers
    tried = (s.values.get(name) for s in results.plan.settings if (s.task, s.method) == (task, method))
    row["is_fixed"] = len(set(map(repr, tried))) == 1
    row["values"] = json.dumps(values, ensure_ascii=False)
    if found := published(results.plan, task, method, name):
        row |= dict(zip(_PAPER, (found.mean, found.std, "; ".join(found.differences)), strict=True))
    return row


def _ours(row: dict[str, Any]) -> Cell:
    """Text and lists have no mean, so they are counted."""
    if not row.get("n"):
        return Cell("–")
    first, *others = json.loads(row["values"])
    if all(value == first for value in others):
        return Cell(names.value(first) + " (fixed)" * row["is_fixed"])
    if "mean" not in row:
        return Cell(row["counts"])
    mean, std = row["mean"], row["std"]
    # Two decimals, as in the paper, and more only where they would hide a small value.
    return estimate(mean, std, 2 if std >= 0.01 else numerals.decimals([mean], [std]))
