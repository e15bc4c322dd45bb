"""The tables of trials and of their histories. They cover one plan, at the epochs that it evaluates."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from study.core.columns import FOLD, KEYS, LEARNED, SEARCH_KEYS
from study.core.plan import Goal, Plan, Trial
from study.core.records import Outcome

Outcomes = Mapping[str, Outcome]  # by trial id


def trials(plan: Plan, outcomes: Outcomes, only: Sequence[Trial] | None = None) -> pd.DataFrame:
    """A row for each trial, at its last epoch with finite numbers."""
    wanted = plan.trials if only is None else only
    rows = []
    for trial in wanted:
        history, shown = outcomes[trial.id].history, _shown_rows(plan.goal, outcomes[trial.id])
        rows.append({name: values[shown[-1]] for name, values in history.items()} if len(shown) else {})
    numbers = pd.DataFrame(
        rows, columns=["epoch", *_metrics(plan, outcomes, wanted)], index=range(len(rows)), dtype=float
    )
    return _arranged(plan, _labels(plan, outcomes, wanted), numbers)


def history(plan: Plan, outcomes: Outcomes, only: Sequence[Trial] | None = None) -> pd.DataFrame:
    """A row for each trial and epoch."""
    wanted = plan.trials if only is None else only
    shown = [_shown_rows(plan.goal, outcomes[trial.id]) for trial in wanted]
    lengths = [len(rows) for rows in shown]
    numbers = {}
    for name in ("epoch", *_metrics(plan, outcomes, wanted)):
        numbers[name] = column = np.full(sum(lengths), np.nan)
        start = 0
        for trial, rows in zip(wanted, shown, strict=True):
            if values := outcomes[trial.id].history.get(name):
                column[start : start + len(rows)] = np.array(values, dtype=float)[rows]
            start += len(rows)
    labels = _labels(plan, outcomes, wanted)
    return _arranged(plan, labels.loc[labels.index.repeat(lengths)].reset_index(drop=True), pd.DataFrame(numbers))


def evaluated_history(plan: Plan, outcomes: Outcomes) -> pd.DataFrame:
    """What selection and the report see: the epochs that the plan evaluates and no others."""
    return history(plan.needing("tables"), outcomes)


def grid(plan: Plan) -> pd.DataFrame:
    """By trial id: the `position` of each trial's setting in the plan, and whether it lies on its grid's `edge`."""
    positions = {setting: position for position, setting in enumerate(plan.settings)}
    rows = [(trial.id, positions[trial.setting], trial.setting.edge) for trial in plan.trials]
    return pd.DataFrame(rows, columns=["trial_id", "position", "edge"]).set_index("trial_id")


def _shown_rows(goal: Goal, outcome: Outcome) -> NDArray[np.intp]:
    """A history may have epochs that only an earlier version of the study file evaluated."""
    epochs = np.array(outcome.history.get("epoch", []), dtype=int)
    return np.flatnonzero(epochs <= goal.epochs if goal.needs == "stored" else np.isin(epochs, goal.evaluated_epochs))


def _metrics(plan: Plan, outcomes: Outcomes, wanted: Sequence[Trial]) -> list[str]:
    learned = (name for trial in wanted for name in outcomes[trial.id].history if name.startswith(LEARNED))
    return [*plan.goal.columns, *sorted(set(learned))]


def _labels(plan: Plan, outcomes: Outcomes, wanted: Sequence[Trial]) -> pd.DataFrame:
    rows = [(t.id, t.setting.task, t.setting.method, t.seed, outcomes[t.id].status) for t in wanted]
    labels = pd.DataFrame(rows, columns=list(KEYS[:-1]))
    if plan.has_folds:
        labels[FOLD] = [trial.fold for trial in wanted]
    if plan.search:
        labels["stage"] = [trial.setting.stage for trial in wanted]
        labels["draw"] = pd.Series([trial.setting.draw for trial in wanted], dtype="Int64")
    for name in plan.hyperparameters:
        labels[name] = _column([trial.setting.values.get(name) for trial in wanted])
    return labels


def _column(values: list[Any]) -> "pd.Series[Any]":
    """Whole numbers stay whole beside gaps, and a list becomes text so that it can be grouped by."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {int} and all(value is None or abs(value) < 2**63 for value in values):
        return pd.Series(values, dtype="Int64")
    return pd.Series([json.dumps(value) if isinstance(value, list | dict) else value for value in values])


def _arranged(plan: Plan, labels: pd.DataFrame, numbers: pd.DataFrame) -> pd.DataFrame:
    table = pd.concat([labels, numbers], axis="columns").astype({"epoch": "Int64"})
    keys = [each for key in KEYS for each in [key, *[FOLD] * (key == "seed" and plan.has_folds)]]
    return table[[*keys, *(SEARCH_KEYS if plan.search else ()), *plan.hyperparameters, *numbers.columns[1:]]]
