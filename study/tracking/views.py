"""Saved views of MLflow's table and charts, which its menu lists, and the links to them."""

import itertools
import json
from collections.abc import Iterable
from typing import Any, Self

from study.analysis import headline
from study.core.metrics import NORM
from study.core.plan import Plan
from study.core.records import now
from study.core.specification import digest
from study.tracking import client, layout

_TABLE = "risksweep"
_MOST_COLUMNS = 12
_MOST_TASKS = 8
_SELECTED = "tags.selected = 'true'"
_PINNED = ("attributes.`Run Name`", "runDateAndNestInfo")  # the columns that the UI always shows first
_PIXELS_PER_LETTER, _PADDING, _WIDEST = 7, 36, 240


class Links(str):
    """The link to the table of runs, with the other links as attributes.

    Attributes:
        curves: By task, the curves of its selected runs, or of all its runs while none is selected.
        summary: The summary run. None in a study's first seconds.
    """

    curves: dict[str, str]
    summary: str | None

    @classmethod
    def saved(cls, connection: client.MlflowClient, experiment_id: str, plan: Plan, server: str) -> Self:
        page = f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs"

        times = itertools.count(now(), -1)

        def save(key: str, name: str, view: dict[str, Any]) -> str:
            """The menu lists only the views that have a name and a time, the newest first."""
            named = {"name": name, "createdAt": next(times), "state": json.dumps(view)}
            connection.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{key}", json.dumps(named))
            return f"{page}{layout.UI_QUERY}&viewStateShareKey={key}"

        def first(condition: str) -> str | None:
            return next((run.info.run_id for run in connection.search_runs([experiment_id], condition, 1, 1)), None)

        links = cls(save(_TABLE, "All trials", _table(plan)))
        links.curves = {}
        for task, conditions in _tasks(plan).items():
            name, shown = f"Selected trials of {task}", " AND ".join([_SELECTED, *conditions])
            if not first(shown):
                name, shown = f"Trials of {task}", " AND ".join(["tags.in_plan = 'true'", *conditions])
            view = _table(plan) | _charts(plan) | {"searchFilter": shown}
            links.curves[task] = save(f"{_TABLE}-{digest(task, 6)}", name, view) + "&compareRunsMode=CHART"
        summary = first(f"tags.{layout.KIND} = 'summary'")
        links.summary = summary and f"{page}/{summary}{layout.UI_QUERY}"
        return links


def _tasks(plan: Plan) -> dict[str, list[str]]:
    """Each task's own view, as their curves have the same colours. MLflow's filters cannot quote every text."""
    tasks = list(dict.fromkeys(setting.task for setting in plan.settings))
    if len(tasks) > _MOST_TASKS or any("'" in task or "\\" in task for task in tasks):
        return {"all tasks": []}
    return {task: [f"tags.task = '{task}'"] if len(tasks) > 1 else [] for task in tasks}


def _metrics(plan: Plan) -> list[str]:
    """The one that selects, those of the headline, and then the ones that the study file asks for."""
    requested = [column.name for column in plan.goal.columns.values() if column.metric in plan.goal.requested]
    tested = [name for name in requested if name.startswith("test_")]
    names = [plan.rule.metric, *(column.name for column in headline.shown(plan, plan.rule)), *tested]
    return _first(map(layout.key, names))


def _table(plan: Plan) -> dict[str, Any]:
    """By default the UI shows neither parameters nor metrics. Which trial a row is comes first, then its results."""
    tasks, methods = ({getattr(setting, label) for setting in plan.settings} for label in ("task", "method"))
    values = {"task": tasks, "method": methods, "seed": {str(trial.seed) for trial in plan.trials}}
    columns = [
        *(("params", name) for name in ["task"] * (len(tasks) > 1) + ["method", "seed"] + ["fold"] * plan.has_folds),
        *(("metrics", name) for name in _metrics(plan)),
        *(("params", name) for name in _first(map(layout.key, plan.hyperparameters))),
        *(("tags", name) for name in ["status", "epoch", "selected"] + ["stage"] * bool(plan.search)),
    ]
    widths = {f"{kind}.`{name}`": _width([name, *values.get(name, ["0.123456"])]) for kind, name in columns}
    return {
        "selectedColumns": list(widths),
        "columnOrder": [*_PINNED, *widths],
        "columnWidths": widths,
    }


def _width(texts: Iterable[str]) -> int:
    return min(_WIDEST, _PADDING + _PIXELS_PER_LETTER * max(map(len, texts)))


def _charts(plan: Plan) -> dict[str, Any]:
    """By default the charts are in alphabetical order, which puts dozens for the groups first."""
    names = _first([*_metrics(plan)[:5], "train_loss", NORM.name], 6)
    section = {"uuid": "curves", "name": "Curves, in each method's colour", "display": True, "isReordered": True}
    charts = [
        {"uuid": name, "type": "LINE", "metricKey": name, "metricSectionId": "curves", "isGenerated": False}
        | {"xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear", "lineSmoothness": 0}
        for name in names
    ]
    return {
        "compareRunCharts": charts,
        "compareRunSections": [section],
        "isAccordionReordered": True,
        "runsHiddenMode": "SHOW_ALL",
    }


def _first(names: Iterable[str], count: int = _MOST_COLUMNS) -> list[str]:
    return list(dict.fromkeys(names))[:count]
