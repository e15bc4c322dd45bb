"""The epoch loop. A worker and a rerun both train through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from study.core.history import History, append
from study.core.records import Status, now
from study.learners import factory
from study.learners.learner import Learner

WHILE_EVALUATING = "while the model was evaluated"


@dataclass(kw_only=True, eq=False)
class Curve:
    """A learner on its way to the epoch `last`, and its metrics so far, under the tables' column names.

    Attributes:
        evaluates: Says whether an epoch is evaluated.
        status: `running`, and at the end `complete`, `diverged`, or `pending` if it was interrupted.
        after_epoch: Called with the status after each epoch, once the history is up to date.
    """

    learner: Learner
    last: int
    evaluates: Callable[[int], bool]
    history: History = field(default_factory=dict)
    status: Status = "running"
    after_epoch: Callable[[Status], None] = lambda status: None


def train(curves: Sequence[Curve], go_on: Callable[[], bool] = lambda: True) -> None:
    """Trains a cohort until every curve has ended. `go_on` is asked once an epoch. Call it in `machine.configured`."""
    cohort = factory.together([curve.learner for curve in curves])
    for curve in (new := [curve for curve in curves if not curve.history]):
        curve.learner.fit()
    _end_epoch(cohort, new, go_on=True)  # a new training is evaluated at epoch 0
    while running := [curve for curve in curves if curve.status == "running"]:
        cohort.train_epoch([curve.learner for curve in running])
        _end_epoch(cohort, running, go_on())


def _end_epoch(cohort: factory.Together, curves: Sequence[Curve], go_on: bool) -> None:
    due = [curve for curve in curves if curve.evaluates(curve.learner.epoch)]
    try:
        evaluated = cohort.evaluate([curve.learner for curve in due])
    except torch.OutOfMemoryError as error:
        error.add_note(WHILE_EVALUATING)
        raise
    for curve in curves:
        learner = curve.learner
        if (metrics := evaluated.get(learner)) is not None:
            append(curve.history, {"epoch": learner.epoch, "time": now(), **metrics})
        elif learner in evaluated or not learner.is_finite():
            curve.status = "diverged"
        if curve.status == "running" and (learner.epoch == curve.last or not go_on):
            curve.status = "complete" if learner.epoch == curve.last else "pending"
        curve.after_epoch(curve.status)
