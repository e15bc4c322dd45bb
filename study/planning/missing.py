"""What a plan still has to train, and why."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from study.core import history
from study.core.errors import InputError
from study.core.metrics import OF_TRAINING
from study.core.plan import Goal, Plan, Trial
from study.core.records import Outcome, Record
from study.core.specification import Plugin
from study.core.splits import TRAIN
from study.planning.planned import Planned
from study.plugins.revisions import edited_files
from study.store.store import Store

_READING_KEYS: tuple[str, ...] = (
    "label",
    "ignore",
    "columns",
    "categorical",
    "numeric",
    "missing",
    "relabel",
    "split_column",
)
_READING_KEYS += ("keep_together", "order_by", "recode", "split_values")


class Reason(NamedTuple):
    """Why a trial is missing."""

    text: str
    is_from_the_start: bool = False  # whether finished epochs are trained again

    def __str__(self) -> str:
        return f"{self.text}, so from the start" if self.is_from_the_start else self.text


def to_train(trials: int, trainings: int) -> str:
    shared = f", in {trainings} trainings because equal trials share one" * (trainings < trials)
    return f"{trials or 'none'} to train{shared}"


def reasons(prepared: Planned, store: Store, outcomes: Mapping[str, Outcome]) -> dict[str, Reason]:
    """By trial id, for the missing trials alone. `outcomes` are by training."""
    plan, stored = prepared.plan, _stored_plan(store)
    before = {trial.place: trial for trial in stored.trials} if stored else {}
    files = store.training_files()

    def can_resume(trial: Trial, records: Iterable[Record]) -> bool:
        checkpoints = (saved for record in records for saved in record.resumable(plan.goal_of(trial)))
        return any(f"{trial.training}/{saved.file}" in files for saved in checkpoints)

    edited = _edits(plan.goal.plugins, stored.goal.plugins if stored else {}, plan.goal.plugins, prepared)
    found = {}
    for trial in plan.trials:
        outcome = outcomes[trial.training]
        if outcome.is_finished:
            continue
        if outcome.record is None:
            default = prepared.changed_defaults.get(trial.id)
            found[trial.id] = Reason(default or _change(before.get(trial.place), trial, prepared))
        elif outcome.status != "pending":
            found[trial.id] = Reason("failed before" if outcome.status == "failed" else "running now")
        elif can_resume(trial, [outcome.record]) or can_resume(trial, store.records(trial.training)):
            found[trial.id] = Reason(_why_resumed(outcome.record, plan.goal, stored))
        elif why := _why_not_measured(outcome.record, plan.goal_of(trial)):
            found[trial.id] = Reason(f"{edited}: {why}" if edited else why, is_from_the_start=True)
        else:
            found[trial.id] = _why_from_the_start(outcome.record, plan.goal, stored)
    return found


def _why_not_measured(record: Record, goal: Goal) -> str:
    """Why a new metric, split or grouping takes a training. Nothing, if none does."""
    lacking = goal.needed_in_every_epoch & record.with_gaps(goal) if record.history else set()
    if goal.rule.epoch == "best" and (new := lacking & {goal.rule.metric, goal.rule.prefer_epoch}):
        return f"selecting the best epoch needs {min(new)} in every epoch, and it is new"
    if goal.until and (new := lacking & {goal.rule.metric, goal.rule.prefer}):
        return f"halving needs {min(new)} at its rungs, and it is new"
    if new := lacking & {*OF_TRAINING}:
        return f"only a training measures {min(new)}"
    if lacking or (goal.needs == "curves" and record.groups_with_gaps(goal)):
        return "a curve has gaps"
    return "what is new needs weights that are not stored" if record.is_trained(goal) else ""


def _stored_plan(store: Store) -> Plan | None:
    with contextlib.suppress(InputError):  # there is none, or a damaged one that is about to be replaced
        return store.plan()
    return None


def _why_resumed(record: Record, goal: Goal, stored: Plan | None) -> str:
    if record.status == "stopped":
        return f"goes on from epoch {record.epoch}"
    if record.status not in ("complete", "diverged"):
        return "interrupted"
    if stored is None or stored.goal.epochs < goal.epochs:
        return "more epochs"
    if stored.goal.epochs > goal.epochs:
        return f"epoch {goal.epochs} was not evaluated"
    return "evaluate_every changed" if stored.goal.every != goal.every else "more epochs"


def _why_from_the_start(record: Record, goal: Goal, stored: Plan | None) -> Reason:
    trained = record.diverged_in - 1 if record.diverged_in else max(record.reached or 0, record.epoch or 0)
    if record.history and (lacking := history.missing_epochs(record.history, goal, trained)):
        changed = "evaluate_every changed: " if stored and stored.goal.every != goal.every else ""
        return Reason(f"{changed}epoch {lacking[0]} was not evaluated", True)
    if record.status == "diverged":
        return Reason(f"it diverged in the evaluation of epoch {record.diverged_in}, which is now left out", True)
    return Reason("weights are gone", True) if record.status in ("complete", "stopped") else Reason("interrupted")


def _edits(references: Iterable[str], old: Mapping[str, Plugin], new: Mapping[str, Plugin], prepared: Planned) -> str:
    """Which files of these plugins were edited, if any."""
    edited = [name for name in references if name in old and old[name].revision != new[name].revision]
    changed = (edited_files(name, old[name], new[name], prepared.folder) for name in edited)
    files = list(dict.fromkeys(file for each in changed for file in each))
    return f"{' and '.join(files)} {'was' if len(files) == 1 else 'were'} edited" if files else ""


def _change(before: Trial | None, now: Trial, prepared: Planned) -> str:
    if before is None or before.training == now.training:
        return "new"
    old, new = before.specification, now.specification
    # A data function counts only by what it returns.
    passed_over = new.data.plugins if old.data.fingerprint == new.data.fingerprint else new.data.corruption_plugins
    if edited := _edits((name for name in new.plugins if name not in passed_over), old.plugins, new.plugins, prepared):
        return edited
    if old.data.fingerprint != new.data.fingerprint:
        was, now_read = old.data.parameters, new.data.parameters
        written = [key for key in _READING_KEYS if key not in (*old.data.decided, *new.data.decided)]
        if keys := [key for key in written if was.get(key) != now_read.get(key)]:
            return f"the data is read differently: {', '.join(f'dataset.{key}' for key in keys)} changed"
        if old.data.read_by:
            return f"the data changed, or {old.data.read_by} read it differently: see the changelog"
        return "the data changed"
    before_keys, now_keys = old.data.treatment, new.data.treatment
    if keys := [f"dataset.{key}" for key in before_keys | now_keys if before_keys.get(key) != now_keys.get(key)]:
        return f"{' and '.join(keys)} changed"
    parts = [name for name, part in vars(new).items() if name not in ("data", "plugins") and part != vars(old)[name]]
    if not parts and old.data.variant != new.data.variant:
        return "new" if old.data.groups.get(TRAIN) == new.data.groups.get(TRAIN) else "the groups changed"
    return f"{' and '.join(parts)} changed" if parts else "this version of risksweep trains it differently"
