"""A padded 3×3 convolution of a 4×4 map in 36 products of a tap's size, where torch takes 144.

This is Winograd's F(4×4, 3×3), as in Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). Along
each axis, the pixels and the taps are polynomials, whose product is found from its values at six points.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

SIZE = (4, 4)
_POINTS = (0, 1, -1, 0.5, -2)  # and infinity. These round less than the usual 0, ±1 and ±2
# The 36 products are one grouped 1×1 convolution. A dilation changes nothing there, but makes torch give it to oneDNN.
_ONE_CALL: dict[str, Any] = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 2)}
_INPUT_ONLY = {"transposed": False, "output_padding": (0, 0), "output_mask": (True, False, False)}


class FourByFour(nn.Module):
    """Shares its tensors with `convolution`."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias
        self._of_pixels, self._of_taps, self._of_products = map(self.weight.new_tensor, _transforms())

    def forward(self, maps: Tensor) -> Tensor:
        count = len(maps)
        pixels = torch.bmm(self._of_pixels.expand(count, -1, -1), maps.permute(0, 2, 3, 1).flatten(1, 2))
        taps = torch.mm(self._of_taps, self.weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, len(self.weight), -1)
        outputs = torch.bmm(self._of_products.expand(count, -1, -1), _Products.apply(pixels, taps))
        if self.bias is not None:
            outputs = outputs + self.bias
        return outputs.view(count, *SIZE, -1).permute(0, 3, 1, 2)


class _Products(torch.autograd.Function):
    """From (examples, points, inputs) and (points, outputs, inputs) to (examples, points, outputs)."""

    @staticmethod
    def forward(context: Any, pixels: Tensor, taps: Tensor) -> Tensor:
        context.save_for_backward(pixels, taps)
        values = torch.conv2d(_as_image(pixels), taps.flatten(0, 1)[..., None, None], groups=len(taps), **_ONE_CALL)
        return values.permute(0, 2, 3, 1).reshape(len(pixels), len(taps), -1)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        pixels, taps = context.saved_tensors
        kernel = taps.flatten(0, 1)[..., None, None]
        to_pixels, _, _ = torch.ops.aten.convolution_backward(
            _as_image(upstream), _as_image(pixels), kernel, None, groups=len(taps), **_ONE_CALL, **_INPUT_ONLY
        )
        # The convolution's own gradient of the weights takes twice as long as this.
        to_taps = torch.bmm(upstream.permute(1, 2, 0), pixels.transpose(0, 1))
        return to_pixels.permute(0, 2, 3, 1).reshape(pixels.shape), to_taps


def _as_image(values: Tensor) -> Tensor:
    """One image with a pixel for each example, and its channels last."""
    return values.reshape(1, len(values), 1, -1).permute(0, 3, 1, 2)


@functools.cache
def _transforms() -> list[list[list[float]]]:
    def values(coefficients: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])

    # torch correlates, which is to convolve with the taps reversed. Padding by one keeps the middle four of six.
    along_one_axis = (values(4), values(3)[:, ::-1], np.linalg.inv(values(6))[1:5])
    # Rounded, so that the last bits of the inverse, which depend on the processor, leave no trace in place of a zero.
    return [np.kron(factor, factor).round(12).tolist() for factor in along_one_axis]
