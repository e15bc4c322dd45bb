"""What each seed does to the training examples: it splits them, and may leave some out or mislabel some.

Stored results depend on these exact random draws. The other splits are never touched.
"""

from dataclasses import dataclass

import numpy as np

from study.data.examples import Array

_NOISE_STREAM = 0x6E6F6973  # differs from the streams of the batch order, which are numbered by epoch


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The keys of a specification's `data.treatment`. They apply in this order."""

    subset: int | None = None
    imbalance: float = 1.0
    imbalance_profile: str = "long_tailed"
    label_noise: float = 0.0
    clean_validation: bool = False

    def rows(self, labels: Array, classes: int, seed: int) -> tuple[Array, Array]:
        """The rows to train on, and those to validate on."""
        order = np.arange(len(labels))
        np.random.default_rng(seed).shuffle(order)
        train, validation = np.split(order, [len(order) * 4 // 5])
        if self.subset is not None:
            # Take the first rows of each, so that a seed's smaller subsets lie within its larger ones.
            train = train[: self.subset * 4 // 5]
            validation = validation[: self.subset - len(train)]
        if self.imbalance != 1:
            train = self._imbalanced(train, labels, classes)
            validation = validation if self.clean_validation else self._imbalanced(validation, labels, classes)
        return train, validation

    def labels(self, labels: Array, classes: int, seed: int, train: Array, validation: Array) -> Array:
        """A copy in which exactly the stated share of each split's rows has another class, chosen uniformly."""
        generator = np.random.default_rng([seed, _NOISE_STREAM, 0, 1])
        # Drawn for every row, so that the wrong labels of a lower noise level are kept at a higher one.
        ranks, shifts = generator.random(len(labels)), generator.integers(1, classes, len(labels))
        noisy = labels.copy()
        for rows in (train,) if self.clean_validation else (train, validation):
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
