"""From raw inputs to predictions in the labels' own terms, and the two files that hold all that this needs."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor, nn

from study.core.errors import InputError
from study.core.specification import Specification, sources_of
from study.data.batches import each_tensor
from study.export.inputs import KINDS, Inputs, Prepared
from study.learners import evaluation, inference

_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"
_ITEMS_AT_ONCE = 32  # nothing is known of the memory that a user's model needs for a Dataset's item
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """`state` has the tensors under their names in a checkpoint. In regression there are no `classes`."""

    specification: Specification
    seed: int
    state: Mapping[str, Tensor]
    inputs: Inputs
    classes: list[str]
    gives_probabilities: bool = False  # whether the model ends in a softmax of its own

    @cached_property
    def network(self) -> nn.Module:
        data = self.specification.data
        return inference.model(self.specification, tuple(data.input_shape), data.outputs, self.seed, self.state)

    def predict(self, raw: Any) -> pd.DataFrame:
        """A row for each example. Raises `InputError`."""
        prepared = self.inputs.prepare(raw)
        outputs = outputs_of(self.network, prepared)
        if not (is_finite := outputs.isfinite().all(1)).all():
            row = int(is_finite.int().argmin()) + 1
            raise InputError(f"the input, row {row}, gives an output that is not finite: check its values' units")
        table = self.answer(outputs, prepared.notes)
        return table.set_axis(raw.index) if isinstance(raw, pd.DataFrame) else table

    def answer(self, outputs: Tensor, notes: list[str] | None) -> pd.DataFrame:
        outputs = outputs.double()
        table = self._of_classes(outputs[:, : len(self.classes)]) if self.classes else _of_quantities(outputs)
        return table if notes is None else table.assign(note=pd.Series(notes, dtype=object))

    def save(self, folder: Path) -> None:
        description = {
            "inputs": {"kind": self.inputs.kind, **vars(self.inputs)},
            "classes": self.classes,
            "gives_probabilities": self.gives_probabilities,
            "seed": self.seed,
            "specification": self.specification.to_json(),
            "sources": sources_of(self.specification.plugins.values()),
        }
        folder.mkdir()
        (folder / _DESCRIPTION).write_text(json.dumps(description, indent=1), encoding="utf-8")
        (folder / _WEIGHTS).write_bytes(safetensors.torch.save(dict(self.state)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = json.loads((folder / _DESCRIPTION).read_bytes())
        return cls(
            specification=Specification.from_json(stored["specification"], stored["sources"]),
            seed=stored["seed"],
            state=safetensors.torch.load_file(folder / _WEIGHTS),
            inputs=KINDS[stored["inputs"].pop("kind")](**stored["inputs"]),
            classes=stored["classes"],
            gives_probabilities=stored["gives_probabilities"],
        )

    def _of_classes(self, scores: Tensor) -> pd.DataFrame:
        are_numbers = all(map(_WHOLE_NUMBER.fullmatch, self.classes))
        labels = np.array(list(map(int, self.classes))) if are_numbers else np.array(self.classes, dtype=object)
        probabilities = scores if self.gives_probabilities else scores.softmax(1)
        table = pd.DataFrame(probabilities.numpy(), columns=[f"probability_{name}" for name in self.classes])
        table.insert(0, "prediction", labels[scores.argmax(1).numpy()])
        return table


@torch.no_grad()
def outputs_of(network: nn.Module, prepared: Prepared) -> Tensor:
    """A row for each example."""
    x = each_tensor(torch.tensor, prepared.x)
    first = next(iter(x.values())) if isinstance(x, dict) else x
    rows = evaluation.chunk_rows(first.shape[1:], torch.device("cpu"), convolutional=first.ndim == 4)
    rows = min(rows, _ITEMS_AT_ONCE) if prepared.keeps_types else rows
    chunks = (each_tensor(itemgetter(slice(start, start + rows)), x) for start in range(0, len(first) or 1, rows))
    outputs = evaluation.outputs(network, chunks, prepared.keeps_types)
    return outputs.unsqueeze(1) if outputs.ndim == 1 else outputs.flatten(1)


def _of_quantities(outputs: Tensor) -> pd.DataFrame:
    width = outputs.shape[1]
    names = ["prediction"] if width == 1 else [f"prediction_{position}" for position in range(width)]
    return pd.DataFrame(outputs.numpy(), columns=names)
