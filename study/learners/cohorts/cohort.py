"""Trainings that go through an epoch together on one device, as a stack or as CUDA graphs. On a CPU there is one."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from criteria.families.groups import OverGroups
from study.core.specification import Component, Specification, digest
from study.learners.cohorts import checks, graphs
from study.learners.cohorts.batched import BatchedStack
from study.learners.cohorts.checks import PathRejected, Step
from study.learners.cohorts.streams import Streams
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


class Unit:
    """Create it on the stream that will run its steps. `stack` is set on the path `batched`.

    A user's criterion under `over: groups` gets as many losses as its batch has groups. So that no step waits for that
    number, it is counted once an epoch. The graph holds the commonest one, and other batches step without it.
    """

    def __init__(self, members: Sequence[GradientLearner]) -> None:
        self.members, first = members, members[0]
        self.stack: BatchedStack | None = None
        self._step: Step = first.step
        self._graph: Step | None = None
        selecting = (m for m in members if isinstance(m.criterion, OverGroups) and m.criterion.selects)
        self._counting = list(selecting) if paths.GRAPH in first.paths else []
        if paths.BATCHED in first.paths and self._passes(paths.BATCHED, (stack := BatchedStack(members)).step):
            self._step, self.stack = stack.step, stack
        self._usual = statistics.mode(self._counts(first.source.samples(first.epoch + 1))) if self._counting else None
        if paths.GRAPH in first.paths:
            self._expect(self._usual)
            self._graph = self._captured()
            self._expect(None)

    def begin_epoch(self) -> list[Callable[[], None]]:
        """Returns the epoch's steps, to be called in order."""
        for member in self.members:
            member.begin_epoch()
        samples = self.members[0].source.samples(self.members[0].epoch)
        if not self._counting:
            return [partial(self._graph or self._step, sample) for sample in samples]
        return [partial(self._counted_step, *each) for each in zip(samples, self._counts(samples), strict=True)]

    def _counted_step(self, sample: Tensor, count: int) -> None:
        self._expect(count)
        (self._graph if self._graph and count == self._usual else self._step)(sample)
        self._expect(None)

    def _counts(self, samples: Sequence[Tensor]) -> list[int]:
        return self.members[0].extras.group_counts(samples)

    def _expect(self, count: int | None) -> None:
        for member in self._counting:
            member.extras.group_count = count

    def _captured(self) -> Step | None:
        try:
            graph = graphs.captured(self._step, self.members)
        except PathRejected as reason:
            self._drop(paths.GRAPH, reason)
            return None
        return graph if self._passes(paths.GRAPH, graph) else None

    def _passes(self, path: str, step: Step) -> bool:
        try:
            checks.verify(step, self.members)
        except PathRejected as reason:
            self._drop(path, reason)
            return False
        return True

    def _drop(self, path: str, reason: PathRejected) -> None:
        if len(self.members) > 1:
            raise reason
        self.members[0].drop_path(path, str(reason))
