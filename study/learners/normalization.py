"""Standardises inputs and regression labels on the device."""

import torch
from torch import Tensor, nn

from study.core.errors import InputError
from study.core.splits import TRAIN
from study.data.batches import BatchSource
from study.learners.losses import Loss

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_ROWS_AT_ONCE = 1000


class _Moments(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean.float())
        self.register_buffer("std", std.float())


class Normalization(_Moments):
    """(x − mean) / std."""

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean).div_(self.std)


class LabelScale(_Moments):
    """From a model's outputs, which are in standard units, to the labels' own units."""

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs * self.std + self.mean

    def in_standard_units(self, loss: Loss) -> Loss:
        """The loss of the model's own outputs against labels in their own units."""

        def standardised(outputs: Tensor, labels: Tensor) -> Tensor:
            if outputs.numel() != labels.numel():  # nothing says which unit a further output, such as a variance, has
                raise ValueError(
                    f"normalize_labels needs one output for each quantity, and the model's have shape "
                    f"{tuple(outputs.shape)}: remove it, and scale the labels yourself"
                )
            return loss(outputs, (labels - self.mean) / self.std)

        return standardised


def fitted_to_labels(wanted: bool, source: BatchSource) -> LabelScale | None:
    """From the training rows alone, for each quantity. A constant one is only centred."""
    if not wanted:
        return None
    examples = next(each for each in source.passes() if TRAIN in each.splits)
    rows = examples.splits[TRAIN]
    labels = (examples.labels if rows is None else examples.labels[rows]).double()
    is_constant = labels.amin(0) == labels.amax(0)
    return LabelScale(labels.mean(0), labels.std(0, correction=0).masked_fill(is_constant, 1.0))


def fitted(kind: bool | str, source: BatchSource) -> Normalization | None:
    """From the training rows alone, for each channel of an image and else for each feature."""
    if not kind:
        return None
    shape = source.input_shape
    if kind == "imagenet":
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise InputError(
                f"normalize: imagenet is for images with 1 or 3 channels first, and an example here has shape "
                f"{shape}: write normalize: true"
            )
        moments = 255 * torch.tensor(_IMAGENET, device=source.device).view(2, 3, 1, 1)
        return Normalization(*(moments if shape[0] == 3 else moments.mean(1, keepdim=True)).clone())
    if (key := ("moments", source.device, torch.get_num_threads())) not in source.cache:
        source.cache[key] = _moments(source)
    return Normalization(*source.cache[key])


def _moments(source: BatchSource) -> tuple[Tensor, Tensor]:
    shape = source.input_shape
    over = [0, *range(2, len(shape) + 1)] if len(shape) > 2 else [0]
    sums = [x.double().mean(over, keepdim=True) * len(x) for x in source.training_inputs(_ROWS_AT_ONCE)]
    mean = torch.stack(sums).sum(0) / source.training_size
    squares = [(x - mean).square().mean(over, keepdim=True) * len(x) for x in source.training_inputs(_ROWS_AT_ONCE)]
    std = (torch.stack(squares).sum(0) / source.training_size).sqrt()
    # A constant feature is only centred. Rounding may give it a tiny deviation, which counts as none.
    return mean[0], std.where(std > 1e-10 * mean.abs(), 1.0)[0]
