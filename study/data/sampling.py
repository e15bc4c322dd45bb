"""What all batch sources share: one seed's division of the data, and the order of its examples in each epoch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from study.core.errors import InputError
from study.core.specification import VALIDATION, Options, Specification
from study.core.splits import GROUPS, ROWS, TRAIN, UNITS, VAL, is_by_column
from study.data import partition
from study.data.batches import Batch, Inputs, Pass
from study.data.conditions import Conditions
from study.data.examples import TIMES, Array, Split

_NOT_IN_BATCHES = (ROWS, UNITS, TIMES)
_HALVES_STREAM = 0x68616C66  # of random numbers. It differs from the epochs' streams


@dataclass(frozen=True)
class Augmentation:
    """A random crop of the image's own size after `crop` pixels of zero padding, and a mirror image half the time."""

    crop: int
    flip: bool

    @classmethod
    def of(cls, options: Options, input_shape: tuple[int, ...]) -> Self | None:
        crop, flip = options.crop, options.flip
        if not crop and not flip:
            return None
        if len(input_shape) != 3:
            raise InputError(
                f"crop and flip are for images of shape (channels, height, width), and an example here has shape "
                f"{input_shape}: remove them, or reshape the data"
            )
        if crop >= min(input_shape[1:]):
            raise InputError(
                f"crop: {crop} can shift an image of {input_shape[1]}×{input_shape[2]} out of sight: it is the padding "
                "in pixels, such as 4, and not the size of the crop"
            )
        return cls(crop, flip)

    def draw(self, generator: np.random.Generator, examples: int) -> NDArray[np.int64]:
        """For each example the top and the left of its crop, and whether to flip it."""
        return generator.integers(0, [2 * self.crop + 1, 2 * self.crop + 1, 1 + self.flip], (examples, 3))

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        _, channels, height, width = images.shape
        top, left, flipped = draws.unsqueeze(2).unbind(1)
        down, across = torch.arange(height, device=images.device), torch.arange(width, device=images.device)
        rows, columns = top + down, left + torch.where(flipped == 1, width - 1 - across, across)
        places = (rows.unsqueeze(2) * (width + 2 * self.crop) + columns.unsqueeze(1)).flatten(1).unsqueeze(1)
        padded = functional.pad(images, [self.crop] * 4).flatten(2)
        return padded.gather(2, places.expand(-1, channels, -1)).view(images.shape)


class Sampler(ABC):
    """It divides the data's `train` for the seed, unless it has a `val`, and applies the conditions.

    The training and validation examples stay in one pool, in their original order, and each is a list of its rows.
    A sample has each example's row, and after it the random draws for crop and flip, if there are any.
    """

    def __init__(self, splits: Mapping[str, Split[Any]], outputs: int, specification: Specification, seed: int) -> None:
        splits = {name: _with_rows(split) for name, split in splits.items()}
        pool, conditions = splits[TRAIN], Conditions(**specification.data.treatment)
        self.device: torch.device = pool.y.device
        self.input_shape: tuple[int, ...] = tuple(pool.x.shape[1:])
        self.keeps_types = False
        self.cache: dict[Any, Any] = {}
        self._seed = seed
        self._augmentation = Augmentation.of(specification.options, self.input_shape)
        self._others = {name: split for name, split in splits.items() if name != TRAIN}

        if (given := splits.get(VAL)) is not None:
            conditions = replace(conditions, validation=0)
            if conditions.changes_validation:
                kept, noisy = map(self._placed, conditions.given_validation(given.y.cpu().numpy(), outputs, seed))
                self._others[VAL] = replace(given.take(kept) if len(kept) < len(given) else given, y=noisy)
        labels = pool.y.cpu().numpy()
        ties = {name: values.cpu().numpy() for name, values in pool.extras.items() if name in (UNITS, TIMES)}
        train, validation = conditions.rows(labels, outputs, seed, ties)
        if conditions.label_noise:
            pool = replace(pool, y=self._placed(conditions.labels(labels, outputs, seed, train, validation)))
        rows = self._placed(np.concatenate([train, validation]))
        if len(rows) < len(pool):  # a copy, so that evaluation spends no time on the rows that are left out
            pool, rows = pool.take(rows), torch.arange(len(rows), device=self.device)
        self._pool, self._train, self._validation = pool, rows[: len(train)], rows[len(train) :]
        self.training_rows = self._train
        self._batch_extras = {k: v for k, v in pool.extras.items() if k not in _NOT_IN_BATCHES and not is_by_column(k)}
        if GROUPS in pool.extras:
            self._batch_extras[GROUPS] = _one_each(pool.extras[GROUPS])
        self._lent: Tensor | None = None
        self._selecting: Tensor | None = None
        if VALIDATION in specification.options.uses:
            self._lent, self._selecting = self._halves()

        self.training_size = len(train)
        self._batch_size = size if isinstance(size := specification.batch_size, int) else len(train)
        self._chances = None
        if (balance := specification.options.balance) != "none":
            members = (pool.y if balance == "classes" else self._batch_extras[GROUPS])[self._train].cpu().numpy()
            weights = 1 / np.bincount(members)[members]
            self._chances = weights / weights.sum()
        whole, rest = divmod(len(train), self._batch_size)
        self.steps = whole + (rest > 1)  # a last batch of one is skipped, as batch normalisation needs two

    def samples(self, epoch: int, weights: Tensor | None = None) -> list[Tensor]:
        return list(self._table(epoch, weights).split(self._batch_size))[: self.steps]

    def passes(self) -> list[Pass]:
        # Training and validation share one pass, so that no input has to be gathered.
        own = self._validation if self._selecting is None else self._selecting
        shared = self._pass(self._pool, {TRAIN: None} if VAL in self._others else {TRAIN: self._train, VAL: own})
        others = self._others.items()
        return [
            shared,
            *(self._pass(split, {name: self._selecting if name == VAL else None}) for name, split in others),
        ]

    def training_groups(self, examples: Pass) -> Tensor | None:
        return _one_each(examples.extras[GROUPS]) if GROUPS in examples.extras else None

    def lent_validation(self) -> Pass:
        assert self._lent is not None
        return self._pass(self._others.get(VAL, self._pool), {VAL: self._lent})

    def _halves(self) -> tuple[Tensor, Tensor]:
        """The validation rows to learn from, and those to select on. Each gets half of each group, in whole units."""
        split = self._others.get(VAL, self._pool)
        rows = torch.arange(len(split), device=self.device) if VAL in self._others else self._validation
        strata = _one_each(split.extras[GROUPS]) if GROUPS in split.extras else split.y
        units = split.extras[UNITS][rows].unique(return_inverse=True)[1] if UNITS in split.extras else rows.argsort()
        if (count := int(units.max()) + 1) < 2:
            raise InputError("the validation split is too small to learn from one half and select on the other")
        order = np.random.default_rng([self._seed, _HALVES_STREAM]).permutation(count)
        known = None if strata.is_floating_point() else strata[rows].cpu().numpy()
        is_lent = self._placed(partition.in_units(units.cpu().numpy(), known, 0.5, order))
        return rows[is_lent], rows[~is_lent]

    def _table(self, epoch: int, weights: Tensor | None = None) -> Tensor:
        """The epoch's samples, end to end."""
        generator, size, chances = np.random.default_rng([self._seed, epoch]), self.training_size, self._chances
        if weights is not None:
            given = torch.as_tensor(weights).detach().double().cpu().numpy()
            if given.shape != (size,) or not (np.isfinite(given).all() and given.min() >= 0 < given.max()):
                raise ValueError(f"give each of the {size} training examples a weight from 0, and some one above 0")
            given = given[self._train.argsort().argsort().cpu().numpy()] * (1 if chances is None else chances)
            chances = given / given.sum()
        order = generator.permutation(size) if chances is None else generator.choice(size, size, p=chances)
        table = self._train[self._placed(order)]
        if self._augmentation is not None:
            draws = self._augmentation.draw(np.random.default_rng([self._seed, epoch, 2]), self.training_size)
            table = torch.column_stack([table, self._placed(draws)])
        return table

    def _batch(self, inputs: Inputs, rows: Tensor, sample: Tensor) -> Batch:
        if self._augmentation is not None:
            inputs = self._augmentation.apply(inputs, sample[:, 1:4])
        extras = {name: values.index_select(0, rows) for name, values in self._batch_extras.items()}
        return Batch(inputs if self.keeps_types else inputs.float(), self._pool.y.index_select(0, rows), rows, extras)

    def _pass(self, examples: Split[Any], splits: Mapping[str, Tensor | None]) -> Pass:
        return Pass(self._chunks(examples.x), examples.y, examples.extras, splits)

    @abstractmethod
    def _chunks(self, x: Any) -> Callable[[int], Iterable[Inputs]]: ...

    def _placed(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _one_each(groups: Tensor) -> Tensor:
    return groups if groups.ndim == 1 else groups.unique(dim=0, return_inverse=True)[1]


def _with_rows(split: Split[Any]) -> Split[Any]:
    """A split that does not say where its examples came from is a whole file or array."""
    if ROWS in split.extras:
        return split
    return replace(split, extras={**split.extras, ROWS: torch.arange(len(split), device=split.y.device)})
