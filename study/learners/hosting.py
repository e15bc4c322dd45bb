"""The learner that runs an `Algorithm`. It gives it the model, examples and criterion, and saves what it holds."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from study.core.errors import InputError
from study.core.specification import EPOCHS, FIRST, VALIDATION
from study.core.splits import GROUPS, TRAIN, VAL
from study.data import batches
from study.data.batches import Inputs, each_tensor
from study.learners import algorithms, components, evaluation, machine
from study.learners.algorithm import Algorithm, defines
from study.learners.algorithms.batchwise import Plain
from study.learners.fast.paths import choose
from study.learners.gradient import GradientLearner
from study.learners.held import OPTIMIZER
from study.learners.learner import Learner
from study.learners.optimizers import Tensors
from study.learners.stepping import Average, Stepper
from study.plugins import resolve

_AVERAGE = f"{OPTIMIZER}.average.held."  # before the names of its tensors in the state


class AlgorithmLearner(GradientLearner):
    """It has no fast paths. A check may set `most_batches`, to cut each epoch short."""

    algorithm: Algorithm
    _stepper: Stepper
    most_batches: int | None = None

    def take_paths(self, paths: Sequence[str] | None, is_streamed: bool) -> None:
        specification, options = self.specification, self.specification.options
        self.paths = choose(specification, self.device) if paths is None else tuple(paths)
        self._network, self._direct = self.model, None
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        named = specification.algorithm
        self._kind: type[Algorithm]
        self._kind, self._arguments = (
            resolve(named, specification.plugins, algorithms.BUILT_IN.__getitem__) if named else (Plain, {})
        )
        self.is_fitted_once = not any(defines(self._kind, name) for name in ("update", "train_epoch"))
        self._average = Average(self.model, *options.average) if options.average else None
        self._first: nn.Module | None = None
        self._is_waiting = specification.parent is not None and FIRST in options.uses
        self._criterion = _Criterion(self)
        if not self._is_waiting:
            self._begin()

    def start_from(self, parent: Learner) -> None:
        weights = components.under("model.", parent.state())
        if self._is_waiting:
            self._begin_with(weights)
        else:
            self.model.load_state_dict(weights, strict=self._frozen is None)
            self._begin()  # again, since `setup` may copy the weights

    def fit(self) -> None:
        if defines(self._kind, "fit"):
            self.reseed()
            self._in_training_mode()
            with machine.own_share_of_cores():
                self.algorithm.fit()

    def begin_epoch(self) -> None:
        Learner.begin_epoch(self)
        self.algorithm.epoch = self.epoch
        self.extras.epoch.fill_(self.epoch)
        self._stepper.begin_epoch(self.epoch, self.goal.epochs, self.criterion._scale(self.epoch))
        self.gradient_norms.zero_()
        self._steps = self._passes = 0

    def learn(self) -> None:
        if self.is_fitted_once:
            return
        self._in_training_mode()
        if self._average is not None:
            self._average.begin_epoch()
        self._has_drawn = False
        with self._autocast():
            self.algorithm.train_epoch()
        if self._average is not None:
            if not self._has_drawn:
                self._average.after_step()
            inputs = (self.batch(sample).inputs for sample in self.source.samples(self.epoch)[: self.most_batches])
            self._average.end_epoch(self.epoch, inputs if self._frozen is None else None)

    def predict(self, inputs: Inputs) -> Tensor:
        return self.predictor()(inputs)

    def predictor(self) -> evaluation.Forward:
        return self.algorithm.eval().predict

    def state(self) -> dict[str, Tensor]:
        average = {} if self._average is None else self._average.state_dict(prefix=_AVERAGE)
        return self._own_tensors() | self.held.tensors() | average

    def weights(self) -> dict[str, Tensor]:
        return self._own_tensors() | self.held.tensors(with_optimizers=False)

    @torch.no_grad()
    def load(self, state: Mapping[str, Tensor]) -> None:
        if self._is_waiting:
            with torch.enable_grad():
                self._begin_with(components.under(f"{FIRST}.", state))
        self._load_into(self._model_tensors(), state)
        self.held.load(state)
        if self._average is not None and (average := components.under(_AVERAGE, state)):
            self._average.load_state_dict(average)

    def restore(self, state: Mapping[str, Tensor], epoch: int) -> None:
        super().restore(state, epoch)
        self.algorithm.epoch = epoch

    # What follows is the algorithm's `Host`.

    def batches(self, weights: Tensor | None) -> Iterator["_Batch"]:
        self._passes += 1
        # Each further pass in one epoch has the order of an epoch that no study reaches.
        for sample in self.source.samples(self.epoch + ((self._passes - 1) << 32), weights)[: self.most_batches]:
            yield _Batch(self.batch(sample), self._criterion)
            if self._average is not None and self.epoch:
                self._average.after_step()
                self._has_drawn = True

    def examples(self, split: str) -> Iterator["_Batch"]:
        if split == VALIDATION:
            self.require(VALIDATION)
        examples = self.source.lent_validation() if split == VALIDATION else self.source.passes()[0]
        is_wanted = torch.zeros(len(examples.labels), dtype=torch.bool, device=self.device)
        is_wanted[slice(None) if (own := examples.splits[VAL if split == VALIDATION else TRAIN]) is None else own] = (
            True
        )
        groups, start = self.source.training_groups(examples), 0
        for chunk in examples.chunks(self.chunk_rows):
            size = len(next(iter(chunk.values())) if isinstance(chunk, Mapping) else chunk)
            places = is_wanted[start : start + size].nonzero()[:, 0]
            rows, start = places + start, start + size
            if len(rows):
                inputs = each_tensor(itemgetter(places), chunk)
                inputs = self.prepared(inputs if self.source.keeps_types else inputs.float())
                extras = {} if groups is None else {GROUPS: groups[rows]}
                yield _Batch(batches.Batch(inputs, examples.labels[rows], rows, extras), self._criterion, split)

    def fact(self, name: str) -> Any:
        if name == "num_examples":
            return self.source.training_size
        self.require(GROUPS if name == "num_groups" else name)
        if name == "num_groups":
            return self._num_groups
        return self.goal.epochs if name == EPOCHS else self._first

    def require(self, name: str) -> None:
        """What it reads decides its identity and what the tables say of it, so that must be known beforehand."""
        if name not in (known := self.specification.options.uses):
            raise InputError(
                f"the algorithm reads {name}, which its code did not show: give its class uses = {[*known, name]}"
            )

    def _begin_with(self, weights: Mapping[str, Tensor]) -> None:
        self._first, self._is_waiting = copy.deepcopy(self.model).eval().requires_grad_(False), False
        self._first.load_state_dict(weights, strict=self._frozen is None)
        self._begin()

    def _begin(self) -> None:
        self._passes = 0
        buffers = [*self.model.buffers(), *self.criterion.buffers()]
        tensors = Tensors(self._weights, list(self.criterion.parameters()), buffers=buffers)
        self._stepper = Stepper(self.specification, tensors, self._count_gradient if self.goal.gradient_norm else None)
        given = {"optimizer": self._stepper.optimizer, "loss": self._criterion.loss, "criterion": self._criterion}
        self.algorithm, self.held = components.algorithm(
            self._kind, self._arguments, self, self.model, self.source.input_shape, self.num_outputs, self.seed, given
        )

    def _own_tensors(self) -> dict[str, Tensor]:
        first = {} if self._first is None else self._first.state_dict()
        first = first if self._frozen is None else self._frozen.left_out_of(first)
        found = self._model_tensors() | {f"{FIRST}.{name}": tensor for name, tensor in first.items()}
        if self.specification.options.predicts:  # a loaded model has no data to take these from
            facts = {"epoch": self.epoch, "num_examples": self.source.training_size, "num_groups": self._num_groups}
            facts |= {EPOCHS: self.goal.epochs} if EPOCHS in self.specification.options.uses else {}
            found |= {f"facts.{name}": torch.tensor(value) for name, value in facts.items()}
        return found

    @property
    def _num_groups(self) -> int:
        groups = self.source.training_groups(self.source.passes()[0])
        return int(groups.max()) + 1 if groups is not None and GROUPS in self.specification.options.uses else 0

    def _in_training_mode(self) -> None:
        self.algorithm.train()
        if self._frozen is not None:
            self._frozen.hold()

    def _count_gradient(self, norm: Tensor) -> None:
        self.gradient_norms.add_(norm)
        self._steps += 1


class _Criterion:
    """A `BatchCriterion`. The current batch is the one whose labels were read last."""

    def __init__(self, learner: AlgorithmLearner) -> None:
        self.learner, self.module = learner, learner.criterion
        self.batch: batches.Batch | None = None
        self._outputs: Tensor | None = None
        self._calls = 0  # of the loss, since the criterion's last

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        self._outputs = outputs.float() if outputs.dtype == torch.bfloat16 else outputs
        self._calls += 1
        return self.learner.loss(self._outputs, labels)

    def __call__(self, losses: Tensor, rows: Tensor | None = None) -> Tensor:
        extras, calls, self._calls = self.learner.extras, self._calls, 0
        if not extras.of_a_batch:
            return self.module(losses)
        if self.module._computes_cross_entropy and calls > 1:
            raise ValueError("this criterion computes a loss of its own, so it would ignore the algorithm's losses")
        given = {} if self.batch is None else dict(extras.of(self.batch, self._outputs))
        for name in given.keys() - {"epoch"}:
            given[name] = given[name] if rows is None else given[name][rows]
            if len(given[name]) != len(losses):
                raise ValueError(
                    f"the criterion needs the {name} of each loss, and got {len(losses)} losses for {len(given[name])} "
                    "examples: give it those of a whole batch, or call self.criterion(losses[rows], rows)"
                )
        return self.module(losses, **given)


class _Batch:
    """An `algorithm.Batch`."""

    def __init__(self, batch: batches.Batch, criterion: _Criterion, split: str = TRAIN) -> None:
        self.inputs, self._batch, self._criterion, self._split = batch.inputs, batch, criterion, split

    @property
    def labels(self) -> Tensor:
        self._criterion.batch = self._batch
        return self._batch.labels

    @property
    def groups(self) -> Tensor:
        if GROUPS not in self._batch.extras:
            cure = (
                f"name them with the dataset's key group, or give an array g_{TRAIN if self._split == TRAIN else VAL}"
            )
            raise InputError(f"its algorithm needs groups, and the {self._split} split has none: {cure}")
        self._criterion.learner.require(GROUPS)
        return self._batch.extras[GROUPS]

    @property
    def indices(self) -> Tensor:
        if self._split != TRAIN:
            raise ValueError("only training examples have indices")
        return self._criterion.learner.extras.positions[self._batch.indices]
