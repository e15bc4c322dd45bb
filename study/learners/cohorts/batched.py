"""The path `batched`: a stack whose number of operations does not grow with its members."""

import itertools
from collections.abc import Callable, Collection, Sequence
from functools import partial

import torch
from torch import Tensor

from criteria.base import slopes_of
from study.core.specification import digest
from study.data.batches import Batch, Pass
from study.learners import evaluation, losses
from study.learners.cohorts.streams import Streams
from study.learners.cohorts.wide import WideNetwork
from study.learners.fast.gradients import StackedGradient, differentiate, gathered
from study.learners.gradient import GradientLearner
from study.learners.learner import Metrics, Scores
from study.learners.optimizers import STEPS, Variable

_STREAMS = 16
_HIDDEN_VALUES = 2**26  # of one evaluated chunk in the widest layer: 256 MB


class BatchedStack:
    """The members' tensors become slices of the stack's, so each still saves and restores itself.

    Members are sorted into blocks with one family of criteria and equal optimizers, whose rows are adjacent. Those
    whose criterion needs autograd come last. No operation mixes two members, so a NaN stays in its own.
    """

    def __init__(self, members: Sequence[GradientLearner]) -> None:
        self.members = members = sorted(members, key=_block)
        first = members[0]
        dtype = torch.bfloat16 if first.specification.precision == "bf16" else torch.float32
        self.network = WideNetwork([member.model for member in members], dtype)
        self.weights = self.network.weights
        self._objectives = gathered([member.objectives for member in members])
        self._gradient_norms = gathered([member.gradient_norms for member in members])
        self._closed = sum(bool(_family(member)) for member in members)
        self._streams = Streams(first.device, min(_STREAMS, len(members) - self._closed))

        self._families: list[tuple[slice, StackedGradient]] = []
        learned: dict[Tensor, tuple[Tensor, int]] = {}  # by a member's tensor: the family's, and the row in it
        for rows in _runs(members[: self._closed], _family):
            family = [slopes for member in members[rows] if (slopes := slopes_of(member.criterion))]
            self._families.append((rows, gradient := StackedGradient(family, first.device)))
            for row, slopes in enumerate(family):
                own = slopes.arguments.items()
                learned |= {each: (gradient.arguments[name], row) for name, each in own if isinstance(each, Tensor)}

        self._slices: list[tuple[Tensor, Tensor, slice]] = []  # what an optimizer steps, and where it lies
        groups: dict[str, tuple[GradientLearner, list[Variable]]] = {}
        for rows in _runs(members, _block):
            _, variables = groups.setdefault(_optimizer(members[rows][0]), (members[rows][0], []))
            variables += self._variables(rows, learned)
        self._updates = [partial(leader.optimizer.apply, variables) for leader, variables in groups.values()]

    @torch.no_grad()
    def step(self, sample: Tensor) -> None:
        first = self.members[0]
        batch = first.batch(sample)
        outputs = self.network.forward(batch.inputs)
        parts = [self._in_closed_form(outputs[: self._closed], batch)] if self._closed else []
        if self._closed < len(self.members):
            parts.append(self._by_autograd(outputs[self._closed :], batch))
        gradients = self.network.backward(parts[0] if len(parts) == 1 else torch.cat(parts))
        if first.goal.gradient_norm:
            self._gradient_norms.add_(_norms(gradients, torch.float32))
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient
        for part, whole, rows in self._slices:
            assert whole.grad is not None
            part.grad = whole.grad[rows]
        for _, whole, _ in self._slices:
            whole.grad = None
        for update in self._updates:
            update()

    @torch.no_grad()
    def evaluate(self, wanted: Collection[GradientLearner]) -> dict[GradientLearner, Metrics | None]:
        """What `Learner.evaluate` gives for each of the `wanted`, from one pass over the data and one wait."""
        first, forward = self.members[0], self.network.folded()
        rows, passes = (
            min(first.chunk_rows, max(8, _HIDDEN_VALUES // self.network.width // 8 * 8)),
            first.source.passes(),
        )
        outputs = [evaluation.outputs(lambda x: forward(first.prepared(x)), each.chunks(rows)) for each in passes]
        chosen = {index: member for index, member in enumerate(self.members) if member in wanted}
        for index, member in chosen.items():
            member.evaluated = [each[:, index] for each in outputs]
        # A risk or a user's function need not work under vmap.
        if len(self.members) == 1 or any(metric.risk or metric.own for metric in first.goal.requested):
            scores = {i: m.scores(passes, [each.contiguous() for each in m.evaluated]) for i, m in chosen.items()}
        else:
            scores = dict(enumerate(_scored_together(first, passes, outputs)))
        norm = _norms(self.weights, torch.float64)
        measured = {
            member: scores[i].by_column | member.own_numbers(scores[i], norm[i]) | scores[i].by_group
            for i, member in chosen.items()
        }
        numbers = iter(torch.stack([value for each in measured.values() for value in each.values()]).tolist())
        return {
            member: member.metrics(dict(zip(each, itertools.islice(numbers, len(each)), strict=True)))
            for member, each in measured.items()
        }

    def _in_closed_form(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The gradient of the members' outputs."""
        first, labels, count = self.members[0], batch.labels, len(outputs)
        if losses.is_cross_entropy(first.specification):
            logs, picked = outputs.log_softmax(1), labels.expand(count, 1, -1)
            shares = self._shares(logs.gather(1, picked).neg_().squeeze(1), batch).unsqueeze(1)
            return logs.exp_().mul_(shares).scatter_add_(1, picked, shares.neg())
        with torch.enable_grad():
            rows = outputs.mT.flatten(0, 1).detach().requires_grad_()
            found = first.loss(rows, labels.expand(count, *labels.shape).flatten(0, 1))
        shares = self._shares(found.detach().view(count, -1), batch)
        return torch.unflatten(torch.autograd.grad(found, rows, shares.flatten())[0], 0, (count, -1)).mT

    def _shares(self, losses: Tensor, batch: Batch) -> Tensor:
        self._objectives[: self._closed].add_(losses.mean(1))  # finite only if the objective is
        extras = {**batch.extras, "epoch": self.members[0].extras.epoch}
        return torch.cat([gradient(losses[rows], extras) for rows, gradient in self._families])

    def _by_autograd(self, outputs: Tensor, batch: Batch) -> Tensor:
        upstream = torch.empty_like(outputs)

        def one(index: int, member: GradientLearner) -> None:
            objective, gradient = differentiate(
                lambda rows: member.criterion(member.loss(rows, batch.labels), **member.extras.of(batch, rows)),
                outputs[index].T.contiguous(),
            )
            member.objectives.add_(objective)
            upstream[index].copy_(gradient.T)

        self._streams.run([partial(one, *each) for each in enumerate(self.members[self._closed :])])
        return upstream

    def _variables(self, rows: slice, learned: dict[Tensor, tuple[Tensor, int]]) -> list[Variable]:
        """A block's weights and learned parameters, each with the optimizer's state of all its members."""
        block, found = self.members[rows], []

        def add(whole: Tensor, within: slice, own: Sequence[Tensor]) -> None:
            each = [member.optimizer.variable(tensor) for member, tensor in zip(block, own, strict=True)]
            state = {name: _joined(name, [variable.state[name] for variable in each]) for name in each[0].state}
            found.append(Variable(whole[within], state, each[0].is_weight))
            self._slices.append((found[-1].tensor, whole, within))

        for whole, *own in zip(self.weights, *(member.model.parameters() for member in block), strict=True):
            add(whole, rows, own)
        if rows.start >= self._closed:
            return found + [member.optimizer.variable(p) for member in block for p in member.criterion.parameters()]
        for own in map(list, zip(*(member.criterion.parameters() for member in block), strict=True)):
            whole, start = learned[own[0]]
            add(whole, slice(start, start + len(block)), own)
        return found


def _scored_together(first: GradientLearner, passes: Sequence[Pass], outputs: Sequence[Tensor]) -> list[Scores]:
    """The members share their loss, their metrics and their splits, so the first one's scorer serves for all."""
    by_column, by_group, losses = torch.vmap(lambda *own: first.scores(passes, own), in_dims=1)(*outputs)
    return [Scores(_row(by_column, index), _row(by_group, index), own) for index, own in enumerate(losses)]


def _row(stacked: dict[str, Tensor], index: int) -> dict[str, Tensor]:
    return {name: values[index] for name, values in stacked.items()}


def _norms(tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Each member's L2 norm over all these stacked tensors."""
    parts = [torch.linalg.vector_norm(tensor.flatten(1), dim=1, dtype=dtype) for tensor in tensors]
    return torch.as_tensor(torch.linalg.vector_norm(torch.stack(parts), dim=0))


def _family(member: GradientLearner) -> str:
    """Empty for a member whose criterion needs autograd."""
    return slopes.family if (slopes := slopes_of(member.criterion)) else ""


def _block(member: GradientLearner) -> tuple[bool, str, str]:
    return not _family(member), _family(member), _optimizer(member)


def _optimizer(member: GradientLearner) -> str:
    """Equal for members whose optimizers have the same settings in every epoch."""
    optimizer = member.specification.optimizer
    epochs = range(1, member.goal.epochs + 1) if optimizer.parameters.get("weight_decay") else ()
    return digest([vars(optimizer), [member.criterion._scale(epoch) for epoch in epochs]])


def _runs(members: Sequence[GradientLearner], key: Callable[[GradientLearner], object]) -> list[slice]:
    ends = itertools.accumulate((len(list(run)) for _, run in itertools.groupby(members, key)), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _joined(name: str, tensors: Sequence[Tensor]) -> Tensor:
    if name != STEPS:
        return gathered(tensors)
    for tensor in tensors[1:]:  # the fused kernel takes one count for a whole tensor, and the members' are equal
        tensor.data = tensors[0]
    return tensors[0]
