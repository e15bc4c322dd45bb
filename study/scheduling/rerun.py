"""Trains one trial again in this process, without Ray or a store, and compares it with what was stored."""

import math
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from study.core.errors import InputError, StudyError
from study.core.plan import Goal, Trial
from study.core.records import History, Outcome, labelled
from study.engine import machine, plugins
from study.engine.cohort import Cohort
from study.engine.data import sources
from study.engine.data.resident import Resident
from study.engine.fast import paths
from study.engine.training import Training
from study.scheduling.attempt import append

GPU_TOLERANCE = 0.02  # of epoch 0, and of the norm at epoch 1: relative to the larger of 1 and the stored value
GPU_ACCURACY_TOLERANCE = 0.2  # at epoch 1, whose losses a change in rounding moves too far to be compared


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """A trial trained again.

    Attributes:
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
    trial: Trial, goal: Goal, outcome: Outcome, data: Path | None, until: int | None = None
) -> tuple[Training, History, bool]:
    """The training at the goal's epoch or at `until`, its history, and whether it stayed finite.

    The thread count and the fast paths are the stored ones, and so are the epochs that are evaluated.
    """
    specification, environment = trial.setting.specification, outcome.environment
    device, last = _device(outcome), goal.epochs if until is None else until
    resident = Resident.of(sources.find_again(specification.data, data), device)
    stored = set(outcome.history.get("epoch", ()))
    unknown_from = max(stored, default=-1) + 1
    history: History = {}

    def is_finite(training: Training) -> bool:
        epoch = training.epoch
        # Whatever gaps the stored curve had, a divergence after its end was found by one of these evaluations.
        beyond = epoch >= unknown_from and (goal.evaluates(epoch) or outcome.status == "diverged")
        if not (epoch in stored or epoch == last or beyond):
            return training.is_finite()
        if (metrics := training.evaluate()) is not None:
            append(history, {"epoch": epoch, **metrics})
        return metrics is not None

    try:
        with machine.configured_for(specification, device, int(environment.get("threads", 1))):
            chosen = paths.reused(environment, specification, device) if stored or "paths" in environment else None
            training = Training(specification, trial.seed, resident, goal, chosen)
            cohort = Cohort([training])
            while (finite := is_finite(training)) and training.epoch < last:
                cohort.train_epoch()
    except StudyError:
        raise
    except Exception as error:
        raise StudyError(f"{trial.id} failed: {plugins.explain(error, specification.plugins.values())}") from error
    return training, labelled(history, goal), finite


def rerun(trial: Trial, goal: Goal, outcome: Outcome, data: Path | None) -> Rerun:
    stored = _frame(outcome.history).loc[: goal.epochs]
    if outcome.status == "pending" and stored.empty:
        raise InputError(f"{trial.id} has not been trained, so there is no curve to compare with: run the study first")
    until = None  # the goal itself stays, as a schedule may span it
    if outcome.status in ("pending", "running"):
        until = int(stored.index.max()) if len(stored) else 0
    elif outcome.status == "diverged" and outcome.record is not None:
        until = outcome.record.diverged_in
    _, history, finite = retrain(trial, goal, outcome, data, until)
    again = _frame(history)
    columns = stored.columns.intersection(again.columns)
    old, new = stored[columns], again.reindex(index=stored.index, columns=columns)
    gaps = (new - old).abs().mask(old.isna() & new.isna(), 0.0).fillna(math.inf)
    difference = float(gaps.to_numpy().max(initial=0.0))
    # A failed trial has no end to compare, but any other must end as the stored one does.
    identical = difference == 0 and (finite == (outcome.status != "diverged") or outcome.status == "failed")
    is_loose = outcome.environment.get("device", "cpu") != "cpu" and not _promises_bits(trial, outcome)
    close = is_loose and _within_tolerance(old.loc[:1], gaps.loc[:1])
    return Rerun(
        trial_id=trial.id,
        identical=identical,
        matches=identical or close,
        difference=difference,
        history=again.assign(difference=gaps.max(axis="columns")).reset_index(),
        message=f"{trial.id} {_verdict(identical, close, gaps, outcome)}",
    )


def _within_tolerance(stored: pd.DataFrame, gaps: pd.DataFrame) -> bool:
    allowed = GPU_TOLERANCE * stored.abs().clip(lower=1).fillna(1)
    for name in stored.columns.difference(["norm"]):
        allowed.loc[allowed.index == 1, name] = GPU_ACCURACY_TOLERANCE if name.endswith("_acc") else math.inf
    return bool(((gaps <= allowed) & (gaps < math.inf)).all(axis=None))


def _device(outcome: Outcome) -> torch.device:
    return torch.device("cpu") if outcome.environment.get("device") == "cpu" else machine.best_device()


def _promises_bits(trial: Trial, outcome: Outcome) -> bool:
    """`deterministic` does, on the same kind of card."""
    here = machine.environment(_device(outcome), 0)["device"]
    return bool(trial.setting.specification.options.get("deterministic")) and outcome.environment["device"] == here


def _frame(history: History) -> pd.DataFrame:
    metrics = {name: values for name, values in history.items() if name not in ("epoch", "time")}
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
    now = machine.environment(_device(outcome), 0)
    then = {name: outcome.environment.get(name) for name in ("risksweep", "torch", "numpy", "processor", "device")}
    changes = [
        f"{name} was {value} and is {now[name]}" for name, value in then.items() if value not in (None, now[name])
    ]
    reason = "; ".join(changes) or "the versions and the kind of machine are the same"
    return f"differs from the stored curve{where} ({reason})."
