"""Images whose channels are last. Everything after the readers takes them first."""

from collections.abc import Sequence

from study.core.errors import InputError
from study.data.examples import Array
from study.data.options import ReadOptions

_GREY_OR_COLOUR = (1, 3)
_RGBA = 4


def moved_first(images: Array, place: str, options: ReadOptions) -> Array:
    if not options.channels_last:
        return images
    if images.ndim != 4:
        shapes = f"has shape {images.shape}, and channels_last is for (examples, height, width, channels)"
        raise InputError(f"{place} {shapes}: remove channels_last, or reshape the array")
    if _seem_last(images.shape[:0:-1]):
        shapes = f"has shape {images.shape}, so its channels are first already"
        raise InputError(f"{place} {shapes}: remove channels_last")
    return images.transpose(0, 3, 1, 2)


def may_be_last(name: str, shape: Sequence[int], options: ReadOptions) -> bool:
    """Whether examples from the reader `name` look like (height, width, channels), and the study file does not say."""
    return name in ("npz", "function") and options.channels_last is None and _seem_last(shape)


def refusal(user: str, shape: Sequence[int]) -> str:
    """`user` is the option or the model that needs the channels first."""
    return (
        f"{user} takes images as (channels, height, width), and an example here has shape {tuple(shape)}: add "
        f"channels_last: true to the dataset, or channels_last: false if they do have {shape[0]} channels"
    )


def _seem_last(shape: Sequence[int]) -> bool:
    if len(shape) != 3 or shape[0] in _GREY_OR_COLOUR:
        return False
    height, width, channels = shape
    is_fewest = channels < min(height, width)
    return channels in _GREY_OR_COLOUR or (is_fewest and (channels <= _RGBA or height == width))
