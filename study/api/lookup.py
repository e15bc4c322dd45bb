"""Finds a study's trials, and gives what they left. Code that came with the study runs only if it is trusted."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import pandas as pd

from study.core.by_group import GroupValues
from study.core.errors import InputError
from study.core.history import groups_at
from study.core.plan import Goal, Plan, Trial
from study.core.records import Outcome, by_trial
from study.core.specification import Data
from study.measuring.kept import Engine, Kept
from study.measuring.outputs import Outputs
from study.store import inputs
from study.store.store import Store
from study.store.watcher import Watcher
from study.tracking import address, destination

if TYPE_CHECKING:
    from torch import nn

    from study.data.examples import Examples
    from study.execution.again import Placed


_RUN_ID = re.compile(r"[0-9a-f]{32}")


class StudyReader(Protocol):
    location: str
    arguments: list[str]  # that name the study to a command

    @property
    def store(self) -> Store | None:
        """None if the study is read from MLflow alone."""

    def plan(self) -> Plan:
        """The latest plan."""

    def outcomes(self, plan: Plan, full_history: bool) -> dict[str, Outcome]:
        """By trial id. Without `full_history`, only each history's last row within the plan is wanted."""

    def find(self, trial_id: str) -> tuple[Goal, Trial, Outcome] | None:
        """A trial of any plan."""

    def groups(self, trial: Trial, goal: Goal, epoch: int) -> GroupValues:
        """A trial's stored results by group. Nothing, if any split's are lacking at this epoch."""


class StoreReader:
    def __init__(self, store: Store) -> None:
        self.store, self.location, self.arguments = store, store.location, [store.location]

    def plan(self) -> Plan:
        return self.store.plan()

    def outcomes(self, plan: Plan, full_history: bool) -> dict[str, Outcome]:
        return by_trial(plan, Watcher(self.store, plan).outcomes())

    def find(self, trial_id: str) -> tuple[Goal, Trial, Outcome] | None:
        for plan in self.store.plans():
            for trial in plan.trials:
                if trial.id == trial_id:
                    goal = plan.goal_of(trial)
                    return goal, trial, Outcome.of(self.store.records(trial.training), goal).of_trial(trial)
        return None

    def groups(self, trial: Trial, goal: Goal, epoch: int) -> GroupValues:
        return groups_at(Outcome.of(self.store.records(trial.training), goal).history, goal, epoch)


class Selected(NamedTuple):
    trial: Trial
    epoch: int
    kept: Kept


class _OnDemand(NamedTuple):
    """An engine that imports torch, and asks for trust, only when it is used."""

    engine: Callable[[], Engine]

    def labelling(self) -> Outputs:
        return self.engine().labelling()

    def outputs(self, weights: bytes, epoch: int) -> Outputs:
        return self.engine().outputs(weights, epoch)


@dataclass(frozen=True, kw_only=True)
class Lookup:
    """`moved_data` is where the data set is now, if it has moved."""

    source: StudyReader
    tracking_uri: str | None
    moved_data: str | os.PathLike[str] | None
    is_trusted: bool

    def data_of(self, data: Data) -> Path | None:
        """None for the place that it had when it was trained on."""
        moved = None if self.moved_data is None else Path(self.moved_data).expanduser().resolve()
        return moved or inputs.located(self.source.store, data)

    def examples(self, trial: Trial) -> "Examples":
        if trial.specification.data.plugins:
            self.require_trust(trial)
        return self._placed.examples(trial.specification.data)

    def find(self, given: str) -> tuple[Goal, Trial, Outcome]:
        """By a trial's id, or the id of its MLflow run."""
        trial_id = given.strip().lower()
        if _RUN_ID.fullmatch(trial_id):
            from study.tracking.reader import MlflowReader

            tracked = self.source
            if (store := self.source.store) is not None:
                uri = address.of_store(store, self.tracking_uri)
                tracked = MlflowReader(uri, destination.experiment(store, uri, self.source.plan().name))
            assert isinstance(tracked, MlflowReader)
            trial_id = tracked.trial_of_run(trial_id) or trial_id
        found = self.source.find(trial_id)
        if found is None:
            cure = "give a trial_id that 'study trials' lists, or the id of a trial's MLflow run"
            raise InputError(f"{self.source.location} has no trial {given!r}: {cure}")
        return found

    def require_trust(self, trial: Trial, goal: Goal | None = None) -> None:
        """With a `goal`, its metrics will run too."""
        references = [*trial.setting.specification.plugins, *(goal.plugins if goal else ())]
        if references and not self.is_trusted:
            raise InputError(
                f"{trial.id} runs code that came with the study ({', '.join(references)}). If you trust whoever could "
                "write to it, add --trust-code (in Python, trust_code=True)"
            )

    def kept(self, trial: Trial, goal: Goal, outcome: Outcome, retrain: bool = True) -> Kept:
        def engine() -> Engine:
            self.require_trust(trial)
            from study.execution.again import Again

            return Again.of(trial, goal, outcome, self._placed)

        def trained(epoch: int) -> tuple[bytes, Outputs]:
            self.require_trust(trial)
            from study.execution import again

            whole = outcome if outcome.record else self.find(trial.id)[2]  # MLflow may have given the last row alone
            return again.trained(trial, goal, whole, self._placed, epoch)

        return Kept(
            store=self.source.store,
            training=trial.training,
            goal=goal,
            outcome=outcome,
            engine=_OnDemand(engine),
            retrain=trained if retrain else None,
        )

    def selected(self, plan: Plan, outcomes: dict[str, Outcome], choices: pd.DataFrame) -> list[Selected]:
        """A selection's choices, each at its selected epoch."""
        if choices.empty:
            raise InputError(f"{self.source.location} has no complete trial: run the study first")
        trials = {trial.id: trial for trial in plan.trials}
        chosen = [(trials[trial_id], int(epoch)) for trial_id, epoch in choices[["trial_id", "epoch"]].to_numpy()]
        return [Selected(t, epoch, self.kept(t, plan.goal_of(t), outcomes[t.id])) for t, epoch in chosen]

    def model(self, trial: Trial, kept: Kept, epoch: int) -> "nn.Module":
        import safetensors.torch

        from study.learners import inference

        specification, data = trial.specification, trial.specification.data
        if specification.learner is not None:
            raise InputError(f"{trial.id} was trained by {specification.learner.name}, which has no torch model")
        if specification.predicting_plugins:
            self.require_trust(trial)
        state = safetensors.torch.load(kept.weights(epoch))
        if data.outputs:  # the shapes are all that a model needs, so the data may be long gone
            input_shape, outputs = tuple(data.input_shape), data.outputs
        else:
            examples = self.examples(trial)
            input_shape, outputs = examples.input_shape, examples.outputs
        return inference.model(specification, input_shape, outputs, trial.seed, state)

    @cached_property
    def _placed(self) -> "Placed":
        from study.data import readers
        from study.execution.again import Placed

        return Placed(lambda data: readers.find_again(data, self.data_of(data)))
