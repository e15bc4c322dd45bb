"""Trainings that go through an epoch together on one device, as a stack or as CUDA graphs. On a CPU there is one."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import torch

from study.core.specification import Component, Specification, digest
from study.learners.cohorts.streams import Streams
from study.learners.cohorts.unit import Unit
from study.learners.fast import paths
from study.learners.gradient import GradientLearner
from study.learners.learner import Metrics

_MOST_STACKED, _LEAST_STACKED = 64, 8
_MOST_STREAMS = 8
# A cohort shares torch's one generator, so only models that are known to draw no random numbers can be in one.
_WITHOUT_DROPOUT = ("mlp", "plain_mlp", "linear", "resnet", "resnext", "wide_resnet")


@dataclass(frozen=True)
class CohortKey:
    """Trainings with equal keys can form a cohort, of at most `most`. A cohort smaller than `least` is no faster."""

    shared: str
    most: int
    least: int = 1


def cohort_key(specification: Specification, seed: int, device: torch.device) -> CohortKey | None:
    """None for a training that runs alone."""
    may_draw = not specification.model.name.startswith(_WITHOUT_DROPOUT)
    if may_draw or specification.optimizer.parameters.get("noise") or specification.trained_plugins:
        return None
    chosen = paths.choose(specification, device)
    if paths.BATCHED in chosen:
        return CohortKey(_shared_recipe(specification, seed), _MOST_STACKED, _LEAST_STACKED)
    return CohortKey(_shared_recipe(specification, None), _MOST_STREAMS) if paths.GRAPH in chosen else None


class Cohort:
    """Create it inside `machine.configured`, after restoring the trainings. It drops a path that fails its check.

    If a stack of several fails, this raises `PathRejected`, because no trial's paths may depend on its neighbours.
    """

    def __init__(self, trainings: Sequence[GradientLearner]) -> None:
        units: dict[object, list[GradientLearner]] = defaultdict(list)
        for each in trainings:
            stack = (_shared_recipe(each.specification, each.seed), each.epoch, each.paths)
            units[stack if paths.BATCHED in each.paths else each].append(each)
        self._members = list(units.values())
        self._streams = Streams(trainings[0].device, len(units))
        self._units: list[Unit] = []

    def train_epoch(self, live: Collection[GradientLearner] | None = None) -> None:
        """Trains the `live` trainings, or all. One that has ended is still stepped with its stack, and is ignored."""
        if not self._units:
            with self._streams.forked():
                for index, members in enumerate(self._members):
                    with self._streams.use(index):
                        self._units.append(Unit(members))
        live = None if live is None else set(live)
        steps = {
            index: unit.begin_epoch()
            for index, unit in enumerate(self._units)
            if live is None or any(member in live for member in unit.members)
        }
        with self._streams.forked():
            # Steps are interleaved. Otherwise one training would fill the GPU's queue, and the others would wait.
            for turn in itertools.zip_longest(*steps.values()):
                for index, step in zip(steps, turn, strict=True):
                    if step is not None:
                        with self._streams.use(index):
                            step()

    def evaluate(self, wanted: Collection[GradientLearner]) -> dict[GradientLearner, Metrics | None]:
        """The metrics of the `wanted` trainings."""
        found: dict[GradientLearner, Metrics | None] = {}
        for unit in self._units:
            if unit.stack is not None and any(member in wanted for member in unit.members):
                found |= unit.stack.evaluate(wanted)
        return {training: found[training] if training in found else training.evaluate() for training in wanted}


def _shared_recipe(specification: Specification, seed: int | None) -> str:
    """A hash of all but the criterion and the optimizer."""
    options = specification.options.without_criterion()
    shared = replace(specification, criterion=Component(""), optimizer=Component(""), options=options)
    return digest([shared.to_json(), seed])
