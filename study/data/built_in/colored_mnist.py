"""Colored MNIST (Arjovsky et al., 2019): the colour predicts the label better than the digit does, until the test."""

import numpy as np

from study.core.splits import GROUPS, ROWS, TEST, TRAIN, VAL
from study.data.examples import Array, Examples, Split

_LABEL_FLIPS = 0.25
_TRAINING_COLOUR_FLIPS, _TEST_COLOUR_FLIPS = (0.2, 0.1), (0.9,)  # one for each group


def splits(mnist: Examples, seed: int) -> dict[str, Split[Array]]:
    """Five sixths of MNIST's training images train, and the last sixth is the test split.

    The paper has no validation split. Ours is MNIST's test images, coloured as in training.
    """
    generator, images = np.random.RandomState(seed % 2**32), mnist.splits[TRAIN]
    cut = len(images) * 5 // 6
    return {
        TRAIN: _coloured(images, generator.permutation(cut), _TRAINING_COLOUR_FLIPS, generator),
        TEST: _coloured(images, np.arange(cut, len(images)), _TEST_COLOUR_FLIPS, generator),
        VAL: _coloured(mnist.splits[TEST], np.arange(len(mnist.splits[TEST])), _TRAINING_COLOUR_FLIPS, generator),
    }


def _coloured(
    images: Split[Array], rows: Array, colour_flips: tuple[float, ...], generator: np.random.RandomState
) -> Split[Array]:
    digits, size = images.take(rows), len(rows)
    groups = np.arange(size) % len(colour_flips)
    labels = (digits.y < 5) ^ (generator.rand(size) < _LABEL_FLIPS)
    colours = labels ^ (generator.rand(size) < np.array(colour_flips)[groups])
    grey = digits.x[:, 0, ::2, ::2].astype(np.float32) / 255
    x = np.zeros((size, 2, *grey.shape[1:]), np.float32)
    x[np.arange(size), colours.astype(int)] = grey
    names = np.array([f"colour wrong in {share:.0%}" for share in colour_flips])
    return Split(x, labels.astype(np.int64), {GROUPS: names[groups], ROWS: rows})
