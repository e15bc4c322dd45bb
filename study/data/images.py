"""A user's data as a folder of images, with a folder for each class."""

import logging
import statistics
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data import own
from study.data.examples import Array, Examples, Split
from study.data.memory import require_room
from study.data.options import ReadOptions

# Listed, because Pillow would otherwise run another program on a file that looks like PostScript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"}
_GREY = {"1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F"}
_VALIDATION = ("val", "valid", "validation")
_LAYOUT = "put the images in a folder for each class, as in cats/1.jpg, or in train/cats/1.jpg and test/cats/2.jpg"
log = logging.getLogger(__name__)


class _File(NamedTuple):
    path: Path
    label: str
    is_test: bool
    size: tuple[int, int]  # height and width, the right way up
    is_grey: bool


def read(path: Path, test: Path | None, options: ReadOptions) -> Examples:
    train, tests = _folders(path) if test is None else ([path], [test])
    broken: list[Path] = []
    files = [file for side in (*train, *tests) for file in _files(side, side in tests, broken)]
    height, width = options.image_size or _common_size(files, path)
    shape = (len(files), 1 if all(file.is_grey for file in files) else 3, height, width)
    require_room(int(np.prod(shape, dtype=float)), f"{path}, at {height}×{width},", "set a smaller image_size")
    pixels = np.empty(shape, np.uint8)
    with ThreadPoolExecutor() as pool:
        whole = np.array(list(pool.map(_decode, files, pixels)))
    if broken := broken + [file.path for file, good in zip(files, whole, strict=True) if not good]:
        log.warning("%s: %d images cannot be read and are left out: %s", path, len(broken), _listed(broken))
    labels, is_test = np.array([file.label for file in files]), np.array([file.is_test for file in files])
    arrays: own.Arrays
    if tests:
        arrays = {
            TRAIN: Split(pixels, labels).take(whole & ~is_test),
            TEST: Split(pixels, labels).take(whole & is_test),
        }
    else:
        arrays = Split(pixels, labels).take(whole)
    del pixels
    return own.examples(arrays, path, options)


def _folders(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders to train on, and those to test on. Each seed makes its own validation split."""
    inside = {entry.name.lower(): entry for entry in _entries(folder) if entry.is_dir()}
    if "train" not in inside or not any(entry.is_dir() for entry in _entries(inside["train"])):
        return [folder], []  # "train" may be a class, among vehicles
    validation = [inside[name] for name in _VALIDATION if name in inside]
    if validation:
        use = (
            "joins train, of which each seed takes a fifth to validate on" if "test" in inside else "is the test split"
        )
        log.info("%s %s", validation[0], use)
    return ([inside["train"], *validation], [inside["test"]]) if "test" in inside else ([inside["train"]], validation)


def _entries(folder: Path) -> list[Path]:
    """In an order that is the same on every system, and without what file managers and archives leave behind."""
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith(".") and entry.name != "__MACOSX")
    return sorted(visible, key=lambda entry: unicodedata.normalize("NFC", entry.name))


def _below(entry: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    if not entry.is_dir():
        return [entry]
    real = entry.resolve()  # a link may lead back up
    return [] if real in above else [path for each in _entries(entry) for path in _below(each, above | {real})]


def _files(side: Path, is_test: bool, broken: list[Path]) -> list[_File]:
    files, strays = [], []
    for entry in _entries(side):
        for path in _below(entry, frozenset([side.resolve()])):
            if path == entry or path.suffix.lower() not in _SUFFIXES:
                strays.append(path)
            elif file := _described(path, unicodedata.normalize("NFC", entry.name), is_test):
                files.append(file)
            else:
                broken.append(path)
    if not files:
        raise InputError(f"{side} has no folder with images that can be read: {_LAYOUT}")
    if strays:
        log.info("%s: %d files are not images in a class's folder: %s", side, len(strays), _listed(strays))
    return files


def _described(path: Path, label: str, is_test: bool) -> _File | None:
    """From the header alone, so that a data set can be refused before it is loaded."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            # Not PNG's own getexif, which decodes the whole image.
            on_its_side = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            size = image.size if on_its_side else (image.height, image.width)
            return _File(path, label, is_test, size, image.mode in _GREY)
    except Exception:  # damage makes Pillow's decoders raise almost anything
        return None


def _common_size(files: Sequence[_File], folder: Path) -> tuple[int, int]:
    height, width = (statistics.median_low(file.size[side] for file in files) for side in (0, 1))
    if any(file.size != (height, width) for file in files):
        log.info("%s: images of other sizes are fitted to %d×%d. image_size sets another size", folder, height, width)
    return height, width


def _decode(file: _File, out: Array) -> bool:
    channels, height, width = out.shape
    try:
        with Image.open(file.path, formats=_FORMATS) as opened:
            image = _eight_bits(ImageOps.exif_transpose(opened))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB")
    except Exception:
        return False
    if image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    out[:] = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return True


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep pixels at 255, which turns nearly all of a 16-bit image white."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if not image.mode.startswith("I"):
        return image
    return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))


def _listed(paths: Sequence[Path]) -> str:
    names = [f"{path.parent.name}/{path.name}" for path in paths[:5]]
    return ", ".join(names) + (", …" if len(paths) > len(names) else "")
