"""Formats 1 and 2 kept only the last epoch's results on the test split, without outputs, rows or groups."""

from typing import Any

import numpy as np
import safetensors.numpy

from study.core.records import Record
from study.core.splits import TEST
from study.store.store import Store

_NAMES = {"loss": "losses", "label": "labels", "predicted": "predicted", "confidence": "confidence"}


def as_outputs(store: Store, training: str, record: Record, epoch: int) -> dict[str, dict[str, Any]]:
    """In the form of `measuring.outputs`. Nothing, if the record has no such file for this epoch."""
    saved = record.examples
    if saved is None or saved.epoch != epoch or (content := store.tensors(training, saved)) is None:
        return {}
    arrays = safetensors.numpy.load(content).items()
    return {TEST: {_NAMES[name]: each.astype(np.int64) if each.dtype.kind == "i" else each for name, each in arrays}}
