"""Random crops and flips of a batch of images, on the device."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from study.core.errors import InputError
from study.core.specification import Options


@dataclass(frozen=True)
class Augmentation:
    """A random crop of the image's own size after `crop` pixels of zero padding, and a mirror image half the time."""

    crop: int
    flip: bool

    @classmethod
    def of(cls, options: Options, input_shape: tuple[int, ...]) -> Self | None:
        crop, flip = options.crop, options.flip
        if not crop and not flip:
            return None
        if len(input_shape) != 3:
            raise InputError(
                f"crop and flip are for images of shape (channels, height, width), and an example here has shape "
                f"{input_shape}: remove them, or reshape the data"
            )
        if crop >= min(input_shape[1:]):
            raise InputError(
                f"crop: {crop} can shift an image of {input_shape[1]}×{input_shape[2]} out of sight: it is the padding "
                "in pixels, such as 4, and not the size of the crop"
            )
        return cls(crop, flip)

    def draw(self, generator: np.random.Generator, examples: int) -> NDArray[np.int64]:
        """For each example the top and the left of its crop, and whether to flip it."""
        return generator.integers(0, [2 * self.crop + 1, 2 * self.crop + 1, 1 + self.flip], (examples, 3))

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        _, channels, height, width = images.shape
        top, left, flipped = draws.unsqueeze(2).unbind(1)
        down, across = torch.arange(height, device=images.device), torch.arange(width, device=images.device)
        rows, columns = top + down, left + torch.where(flipped == 1, width - 1 - across, across)
        places = (rows.unsqueeze(2) * (width + 2 * self.crop) + columns.unsqueeze(1)).flatten(1).unsqueeze(1)
        padded = functional.pad(images, [self.crop] * 4).flatten(2)
        return padded.gather(2, places.expand(-1, channels, -1)).view(images.shape)
