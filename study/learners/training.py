"""One model in training: its step, its epoch, its metrics and its state."""

import contextlib
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from criteria.families.groups import GroupPenalty, OverGroups
from criteria.families.threshold import ThresholdCriterion
from study.core.by_group import is_group
from study.core.columns import LEARNED
from study.core.history import THRESHOLD_TARGET
from study.core.metrics import GRADIENT_NORM, NORM
from study.core.plan import Goal
from study.core.specification import Specification
from study.core.splits import TRAIN
from study.data.batches import Batch, BatchSource, Pass
from study.data.resident import Resident
from study.learners import components, evaluation, losses, normalization
from study.learners.extras import Extras
from study.learners.fast import convolutions, layout, mlp
from study.learners.fast.paths import BY_PIXELS, CHANNELS_LAST, DIRECT, DIRECT_BF16, FOLDED, choose, unsuited
from study.learners.freezing import CHECKSUMS, Frozen
from study.learners.optimizers import OPTIMIZERS, Tensors
from study.learners.schedules import Schedule
from study.measuring import scorer
from study.measuring.by_example import ByExample, Inputs

# Part of every identity, so it never changes. New arithmetic is a new fast path, which a training records.
REVISION = 1
OPTIMIZER = "optimizer"  # before the names of its tensors in the state
_TARGET_EXAMPLES = 10_000  # enough to say whether a threshold has arrived, and quick to sort
_OBJECTIVES = " objectives"  # a name that no column can have

Metrics = dict[str, float | None]


class Scores(NamedTuple):
    """What follows from a model's outputs, on the device."""

    by_column: dict[str, Tensor]
    by_group: dict[str, Tensor]
    training_losses: Tensor


def depends_on_length(specification: Specification) -> bool:
    """Whether the number of epochs decides the early ones too, and so belongs to the training's identity."""
    return Schedule.take(specification.optimizer.parameters)[0].depends_on_length


class Training:
    """Every random choice follows from the seed and the epoch's number, so weights and optimizer are the whole state.

    It uses torch's global generator and settings, so use it inside `machine.configured`. `model` is the stock module,
    and always has the current weights. Pass `paths` to repeat an earlier attempt's fast paths. Stacks and graphs are
    applied by a `Cohort`.
    """

    def __init__(
        self, specification: Specification, seed: int, data: Resident, goal: Goal, paths: Sequence[str] | None = None
    ) -> None:
        self.specification, self.seed, self.device, self.epoch = specification, seed, data.device, 0
        self.goal = goal
        self.source: BatchSource = data.source(specification, seed)
        self._normalization = normalization.fitted(specification.options.normalize, self.source)
        self._seed_generators(seed)
        self.model = components.model(specification, data.input_shape, data.outputs).to(data.device)
        self._frozen = Frozen(self.model, freeze) if (freeze := specification.options.freeze) else None
        self.extras = Extras(specification, self.source, data.outputs)
        self.criterion = self.extras.criterion().to(data.device)
        self.loss = losses.build(specification)
        self._scale = normalization.fitted_to_labels(specification.options.normalize_labels, self.source)
        if self._scale is not None:
            self.loss = self._scale.in_standard_units(self.loss)
        self.by_example = ByExample(self.loss, data.outputs, self._scale)
        self._scorer = scorer.Scorer(goal.columns.values(), data.device)
        self.evaluated: list[Tensor] = []  # the latest evaluation's outputs, for each pass

        example = torch.zeros(1, *data.input_shape, device=data.device)
        if paths is None:
            paths = layout.checked(specification.model.name, self.model, example, choose(specification, data.device))
        self.paths = tuple(path for path in paths if path not in unsuited(data.is_streamed))
        self._network = layout.laid_out(self.model, example, self.paths)
        self._direct = self._direct_step() if DIRECT in self.paths or DIRECT_BF16 in self.paths else None

        self._weights = [each for each in self._network.parameters() if each.requires_grad or not freeze]
        idle = convolutions.idle_weights(self._network)
        buffers = [*self.model.buffers(), *self.criterion.buffers()]
        tensors = Tensors(self._weights, list(self.criterion.parameters()), idle, buffers)
        self._schedule, settings = Schedule.take(specification.optimizer.parameters)
        self.optimizer = OPTIMIZERS[specification.optimizer.name](tensors, **settings)
        self.objectives = torch.zeros((), dtype=torch.float64, device=data.device)  # summed over an epoch
        self.gradient_norms = torch.zeros_like(self.objectives)
        self._steps = 0

    def batch(self, sample: Tensor) -> Batch:
        """Fetches a batch, and normalises and lays out its inputs for the model."""
        batch = self.source.fetch(sample)
        return batch._replace(inputs=self.prepared(batch.inputs))

    def prepared(self, x: Tensor) -> Tensor:
        x = x if self._normalization is None else self._normalization(x)
        return x.contiguous(memory_format=torch.channels_last) if CHANNELS_LAST in self.paths else x

    def objective(self, sample: Tensor) -> Tensor:
        batch = self.batch(sample)
        with self.autocast():
            outputs = self._network(batch.inputs)
        outputs = outputs.float() if self.specification.precision == "bf16" else outputs
        return self.criterion(self.loss(outputs, batch.labels), **self.extras.of(batch, outputs))

    def autocast(self) -> contextlib.AbstractContextManager[object]:
        if self.specification.precision != "bf16":
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)  # a graph cannot hold the cache

    def step(self, sample: Tensor) -> None:
        self.tally(self._backward(sample))
        self.optimizer.look_ahead(lambda: self._backward(sample))
        self.update()

    def tally(self, objective: Tensor) -> None:
        """Adds a step's objective and gradient norm to the epoch's sums. Call it before `update`."""
        self.objectives.add_(objective)
        if self.goal.gradient_norm:
            self.gradient_norms.add_(evaluation.total_norm(w.grad for w in self._weights if w.grad is not None))

    def update(self) -> None:
        self.optimizer.step()

    def begin_epoch(self) -> None:
        self.epoch += 1
        self.reseed()
        self._network.train()
        if self._frozen is not None:
            self._frozen.hold()
        self.optimizer.scale_lr(self._schedule.scale(self.epoch, self.goal.epochs))
        self.extras.epoch.fill_(self.epoch)
        if isinstance(self.criterion, GroupPenalty):
            self.optimizer.scale_decay(self.criterion.scale(self.epoch))
        self.objectives.zero_()
        self.gradient_norms.zero_()
        self._steps = self.source.steps

    def train_epoch(self) -> None:
        """One epoch of plain steps. A study trains through a `Cohort`, which the tests compare with this."""
        self.begin_epoch()
        for sample in self.source.samples(self.epoch):
            self.step(sample)

    @torch.no_grad()
    def is_finite(self) -> bool:
        """The check for divergence in an epoch that is not evaluated."""
        learned = [parameter.double().sum() for parameter in self.criterion.parameters()]
        return bool(torch.stack([self.objectives, evaluation.norm(self.model), *learned]).isfinite().all())

    @torch.no_grad()
    def evaluate(self) -> Metrics | None:
        """The metrics by column, or None if the training has diverged. This is an epoch's only wait for the device."""
        passes = self.source.passes()
        self.evaluated = []  # frees their memory first
        self.evaluated = self.outputs(*(each.chunks for each in passes))
        measured = self.measured(self.scores(passes, self.evaluated), evaluation.norm(self.model))
        return self.metrics(dict(zip(measured, torch.stack(list(measured.values())).tolist(), strict=True)))

    def scores(self, passes: Sequence[Pass], outputs: Sequence[Tensor]) -> Scores:
        by_split = self.by_example.results(passes, outputs, self._scorer.inputs)
        by_group = scorer.group_scores(by_split, self.goal, self.epoch)
        return Scores(self._scorer.score(by_split), by_group, by_split[TRAIN]["losses"].double())

    @torch.no_grad()
    def results(self, without: str | None = None) -> dict[str, Inputs]:
        """The latest evaluation's results on each example, by split. One split may be left out, to save time."""
        passes = [
            each._replace(splits={name: rows for name, rows in each.splits.items() if name != without})
            for each in self.source.passes()
        ]
        return self.by_example.results(passes, [each.contiguous() for each in self.evaluated])

    def measured(self, scores: Scores, norm: Tensor) -> dict[str, Tensor]:
        """All that an evaluation reads back from the device, as float64 scalars."""
        found = scores.by_column | {NORM.name: norm}
        named = self.criterion.criterion if isinstance(self.criterion, OverGroups) else self.criterion
        for name, parameter in named.named_parameters():
            if parameter.numel() == 1:
                found[LEARNED + name] = parameter.double().reshape(())
        if isinstance(named, ThresholdCriterion) and LEARNED + "theta" in found:
            seen = self.extras.as_the_criterion_sees(scores.training_losses)
            found[THRESHOLD_TARGET] = named.best_threshold(seen[:: math.ceil(len(seen) / _TARGET_EXAMPLES)])
        if self.goal.gradient_norm:
            found[GRADIENT_NORM.name] = self.gradient_norms / self._steps  # NaN before the first step
        return found | scores.by_group | {_OBJECTIVES: self.objectives}

    def metrics(self, measured: dict[str, float]) -> Metrics | None:
        """From the values of `measured` to what `evaluate` returns."""
        objectives, by_group = measured.pop(_OBJECTIVES), list(filter(is_group, measured))
        # A risk may overflow where the losses do not. That is a gap in its curve, and not a divergence.
        optional = {name: measured.pop(name, math.nan) for name in (*self.goal.optional_columns, *by_group)}
        if THRESHOLD_TARGET in measured:
            optional[THRESHOLD_TARGET] = measured.pop(THRESHOLD_TARGET)
        if not all(map(math.isfinite, [objectives, *measured.values()])):
            return None
        return measured | {name: scorer.finite(value) for name, value in optional.items()}

    @property
    def chunk_rows(self) -> int:
        """How many examples are evaluated at once."""
        if BY_PIXELS in self.paths:
            return evaluation.chunk_rows(tuple(sorted(self.source.input_shape)), self.device, convolutional=True)
        return evaluation.chunk_rows(self.source.input_shape, self.device, CHANNELS_LAST in self.paths)

    @torch.no_grad()
    def outputs(self, *chunks: Callable[[int], Iterable[Tensor]]) -> list[Tensor]:
        """The model's outputs for each `Pass.chunks`, in evaluation mode and never in bfloat16."""
        forward = mlp.folded(self.model, self.paths, self.chunk_rows) if FOLDED in self.paths else self._network.eval()
        rows, keeps_types = self.chunk_rows, self.source.keeps_types
        return [evaluation.outputs(lambda x: forward(self.prepared(x)), each(rows), keeps_types) for each in chunks]

    def state(self) -> dict[str, Tensor]:
        """The live tensors, by name. Checksums stand in for frozen weights."""
        frozen, model = self._frozen, self.model.state_dict()
        parts = {
            "model": model if frozen is None else frozen.left_out_of(model),
            "criterion": self.criterion.state_dict(),
            OPTIMIZER: self.optimizer.state(),
            components.NORMALIZATION: {} if self._normalization is None else self._normalization.state_dict(),
            components.LABEL_SCALE: {} if self._scale is None else self._scale.state_dict(),
        }
        state = {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}
        return state if frozen is None else state | {CHECKSUMS: frozen.checksums.to(self.device)}

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor], epoch: int) -> None:
        """A state without the optimizer's tensors is enough to evaluate."""
        if self._frozen is not None:
            self._frozen.require_same(state[CHECKSUMS])
        for name, tensor in self.state().items():
            if name in state or not name.startswith(f"{OPTIMIZER}."):
                tensor.copy_(state[name])
        for parameter in (*self._weights, *self.criterion.parameters()):
            parameter.grad = None
        self.objectives.zero_()
        self.gradient_norms.zero_()
        self.epoch = epoch

    def reseed(self) -> None:
        """Seeds the global generators as at the start of the current epoch."""
        self._seed_generators(int(np.random.SeedSequence([self.seed, self.epoch, 1]).generate_state(1)[0]))

    def _backward(self, sample: Tensor) -> Tensor:
        if self._direct is not None:
            return self._direct.backward(self.batch(sample))
        objective = self.objective(sample)
        objective.backward()
        return objective.detach()

    def _direct_step(self) -> mlp.Direct:
        is_plain = losses.is_cross_entropy(self.specification) and "outputs" not in self.extras.of_a_batch
        return mlp.Direct(self.model, self.criterion, None if is_plain else self.loss, self.extras, self.paths)

    def _seed_generators(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.specification.plugins:  # a user's code may draw from these too, as mixup often does
            random.seed(seed)
            np.random.seed(seed % 2**32)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
