"""Evaluates a whole stack with one pass over the data and one wait for the device."""

import itertools
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from study.data.batches import Pass
from study.learners import evaluation
from study.learners.cohorts.batched import BatchedStack, norms
from study.learners.training import Metrics, Scores, Training

_HIDDEN_VALUES = 2**26  # of one chunk in the widest layer: 256 MB


@torch.no_grad()
def evaluate(stack: BatchedStack, wanted: Collection[Training]) -> dict[Training, Metrics | None]:
    """What `Training.evaluate` gives for each of the `wanted`."""
    first, forward = stack.members[0], stack.network.folded()
    passes, rows = first.source.passes(), min(first.chunk_rows, max(8, _HIDDEN_VALUES // stack.network.width // 8 * 8))
    outputs = [evaluation.outputs(lambda x: forward(first.prepared(x)), each.chunks(rows)) for each in passes]
    chosen = {index: member for index, member in enumerate(stack.members) if member in wanted}
    for index, member in chosen.items():
        member.evaluated = [each[:, index] for each in outputs]
    # A risk or a user's function need not work under vmap.
    if len(stack.members) == 1 or any(metric.risk or metric.own for metric in first.goal.requested):
        scores = [member.scores(passes, [each.contiguous() for each in member.evaluated]) for member in chosen.values()]
    else:
        together = _scored_together(first, passes, outputs)
        scores = [together[index] for index in chosen]
    norm = norms(stack.weights, torch.float64)
    measured = [member.measured(each, norm[i]) for (i, member), each in zip(chosen.items(), scores, strict=True)]
    numbers = iter(torch.stack([value for each in measured for value in each.values()]).tolist())
    return {
        member: member.metrics(dict(zip(each, itertools.islice(numbers, len(each)), strict=True)))
        for member, each in zip(chosen.values(), measured, strict=True)
    }


def _scored_together(first: Training, passes: Sequence[Pass], outputs: Sequence[Tensor]) -> list[Scores]:
    """The members share their loss, their metrics and their splits, so the first one's scorer serves for all."""
    by_column, by_group, losses = torch.vmap(lambda *own: first.scores(passes, own), in_dims=1)(*outputs)
    return [Scores(_row(by_column, index), _row(by_group, index), own) for index, own in enumerate(losses)]


def _row(stacked: dict[str, Tensor], index: int) -> dict[str, Tensor]:
    return {name: values[index] for name, values in stacked.items()}
