"""Whatever learns, as the epoch loop, the store and the measuring see it."""

import logging
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from study.core.by_group import is_group
from study.core.history import THRESHOLD_TARGET
from study.core.metrics import NORM
from study.core.plan import Goal
from study.core.specification import Specification
from study.core.splits import TRAIN
from study.data.batches import Batch, BatchSource, Inputs, Pass
from study.data.resident import Resident
from study.learners import evaluation, losses, normalization
from study.measuring import scorer

MUST_BE_FINITE = " must be finite"  # one of `own_numbers` that is no metric. No column can have this name
Metrics = dict[str, float | None]
log = logging.getLogger(__name__)


class Scores(NamedTuple):
    """What follows from a learner's outputs, on the device."""

    by_column: dict[str, Tensor]
    by_group: dict[str, Tensor]
    training_losses: Tensor


class Learner(ABC):
    """A subclass defines `setup`, `learn`, `predict`, `state` and `load`. This class measures it.

    The global random generators are seeded before `setup`, and from the seed and the epoch's number before each epoch.
    So `state` is all that a checkpoint needs. Use a learner inside `machine.configured`.

    Attributes:
        source: This seed's examples. `batch` fetches one of an epoch's `source.samples`.
        num_outputs: The number of classes, or in regression that of the quantities.
        scale: Under `normalize_labels`, outputs are in standard units, and this takes them to the labels' own.
        paths: Its fast paths. They are given to repeat an earlier attempt's arithmetic.
        evaluated: The latest evaluation's outputs, for each of `source.passes()`.
        is_fitted_once: Whether it learns in `fit` alone, so that every epoch has the same outputs.
    """

    is_fitted_once = False

    def __init__(
        self,
        specification: Specification,
        seed: int,
        data: Resident,
        goal: Goal,
        paths: Sequence[str] | None = None,
        parameters: Mapping[str, Any] = {},
    ) -> None:
        self.specification, self.seed, self.goal, self.epoch = specification, seed, goal, 0
        self.device, self.num_outputs = data.device, data.outputs
        self.source: BatchSource = data.source(specification, seed)
        self.normalization = normalization.fitted(specification.options.normalize, self.source)
        self.scale = normalization.fitted_to_labels(specification.options.normalize_labels, self.source)
        loss = losses.build(specification)
        self.loss = loss if self.scale is None else self.scale.in_standard_units(loss)
        self.by_example = scorer.ByExample(self.loss, data.outputs, self.scale)
        self._scorer = scorer.Scorer(goal.columns.values(), data.device)
        self.evaluated: list[Tensor] = []
        self._seed_generators(seed)
        self.paths: tuple[str, ...] = ()
        self.setup(**parameters)
        self.take_paths(paths, data.is_streamed)

    @abstractmethod
    def setup(self) -> None:
        """Builds what is learned. A subclass's further arguments are its keys in the study file."""

    @abstractmethod
    def learn(self) -> None:
        """Trains the epoch `self.epoch`, which counts from 1."""

    @abstractmethod
    def predict(self, inputs: Inputs) -> Tensor:
        """A row of `num_outputs` scores for each example."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """All that it has learned, and all that it needs to go on."""

    @abstractmethod
    def load(self, state: Mapping[str, Tensor]) -> None:
        """Takes over a `state`, or the `weights` alone if it is only to predict."""

    def start_from(self, parent: "Learner") -> None:
        """Called once, before epoch 0. What it needs of its trained parent later on belongs in its `state`."""
        raise NotImplementedError(f"{type(self).__name__} takes no parent: define start_from, or remove after")

    def fit(self) -> None:  # noqa: B027 (most learn in epochs alone)
        """Called once for a new training, before epoch 0 is evaluated."""

    def take_paths(self, paths: Sequence[str] | None, is_streamed: bool) -> None:  # noqa: B027 (most have none)
        """Sets `self.paths`. None leaves the choice to the learner."""

    def weights(self) -> dict[str, Tensor]:
        """The part of the state that decides the outputs."""
        return self.state()

    def own_numbers(self, scores: Scores) -> dict[str, Tensor]:
        """The metrics that outputs cannot give, such as the norm, as float64 scalars."""
        return {}

    def is_finite(self) -> bool:
        """The check for divergence in an epoch that is not evaluated."""
        return all(tensor.isfinite().all() for tensor in self.state().values())

    def train_epoch(self) -> None:
        self.begin_epoch()
        self.learn()

    def begin_epoch(self) -> None:
        self.epoch += 1
        self.reseed()

    def restore(self, state: Mapping[str, Tensor], epoch: int) -> None:
        self.load(state)
        self.epoch = epoch

    def reseed(self) -> None:
        """Seeds the global generators as at the start of the current epoch."""
        self._seed_generators(int(np.random.SeedSequence([self.seed, self.epoch, 1]).generate_state(1)[0]))

    def drop_path(self, path: str, reason: str) -> None:
        names = f"{self.specification.model.name} under {self.specification.criterion.name}"
        log.warning("%s trains without the fast path '%s', and so more slowly: %s", names, path, reason)
        self.paths = tuple(kept for kept in self.paths if kept != path)

    def batch(self, sample: Tensor) -> Batch:
        batch = self.source.fetch(sample)
        return batch._replace(inputs=self.prepared(batch.inputs))

    def prepared(self, x: Inputs) -> Inputs:
        """From raw inputs to those that it learns from and predicts on."""
        return x if self.normalization is None else self.normalization(x)

    @property
    def chunk_rows(self) -> int:
        """How many examples are evaluated at once."""
        return evaluation.chunk_rows(self.source.input_shape, self.device, convolutional=False)

    def predictor(self) -> evaluation.Forward:
        """`predict`, or a faster function that holds until the next step."""
        return self.predict

    @torch.no_grad()
    def outputs(self, *chunks: Callable[[int], Iterable[Tensor]]) -> list[Tensor]:
        """For each `Pass.chunks`."""
        forward, rows, keeps_types = self.predictor(), self.chunk_rows, self.source.keeps_types
        return [evaluation.outputs(lambda x: forward(self.prepared(x)), each(rows), keeps_types) for each in chunks]

    @torch.no_grad()
    def evaluate(self) -> Metrics | None:
        """The metrics by column, or None if it has diverged. This is an epoch's only wait for the device."""
        passes = self.source.passes()
        if not (self.is_fitted_once and self.evaluated):
            self.evaluated = []  # frees their memory first
            self.evaluated = self.outputs(*(each.chunks for each in passes))
        scores = self.scores(passes, self.evaluated)
        measured = scores.by_column | self.own_numbers(scores) | scores.by_group
        return self.metrics(dict(zip(measured, torch.stack(list(measured.values())).tolist(), strict=True)))

    def scores(self, passes: Sequence[Pass], outputs: Sequence[Tensor]) -> Scores:
        by_split = self.by_example.results(passes, outputs, self._scorer.inputs)
        by_group = scorer.group_scores(by_split, self.goal, self.epoch)
        return Scores(self._scorer.score(by_split), by_group, by_split[TRAIN]["losses"].double())

    def metrics(self, measured: dict[str, float]) -> Metrics | None:
        """From an evaluation's numbers to what `evaluate` returns."""
        hidden, by_group = measured.pop(MUST_BE_FINITE, 0.0), list(filter(is_group, measured))
        # A risk may overflow where the losses do not. That is a gap in its curve, and not a divergence.
        optional = {name: measured.pop(name, math.nan) for name in (*self.goal.optional_columns, *by_group)}
        if THRESHOLD_TARGET in measured:
            optional[THRESHOLD_TARGET] = measured.pop(THRESHOLD_TARGET)
        if not all(map(math.isfinite, [hidden, *measured.values()])):
            return None
        found: Metrics = measured | {name: scorer.finite(value) for name, value in optional.items()}
        return found if NORM.name in found else found | {NORM.name: None}

    @torch.no_grad()
    def results(self, without: str | None = None) -> dict[str, scorer.Inputs]:
        """The latest evaluation's results on each example, by split. One split may be left out, to save time."""
        passes = [
            each._replace(splits={name: rows for name, rows in each.splits.items() if name != without})
            for each in self.source.passes()
        ]
        return self.by_example.results(passes, [each.contiguous() for each in self.evaluated])

    def _seed_generators(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.specification.plugins:  # a user's code may draw from these too, as mixup often does
            random.seed(seed)
            np.random.seed(seed % 2**32)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
