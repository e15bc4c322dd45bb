"""Makes the learner that a specification names, and lets several learners go through their epochs together."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from study.core.plan import Goal
from study.core.specification import Specification
from study.data.resident import Resident
from study.learners.cohorts.cohort import Cohort
from study.learners.fitting import EstimatorLearner
from study.learners.gradient import GradientLearner
from study.learners.hosting import AlgorithmLearner
from study.learners.learner import Learner, Metrics
from study.plugins import resolve


def build(
    specification: Specification,
    seed: int,
    data: Resident,
    goal: Goal,
    paths: Sequence[str] | None = None,
    parent: Learner | None = None,
) -> Learner:
    """At epoch 0. A learner that is about to be restored needs no `parent`."""
    kind: type[Learner] = GradientLearner
    parameters: dict[str, Any] = {}
    if specification.learner is not None:
        kind, parameters = resolve(specification.learner, specification.plugins)
    elif not specification.is_default:
        kind = AlgorithmLearner if specification.estimator is None else EstimatorLearner
    learner: Learner = kind(specification, seed, data, goal, paths, parameters)
    if parent is not None:
        learner.reseed()
        learner.start_from(parent)
    return learner


class Together(Protocol):
    def train_epoch(self, live: Collection[Any]) -> None: ...

    def evaluate(self, wanted: Collection[Any]) -> dict[Any, Metrics | None]: ...


class _InTurn:
    def train_epoch(self, live: Collection[Learner]) -> None:
        for learner in live:
            learner.train_epoch()

    def evaluate(self, wanted: Collection[Learner]) -> dict[Learner, Metrics | None]:
        return {learner: learner.evaluate() for learner in wanted}


def together(learners: Sequence[Learner]) -> Together:
    """Restore the learners first."""
    default = [learner for learner in learners if type(learner) is GradientLearner]
    return Cohort(default) if len(default) == len(learners) else _InTurn()
