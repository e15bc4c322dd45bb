"""What each seed does to the training examples: it splits them, and may leave some out or mislabel some.

Stored results depend on these exact random draws. Test splits and further ones are never touched.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from study.core.splits import UNITS
from study.data import partition
from study.data.examples import TIMES, Array, ties_of

_NOISE_STREAM = 0x6E6F6973  # differs from the streams of the batch order, which are numbered by epoch


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The keys of a specification's `data.treatment`. They apply in this order."""

    validation: float = 0.2  # the share to validate on, which is 0 where the data has a validation split
    subset: int | None = None
    imbalance: float = 1.0
    imbalance_profile: str = "long_tailed"
    label_noise: float = 0.0
    clean_validation: bool = False

    def to_train(self, examples: int) -> int:
        """How many of so many examples are left to train on."""
        return int(examples * (1 - Fraction(str(self.validation))))  # exact, as in floats 10 * (1 - 0.9) is below 1

    def rows(
        self, labels: Array, classes: int, seed: int, extras: Mapping[str, Array] | None = None
    ) -> tuple[Array, Array]:
        """The rows to train on, and those to validate on. `extras` may say which rows belong together."""
        order, generator = np.arange(len(labels)), np.random.default_rng(seed)
        generator.shuffle(order)
        ties = ties_of(extras or {}) if self.validation else {}
        if TIMES in ties:
            earlier, later = partition.latest(ties[TIMES], ties.get(UNITS), self.validation)
            train, validation = order[earlier[order]], order[later[order]]
        elif UNITS in ties:
            strata, shuffled = labels if labels.ndim == 1 else None, generator.permutation(ties[UNITS].max() + 1)
            taken = partition.in_units(ties[UNITS], strata, self.validation, shuffled)[order]
            train, validation = order[~taken], order[taken]
        else:
            train, validation = np.split(order, [self.to_train(len(order))])
        if self.subset is not None:
            # Take the first rows of each, so that a seed's smaller subsets lie within its larger ones.
            train = train[: self.to_train(self.subset)]
            validation = validation[: self.subset - len(train)]
        if self.imbalance != 1:
            train = self._imbalanced(train, labels, classes)
            validation = validation if self.clean_validation else self._imbalanced(validation, labels, classes)
        return train, validation

    def labels(self, labels: Array, classes: int, seed: int, train: Array, validation: Array) -> Array:
        """A copy in which exactly the stated share of each split's rows has another class, chosen uniformly."""
        splits = (train,) if self.clean_validation else (train, validation)
        return self._noisy(labels, classes, np.random.default_rng([seed, _NOISE_STREAM, 0, 1]), splits)

    def given_validation(self, labels: Array, classes: int, seed: int) -> tuple[Array, Array]:
        """The rows of a given validation split that are kept, and their labels. No draw is shared with `train`."""
        generator = np.random.default_rng([seed, _NOISE_STREAM, 0, 2])
        rows = np.sort(self._imbalanced(generator.permutation(len(labels)), labels, classes))
        return rows, self._noisy(labels, classes, generator, [rows])[rows]

    @property
    def changes_validation(self) -> bool:
        return not self.clean_validation and (self.imbalance != 1 or self.label_noise > 0)

    def _noisy(self, labels: Array, classes: int, generator: np.random.Generator, splits: Sequence[Array]) -> Array:
        # Drawn for every row, so that the wrong labels of a lower noise level are kept at a higher one.
        ranks, shifts = generator.random(len(labels)), generator.integers(1, classes, len(labels))
        noisy = labels.copy()
        for rows in splits:
            wrong = rows[np.argsort(ranks[rows], kind="stable")[: round(self.label_noise * len(rows))]]
            noisy[wrong] = (labels[wrong] + shifts[wrong]) % classes
        return noisy

    def _imbalanced(self, rows: Array, labels: Array, classes: int) -> Array:
        """Each class keeps its first rows, which are shuffled already, and at least one."""
        position = np.arange(classes)
        rarity = position >= (classes + 1) // 2 if self.imbalance_profile == "step" else position / (classes - 1)
        kept, of_rows = np.zeros(len(rows), dtype=bool), labels[rows]
        for label, share in enumerate(self.imbalance ** -rarity.astype(float)):
            members = np.flatnonzero(of_rows == label)
            kept[members[: max(1, round(share * len(members)))]] = True
        return rows[kept]
