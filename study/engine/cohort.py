"""Trainings that go through their epochs together on one device, by the fast paths that span whole steps."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from study.core.specification import Component, Specification, digest
from study.engine.fast import checking, graphs, paths
from study.engine.fast.checking import Step, Unfit
from study.engine.fast.stack import Stack
from study.engine.fast.streams import Lanes
from study.engine.training import Training

_MOST_STACKED, _LEAST_STACKED = 64, 8
_MOST_STREAMS = 8
# Trainings take turns with torch's one generator, so only models that are known to draw nothing from it can share.
_WITHOUT_DROPOUT = ("mlp", "linear", "resnet", "resnext", "wide_resnet")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Kinship:
    """Trainings with equal ones can be a cohort, of at most `most`. Fewer than `least` take about as long as that."""

    key: str
    most: int
    least: int = 1


def kinship(specification: Specification, seed: int, device: torch.device) -> Kinship | None:
    """None for a training that runs alone."""
    may_draw = not specification.model.name.startswith(_WITHOUT_DROPOUT)
    if may_draw or specification.optimizer.parameters.get("noise") or _has_own_code(specification):
        return None
    chosen = paths.choose(specification, device)
    if paths.STACKED in chosen:
        return Kinship(_likeness(specification, seed), _MOST_STACKED, _LEAST_STACKED)
    return Kinship(_likeness(specification, None), _MOST_STREAMS) if paths.GRAPH in chosen else None


class Cohort:
    """Use it inside `machine.configured`, once the trainings are restored. A path that fails leaves their `paths`.

    A stack of several that fails its check raises `Unfit`: no trial's paths may depend on its neighbours.
    """

    def __init__(self, trainings: Sequence[Training]) -> None:
        units: dict[object, list[Training]] = defaultdict(list)
        for each in trainings:
            is_stacked = paths.STACKED in each.paths
            units[(_likeness(each.specification, each.seed), each.epoch, each.paths) if is_stacked else each].append(
                each
            )
        self._units = list(units.values())
        self._lanes = Lanes(trainings[0].device, len(self._units))
        self._steps: list[Step] = []

    def train_epoch(self, live: Collection[Training] | None = None) -> None:
        """Advances the `live` trainings, or all. One that has ended still moves with its stack, to no effect."""
        if not self._steps:
            with self._lanes.forked():
                for index, members in enumerate(self._units):
                    with self._lanes.lane(index):
                        self._steps.append(_fastest_step(members))
        batches: dict[int, list[Tensor]] = {}
        for index, members in enumerate(self._units):
            if live is None or any(member in live for member in members):
                for member in members:
                    member.begin_epoch()
                batches[index] = members[0].batches(members[0].epoch)
        with self._lanes.forked():
            # Step by step, as a whole epoch of one would fill the queue of launches before the next had begun.
            for turn in itertools.zip_longest(*batches.values()):
                for index, batch in zip(batches, turn, strict=True):
                    if batch is not None:
                        with self._lanes.lane(index):
                            self._steps[index](batch)


def _fastest_step(members: Sequence[Training]) -> Step:
    first = members[0]
    step: Step = first.step
    for path in (paths.STACKED, paths.GRAPH):
        if path not in first.paths:
            continue
        try:
            faster = Stack(members).step if path == paths.STACKED else graphs.captured(step, members)
            checking.verify(faster, members)
            step = faster
        except Unfit as reason:
            if len(members) > 1:
                raise
            names = f"{first.specification.model.name} under {first.specification.criterion.name}"
            log.warning("%s trains without the fast path '%s', and so more slowly: %s", names, path, reason)
            first.paths = tuple(kept for kept in first.paths if kept != path)
    return step


def _has_own_code(specification: Specification) -> bool:
    """In the step. A function that makes the data has done its work by then."""
    return any(plugin != specification.data.plugin for plugin in specification.plugins.values())


def _likeness(specification: Specification, seed: int | None) -> str:
    """A hash of all but the criterion and the optimizer."""
    return digest([replace(specification, criterion=Component(""), optimizer=Component("")).to_json(), seed])
