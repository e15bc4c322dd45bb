"""SVHN's cropped digits, from its two MATLAB files. The "extra" file is not used."""

from pathlib import Path

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data.checks import to_examples
from study.data.examples import Array, Examples, Split

_FILES = {TRAIN: "train_32x32.mat", TEST: "test_32x32.mat"}


def present(folder: Path) -> bool:
    """Whether either file is there."""
    return any((folder / name).is_file() for name in _FILES.values())


def read(folder: Path) -> Examples:
    splits = {}
    for split, name in _FILES.items():
        if not (folder / name).is_file():
            raise InputError(f"{folder} lacks {name}: add it, or give an empty folder to download into")
        splits[split] = _read(folder / name)
    return to_examples(splits, folder)


def _read(path: Path) -> Split[Array]:
    from scipy.io import loadmat

    try:
        stored = loadmat(path, variable_names=["X", "y"])
        # The examples are the last dimension, and the digit 0 has the label 10.
        return Split(stored["X"].transpose(3, 2, 0, 1), stored["y"].ravel() % 10)
    except Exception as error:  # damage makes loadmat raise almost anything
        raise InputError(f"{path} is cut off or damaged ({error}): replace it with a whole copy") from None
