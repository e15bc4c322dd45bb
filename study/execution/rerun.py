"""Trains one trial in this process, without Ray or a store: to compare it with what was stored, or to debug it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from study import plugins
from study.core.by_group import is_group
from study.core.errors import InputError, StudyError
from study.core.history import INDEX, THRESHOLD_TARGET, History
from study.core.metrics import NORM
from study.core.plan import Goal, Resources, Trial
from study.core.records import Outcome
from study.data import readers
from study.data.examples import Examples
from study.data.resident import Resident
from study.execution import epochs, parents
from study.host import allocation
from study.learners import factory, machine
from study.learners.fast import paths

GPU_TOLERANCE = 0.02  # of epoch 0, and of the norm at epoch 1: relative to the larger of 1 and the stored value
GPU_ACCURACY_TOLERANCE = 0.2  # at epoch 1. Losses are not compared there: rounding alone moves them too far


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """A trial trained again.

    Attributes:
        trial_id: The trial's id.
        identical: Every metric of every epoch has the stored value, bit for bit.
        matches: It is identical, or a GPU was involved and the first epoch agrees within the tolerance.
        difference: The largest absolute difference of any metric.
        history: The new curve: a row for each epoch, with the row's largest `difference`.
        message: The outcome in words, with what differs between the two machines.
    """

    trial_id: str
    identical: bool
    matches: bool
    difference: float
    history: pd.DataFrame
    message: str


def retrain(
    trial: Trial, goal: Goal, outcome: Outcome, data: Examples | Path | None, until: int | None = None
) -> epochs.Curve:
    """Trains to the goal's last epoch, or to `until`, with the stored thread count, fast paths and evaluated epochs."""
    specification, environment = trial.specification, outcome.environment
    device, last = device_for(environment), goal.last if until is None else until
    if device.type == "cuda" and (fault := machine.gpu_fault()):
        raise StudyError(f"{trial.id} cannot be trained again here, because {fault}")
    workers = loader_workers(environment)
    examples = data if isinstance(data, Examples) else readers.find_again(specification.data, data, workers)
    resident = Resident.of(examples, device, workers)
    stored = set(outcome.history.get("epoch", ()))
    first_unstored = max(stored, default=-1) + 1

    def evaluates(epoch: int) -> bool:
        # It is not recorded which evaluation found a divergence, so every epoch after the stored ones gets one.
        is_later = epoch >= first_unstored and (goal.evaluates(epoch) or outcome.status == "diverged")
        return epoch in stored or epoch == last or is_later

    try:
        parent = specification.parent and parents.trained(specification.parent, trial.seed, resident, environment)
        with machine.configured_for(specification, device, int(environment.get("threads", 1))):
            chosen = paths.reused(environment, specification, device) if stored or "paths" in environment else None
            learner = factory.build(specification, trial.seed, resident, goal, chosen, parent)
            curve = epochs.Curve(learner=learner, last=last, evaluates=evaluates)
            epochs.train([curve])
    except StudyError:
        raise
    except Exception as error:
        raise StudyError(f"{trial.id} failed: {plugins.explain(error, specification.plugins.values())}") from error
    return curve


def for_a_debugger(
    trial: Trial, goal: Goal, examples: Examples, resources: Resources, after_epoch: Callable[[epochs.Curve], None]
) -> epochs.Curve:
    """Trains as a worker would, but each step runs the user's Python, which a replayed CUDA graph would not."""
    specification = trial.specification
    data = Resident.of(examples, torch.device("cpu") if resources.gpu == 0 else machine.best_device())
    parent = specification.parent and parents.trained(specification.parent, trial.seed, data, {})
    with machine.configured_for(specification, data.device, resources.threads):
        learner = factory.build(specification, trial.seed, data, goal, parent=parent)
        learner.paths = tuple(path for path in learner.paths if path not in (paths.GRAPH, paths.BATCHED))
        curve = epochs.Curve(learner=learner, last=goal.epochs, evaluates=goal.evaluates)
        curve.after_epoch = lambda _: after_epoch(curve)
        epochs.train([curve])
    return curve


def rerun(trial: Trial, goal: Goal, outcome: Outcome, data: Path | None) -> Rerun:
    stored = _frame(outcome.history).loc[: goal.last]
    if outcome.status == "pending" and stored.empty:
        raise InputError(f"{trial.id} has not been trained, so there is no curve to compare with: run the study first")
    until = None  # the goal is not shortened instead, because a schedule may depend on its epochs
    if outcome.status in ("pending", "running"):
        until = int(stored.index.max()) if len(stored) else 0
    elif outcome.status == "diverged" and outcome.record is not None:
        until = outcome.record.diverged_in
    curve = retrain(trial, goal, outcome, data, until)
    again = _frame(curve.history)
    columns = stored.columns.intersection(again.columns)
    old, new = stored[columns], again.reindex(index=stored.index, columns=columns)
    unmeasured = old.isna() & (new.isna() | columns.isin(outcome.with_gaps))
    gaps = (new - old).abs().mask(unmeasured, 0.0).fillna(math.inf)
    difference = float(gaps.to_numpy().max(initial=0.0))
    ends_alike = outcome.status == "failed" or (curve.status == "diverged") == (outcome.status == "diverged")
    identical = difference == 0 and ends_alike
    is_loose = outcome.environment.get("device", "cpu") != "cpu" and not _promises_bits(trial, outcome)
    close = is_loose and _within_tolerance(old.loc[:1], gaps.loc[:1], goal)
    repeated = (
        f" It diverged again, in epoch {curve.learner.epoch}." if outcome.status == curve.status == "diverged" else ""
    )
    return Rerun(
        trial_id=trial.id,
        identical=identical,
        matches=identical or close,
        difference=difference,
        history=again.assign(difference=gaps.max(axis="columns")).reset_index(),
        message=f"{trial.id} {_verdict(identical, close, gaps, outcome)}{repeated}",
    )


def _within_tolerance(stored: pd.DataFrame, gaps: pd.DataFrame, goal: Goal) -> bool:
    allowed = GPU_TOLERANCE * stored.abs().clip(lower=1).fillna(1)
    accuracies = {name for name, column in goal.columns.items() if column.metric.percent}
    for name in stored.columns.difference([NORM.name]):
        allowed.loc[allowed.index == 1, name] = GPU_ACCURACY_TOLERANCE if name in accuracies else math.inf
    return bool(((gaps <= allowed) & (gaps < math.inf)).all(axis=None))


def device_for(environment: Mapping[str, Any]) -> torch.device:
    return torch.device("cpu") if environment.get("device") == "cpu" else machine.best_device()


def loader_workers(environment: Mapping[str, Any]) -> int:
    """As many as the trial had, where this machine has the cores. Their number changes no result."""
    return min(int(environment.get("loader_workers", 0)), allocation.cores())


def _promises_bits(trial: Trial, outcome: Outcome) -> bool:
    """Whether a GPU must repeat the trial bit for bit, as it must under `deterministic` on the same kind of card."""
    here = machine.environment(device_for(outcome.environment), 0)["device"]
    return trial.specification.options.deterministic and outcome.environment["device"] == here


def _frame(history: History) -> pd.DataFrame:
    metrics = {n: values for n, values in history.items() if n not in (*INDEX, THRESHOLD_TARGET) and not is_group(n)}
    return pd.DataFrame(metrics, index=pd.Index(history.get("epoch", []), name="epoch", dtype=int), dtype=float)


def _verdict(identical: bool, close: bool, gaps: pd.DataFrame, outcome: Outcome) -> str:
    if identical:
        return f"is identical to the stored curve, bit for bit, in all {len(gaps)} rows."
    if close:
        first = f", and after one epoch its norm too, and any accuracy within {GPU_ACCURACY_TOLERANCE}"
        return (
            f"agrees with the stored curve as a GPU promises: its initial metrics within {GPU_TOLERANCE:.0%}"
            f"{first if 1 in gaps.index else ' (epoch 1 was not evaluated)'}."
        )
    rows = gaps.max(axis="columns")
    where = (
        f" from epoch {rows[rows > 0].index[0]} on, by up to {rows.max():.3g}"
        if (rows > 0).any()
        else " in how it ends"
    )
    now = machine.environment(device_for(outcome.environment), 0)
    then = {name: outcome.environment.get(name) for name in ("risksweep", "torch", "numpy", "processor", "device")}
    changes = [
        f"{name} was {value} and is {now[name]}" for name, value in then.items() if value not in (None, now[name])
    ]
    reason = "; ".join(changes) or "the versions and the kind of machine are the same"
    return f"differs from the stored curve{where} ({reason})."
