"""Trainings that go through an epoch together on one device, as a stack or as CUDA graphs. On a CPU there is one."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from study.core.specification import Component, Specification, digest
from study.engine.cohorts import checks, graphs
from study.engine.cohorts.checks import PathRejected, Step
from study.engine.cohorts.stack import Stack
from study.engine.cohorts.streams import Streams
from study.engine.fast import paths
from study.engine.training import Training

_MOST_STACKED, _LEAST_STACKED = 64, 8
_MOST_STREAMS = 8
# A cohort shares torch's one generator, so only models that are known to draw no random numbers can be in one.
_WITHOUT_DROPOUT = ("mlp", "plain_mlp", "linear", "resnet", "resnext", "wide_resnet")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CohortKey:
    """Trainings with equal keys can form a cohort, of at most `most`. A cohort smaller than `least` is no faster."""

    shared: str
    most: int
    least: int = 1


def cohort_key(specification: Specification, seed: int, device: torch.device) -> CohortKey | None:
    """None for a training that runs alone."""
    may_draw = not specification.model.name.startswith(_WITHOUT_DROPOUT)
    if may_draw or specification.optimizer.parameters.get("noise") or _has_own_code(specification):
        return None
    chosen = paths.choose(specification, device)
    if paths.STACKED in chosen:
        return CohortKey(_shared_recipe(specification, seed), _MOST_STACKED, _LEAST_STACKED)
    return CohortKey(_shared_recipe(specification, None), _MOST_STREAMS) if paths.GRAPH in chosen else None


class Cohort:
    """Create it inside `machine.configured`, after restoring the trainings. It drops a path that fails its check.

    If a stack of several fails, this raises `PathRejected`, because no trial's paths may depend on its neighbours.
    """

    def __init__(self, trainings: Sequence[Training]) -> None:
        units: dict[object, list[Training]] = defaultdict(list)
        for each in trainings:
            is_stacked = paths.STACKED in each.paths
            units[
                (_shared_recipe(each.specification, each.seed), each.epoch, each.paths) if is_stacked else each
            ].append(each)
        self._units = list(units.values())
        self._streams = Streams(trainings[0].device, len(self._units))
        self._steps: list[Step] = []

    def train_epoch(self, live: Collection[Training] | None = None) -> None:
        """Trains the `live` trainings, or all. One that has ended is still stepped with its stack, and is ignored."""
        if not self._steps:
            with self._streams.forked():
                for index, members in enumerate(self._units):
                    with self._streams.use(index):
                        self._steps.append(_fastest_step(members))
        samples: dict[int, list[Tensor]] = {}
        for index, members in enumerate(self._units):
            if live is None or any(member in live for member in members):
                for member in members:
                    member.begin_epoch()
                samples[index] = members[0].source.samples(members[0].epoch)
        with self._streams.forked():
            # Steps are interleaved. Otherwise one training would fill the GPU's queue, and the others would wait.
            for turn in itertools.zip_longest(*samples.values()):
                for index, sample in zip(samples, turn, strict=True):
                    if sample is not None:
                        with self._streams.use(index):
                            self._steps[index](sample)


def _fastest_step(members: Sequence[Training]) -> Step:
    first = members[0]
    step: Step = first.step
    for path in (paths.STACKED, paths.GRAPH):
        if path not in first.paths:
            continue
        try:
            faster = Stack(members).step if path == paths.STACKED else graphs.captured(step, members)
            checks.verify(faster, members)
            step = faster
        except PathRejected as reason:
            if len(members) > 1:
                raise
            names = f"{first.specification.model.name} under {first.specification.criterion.name}"
            log.warning("%s trains without the fast path '%s', and so more slowly: %s", names, path, reason)
            first.paths = tuple(kept for kept in first.paths if kept != path)
    return step


def _has_own_code(specification: Specification) -> bool:
    """Whether its step runs a plugin. A data function or a corruption does not count, as it runs before training."""
    return bool(specification.plugins.keys() - specification.data.plugins.keys())


def _shared_recipe(specification: Specification, seed: int | None) -> str:
    """A hash of all but the criterion and the optimizer."""
    options = {name: value for name, value in specification.options.items() if name not in ("extras", "over")}
    shared = replace(specification, criterion=Component(""), optimizer=Component(""), options=options)
    return digest([shared.to_json(), seed])
