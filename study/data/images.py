"""A user's data as a folder of images, with a folder for each class or a table of their labels."""

import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from study.core.errors import InputError
from study.core.splits import GROUPS, ROWS, TEST, TRAIN
from study.data import groups, image_folders, own, pixel_ranges
from study.data.examples import Array, Examples, Split
from study.data.image_files import Header, PixelRange, decode, header
from study.data.image_folders import Entry
from study.data.memory import has_room, require_room
from study.data.options import ReadOptions
from study.data.streaming.images import ImageStream

_BATCH = 8  # images that are too large for even so few cannot be trained on
log = logging.getLogger(__name__)


def read(path: Path, given: Mapping[str, Path], options: ReadOptions) -> Examples:
    found, label = image_folders.find(path, given, options)
    headers = {image.path: header(image.path) for image in found}
    broken = [path for path, each in headers.items() if each is None]
    splits: dict[str, list[Entry]] = {image.split: [] for image in found}
    for image in found:
        splits[image.split] += [image] if headers[image.path] else []
    for name in dict.fromkeys([TRAIN, *splits]):
        if not splits.get(name):
            raise InputError(f"{given.get(name, path)} has no image for {name} that can be read: give that split some")
    # The other splits are only measured, so they must not decide what the model sees.
    deciding = [each for name in (TRAIN, TEST) for image in splits.get(name, ()) if (each := headers[image.path])]
    shape = (1 if all(each.is_grey for each in deciding) else 3, *(options.image_size or _common_size(deciding, path)))
    if shape[0] == 1 and not all(each.is_grey for each in headers.values() if each):
        log.warning("%s: the images to train on are grey, so those in colour are made grey too", path)
    size = max(math.prod(shape), shape[0] * (options.pad or 0) ** 2)
    if streams := options.stream or not has_room(len(found) * size):
        at_once = f"{path}: a batch of {_BATCH} images, at {shape[1]}×{shape[2]},"
        require_room(_BATCH * size * np.float32().itemsize, at_once, "set a smaller image_size")
        log.info("%s: %.3g GB of pixels are read from the files in every epoch", path, len(found) * size / 1e9)
    pixel_range = _pixel_range(splits, headers, path, options)
    arrays = {name: _decoded(images, shape, pixel_range, broken, streams) for name, images in splits.items()}
    if broken:
        if not options.rerun:
            _require_most_of_each_class(found, set(broken), path)
        log.warning(
            "%s: %d images cannot be read and are left out: %s", path, len(broken), image_folders.listed(broken)
        )
    examples = own.examples(arrays, path, options, label)
    decided: dict[str, Any] = {"image_size": list(shape[1:])} if options.pad and not options.image_size else {}
    if pixel_range and not options.pixel_range:
        decided["pixel_range"] = list(pixel_range)
    return replace(examples, decided={**examples.decided, **decided})


def _pixel_range(
    splits: Mapping[str, Sequence[Entry]], headers: Mapping[Path, Header | None], folder: Path, options: ReadOptions
) -> PixelRange | None:
    if options.pixel_range:
        return options.pixel_range[0], options.pixel_range[1]
    if options.rerun:
        return None
    are_deep = {path for path, each in headers.items() if each and each.is_deep}
    deep = {name: [image.path for image in images if image.path in are_deep] for name, images in splits.items()}
    return pixel_ranges.choose(deep, len(deep[TRAIN]) == len(splits[TRAIN]), folder)


def _require_most_of_each_class(images: Sequence[Entry], broken: set[Path], folder: Path) -> None:
    """A damaged file here and there changes little. Most of a class is a download that failed, or another format."""
    members: dict[tuple[str, str | None], list[Path]] = defaultdict(list)
    for image in images:
        members[image.split, image.label].append(image.path)
    for (split, label), paths in members.items():
        if 3 * len(lost := [path for path in paths if path in broken]) > 2 * len(paths):
            problem = f"{len(lost)} of the {len(paths)} images of {label!r} in {split} cannot be read"
            raise InputError(f"{folder}: {problem} ({image_folders.listed(lost)}): replace them, or delete them")


def _common_size(headers: Sequence[Header], folder: Path) -> tuple[int, int]:
    height, width = (statistics.median_low(each.size[side] for each in headers) for side in (0, 1))
    if any(each.size != (height, width) for each in headers):
        log.info("%s: images of other sizes are fitted to %d×%d. image_size sets another size", folder, height, width)
    return height, width


def _decoded(
    images: Sequence[Entry], shape: tuple[int, ...], pixel_range: PixelRange | None, broken: list[Path], streams: bool
) -> Split[Array]:
    """Adds those that turn out to be damaged to `broken`."""
    paths = [image.path for image in images]
    pixels: Any = ImageStream.of(paths, shape, pixel_range) if streams else np.empty((len(images), *shape), np.uint8)
    with ThreadPoolExecutor() as pool:
        decoded = partial(decode, pixel_range=pixel_range)
        whole = pixels.digests != 0 if streams else np.array(list(pool.map(decoded, paths, pixels)))
    broken += [image.path for image, good in zip(images, whole, strict=True) if not good]
    extras, rows = {}, [image.groups for image in images if image.groups]
    if 0 < len(rows) < len(images):
        lacking = next(image for image in images if not image.groups)
        raise InputError(f"{lacking.path} has no group, and others in {lacking.split} have: give it a row in the table")
    if rows:
        extras[GROUPS] = groups.of_columns({column: np.array([row[column] for row in rows]) for column in rows[0]})
    if all(image.row is not None for image in images):
        extras[ROWS] = np.array([image.row for image in images], np.int64)
    for column in dict.fromkeys(column for image in images for column in image.ties or ()):
        extras[own.BESIDE + column] = np.array([(image.ties or {}).get(column, "") for image in images])
    split = Split(pixels, np.array([image.label for image in images]), extras)
    return split if whole.all() else split.take(whole)
