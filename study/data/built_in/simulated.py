"""Data that is drawn anew for each seed."""

import numpy as np

from study.core.splits import GROUPS, TEST, TRAIN, VAL
from study.data.examples import Array, Split

_SCALES = (0.1, 1.5, 2.0)
_DIMENSIONS = 5


def two_gaussians(seed: int, flipped: float) -> dict[str, Split[Array]]:
    """Two equal classes around (0, 0) and (1, 1), as in Holland's code. The share `flipped` is mislabelled."""
    generator, found = np.random.RandomState(seed % 2**32), {}
    for name, size in ((TRAIN, 100), (VAL, 100), (TEST, 20_000)):
        classes, places = np.divmod(np.arange(size), size // 2)
        x = classes[:, None] + generator.normal(0, 0.1**0.5, (size, 2))
        found[name] = Split(x, classes ^ (places < int(flipped * size / 2)))
    return found


def linear_invariance(seed: int, is_oracle: bool) -> dict[str, Split[Array]]:
    """Example 1 of Aubin et al. (2021), with 2,000 training examples in each environment in place of 10,000.

    x causes the label, and z is an effect of it. In the test z is shuffled, and for the oracle in every split.
    """
    generator, found = np.random.RandomState(seed % 2**32), {}
    to_hidden, to_effect = generator.normal(size=(2, _DIMENSIONS, _DIMENSIONS)) / _DIMENSIONS
    for name, size in ((TRAIN, 2000), (VAL, 2000), (TEST, 10_000)):
        scales = np.array(_SCALES)[:, None, None]
        x, noise, z = generator.normal(size=(3, len(_SCALES), size, _DIMENSIONS))
        hidden = (x := x * scales) @ to_hidden + noise * scales
        z, order = hidden @ to_effect + z, generator.permutation(size)
        inputs = np.concatenate([x, z[:, order] if name == TEST or is_oracle else z], 2).reshape(-1, 2 * _DIMENSIONS)
        found[name] = Split(inputs, hidden.sum(2).reshape(-1, 1), {GROUPS: np.repeat(_SCALES, size)})
    return found
