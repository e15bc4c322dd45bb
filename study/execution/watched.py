"""Trains one trial in this process, for a user who may stop it in a debugger."""

from collections.abc import Callable

import torch

from study.core.plan import Goal, Resources, Trial
from study.data.examples import Examples
from study.data.resident import Resident
from study.execution import epochs
from study.learners import machine
from study.learners.fast import paths
from study.learners.training import Training


def train(
    trial: Trial, goal: Goal, examples: Examples, resources: Resources, after_epoch: Callable[[epochs.Curve], None]
) -> epochs.Curve:
    """As a worker would, but each step runs the user's Python, which a replayed CUDA graph would not."""
    device = torch.device("cpu") if resources.gpu == 0 else machine.best_device()
    with machine.configured_for(trial.specification, device, resources.threads):
        training = Training(trial.specification, trial.seed, Resident.of(examples, device), goal)
        training.paths = tuple(path for path in training.paths if path not in (paths.GRAPH, paths.BATCHED))
        curve = epochs.Curve(training=training, last=goal.epochs, evaluates=goal.evaluates)
        curve.after_epoch = lambda _: after_epoch(curve)
        epochs.train([curve])
    return curve
