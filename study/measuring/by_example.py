"""From a model's outputs to each split's results on each example, which are all that a metric sees."""

from collections.abc import Callable, Container, Sequence
from typing import Any

from torch import Tensor

from study.core.metrics import as_logits
from study.core.splits import GROUPS
from study.data.batches import Pass

# One split's inputs to its metrics, under the names in `core/metrics.py`, with its rows and any units.
Inputs = dict[str, Any]

_FROM_OUTPUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "predicted": lambda outputs: outputs.argmax(1),
    "confidence": lambda outputs: as_logits(outputs.float()).softmax(1).amax(1),
}


class ByExample:
    """For one training. `classes` is their number, or in regression that of the quantities.

    With a `scale`, the loss gets the model's own outputs, and metrics get them in the labels' units.
    """

    def __init__(
        self, loss: Callable[[Tensor, Tensor], Tensor], classes: int, scale: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        self._loss, self._classes, self._scale = loss, classes, scale
        self._num_groups: int | None = None

    def results(
        self, passes: Sequence[Pass], outputs: Sequence[Tensor], wanted: Container[str] | None = None
    ) -> dict[str, Inputs]:
        """By split. Only the `wanted` inputs are computed, if any are named."""
        found = [self._of_pass(each, own, wanted) for each, own in zip(passes, outputs, strict=True)]
        return self._by_split(passes, found, wanted)

    def labelling(self, passes: Sequence[Pass]) -> dict[str, Inputs]:
        """By split, what is known without a model: labels, rows, groups and units."""
        return self._by_split(passes, [{**each.extras, "labels": each.labels} for each in passes], None)

    def _of_pass(self, examples: Pass, outputs: Tensor, wanted: Container[str] | None) -> dict[str, Tensor]:
        labels = examples.labels
        found = {**examples.extras, "losses": self._loss(outputs, labels), "outputs": outputs, "labels": labels}
        if labels.is_floating_point():
            # Outputs of shape (n,) would broadcast with labels of shape (n, 1) in a user's metric.
            outputs = outputs.reshape(labels.shape) if outputs.numel() == labels.numel() else outputs
            return found | {"outputs": outputs if self._scale is None else self._scale(outputs)}
        if outputs.ndim != 2 or outputs.shape[1] < self._classes:  # its accuracy would mean nothing
            shape = f"({len(labels)}, {self._classes}): a score for each class"
            raise ValueError(f"the model's outputs have shape {tuple(outputs.shape)}, and must have {shape}")
        return found | {name: of(outputs) for name, of in _FROM_OUTPUTS.items() if wanted is None or name in wanted}

    def _by_split(
        self, passes: Sequence[Pass], found: Sequence[dict[str, Tensor]], wanted: Container[str] | None
    ) -> dict[str, Inputs]:
        by_split: dict[str, Inputs] = {}
        for each, tensors in zip(passes, found, strict=True):
            counts = {"num_classes": self._classes}
            counts |= {"num_groups": self._count_groups(passes)} if GROUPS in each.extras else {}
            needed = {name: values for name, values in tensors.items() if wanted is None or name in wanted}
            for split, rows in each.splits.items():
                own = needed if rows is None else {name: values[rows] for name, values in needed.items()}
                by_split[split] = {**own, **counts}
        return by_split

    def _count_groups(self, passes: Sequence[Pass]) -> int:
        """Only the first call waits for the device."""
        if self._num_groups is None:
            self._num_groups = 1 + max(int(each.extras[GROUPS].max()) for each in passes if GROUPS in each.extras)
        return self._num_groups
