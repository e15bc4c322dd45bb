"""The file that keeps one epoch's results on each example of the validation and test splits. Reading needs no torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from study.core.plan import Goal
from study.core.records import SavedOutputs
from study.core.specification import digest
from study.core.splits import GROUPS, ROWS, TRAIN, UNITS, is_by_column
from study.store import migrations
from study.store.store import Store

# By split, the inputs of its metrics as arrays, and the numbers of classes and groups as ints.
Outputs = dict[str, dict[str, Any]]

LIMIT_BYTES = 64 * 2**20  # of the model's outputs in one file. Beyond it they are left out, and all else is kept


def may_change(name: str) -> bool:
    """Whether an input can change while the examples stay the same."""
    return name in (ROWS, GROUPS, UNITS, "num_groups") or is_by_column(name)


def is_labelling(name: str) -> bool:
    """Whether an input comes from the data alone."""
    return name in ("labels", "num_classes") or may_change(name)


def from_tensors(by_split: Mapping[str, Mapping[str, Any]]) -> Outputs:
    """Copies, which no later step of a training can change."""
    import torch

    def copied(values: torch.Tensor) -> Any:
        exact = values.float() if values.dtype in (torch.bfloat16, torch.float16) else values
        return exact.numpy(force=True).copy()

    return {
        split: {name: copied(each) if isinstance(each, torch.Tensor) else each for name, each in inputs.items()}
        for split, inputs in by_split.items()
    }


def as_tensors(outputs: Outputs) -> dict[str, dict[str, Any]]:
    import torch

    return {
        split: {name: torch.from_numpy(each) if isinstance(each, np.ndarray) else each for name, each in own.items()}
        for split, own in outputs.items()
    }


def stamp(goal: Goal, split: str) -> list[str]:
    """What a training's identity leaves open: a split's examples, and then their rows, units and groups."""
    groups = [
        goal.grouped_splits.get(split),
        goal.numbering,
        *([name, goal.splits_by(name).get(split)] for name in goal.by),
    ]
    return [goal.split_fingerprints.get(split, "")[:12], digest(groups, 12)]


def within_limit(outputs: Outputs) -> Outputs:
    """What is kept of them."""
    held_out = {split: inputs for split, inputs in outputs.items() if split != TRAIN}
    if sum(inputs["outputs"].nbytes for inputs in held_out.values() if "outputs" in inputs) <= LIMIT_BYTES:
        return held_out
    return {split: {k: v for k, v in inputs.items() if k != "outputs"} for split, inputs in held_out.items()}


def save(store: Store, training: str, attempt: str, epoch: int, outputs: Outputs, goal: Goal) -> SavedOutputs:
    kept = within_limit(outputs)
    arrays = {f"{split}.{name}": _narrow(np.asarray(each)) for split in kept for name, each in kept[split].items()}
    saved = store.save_tensors(training, attempt, epoch, "outputs", safetensors.numpy.save(arrays))
    return SavedOutputs(**vars(saved), stamps={split: stamp(goal, split) for split in kept})


def load(store: Store, training: str, saved: SavedOutputs) -> Outputs:
    """Nothing, if the file is gone or damaged."""
    found: Outputs = {}
    content = store.tensors(training, saved)
    for key, array in ({} if content is None else migrations.outputs(safetensors.numpy.load(content))).items():
        split, _, name = key.partition(".")
        whole = array.astype(np.int64) if array.dtype.kind in "iu" else array
        found.setdefault(split, {})[name] = whole if whole.ndim else int(whole)
    return found


def _narrow(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Classes, groups and rows are counted from 0, and most fit in a byte or two."""
    return array.astype(np.min_scalar_type(array.max(initial=0))) if array.dtype.kind == "i" else array
