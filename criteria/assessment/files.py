"""Files of per-example losses."""

from __future__ import annotations

import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from criteria._arguments import named_losses

_OTHER_FORMATS = {".xls", ".ods", ".numbers", ".pt", ".pth", ".pkl", ".json"}


def read_losses(
    path: str | PathLike[str], *, decimal: str | None = None, encoding: str | None = None
) -> dict[str, Tensor]:
    """Each model's losses, from a file. Nothing in the file is run, and no loss is dropped.

    Args:
        path: A CSV, Excel or Parquet file with a column for each model, which may be packed, an ``.npz`` with a
            vector for each model, or an ``.npy`` with a vector or a matrix, whose longer side is the examples.
        decimal: ``"."`` or ``","``, for a CSV file whose numbers could be read either way.
        encoding: Such as ``"cp1252"``, for a CSV file that is not UTF-8 and has no byte order mark.

    Raises:
        ValueError: With the file, the place in it and the cure.
    """
    file = Path(path)
    suffix = file.suffix.lower()
    if decimal not in (None, ".", ","):
        raise ValueError(f"the decimal mark must be '.' or ',', but it is {decimal!r}")
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{file}: losses are not read from {suffix} files: save them as CSV, Parquet, .npy or .npz")
    if suffix in (".npy", ".npz"):
        try:
            return named_losses(_read_arrays(file))
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from error

    # Imported here, so that importing `criteria` needs only torch.
    from criteria.assessment.loss_columns import read_loss_columns

    return named_losses(read_loss_columns(file, decimal, encoding))


def _read_arrays(file: Path) -> dict[str, Any]:
    import numpy as np

    try:
        with file.open("rb") as stream:
            stored = np.load(stream, allow_pickle=False)
            arrays = {file.stem: stored} if isinstance(stored, np.ndarray) else dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            "it is damaged, or holds Python objects: write plain arrays of numbers with numpy.save or numpy.savez"
        ) from error

    models = {}
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise ValueError(f"{name!r} is not an array of real numbers: keep only losses in the file")
        if array.ndim != 2 or not array.size:
            models[name] = array
        elif array.shape[0] == array.shape[1] > 1:
            raise ValueError(
                f"{name!r} is square, so either side could be the examples: save a vector for each model in an .npz"
            )
        else:
            rows = array if array.shape[0] < array.shape[1] else array.T
            stem = "model" if len(arrays) == 1 else name
            models |= {name if len(rows) == 1 else f"{stem} {number}": row for number, row in enumerate(rows, start=1)}
    return models
