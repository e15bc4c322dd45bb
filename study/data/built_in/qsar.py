"""The drug discovery regression of Olier et al. (2018), as the paper on tilted ERM (Li et al., 2021) splits it."""

from pathlib import Path

import numpy as np

from study.core.errors import InputError
from study.core.splits import ROWS, TEST, TRAIN, VAL
from study.data.built_in import downloads
from study.data.examples import Array, Split

_FILE = "qsar.mat"
_URL = f"https://raw.githubusercontent.com/litian96/TERM/c4941bdea707b0f817cceea3a40fe146749c6402/robust_regression/data/{_FILE}"
_MD5 = "3851d354edc36064c05a0d2a7eb89e47"
_OUTLIER_MEAN, _OUTLIER_DEVIATION = 5, 5


def splits(root: Path | None, seed: int, outliers: float) -> dict[str, Split[Array]]:
    """Cut 80/10/10. The share `outliers` of the training and validation labels is redrawn. Test labels stay clean."""
    x, y = _read(root or downloads.default_root())
    generator = np.random.RandomState(seed % 2**32)
    parts = np.split(generator.permutation(len(x)), [int(0.8 * len(x)), int(0.9 * len(x))])
    whole = Split(x, y, {ROWS: np.arange(len(x))})
    found = {name: whole.take(rows) for name, rows in zip((TRAIN, VAL, TEST), parts, strict=True)}
    for labels in (found[TRAIN].y, found[VAL].y):
        count = int(outliers * len(labels))
        labels[:count] = generator.normal(_OUTLIER_MEAN, _OUTLIER_DEVIATION, (count, 1))
    return found


def _read(root: Path) -> tuple[Array, Array]:
    from scipy.io import loadmat, matlab

    if not (path := root if root.is_file() else root / _FILE).is_file():
        downloads.fetch("qsar", root, _FILE, lambda folder: downloads.file(_URL, folder / _FILE, _MD5))
    try:
        arrays = loadmat(path)
        return np.vstack([arrays["X_train"], arrays["X_test"]]), np.vstack([arrays["y_train"], arrays["y_test"]])
    except (OSError, ValueError, KeyError, matlab.MatReadError) as error:
        raise InputError(f"{path} is cut off, or is another file ({error!r}): replace it with {_URL}") from None
