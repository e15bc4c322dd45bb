"""Gives a criterion the extras that it names, such as each example's group.

A specification lists them in `options.extras`, so that a stored training gets what it got then.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from criteria import Criterion
from criteria.extras import OF_A_BATCH, OF_THE_DATA
from criteria.families.groups import OverGroups
from criteria.families.moments import Mean
from criteria.families.threshold import ThresholdCriterion
from study.core.columns import LEARNED
from study.core.history import THRESHOLD_TARGET
from study.core.metrics import mean_by
from study.core.specification import Specification
from study.core.splits import GROUPS, TRAIN
from study.data.batches import Batch, BatchSource
from study.learners import components

_TARGET_EXAMPLES = 10_000  # enough to say whether a threshold has arrived, and quick to sort


class Extras:
    """One training's. `epoch` is a tensor, because a CUDA graph would freeze a Python number.

    Under `over: groups`, a caller that knows the number of groups in the next batch may put it in `group_count`.
    """

    def __init__(self, specification: Specification, source: BatchSource, classes: int) -> None:
        self._specification, self._classes = specification, classes
        self._named = specification.options.extras
        self._is_own = specification.criterion.name in specification.plugins
        self._over_groups = specification.options.over == GROUPS
        self.of_a_batch = [n for n in OF_A_BATCH if n in self._named or (n == GROUPS and self._over_groups)]
        self.epoch = torch.ones((), dtype=torch.int64, device=source.device)
        self.group_count: int | None = None
        self._examples, self._rows = source.passes()[0], source.training_rows
        self._groups = cast(Tensor, source.training_groups(self._examples))  # unused if there are none
        if "indices" in self._named:
            self.positions  # noqa: B018 (a CUDA graph could not record their making)
        if self._over_groups:
            present, places = self._groups[self._rows].unique(return_inverse=True)
            self._present, self._places = len(present), places
            if self._examples.splits[TRAIN] is None:  # the training split's losses are then in the data's order
                self._places = places[self._rows.argsort()]

    @cached_property
    def positions(self) -> Tensor:
        """From a batch's own indices, which count the validation examples too, to those among the training examples."""
        positions = self._rows.new_zeros(len(self._examples.labels))
        positions[self._rows.sort().values] = torch.arange(len(self._rows), device=self._rows.device)
        return positions

    def criterion(self) -> Criterion:
        specification = self._specification
        supplied = {name: self._of_the_data(name) for name in OF_THE_DATA if name in self._named}
        built = components.criterion(specification.criterion, specification.plugins, **supplied)
        if built.is_mean and not self._is_own:
            built = Mean()  # it shares its training with the mean, so it must not need more than the losses
        if self._over_groups:
            return OverGroups(built, self._of_the_data("num_groups"), takes_epoch="epoch" in self._named)
        return built

    def of(self, batch: Batch, outputs: Tensor | None = None) -> Mapping[str, Any]:
        """The arguments of the criterion's `forward` after the losses."""
        if not self.of_a_batch:
            return {}
        found: dict[str, Any] = {**batch.extras, "labels": batch.labels, "outputs": outputs, "epoch": self.epoch}
        if "indices" in self.of_a_batch:
            found["indices"] = self.positions[batch.indices]
        given = {name: found[name] for name in self.of_a_batch}
        if self._is_own:  # after `epoch -= 1` or `labels *= 2`, the rest of the training must still have the true ones
            given = {name: value if name == "outputs" else value.clone() for name, value in given.items()}
        return given if self.group_count is None else given | {"count": self.group_count}

    def group_counts(self, samples: Sequence[Tensor]) -> list[int]:
        """The number of groups in each sample's batch, with one wait for the device."""
        rows = torch.cat([sample.reshape(len(sample), -1)[:, 0] for sample in samples])
        groups = self._groups[rows].cpu()
        return [len(batch.unique()) for batch in groups.split([len(sample) for sample in samples])]

    def learned_by(self, criterion: Criterion, training_losses: Tensor) -> dict[str, Tensor]:
        """The criterion's single parameters as metrics, and where a learned threshold belongs on these losses."""
        named = criterion.criterion if isinstance(criterion, OverGroups) else criterion
        single = ((name, parameter) for name, parameter in named.named_parameters() if parameter.numel() == 1)
        found = {LEARNED + name: parameter.double().reshape(()) for name, parameter in single}
        if isinstance(named, ThresholdCriterion) and LEARNED + "theta" in found:
            seen = mean_by(training_losses, self._places, self._present)[1] if self._over_groups else training_losses
            found[THRESHOLD_TARGET] = named.best_threshold(seen[:: math.ceil(len(seen) / _TARGET_EXAMPLES)])
        return found

    def _of_the_data(self, name: str) -> Any:
        """The sizes count this seed's training split."""
        if name == "num_examples":
            return len(self._rows)
        if name == "class_sizes":
            return self._examples.labels[self._rows].cpu().bincount(minlength=self._classes)
        groups = self._groups
        count = int(groups.max()) + 1
        return count if name == "num_groups" else groups[self._rows].cpu().bincount(minlength=count)
