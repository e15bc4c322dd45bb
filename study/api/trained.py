"""What a store holds of a plan's trainings, whichever metrics, splits and groups they were measured on."""

import contextlib
import logging
import math
from collections.abc import Container, Mapping
from dataclasses import replace

from study.core import history
from study.core.columns import LEARNED
from study.core.errors import InputError, StudyError
from study.core.metrics import GRADIENT_NORM, NORM
from study.core.plan import Goal, Trial
from study.core.records import Outcome, Record, Saved
from study.execution import rerun
from study.execution.packs import Prepared
from study.execution.weights import Evaluator
from study.planning import identity
from study.store.store import Store

Row = Mapping[str, float | None]
log = logging.getLogger(__name__)


class Trained:
    """`differing` has the largest difference of each trial whose weights do not give its stored values."""

    def __init__(self, prepared: Prepared, store: Store, retrain: bool) -> None:
        self._prepared, self._plan, self._store, self._retrain = prepared, prepared.plan, store, retrain
        self._evaluator = Evaluator(lambda data: prepared.examples[data.key])
        self._files = store.training_files()
        self._trainings = {path.partition("/")[0] for path in self._files}
        self._data_keys = dict.fromkeys(prepared.examples)
        with contextlib.suppress(InputError):  # a damaged plan hides those before it
            for plan in store.plans():
                self._data_keys |= dict.fromkeys(trial.specification.data.key for trial in plan.trials)
        self._read: dict[str, list[tuple[str, Record]]] = {}
        self._measured: dict[tuple[str, int], Row] = {}
        self.differing: dict[str, float] = {}

    def stored(self, trial: Trial) -> Outcome:
        """The trial is complete if it reached the file's last epoch. Its history has those columns that are stored."""
        goal, records = self._plan.goal_of(trial), [record for _, record in self._records(trial)]
        reached = [record for record in reversed(records) if _has_reached(record, goal.epochs)]
        if not reached:
            has_diverged = any(r.diverged_in is not None and r.diverged_in <= goal.epochs for r in records)
            return Outcome(status="diverged" if has_diverged else "pending")
        rule = {self._plan.rule.metric, self._plan.rule.prefer}
        found = [(history.from_stored(record.history, goal), record) for record in reached]
        curves, record = max(found, key=lambda pair: (len(rule & pair[0].keys()), len(pair[0].keys() & goal.columns)))
        return Outcome(status="complete", history=curves, environment=record.environment, record=record)

    def can_measure(self, trial: Trial, epoch: int) -> bool:
        return self._retrain or bool(self._checkpoints(trial, epoch))

    def at(self, trial: Trial, epoch: int) -> Outcome:
        """A complete trial with one row of history. Without weights, that has only the columns that are stored."""
        goal, outcome = self._plan.goal_of(trial), self.stored(trial)
        stored = history.row_at(outcome.history, epoch)
        if (trial.training, epoch) not in self._measured:
            self._measured[trial.training, epoch] = self._measure(trial, goal, outcome, epoch)
        measured = self._measured[trial.training, epoch]
        shared = [name for name in measured.keys() & stored.keys() if name in goal.columns or name.startswith(LEARNED)]
        if gap := max((_gap(stored[name], measured[name]) for name in shared), default=0):
            self.differing[trial.id] = gap
        return replace(outcome, history={name: [v] for name, v in {**stored, **measured, "epoch": epoch}.items()})

    def _measure(self, trial: Trial, goal: Goal, outcome: Outcome, epoch: int) -> Row:
        for training, record, saved in self._checkpoints(trial, epoch):
            if (content := self._store.tensors(training, saved)) is not None:
                metrics = self._evaluator.measure(trial, goal, record, content, epoch).metrics
                return {name: value for name, value in metrics.items() if name != GRADIENT_NORM.name}
        if not self._retrain or not lacking(goal, history.row_at(outcome.history, epoch)):
            return {}
        log.warning("%s has no stored weights at epoch %d, so it is trained again", trial.id, epoch)
        examples = self._prepared.examples[trial.specification.data.key]
        curve = rerun.retrain(trial, goal, outcome, examples, until=epoch)
        if curve.status == "diverged":
            raise StudyError(f"{trial.id} diverged when it was trained again: 'study rerun' shows where")
        return history.row_at(curve.history, epoch)

    def _checkpoints(self, trial: Trial, epoch: int) -> list[tuple[str, Record, Saved]]:
        """The latest first."""
        return [
            (training, record, saved)
            for training, record in reversed(self._records(trial))
            for saved in record.checkpoints
            if saved.epoch == epoch and f"{training}/{saved.file}" in self._files
        ]

    def _records(self, trial: Trial) -> list[tuple[str, Record]]:
        """Its own last. Tasks that differ only in what they measure have the same weights under several identities."""
        if trial.training not in self._read:
            recipe = self._prepared.recipes[trial.training]
            alike = [identity.training_id(recipe, trial.seed, key) for key in ("", *self._data_keys)]
            found = [each for each in alike if each != trial.training and each in self._trainings]
            self._read[trial.training] = [
                (training, record) for training in (*found, trial.training) for record in self._store.records(training)
            ]
        return self._read[trial.training]


def lacking(goal: Goal, row: Container[str]) -> list[str]:
    """The columns that a row lacks. One that has the norm has all those that every study measures."""
    return [name for name in (goal.optional_columns if NORM.name in row else goal.columns) if name not in row]


def _has_reached(record: Record, epoch: int) -> bool:
    """Whether it was finite at an epoch. One that it passed without an evaluation counts too."""
    return (record.epoch if record.epoch is not None else -1) >= epoch


def _gap(stored: float | None, measured: float | None) -> float:
    if stored is None or measured is None:
        return 0.0 if stored is measured else math.inf
    return abs(stored - measured)
