"""The record of one attempt at a training, and the outcome of all its attempts."""

import time
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

from study.core import history as histories
from study.core.history import Gaps, History, from_stored, last_epoch, missing_epochs
from study.core.plan import Goal, Plan, Rule, Trial

Status = Literal["pending", "running", "complete", "diverged", "failed", "stopped"]
STATUSES: tuple[Status, ...] = ("pending", "running", "complete", "diverged", "failed", "stopped")


class Spent(NamedTuple):
    """Seconds of one CPU and of one GPU."""

    cpu: float = 0.0
    gpu: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Saved:
    """A file of tensors in the training's folder."""

    file: str
    epoch: int
    checksum: int


@dataclass(frozen=True, kw_only=True)
class SavedOutputs(Saved):
    """Results on each example. By split, `stamps` has a hash of its examples, and one of their rows and groups."""

    stamps: dict[str, list[str]]


@dataclass(frozen=True, kw_only=True)
class Record:
    """One attempt. An interrupted one has status `pending`, and one that has reached a rung of halving `stopped`.

    `history` has the store's keys. It starts at epoch 0, even if the attempt resumed from a checkpoint. An attempt that
    only measures repeats the record that it measures, and adds to it.
    """

    attempt: str
    launch: str  # which `study run` made the attempt
    status: Status
    started: int
    updated: int
    environment: dict[str, Any] = field(default_factory=dict)
    history: History = field(default_factory=dict)
    checkpoints: tuple[Saved, ...] = ()  # the latest last
    weights: tuple[Saved, ...] = ()  # of other epochs, such as the selected one, without the optimizer's state
    outputs: tuple[SavedOutputs, ...] = ()
    gaps: Gaps = field(default_factory=dict)
    reached: int | None = None  # the last epoch trained, which may not have been evaluated
    diverged_in: int | None = None
    found_by_evaluation: bool = False  # the weights were still finite, so only an evaluation shows the divergence
    error: str | None = None
    spent: dict[str, Spent] = field(default_factory=dict)  # by all attempts so far, at this training and at its parent

    @property
    def epoch(self) -> int | None:
        return last_epoch(self.history)

    def unmeasured(self, goal: Goal, epoch: int) -> set[str]:
        """The goal's optional columns that were never measured at an epoch."""
        keys = histories.stored_keys(goal).items()
        return {name for name, key in keys if not histories.is_measured(self.history, self.gaps, key, epoch)}

    def with_gaps(self, goal: Goal) -> set[str]:
        """The goal's optional columns that lack an epoch of the history which the goal evaluates."""
        keys = histories.stored_keys(goal).items()
        return {name for name, key in keys if key not in self.history or self._has_gaps(key, goal)}

    def groups_with_gaps(self, goal: Goal) -> set[str]:
        """The splits whose results by group were added to the history later."""
        return {split for split, key in histories.group_keys(goal).items() if self._has_gaps(key, goal)}

    def kept_epochs(self, goal: Goal) -> list[int]:
        """The last epoch, and the one that the rule selects."""
        selected = histories.selected_epoch(from_stored(self.history, goal), goal)
        return sorted({goal.epochs, goal.epochs if selected is None else selected}, reverse=True)

    def covers(self, goal: Goal, until: int) -> bool:
        """Whether the history has all that only a training can measure, up to an epoch."""
        lacks_groups = goal.needs == "curves" and self.groups_with_gaps(goal)
        if lacks_groups or (goal.needed_in_every_epoch and goal.needed_in_every_epoch & self.with_gaps(goal)):
            return False
        return goal.needs == "stored" or not missing_epochs(self.history, goal, until)

    def is_trained(self, goal: Goal) -> bool:
        """Whether all that the goal still needs can be measured on weights or outputs."""
        is_finite = self.diverged_in is None or self.diverged_in > goal.epochs
        return is_finite and goal.epochs in self.history.get("epoch", ()) and self.covers(goal, goal.epochs)

    def final_status(self, goal: Goal) -> Status | None:
        """How a new training for the goal would end, if this one shows that and the goal needs nothing more."""
        if goal.until and (self.diverged_in is None or self.diverged_in > goal.until):
            is_there = goal.until in self.history.get("epoch", ())
            return "stopped" if is_there and self.covers(goal, goal.until) else None
        if self.diverged_in is None or self.diverged_in > goal.epochs:
            if not self.is_trained(goal):
                return None
            doubtful = goal.needed_at_kept_epochs & self.with_gaps(goal)
            lacks = doubtful and any(doubtful & self.unmeasured(goal, epoch) for epoch in self.kept_epochs(goal))
            return None if lacks else "complete"
        if goal.needs == "stored":
            return "diverged"
        if self.found_by_evaluation and not goal.evaluates(self.diverged_in):
            return None
        # A diverged trial is never selected, so its curves need not be whole for the rule's sake.
        unruled = replace(goal, rule=Rule())
        return "diverged" if not self.history or self.covers(unruled, self.diverged_in - 1) else None

    def resumable(self, goal: Goal) -> list[Saved]:
        """The checkpoints from which a training can go on to the goal."""
        return [saved for saved in self.checkpoints if saved.epoch < goal.last and self.covers(goal, saved.epoch)]

    def to_json(self) -> dict[str, Any]:
        files = {name: list(map(asdict, getattr(self, name))) for name in ("checkpoints", "weights", "outputs")}
        return vars(self) | files

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        files = {
            "checkpoints": tuple(Saved(**saved) for saved in stored["checkpoints"]),
            "weights": tuple(Saved(**saved) for saved in stored["weights"]),
            "outputs": tuple(SavedOutputs(**saved) for saved in stored["outputs"]),
        }
        spent = {training: Spent(*each) for training, each in stored.get("spent", {}).items()}
        return cls(**{**stored, **files, "spent": spent})

    def _has_gaps(self, key: str, goal: Goal) -> bool:
        return any(epoch <= goal.epochs and goal.evaluates(epoch) for epoch in self.gaps.get(key, ()))


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A training's status for a goal. The history has the tables' column names, and may have other epochs too."""

    status: Status = "pending"
    history: History = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    cause: str | None = None  # of a failure or a divergence
    with_gaps: frozenset[str] = frozenset()  # the columns that were added after training, and lack some epochs
    record: Record | None = None  # where the outcome came from a store

    @property
    def is_finished(self) -> bool:
        return self.status in ("complete", "diverged", "stopped")

    def has(self, epoch: int) -> bool:
        return epoch in self.history.get("epoch", ())

    def status_of(self, trial: Trial) -> Status:
        """Under halving a trial's status may not be its training's, which may have gone further for another."""
        if trial.until is None:
            return "pending" if self.status == "stopped" else self.status
        if trial.is_stopped and self.has(trial.until):
            return "stopped"
        is_waiting = self.status == "stopped" or (self.is_finished and self.has(trial.until))
        return "pending" if is_waiting else self.status

    @property
    def is_waiting(self) -> bool:
        """Whether its last attempt ended in good order, as at a rung of halving, and it may be trained further."""
        return self.status == "pending" and self.record is not None and self.record.status in ("stopped", "complete")

    def of_trial(self, trial: Trial, is_whole: bool = False) -> Self:
        """What the trial would have by itself in a new folder. If it `is_whole`, it keeps any later epochs."""
        if (status := self.status_of(trial)) == self.status and trial.until is None:
            return self
        rows = None if is_whole or trial.until is None else bisect_right(self.history.get("epoch", []), trial.until)
        history = {name: values[:rows] for name, values in self.history.items()}
        return replace(self, status=status, history=history, cause=self.cause if status == self.status else None)

    @classmethod
    def of(cls, records: Sequence[Record], goal: Goal, live_launch: str | None = None) -> Self:
        """`records` are oldest first. An attempt counts as running only if it belongs to the `live_launch`."""
        if not records:
            return cls()
        record = next((record for record in reversed(records) if record.final_status(goal)), records[-1])
        status = record.final_status(goal) or "pending"
        if status == "pending" and (
            record.status == "failed" or (record.status, record.launch) == ("running", live_launch)
        ):
            status = record.status
        causes = {
            "diverged": record.error or f"a loss or a weight was not finite in epoch {record.diverged_in}",
            "failed": record.error,
        }
        return cls(
            status=status,
            history=from_stored(record.history, goal),
            environment=record.environment,
            cause=causes.get(status),
            with_gaps=frozenset(record.with_gaps(goal) if record.history else ()),
            record=record,
        )


def by_trial(plan: Plan, by_training: Mapping[str, Outcome]) -> dict[str, Outcome]:
    return {trial.id: by_training[trial.training].of_trial(trial) for trial in plan.trials}


def exception_line(cause: str) -> str:
    """A failure in one line: in a traceback, the first line after the last frame that is not indented."""
    lines = cause.strip().splitlines()
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    return next((line for line in lines[frames[-1] if frames else 0 :] if line and not line.startswith(" ")), "")


def now() -> int:
    """Milliseconds since 1970, as records have them."""
    return time.time_ns() // 1_000_000
