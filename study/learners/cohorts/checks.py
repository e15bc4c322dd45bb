"""Compares a fast step with the plain one on a training's next batches, and then undoes those steps."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from study.learners.cohorts.host import HostState
from study.learners.evaluation import total_norm
from study.learners.gradient import GradientLearner

Step = Callable[[Tensor], None]
State = dict[str, Tensor]

_STEPS = 3
# The error allowed, relative to the step's length. TF32 and Adam give a few hundredths, and a wrong batch gives 1.
TOLERANCE = 0.1


class PathRejected(Exception):
    """A fast path cannot be used, and the message says why."""


@contextlib.contextmanager
def dry_run(members: Sequence[GradientLearner]) -> Iterator[list[Tensor]]:
    """Yields the next epoch's samples to step on, and afterwards undoes those steps."""
    states, epoch, host = list(map(_copied, members)), members[0].epoch, HostState(members)
    try:
        for member in members:
            member.begin_epoch()
        yield members[0].source.samples(epoch + 1)
    finally:
        host.restore()
        for member, state in zip(members, states, strict=True):
            member.restore(state, epoch)


def verify(step: Step, members: Sequence[GradientLearner]) -> None:
    """Both steps start from the same state each time, so that rounding has no time to grow."""
    with dry_run(members) as samples:
        for sample in samples[:_STEPS]:
            starts, ends = list(map(_copied, members)), []
            for member, start in zip(members, starts, strict=True):
                member.reseed()
                member.step(sample)
                ends.append(_copied(member))
                member.restore(start, member.epoch)
            members[0].reseed()
            step(sample)
            for member, start, end in zip(members, starts, ends, strict=True):
                _compare(member, start, end)


def _compare(member: GradientLearner, start: State, plain: State) -> None:
    fast = member.state()
    parts = {"model": member.model, "criterion": member.criterion}
    weights = {f"{part}.{name}" for part, module in parts.items() for name, _ in module.named_parameters()} & set(fast)
    optimizer = {name for name in fast if name.startswith("optimizer.")}
    # Compared separately, because a running variance of raw pixels is so large that it would hide a wrong weight.
    kinds = {"weights": weights, "optimizer's state": optimizer, "buffers": set(fast) - weights - optimizer}
    for kind, names in kinds.items():
        if not names:
            continue
        length, error = (
            total_norm((other[name].double() - plain[name].double() for name in sorted(names)), torch.float64).item()
            for other in (start, fast)
        )
        # A trial that diverges says nothing about the path.
        if math.isfinite(length) and not error <= TOLERANCE * length:
            raise PathRejected(
                f"after one step its {kind} were {error:.3g} from the plain path's, which moved {length:.3g}"
            )


def _copied(member: GradientLearner) -> State:
    return {name: tensor.clone() for name, tensor in member.state().items()}
