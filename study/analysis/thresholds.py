"""Finds the learned thresholds that never reached their target, which for CVaR is a quantile of the training losses.

A threshold starts at 0, and a step moves it by about the step size, whatever the losses' scale. While it is far below
the losses, CVaR trains the mean loss. A study would then find that the criterion makes no difference.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.analysis.tables import Outcomes
from study.core.columns import LEARNED
from study.core.history import THRESHOLD_TARGET, History
from study.core.plan import Goal, Plan, Trial

THRESHOLD = LEARNED + "theta"
SERIES = (THRESHOLD, THRESHOLD_TARGET)  # all else is needed at one epoch only
_CRITERIA = ("cvar", "dro")
_ARRIVED = 0.75  # the share of the way from 0 to the target
_ARRIVED_BY_MEAN = 0.25  # the same to the mean loss, for a history without targets
_JITTER_STEPS = 2  # a threshold that has arrived swings about its target by this many steps, with their momentum


@dataclass(frozen=True, kw_only=True)
class _Shortfall:
    trial: Trial
    epoch: int
    threshold: float
    target: float | None
    mean_loss: float

    @property
    def distance(self) -> float:
        return abs((self.mean_loss if self.target is None else self.target) - self.threshold)


def is_far(trial: Trial, row: Mapping[str, Any]) -> bool:
    """Whether in one row of a history the threshold falls well short of its target."""
    specification, threshold, target = trial.setting.specification, row.get(THRESHOLD), row.get(THRESHOLD_TARGET)
    if threshold is None or (target is None and specification.criterion.name not in _CRITERIA):
        return False
    step = specification.optimizer.parameters
    jitter = _JITTER_STEPS * step.get("lr", 0) / (1 - step.get("momentum", step.get("beta1", 0)))
    if target is None:
        return bool(abs(threshold) < _ARRIVED_BY_MEAN * row["train_loss"] and row["train_loss"] > jitter)
    return bool(threshold * np.sign(target) < _ARRIVED * abs(target) and abs(target - threshold) > jitter)


def notes(plan: Plan, outcomes: Outcomes, epochs: Mapping[str, int]) -> dict[tuple[str, str], str]:
    """By task and method. `epochs` has the epoch at which each trial competes.

    Every trial counts, selected or not: one that lost may have lost because of its threshold.
    """
    learned: dict[tuple[str, str], list[_Shortfall | None]] = defaultdict(list)
    for trial in plan.trials:
        if trial.id in epochs and THRESHOLD in (history := outcomes[trial.id].history):
            # An untrained model says nothing about its threshold.
            found = _shortfall(trial, history, plan.goal, int(epochs[trial.id]) or plan.goal.epochs)
            learned[trial.setting.task, trial.setting.method].append(found)
    return {
        method: _note(short, len(found), plan.goal)
        for method, found in learned.items()
        if (short := list(filter(None, found)))
    }


def _shortfall(trial: Trial, history: History, goal: Goal, epoch: int) -> _Shortfall | None:
    """It is far from its target, and throughout the second half of training it was still on its way there."""
    index = history["epoch"].index(epoch)
    last = {name: values[index] for name, values in history.items()}
    if not epoch or not is_far(trial, last):
        return None
    rows = [row for row, each in enumerate(history["epoch"]) if each <= epoch and goal.evaluates(each)]
    rows = rows[(len(rows) - 1) // 2 :]
    thresholds = np.array([history[THRESHOLD][row] for row in rows], dtype=float)
    if (target := last.get(THRESHOLD_TARGET)) is None:
        direction, was_passed = np.sign(thresholds[-1] - thresholds[0]), False
    else:
        gaps = np.array([history[THRESHOLD_TARGET][row] for row in rows], dtype=float) - thresholds
        direction = np.sign(gaps[-1])
        was_passed = bool((gaps[1:] * direction < 0).any())
    if was_passed or (np.diff(thresholds) * direction < 0).any():
        return None
    return _Shortfall(trial=trial, epoch=epoch, threshold=last[THRESHOLD], target=target, mean_loss=last["train_loss"])


def _note(short: list[_Shortfall], trials: int, goal: Goal) -> str:
    worst = max(short, key=lambda each: each.distance)
    specification = worst.trial.setting.specification
    noun = "quantile" if specification.criterion.name == "cvar" else "optimum"
    finding = "never reached" if worst.epoch == goal.epochs else "had not yet reached"
    if worst.target is None:
        finding, where = f"probably {finding}", f"the mean training loss is {_number(worst.mean_loss)}"
    else:
        where = f"the {noun} is {_number(worst.target)}"
    example = ", ".join([*(f"{k}={v}" for k, v in worst.trial.setting.values.items()), f"seed {worst.trial.seed}"])
    cures = "'threshold: exact' or a larger optimizer.lr"
    if specification.data.regression and not specification.options.get("normalize_labels"):
        cures = "'threshold: exact', 'normalize_labels: true' or a larger optimizer.lr"
    return (
        f"the learned threshold {finding} its {noun} in {len(short)} of {trials} trials ({example}: "
        f"{_number(worst.threshold)} at epoch {worst.epoch}, where {where}), so they did not train this criterion: "
        f"use {cures}"
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
