"""Runs a stored training's model again, with its thread count and fast paths, so that a CPU gives the same bits."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import safetensors.torch
import torch

from study import plugins
from study.core import history
from study.core.errors import InputError, StudyError
from study.core.plan import Goal, Trial
from study.core.records import Outcome
from study.core.specification import Data, Specification
from study.data.examples import Examples
from study.data.resident import Resident
from study.execution import keeping, rerun
from study.learners import factory, machine
from study.learners.fast import paths
from study.learners.learner import Learner
from study.measuring.outputs import Outputs, from_tensors
from study.measuring.scorer import CPU

log = logging.getLogger(__name__)


class Placed:
    """Keeps the latest data set on its device, so give it the trials of one task after another."""

    def __init__(self, read: Callable[[Data], Examples]) -> None:
        self._read = read
        self._examples: dict[str, Examples] = {}
        self._resident: dict[tuple[str, torch.device], Resident] = {}

    def examples(self, data: Data) -> Examples:
        if data.key not in self._examples:
            self._examples = {}
            self._examples[data.key] = self._read(data)
        return self._examples[data.key]

    def resident(self, data: Data, environment: Mapping[str, Any]) -> Resident:
        if (key := (data.key, rerun.device_for(environment))) not in self._resident:
            self._resident = {}
            self._resident[key] = Resident.of(self.examples(data), key[1], rerun.loader_workers(environment))
        return self._resident[key]


@dataclass(frozen=True, kw_only=True)
class Again:
    """A `measuring.kept.Engine`. `data` is asked only when it is needed."""

    specification: Specification
    seed: int
    goal: Goal
    environment: Mapping[str, Any]
    data: Callable[[], Resident]

    @classmethod
    def of(cls, trial: Trial, goal: Goal, outcome: Outcome, data: Placed) -> Self:
        specification, environment = trial.specification, outcome.environment
        resident = partial(data.resident, specification.data, environment)
        return cls(specification=specification, seed=trial.seed, goal=goal, environment=environment, data=resident)

    def labelling(self) -> Outputs:
        with self._learner() as learner:
            return from_tensors(learner.by_example.labelling(learner.source.passes()))

    def outputs(self, weights: bytes, epoch: int) -> Outputs:
        with self._learner() as learner:
            learner.restore(safetensors.torch.load(weights), epoch)
            if learner.evaluate() is None:
                raise StudyError("its stored weights give a loss that is not finite here: see 'study rerun'")
            return from_tensors(learner.results())

    @contextlib.contextmanager
    def _learner(self) -> Iterator[Learner]:
        data, specification = self.data(), self.specification
        with configured(specification, self.environment, data.device):
            chosen = paths.reused(self.environment, specification, data.device)
            yield factory.build(specification, self.seed, data, replace(self.goal, requested=()), chosen)


def configured(
    specification: Specification, environment: Mapping[str, Any], device: torch.device = CPU
) -> contextlib.AbstractContextManager[None]:
    return machine.configured_for(specification, device, int(environment.get("threads", 1)))


def lacks_device(environment: Mapping[str, Any]) -> bool:
    """Whether it was trained on a GPU, and this machine has none."""
    return bool(environment.get("device", "cpu") != "cpu") and rerun.device_for(environment).type == "cpu"


@contextlib.contextmanager
def explained(trial: Trial, goal: Goal) -> Iterator[None]:
    """Turns an exception of the study's own code into a message that points at its line."""
    try:
        yield
    except StudyError:
        raise
    except Exception as error:
        own = [*trial.specification.plugins.values(), *goal.plugins.values()]
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        raise StudyError(f"the evaluation of {trial.id} failed{notes}: {plugins.explain(error, own)}") from error


def trained(trial: Trial, goal: Goal, outcome: Outcome, data: Placed, epoch: int) -> tuple[bytes, Outputs]:
    """Trains to an epoch that the outcome has, for its weights and outputs."""
    if not (stored := history.row_at(outcome.history, epoch)):
        last = history.last_epoch(outcome.history)
        cure = "run the study first" if last is None else f"its last is {last}"
        raise InputError(f"{trial.id} is {outcome.status}, and has no result at epoch {epoch}: {cure}")
    examples = data.examples(trial.specification.data)
    log.warning("%s has no stored weights at epoch %d, so it is trained again", trial.id, epoch)
    curve = rerun.retrain(trial, replace(goal, requested=()), outcome, examples, until=epoch)
    if curve.status == "diverged":
        raise StudyError(f"{trial.id} diverged when it was trained again: 'study rerun' shows where the curves differ")
    if curve.history[history.WITNESS][-1] != stored[history.WITNESS]:
        log.warning("%s did not come out bit for bit as stored: 'study rerun' shows by how much", trial.id)
    with configured(trial.specification, outcome.environment, curve.learner.device):
        return safetensors.torch.save(keeping.copied(curve.learner.weights())), from_tensors(curve.learner.results())
