"""The record of one attempt at a training, and the outcome of all its attempts."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from study.core.history import History, from_stored, has_metrics, last_epoch, missing_epochs
from study.core.plan import Goal

Status = Literal["pending", "running", "complete", "diverged", "failed"]
STATUSES: tuple[Status, ...] = ("pending", "running", "complete", "diverged", "failed")


@dataclass(frozen=True, kw_only=True)
class Saved:
    """A file of tensors in the training's folder."""

    file: str
    epoch: int
    checksum: int


@dataclass(frozen=True, kw_only=True)
class Record:
    """One attempt. An interrupted one has status `pending`.

    `history` has the store's keys. It starts at epoch 0, even if the attempt resumed from a checkpoint.
    """

    attempt: str
    launch: str  # which `study run` made the attempt
    status: Status
    started: int
    updated: int
    environment: dict[str, Any] = field(default_factory=dict)
    history: History = field(default_factory=dict)
    checkpoints: tuple[Saved, ...] = ()  # the latest last
    examples: Saved | None = None  # per-example results on the test split, at the last epoch
    reached: int | None = None  # the last epoch trained, which may not have been evaluated
    diverged_in: int | None = None
    found_by_evaluation: bool = False  # the weights were still finite, so only an evaluation shows the divergence
    error: str | None = None

    @property
    def epoch(self) -> int | None:
        return last_epoch(self.history)

    def has_metrics(self, goal: Goal) -> bool:
        return has_metrics(self.history, goal)

    def covers(self, goal: Goal, until: int) -> bool:
        """Whether the history has all that the goal measures up to an epoch."""
        return self.has_metrics(goal) and (goal.allows_gaps or not missing_epochs(self.history, goal, until))

    def final_status(self, goal: Goal) -> Status | None:
        """`complete` or `diverged`, if a new training for the goal would end so, and measure nothing more."""
        if self.diverged_in is None or self.diverged_in > goal.epochs:
            is_complete = goal.epochs in self.history.get("epoch", ()) and self.covers(goal, goal.epochs)
            return "complete" if is_complete else None
        if goal.allows_gaps:
            return "diverged"
        if self.found_by_evaluation and not goal.evaluates(self.diverged_in):
            return None
        return "diverged" if not self.history or self.covers(goal, self.diverged_in - 1) else None

    def resumable(self, goal: Goal) -> list[Saved]:
        """The checkpoints from which a training can go on to the goal."""
        return [saved for saved in self.checkpoints if saved.epoch < goal.epochs and self.covers(goal, saved.epoch)]

    def to_json(self) -> dict[str, Any]:
        files = {
            "checkpoints": list(map(asdict, self.checkpoints)),
            "examples": self.examples and asdict(self.examples),
        }
        return vars(self) | files

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        checkpoints = tuple(Saved(**saved) for saved in stored["checkpoints"])
        examples = stored["examples"] and Saved(**stored["examples"])
        return cls(**{**stored, "checkpoints": checkpoints, "examples": examples})


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A training's status for a goal. The history has the tables' column names, and may have other epochs too."""

    status: Status = "pending"
    history: History = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    cause: str | None = None  # of a failure or a divergence
    record: Record | None = None  # where the outcome came from a store

    @property
    def is_finished(self) -> bool:
        return self.status in ("complete", "diverged")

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
            "diverged": f"a loss or a weight was not finite in epoch {record.diverged_in}",
            "failed": record.error,
        }
        history = from_stored(record.history, goal)
        return cls(
            status=status, history=history, environment=record.environment, cause=causes.get(status), record=record
        )


def exception_line(cause: str) -> str:
    """A failure in one line: in a traceback, the first line after the last frame that is not indented."""
    lines = cause.strip().splitlines()
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    return next((line for line in lines[frames[-1] if frames else 0 :] if line and not line.startswith(" ")), "")


def now() -> int:
    """Milliseconds since 1970, as records have them."""
    return time.time_ns() // 1_000_000
