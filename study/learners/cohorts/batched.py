"""The path `batched`: a stack whose number of operations does not grow with its members."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from criteria.families.groups import GroupPenalty
from study.core.specification import digest
from study.data.batches import Batch
from study.learners import losses
from study.learners.cohorts import slopes
from study.learners.cohorts.stack import gathered, widened
from study.learners.cohorts.streams import Streams
from study.learners.cohorts.wide import WideNetwork
from study.learners.fast.gradients import differentiate
from study.learners.optimizers import STEPS, Variable
from study.learners.training import Training

_STREAMS = 16


class BatchedStack:
    """The members' tensors become slices of the stack's, so each still saves and restores itself.

    Members are sorted into blocks with one family of criteria and equal optimizers, whose rows are adjacent. Those
    whose criterion needs autograd come last. No operation mixes two members, so a NaN stays in its own.
    """

    def __init__(self, members: Sequence[Training]) -> None:
        self.members = members = sorted(members, key=_block)
        first = members[0]
        layers, self.weights = widened(members)
        self.network = WideNetwork(layers, torch.bfloat16 if first.specification.precision == "bf16" else torch.float32)
        self._objectives = gathered([member.objectives for member in members])
        self._gradient_norms = gathered([member.gradient_norms for member in members])
        self._closed = sum(slopes.family(member.criterion) is not None for member in members)
        self._streams = Streams(first.device, min(_STREAMS, len(members) - self._closed))

        self._families: list[tuple[slice, slopes.Slopes]] = []
        learned: dict[Tensor, tuple[Tensor, int]] = {}  # by a member's parameter: the family's, and the row in it
        for rows in _runs(members[: self._closed], lambda member: slopes.family(member.criterion)):
            function, parameters = slopes.batched([member.criterion for member in members[rows]], first.device)
            self._families.append((rows, function))
            learned |= {each: (whole, row) for whole, own in parameters for row, each in enumerate(own)}

        self._slices: list[tuple[Tensor, Tensor, slice]] = []  # what an optimizer steps, and where it lies
        groups: dict[str, tuple[Training, list[Variable]]] = {}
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
            self._gradient_norms.add_(norms(gradients, torch.float32))
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient
        for part, whole, rows in self._slices:
            assert whole.grad is not None
            part.grad = whole.grad[rows]
        for _, whole, _ in self._slices:
            whole.grad = None
        for update in self._updates:
            update()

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
        return torch.cat([function(losses[rows], extras) for rows, function in self._families]).div_(losses.shape[1])

    def _by_autograd(self, outputs: Tensor, batch: Batch) -> Tensor:
        upstream = torch.empty_like(outputs)

        def one(index: int, member: Training) -> None:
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


def norms(tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Each member's L2 norm over all these stacked tensors."""
    parts = [torch.linalg.vector_norm(tensor.flatten(1), dim=1, dtype=dtype) for tensor in tensors]
    return torch.as_tensor(torch.linalg.vector_norm(torch.stack(parts), dim=0))


def _block(member: Training) -> tuple[bool, str, str]:
    family = slopes.family(member.criterion)
    return family is None, family or "", _optimizer(member)


def _optimizer(member: Training) -> str:
    """Equal for members whose optimizers have the same settings in every epoch."""
    optimizer, criterion = member.specification.optimizer, member.criterion
    scales_decay = isinstance(criterion, GroupPenalty) and optimizer.parameters.get("weight_decay")
    return digest([vars(optimizer), [criterion.penalty, criterion.warmup] if scales_decay else None])


def _runs(members: Sequence[Training], key: Callable[[Training], object]) -> list[slice]:
    ends = itertools.accumulate((len(list(run)) for _, run in itertools.groupby(members, key)), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _joined(name: str, tensors: Sequence[Tensor]) -> Tensor:
    if name != STEPS:
        return gathered(tensors)
    for tensor in tensors[1:]:  # the fused kernel takes one count for a whole tensor, and the members' are equal
        tensor.data = tensors[0]
    return tensors[0]
