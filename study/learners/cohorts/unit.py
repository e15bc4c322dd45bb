"""What one step advances, which is a stack or a single training, and the fastest step that passes its check."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from criteria.families.groups import OverGroups
from study.learners.cohorts import checks, graphs
from study.learners.cohorts.batched import BatchedStack
from study.learners.cohorts.checks import PathRejected, Step
from study.learners.fast import paths
from study.learners.gradient import GradientLearner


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
