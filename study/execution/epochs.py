"""The epoch loop. A worker and a rerun both train through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from study.core.history import History, append
from study.core.records import Status, now
from study.engine.cohorts.cohort import Cohort
from study.engine.training import Training


@dataclass(kw_only=True, eq=False)
class Curve:
    """A training on its way to the epoch `last`, and its metrics so far, under the tables' column names.

    Attributes:
        evaluates: Says whether an epoch is evaluated.
        status: `running`, and at the end `complete`, `diverged`, or `pending` if it was interrupted.
        after_epoch: Called with the status after each epoch, once the history is up to date.
    """

    training: Training
    last: int
    evaluates: Callable[[int], bool]
    history: History = field(default_factory=dict)
    status: Status = "running"
    after_epoch: Callable[[Status], None] = lambda status: None


def train(curves: Sequence[Curve], go_on: Callable[[], bool] = lambda: True) -> None:
    """Trains a cohort until every curve has ended. `go_on` is asked once an epoch. Call it in `machine.configured`."""
    for curve in curves:
        if not curve.history:  # a new training, which is evaluated at epoch 0
            _end_epoch(curve, go_on=True)
    cohort = Cohort([curve.training for curve in curves])
    while running := [curve for curve in curves if curve.status == "running"]:
        cohort.train_epoch({curve.training for curve in running})
        wanted = go_on()
        for curve in running:
            _end_epoch(curve, wanted)


def _end_epoch(curve: Curve, go_on: bool) -> None:
    if not _measure(curve):
        curve.status = "diverged"
    elif curve.training.epoch == curve.last:
        curve.status = "complete"
    elif not go_on:
        curve.status = "pending"
    curve.after_epoch(curve.status)


def _measure(curve: Curve) -> bool:
    """Returns whether the training is still finite."""
    training = curve.training
    if not curve.evaluates(training.epoch):
        return training.is_finite()
    if (metrics := training.evaluate()) is not None:
        append(curve.history, {"epoch": training.epoch, "time": now(), **metrics})
    return metrics is not None
