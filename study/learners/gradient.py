"""The default learner: a torch model, whose optimizer follows the gradient of a criterion of each batch's losses."""

import contextlib
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from study.core.metrics import GRADIENT_NORM, NORM, OBJECTIVE
from study.core.specification import EPOCHS, Specification
from study.data.batches import Inputs
from study.learners import components, convexity, evaluation
from study.learners.extras import Extras
from study.learners.fast import convolutions, gradients, layout, mlp, thresholds
from study.learners.fast.paths import (
    BY_PIXELS,
    CHANNELS_LAST,
    DIRECT,
    DIRECT_BF16,
    FOLDED,
    THRESHOLDS,
    choose,
    unsuited,
)
from study.learners.freezing import CHECKSUMS, Frozen
from study.learners.learner import MUST_BE_FINITE, Learner, Scores
from study.learners.losses import is_cross_entropy
from study.learners.optimizers import OPTIMIZERS, Schedule, Tensors

_OPTIMIZER = "optimizer"  # before the names of its tensors in the state


def depends_on_length(specification: Specification) -> bool:
    """Whether the number of epochs decides the early ones too, and so belongs to the training's identity."""
    schedule = Schedule.take(specification.optimizer.parameters)[0]
    return schedule.depends_on_length or EPOCHS in specification.options.uses


class GradientLearner(Learner):
    """`model` is the stock module, and always has the current weights. Stacks and graphs are applied by a `Cohort`."""

    def setup(self) -> None:
        specification, freeze = self.specification, self.specification.options.freeze
        self.model = components.model(specification, self.source.input_shape, self.num_outputs).to(self.device)
        self._frozen = Frozen(self.model, freeze) if freeze else None
        if self._frozen is not None:
            self._frozen.let_gradients_through()
        self.extras = Extras(specification, self.source, self.num_outputs)
        self.criterion = self.extras.criterion().to(self.device)
        self.objectives = torch.zeros((), dtype=torch.float64, device=self.device)  # summed over an epoch
        self.gradient_norms = torch.zeros_like(self.objectives)
        self._steps = 0

    def take_paths(self, paths: Sequence[str] | None, is_streamed: bool) -> None:
        """The optimizer is made here, because a path may lay the weights out differently."""
        specification, example = self.specification, torch.zeros(1, *self.source.input_shape, device=self.device)
        if paths is None:
            paths = layout.checked(specification.model.name, self.model, example, choose(specification, self.device))
            paths = [path for path in paths if path != THRESHOLDS or thresholds.worst_weights(self.criterion)]
        self.paths = tuple(path for path in paths if path not in unsuited(is_streamed))
        self._network = layout.laid_out(self.model, example, self.paths)
        self._loss_gradient = gradients.LossGradient(self.criterion, self.paths)
        self._direct = self._direct_step() if DIRECT in self.paths or DIRECT_BF16 in self.paths else None
        self._weights = [each for each in self._network.parameters() if each.requires_grad or self._frozen is None]
        idle = convolutions.idle_weights(self._network)
        buffers = [*self.model.buffers(), *self.criterion.buffers()]
        tensors = Tensors(self._weights, list(self.criterion.parameters()), idle, buffers)
        self._schedule, settings = Schedule.take(specification.optimizer.parameters)
        self.optimizer = OPTIMIZERS[specification.optimizer.name](tensors, **settings)

    def start_from(self, parent: Learner) -> None:
        """It takes the model's weights. The criterion and the optimizer start anew."""
        self.load(self.state() | {name: t for name, t in parent.state().items() if name.startswith("model.")})

    def begin_epoch(self) -> None:
        super().begin_epoch()
        self._network.train()
        if self._frozen is not None:
            self._frozen.hold()
        self.optimizer.scale_lr(self._schedule.scale(self.epoch, self.goal.epochs))
        self.extras.epoch.fill_(self.epoch)
        if (scale := self.criterion._scale(self.epoch)) is not None:
            self.optimizer.scale_decay(scale)
        self.objectives.zero_()
        self.gradient_norms.zero_()
        self._steps = self.source.steps

    def learn(self) -> None:
        for sample in self.source.samples(self.epoch):
            self.step(sample)

    def step(self, sample: Tensor) -> None:
        self.objectives.add_(self._backward(sample))
        if self.goal.gradient_norm:
            self.gradient_norms.add_(evaluation.total_norm(w.grad for w in self._weights if w.grad is not None))
        self.optimizer.step(lambda: self._backward(sample))

    def objective(self, sample: Tensor) -> Tensor:
        batch = self.batch(sample)
        with self._autocast():
            outputs = self._network(batch.inputs)
        outputs = outputs.float() if self.specification.precision == "bf16" else outputs
        return self._loss_gradient.surrogate(self.loss(outputs, batch.labels), **self.extras.of(batch, outputs))

    def predict(self, inputs: Inputs) -> Tensor:
        """In evaluation mode, and never in bfloat16."""
        outputs: Tensor = self._network.eval()(inputs)
        return outputs

    def predictor(self) -> evaluation.Forward:
        return mlp.folded(self.model, self.paths, self.chunk_rows) if FOLDED in self.paths else self._network.eval()

    def prepared(self, x: Inputs) -> Inputs:
        x = super().prepared(x)
        return x.contiguous(memory_format=torch.channels_last) if CHANNELS_LAST in self.paths else x

    @property
    def chunk_rows(self) -> int:
        if BY_PIXELS in self.paths:
            return evaluation.chunk_rows(tuple(sorted(self.source.input_shape)), self.device, convolutional=True)
        return evaluation.chunk_rows(self.source.input_shape, self.device, CHANNELS_LAST in self.paths)

    def own_numbers(self, scores: Scores, norm: Tensor | None = None) -> dict[str, Tensor]:
        """A stack passes the `norm`, which it computes for all its members at once."""
        found = {NORM.name: evaluation.norm(self.model) if norm is None else norm}
        found |= self.extras.learned_by(self.criterion, scores.training_losses)
        if self.goal.gradient_norm:
            found[GRADIENT_NORM.name] = self.gradient_norms / self._steps  # NaN before the first step
        if self.goal.objective:
            found |= self._whole_objective()
        return found | {MUST_BE_FINITE: self.objectives}

    @torch.no_grad()
    def is_finite(self) -> bool:
        learned = [parameter.double().sum() for parameter in self.criterion.parameters()]
        return bool(torch.stack([self.objectives, evaluation.norm(self.model), *learned]).isfinite().all())

    def state(self) -> dict[str, Tensor]:
        """The live tensors, by name."""
        return self._model_tensors() | {f"{_OPTIMIZER}.{name}": each for name, each in self.optimizer.state().items()}

    def weights(self) -> dict[str, Tensor]:
        return self._model_tensors()

    def load(self, state: Mapping[str, Tensor]) -> None:
        self._load_into(self.state(), state)

    def _model_tensors(self) -> dict[str, Tensor]:
        """Checksums stand in for frozen weights."""
        frozen, model = self._frozen, self.model.state_dict()
        parts = {
            "model": model if frozen is None else frozen.left_out_of(model),
            "criterion": self.criterion.state_dict(),
            components.NORMALIZATION: {} if self.normalization is None else self.normalization.state_dict(),
            components.LABEL_SCALE: {} if self.scale is None else self.scale.state_dict(),
        }
        state = {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}
        return state if frozen is None else state | {CHECKSUMS: frozen.checksums.to(self.device)}

    @torch.no_grad()
    def _load_into(self, live: Mapping[str, Tensor], state: Mapping[str, Tensor]) -> None:
        if self._frozen is not None:
            self._frozen.require_same(state[CHECKSUMS])
        for name, tensor in live.items():
            if name in state or not name.startswith(f"{_OPTIMIZER}."):
                tensor.copy_(state[name])
        for parameter in (*self._weights, *self.criterion.parameters()):
            parameter.grad = None
        self.objectives.zero_()
        self.gradient_norms.zero_()

    def _whole_objective(self) -> dict[str, Tensor]:
        """Nothing unless it is convex, and is what this training minimises."""
        specification, examples = self.specification, self.source.passes()[0]
        is_other = specification.options.balance != "none" or specification.optimizer.name == "adamw"
        if is_other or convexity.obstacle(self.model, self.criterion):
            return {}
        inputs = (self.prepared(x.float()) for x in self.source.training_inputs(self.chunk_rows))
        labels = examples.labels[self.source.training_rows]
        decay = specification.optimizer.parameters.get("weight_decay", 0.0)
        return {OBJECTIVE.name: convexity.objective(self.model, self.criterion, self.loss, inputs, labels, decay)}

    def _backward(self, sample: Tensor) -> Tensor:
        if self._direct is not None:
            return self._direct.backward(self.batch(sample))
        objective = self.objective(sample)
        objective.backward()
        return objective.detach()

    def _direct_step(self) -> mlp.Direct:
        is_plain = is_cross_entropy(self.specification) and "outputs" not in self.extras.of_a_batch
        return mlp.Direct(self.model, self._loss_gradient, None if is_plain else self.loss, self.extras, self.paths)

    def _autocast(self) -> contextlib.AbstractContextManager[object]:
        if self.specification.precision != "bf16":
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)  # a graph cannot hold the cache
