"""Finds the image files in a folder, and decodes them."""

import contextlib
import re
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from study.data.examples import Array

# Listed, because Pillow would otherwise run another program on a file that looks like PostScript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"}
_GREY = {"1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F"}
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")  # how Pillow unpacks a file's 16 bits for each channel

PixelRange = tuple[float, float]  # the values of black and white
SIXTEEN_BITS, TWELVE_BITS = (0, 65535), (0, 4095)


class Header(NamedTuple):
    size: tuple[int, int]  # height and width, the right way up
    is_grey: bool
    is_deep: bool  # whether it has over 8 bits for each channel


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def entries(folder: Path) -> list[Path]:
    """In an order that is the same on every system, and without what file managers and archives leave behind."""
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith(".") and entry.name != "__MACOSX")
    return sorted(visible, key=lambda entry: unicodedata.normalize("NFC", entry.name))


def files_below(entry: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    if not entry.is_dir():
        return [entry]
    real = entry.resolve()  # a link may lead back up
    return [] if real in above else [path for each in entries(entry) for path in files_below(each, above | {real})]


def header(path: Path) -> Header | None:
    """None for a damaged file. It decodes nothing, so that a data set can be refused before it is loaded."""
    try:
        with _opened(path) as image:
            # Not PNG's own getexif, which decodes the whole image.
            on_its_side = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            is_tiff = image.format == "TIFF"  # Pillow gives its size the right way up already
            size = image.size if on_its_side and not is_tiff else (image.height, image.width)
            return Header(size, image.mode in _GREY, _is_deep(image))
    except Exception:  # damage makes Pillow's decoders raise almost anything
        return None


def deep_values(path: Path | BinaryIO) -> Array | None:
    """The pixels of an image of over 8 bits, as they are stored. None for any other image, and for a damaged one."""
    try:
        with _opened(path) as image:
            is_deep = _is_deep(image)
        return _read(path)[1] if is_deep else None
    except Exception:
        return None


def decode(path: Path | BinaryIO, out: Array, pixel_range: PixelRange | None = None) -> bool:
    """`pixel_range` is for an image of over 8 bits. Without it, whole numbers have 16 bits and floats are not read."""
    channels, height, width = out.shape
    try:
        image, values = _read(path)
        if values is not None:
            image = _eight_bits(image, values, pixel_range)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB")
    except Exception:
        return False
    if image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    out[:] = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return True


@contextlib.contextmanager
def _opened(path: Path | BinaryIO) -> Iterator[ImageFile.ImageFile]:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles one that lies on its side.
    with (
        path.open("rb") if isinstance(path, Path) else contextlib.nullcontext(path) as file,
        Image.open(file, formats=_FORMATS) as image,
    ):
        yield image


def _read(path: Path | BinaryIO) -> tuple[Image.Image, Array | None]:
    """The upright image, and its true values if it has over 8 bits."""
    with _opened(path) as opened:
        is_deep, image = _is_deep(opened), ImageOps.exif_transpose(opened)
    if not is_deep:
        return image, None
    if image.mode in _GREY:
        return image, np.asarray(image)
    # Of a colour's 16 bits Pillow keeps the high 8. Told that the bytes are in the other order, it gives the low 8.
    with _opened(path) as opened:
        kind, order = re.split(";16", _raw_mode(opened))
        is_big_endian = order == "B" or (order == "N" and sys.byteorder == "big")
        swapped = "ARGB" if kind == "LA" else f"{kind};16{'L' if is_big_endian else 'B'}"
        opened.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in opened.tile
        ]
        low = np.asarray(ImageOps.exif_transpose(opened))[..., : 1 if kind == "LA" else 3]
    return image, np.asarray(image)[..., :3].astype(np.uint16) << 8 | low


def _is_deep(image: ImageFile.ImageFile) -> bool:
    return image.mode.startswith(("I", "F")) or bool(_DEEP_COLOUR.fullmatch(_raw_mode(image)))


def _raw_mode(image: ImageFile.ImageFile) -> str:
    arguments = image.tile[0].args if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _eight_bits(image: Image.Image, values: Array, pixel_range: PixelRange | None) -> Image.Image:
    """Pillow's own conversion clips deep pixels at 255, which turns nearly all of a 16-bit image white."""
    if (is_float := values.dtype.kind == "f") and pixel_range is None:
        raise ValueError("floating-point pixels have no known range")
    black, white = pixel_range or SIXTEEN_BITS
    levels = (values.astype(np.float64) - black) * 256 / (white - black + (0 if is_float else 1))
    scaled = Image.fromarray(np.nan_to_num(levels).clip(0, 255).astype(np.uint8))
    if scaled.mode == "RGB" and image.has_transparency_data:
        scaled.putalpha(image.convert("RGBA").getchannel("A"))
    return scaled
