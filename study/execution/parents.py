"""Gives a learner its trained parent."""

from collections.abc import Mapping
from typing import Any

import safetensors.torch

from study.core.errors import StudyError
from study.core.plan import Goal
from study.core.records import Outcome, Record, exception_line
from study.core.specification import Parent
from study.data.resident import Resident
from study.execution import epochs
from study.learners import factory, machine
from study.learners.fast import paths
from study.learners.learner import Learner
from study.measuring.kept import Kept
from study.store.store import Store

_PREFIX = "parent_"
_DECIDE_THE_ROUNDING = ("device", "paths", "threads")


def from_store(
    store: Store, training: str, parent: Parent, seed: int, data: Resident
) -> tuple[Learner, dict[str, Any]]:
    """The parent, and what its child must record of it for a rerun. If its weights were pruned, it is trained again."""
    goal = Goal.of_parent(parent)
    outcome = Outcome.of(store.records(training), goal)
    if outcome.status != "complete":
        raise StudyError(f"its parent is {outcome.status}: {exception_line(outcome.cause or 'it was not trained')}")
    kept = Kept(store=store, training=training, goal=goal, outcome=outcome)
    recorded = {_PREFIX + name: outcome.environment[name] for name in _DECIDE_THE_ROUNDING}
    weights = kept.weights(parent.epochs) if kept.has_weights(parent.epochs) else None
    return trained(parent, seed, data, recorded, weights), recorded


def recorded(child: Record) -> dict[str, Any]:
    return {name: value for name, value in child.environment.items() if name.startswith(_PREFIX)}


def trained(
    parent: Parent, seed: int, data: Resident, recorded: Mapping[str, Any], weights: bytes | None = None
) -> Learner:
    """`recorded` is its child's environment, or nothing if the child has not been trained."""
    specification, goal = parent.specification, Goal.of_parent(parent)
    environment = {name: recorded[_PREFIX + name] for name in _DECIDE_THE_ROUNDING if _PREFIX + name in recorded}
    with machine.configured_for(specification, data.device, int(environment.get("threads", 1))):
        chosen = paths.reused(environment, specification, data.device) if environment else None
        learner = factory.build(specification, seed, data, goal, chosen)
        if weights is not None:
            learner.restore(safetensors.torch.load(weights), parent.epochs)
            return learner
        epochs.train([curve := epochs.Curve(learner=learner, last=goal.epochs, evaluates=goal.evaluates)])
    if curve.status == "diverged":
        raise StudyError(f"its parent diverged in epoch {learner.epoch}")
    return learner
