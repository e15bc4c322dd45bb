"""Finds the learned thresholds that never reached their target, which for CVaR is a quantile of the training losses.

A threshold starts at 0, and a step moves it by about the step size, whatever the losses' scale. While it is far below
the losses, CVaR trains the mean loss. A study would then find that the criterion makes no difference. While it is far
above them, nothing is trained.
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
_HARDLY_MOVED = 0.05  # a share of the way that is short however the threshold swings
_FAR_ABOVE = 2  # times the target
_JITTER_STEPS = 2  # a threshold that has arrived swings about its target by this many steps, with their momentum


@dataclass(frozen=True, kw_only=True)
class _Miss:
    trial: Trial
    epoch: int
    threshold: float
    target: float | None
    mean_loss: float

    @property
    def distance(self) -> float:
        return abs((self.mean_loss if self.target is None else self.target) - self.threshold)


def is_far(trial: Trial, row: Mapping[str, Any]) -> bool:
    """Whether in one row of a history the threshold is far from its target."""
    specification, threshold, target = trial.setting.specification, row.get(THRESHOLD), row.get(THRESHOLD_TARGET)
    if threshold is None or (target is None and specification.criterion.name not in _CRITERIA):
        return False
    step = specification.optimizer.parameters
    jitter = _JITTER_STEPS * step.get("lr", 0) / (1 - step.get("momentum", step.get("beta1", 0)))
    if target is None:
        # A few wrong examples can make the mean loss large, while the quantile lies among the right ones.
        if specification.criterion.parameters.get("beta", 1) < (row.get("train_acc") or 0):
            return False
        return bool(abs(threshold) < _ARRIVED_BY_MEAN * row["train_loss"] and row["train_loss"] > jitter)
    is_short = threshold * np.sign(target) < _ARRIVED * abs(target)
    return bool((is_short or _is_above(threshold, target)) and abs(target - threshold) > jitter)


def notes(plan: Plan, outcomes: Outcomes, epochs: Mapping[str, int]) -> dict[tuple[str, str], str]:
    """By task and method. `epochs` has the epoch at which each trial competes.

    Every trial counts, selected or not: one that lost may have lost because of its threshold.
    """
    learned: dict[tuple[str, str], list[_Miss | None]] = defaultdict(list)
    for trial in plan.trials:
        if trial.id in epochs and THRESHOLD in (history := outcomes[trial.id].history):
            # An untrained model says nothing about its threshold.
            found = _miss(trial, history, plan.goal, int(epochs[trial.id]) or plan.goal.epochs)
            learned[trial.setting.task, trial.setting.method].append(found)
    return {
        method: _note(misses, len(found), outcomes, plan.goal)
        for method, found in learned.items()
        if (misses := list(filter(None, found)))
    }


def _miss(trial: Trial, history: History, goal: Goal, epoch: int) -> _Miss | None:
    last = {name: values[history["epoch"].index(epoch)] for name, values in history.items()}
    if not epoch or not is_far(trial, last):
        return None
    rows = [row for row, each in enumerate(history["epoch"]) if each <= epoch and goal.evaluates(each)]
    thresholds = np.array(history[THRESHOLD], dtype=float)[rows]
    half = (len(rows) - 1) // 2
    moves = np.diff(thresholds[half:])
    if (target := last.get(THRESHOLD_TARGET)) is None:
        has_missed = bool((moves >= 0).all() or (moves <= 0).all())
    else:
        targets = np.array(history[THRESHOLD_TARGET], dtype=float)[rows]
        if _is_above(last[THRESHOLD], target):
            # Augmentation and dropout raise the losses that the threshold sees, but not this far above every target.
            has_missed = _is_above(last[THRESHOLD], np.nanmax(targets))
        else:
            # A threshold that has settled swings both ways, even if small batches keep it short of the target.
            gaps = (targets - thresholds)[half + 1 :]
            is_on_its_way = not (gaps * target < 0).any() and (moves * target >= 0).all()
            has_missed = bool(is_on_its_way or np.abs(thresholds).max() < _HARDLY_MOVED * abs(target))
    found = _Miss(trial=trial, epoch=epoch, threshold=last[THRESHOLD], target=target, mean_loss=last["train_loss"])
    return found if has_missed else None


def _is_above(value: float, target: float) -> bool:
    return bool(value > _FAR_ABOVE * target > 0)


def _note(misses: list[_Miss], trials: int, outcomes: Outcomes, goal: Goal) -> str:
    worst = max(misses, key=lambda each: each.distance)
    trial, specification = worst.trial, worst.trial.setting.specification
    noun = "quantile" if specification.criterion.name == "cvar" else "optimum"
    history = outcomes[trial.id].history
    finding = "never reached" if _miss(trial, history, goal, goal.epochs) else "had not yet reached"
    cures = "'threshold: exact' or a larger optimizer.lr"
    if specification.data.regression and not specification.options.normalize_labels:
        cures = "'threshold: exact', 'normalize_labels: true' or a larger optimizer.lr"
    if worst.target is None:
        finding, where = f"probably {finding}", f"the mean training loss is {_number(worst.mean_loss)}"
    else:
        where = f"the {noun} is {_number(worst.target)}"
        if _is_above(worst.threshold, worst.target):
            finding, cures = "overshot and stayed far above", "'threshold: exact' or a smaller optimizer.lr"
        elif _is_above(worst.target, history[THRESHOLD_TARGET][0] or 0):
            cures = "a smaller optimizer.lr, as the losses grew in training"
    example = ", ".join([*(f"{name}={value}" for name, value in trial.setting.values.items()), f"seed {trial.seed}"])
    return (
        f"the learned threshold {finding} its {noun} in {len(misses)} of {trials} trials ({example}: "
        f"{_number(worst.threshold)} at epoch {worst.epoch}, where {where}), so they do not show what this "
        f"criterion can do: use {cures}"
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
