"""A Hugging Face Dataset of tokens or images as a torch Dataset, whose items are `(x, y)`."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from study.core.errors import InputError
from study.data.hugging_face import columns
from study.data.study_lines import some


class Rows(Dataset[tuple[Any, Any]]):
    """`x` is a dict of a row's tensors, or its only one. Texts and single numbers, such as `idx`, are no inputs."""

    def __init__(self, dataset: Any, origin: object, label: str | None = None) -> None:
        self.label = columns.required_label(dataset, origin, label)
        self.targets = np.asarray(dataset.with_format("arrow", columns=[self.label])[:][self.label])
        # `file_names` takes the names of the classes from this, as it does from an ImageFolder.
        self.class_to_idx = {name: number for number, name in enumerate(columns.class_names(dataset, self.label))}
        is_transformed = dataset.format["type"] == "custom"
        self._rows = dataset if is_transformed else dataset.with_format("torch", columns=dataset.format["columns"])

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        row = self._rows[index]
        if not (inputs := self.inputs(row)):
            cure = "tokenize its texts with .map(…), or make tensors of its images with .with_transform(…)"
            raise InputError(f"it has {some(list(row))}, and no tensor to learn from: {cure}")
        # A transform may change the label, or leave it out.
        names = (self.label, *columns.LABELS) if self.label in columns.LABELS else (self.label,)
        label = next((row[name] for name in names if name in row), self.targets[index])
        return inputs if len(inputs) > 1 else next(iter(inputs.values())), label

    def inputs(self, row: dict[str, Any]) -> dict[str, Any]:
        found = {name: each for name, each in row.items() if name not in (self.label, *columns.LABELS)}
        if "pixel_values" in found:  # an image processor made them of the image, which the row still has
            found = {name: each for name, each in found.items() if not self._is_image(name)}
        return {name: each for name, each in found.items() if _is_tensor(each)}

    def input_names(self) -> list[str]:
        return list(self.inputs(self._rows[0]))

    def _is_image(self, name: str) -> bool:
        return name != "pixel_values" and type(self._rows.features.get(name)).__name__ == "Image"


def _is_tensor(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and (isinstance(value[0], int | float) or _is_tensor(value[0]))
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0
