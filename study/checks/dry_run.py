"""A learner that is built as a worker would build it, only to be tried, timed or measured. Every check starts here."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from study import plugins
from study.core.errors import InputError
from study.core.plan import Goal
from study.core.specification import Specification
from study.data.examples import Examples
from study.data.resident import Resident
from study.learners import factory, machine
from study.learners.gradient import GradientLearner
from study.learners.learner import Learner
from study.measuring.scorer import CPU


@dataclass(frozen=True)
class DryRun:
    """Use it inside `configured`."""

    specification: Specification
    seed: int
    data: Resident
    goal: Goal

    def learner(self, paths: Sequence[str] | None = None) -> Learner:
        """A new one each time. It starts from a parent that has not been trained."""
        parent = self.specification.parent
        untrained = parent and factory.build(parent.specification, self.seed, self.data, Goal.of_parent(parent))
        return factory.build(self.specification, self.seed, self.data, self.goal, paths, untrained)

    def default_learner(self, paths: Sequence[str] | None = None) -> GradientLearner:
        """For a specification that names no other."""
        learner = self.learner(paths)
        assert isinstance(learner, GradientLearner)
        return learner


@contextlib.contextmanager
def configured(
    specification: Specification,
    seed: int,
    data: Examples | Resident,
    goal: Goal,
    device: torch.device = CPU,
    threads: int = 1,
) -> Iterator[DryRun]:
    """With torch's settings as a training has them."""
    with machine.configured_for(specification, device, threads), plugins.without_breakpoints():
        yield DryRun(specification, seed, Resident.of(data, device) if isinstance(data, Examples) else data, goal)


@contextlib.contextmanager
def explained(what: str, specification: Specification, goal: Goal) -> Iterator[None]:
    """Turns any error into a refusal that points at the user's own line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        own = [*specification.plugins.values(), *goal.plugins.values()]
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        raise InputError(f"{what} failed{notes}: {plugins.explain(error, own)}") from None
