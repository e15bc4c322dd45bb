"""Tries a fast step against the plain one on a training's next batches, and leaves no trace of it."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from study.engine.evaluation import total_norm
from study.engine.fast.host import HostState
from study.engine.training import Training

Step = Callable[[Tensor], None]
State = dict[str, Tensor]

_STEPS = 3
# Of a step's length. TF32 and Adam's division by tiny gradients come to a few hundredths; a stale batch comes to 1.
TOLERANCE = 0.1


class Unfit(Exception):
    """A fast path cannot be used, and the message says why."""


@contextlib.contextmanager
def rehearsal(members: Sequence[Training]) -> Iterator[list[Tensor]]:
    """Gives the next epoch's batches to step on, and then takes those steps back."""
    states, epoch, host = list(map(_copied, members)), members[0].epoch, HostState(members)
    try:
        for member in members:
            member.begin_epoch()
        yield members[0].batches(epoch + 1)
    finally:
        host.restore()
        for member, state in zip(members, states, strict=True):
            member.restore(state, epoch)


def verify(step: Step, members: Sequence[Training]) -> None:
    """Both steps start from the same state each time, so that rounding has no time to grow."""
    with rehearsal(members) as batches:
        for batch in batches[:_STEPS]:
            starts, ends = list(map(_copied, members)), []
            for member, start in zip(members, starts, strict=True):
                member.reseed()
                member.step(batch)
                ends.append(_copied(member))
                member.restore(start, member.epoch)
            members[0].reseed()
            step(batch)
            for member, start, end in zip(members, starts, ends, strict=True):
                _compare(member, start, end)


def _compare(member: Training, start: State, plain: State) -> None:
    fast = member.state()
    parts = {"model": member.model, "criterion": member.criterion}
    weights = {f"{part}.{name}" for part, module in parts.items() for name, _ in module.named_parameters()} & set(fast)
    optimizer = {name for name in fast if name.startswith("optimizer.")}
    # Apart, since their scales are: a running variance of raw pixels would hide any error in the weights.
    kinds = {"weights": weights, "optimizer's state": optimizer, "buffers": set(fast) - weights - optimizer}
    for kind, names in kinds.items():
        if not names:
            continue
        length, error = (
            total_norm((other[name].double() - plain[name].double() for name in sorted(names)), torch.float64).item()
            for other in (start, fast)
        )
        if math.isfinite(length) and not error <= TOLERANCE * length:  # a diverging trial is no evidence
            raise Unfit(f"after one step its {kind} were {error:.3g} from the plain path's, which moved {length:.3g}")


def _copied(member: Training) -> State:
    return {name: tensor.clone() for name, tensor in member.state().items()}
