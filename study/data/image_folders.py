"""Which images a data set has, with the split, the class and the groups of each."""

import logging
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN, VAL, role
from study.data import split_names, ties
from study.data.groups import CLASS
from study.data.image_files import entries, files_below, is_image
from study.data.options import ReadOptions

_VALIDATION = ("val", "valid", "validation")
_WORD_AND_NUMBER = re.compile(r"([a-z]+)[ _-]?(\d+)")
FOLDER = "folder"  # what `leave_out` names if each domain has a folder
LAYOUT = "put the images in a folder for each class, as in cats/1.jpg, or in train/cats/1.jpg and test/cats/2.jpg"
_BY_DOMAIN = "give each domain a folder, with a folder for each class in it, as in sketches/cats/1.jpg"
log = logging.getLogger(__name__)


class Entry(NamedTuple):
    path: Path
    split: str
    label: str | None  # None while it is in no class's folder
    groups: Mapping[str, str] | None = None  # by column
    row: int | None = None  # in the table, from 0
    ties: Mapping[str, str] | None = None  # by column, what `keep_together` and `order_by` can name


def has_metadata(options: ReadOptions) -> bool:
    keys = (options.metadata, options.by, options.label, options.split_column, options.file_column)
    return any(keys) or any(name != CLASS for name in options.group) or options.divided_by not in (None, FOLDER)


def find(path: Path, given: Mapping[str, Path], options: ReadOptions) -> tuple[list[Entry], str | None]:
    """The images, and the column that their labels come from. `given` are the folders that the study file names."""
    # A folder that is given as a split is neither a class nor, if it is called val, a part of train.
    apart = {folder for split, folder in given.items() if split != TEST}
    own = [(path, TRAIN)] if TEST in given else _folders(path, apart, options)
    if options.divided_by == FOLDER and TEST not in given:
        own = [(each, TRAIN) for each in entries(path) if each.is_dir() and each.resolve() not in apart]
    found = {side: _images(*side, apart, options) for side in [*own, *((f, split) for split, f in given.items())]}
    label = None
    if has_metadata(options):
        found, label = _with_metadata(found, path, apart, options)
    for side in (side for side in own if side in found and options.divided_by == FOLDER):
        domain = {FOLDER: unicodedata.normalize("NFC", side[0].name)}
        found[side] = [image._replace(ties={**(image.ties or {}), **domain}) for image in found[side]]
    layout = _BY_DOMAIN if options.divided_by == FOLDER else LAYOUT
    for (folder, _), images in found.items():
        if loose := [image.path for image in images if image.label is None]:
            log.info("%s: %d images are in no class's folder: %s", folder, len(loose), listed(loose))
        if len(loose) == len(images):
            raise InputError(f"{folder} has no folder with images that can be read: {layout}")
    images = [image for each in found.values() for image in each if image.label is not None]
    if not options.rerun:
        _refuse_overlap(images)
    return images, label


def listed(paths: Sequence[Path]) -> str:
    names = [f"{path.parent.name}/{path.name}" for path in paths[:5]]
    return ", ".join(names) + (", …" if len(paths) > len(names) else "")


def _folders(folder: Path, apart: Collection[Path], options: ReadOptions) -> list[tuple[Path, str]]:
    """The folders to train on, and those to test on."""
    inside = {entry.name.lower(): entry for entry in entries(folder) if entry.is_dir()}
    is_divided = not inside.keys().isdisjoint((TEST, *_VALIDATION))
    inside = {name: entry for name, entry in inside.items() if name in (TRAIN, TEST) or entry.resolve() not in apart}
    has_classes = "train" in inside and any(entry.is_dir() for entry in entries(inside["train"]))
    if not (has_classes or ("train" in inside and is_divided and has_metadata(options))):
        if not (has_metadata(options) or options.rerun):
            _refuse_splits_as_classes(inside.values())
        return [(folder, TRAIN)]  # "train" may be a class, among vehicles
    validation = [inside.pop(name) for name in _VALIDATION if name in inside]
    train, test = inside.pop("train"), inside.pop("test", None)
    if options.split_column:  # it decides, whatever folder an image is in
        return [(each, TRAIN) for each in (train, *validation, *([test] if test else []), *inside.values())]
    if validation:
        use = "joins train" if test else "is the test split"
        log.info("%s %s. To validate on it, name it under validation", validation[0], use)
    meant = [each for each in inside.values() if split_names.meant(each.name) in (TEST, VAL)]
    if meant and not (test or validation or options.rerun):
        cure = f"to test on it, write path: {train} and test: {meant[0]}. To leave it out, write path: {train} alone"
        raise InputError(f"{meant[0]} is not called test, so it would not be read: {cure}")
    if inside:
        log.warning("%s: %s is not read. To measure a folder, name it under splits", folder, ", ".join(inside))
    return [
        (train, TRAIN),
        *((each, TRAIN if test else TEST) for each in validation),
        *([(test, TEST)] if test else []),
    ]


def _refuse_splits_as_classes(folders: Collection[Path]) -> None:
    """Folders such as training/cats and testing/cats would give the classes "training" and "testing"."""
    nested = {
        split_names.meant(each.name): each
        for each in folders
        if split_names.meant(each.name) and any(map(Path.is_dir, entries(each)))
    }
    if TRAIN in nested and (other := nested.get(TEST, nested.get(VAL))):
        cure = f"write path: {nested[TRAIN]} and test: {other}. If they are classes, give them other names"
        raise InputError(
            f"{nested[TRAIN].name} and {other.name} look like splits, and would be read as classes: {cure}"
        )


def _images(side: Path, split: str, apart: Collection[Path], options: ReadOptions) -> list[Entry]:
    images, strays = [], []
    tables = {*(Path(each).name for each in options.metadata or ["metadata.csv"])} if has_metadata(options) else set()
    for entry in entries(side):
        if entry.is_dir() and entry.resolve() in apart:
            continue
        for path in files_below(entry, frozenset([side.resolve()])):
            if is_image(path):
                label = None if path == entry else unicodedata.normalize("NFC", entry.name)
                images.append(Entry(path, split, label, ties=numbered(path.relative_to(side), label)))
            elif path.name not in tables:
                strays.append(path)
    if strays:
        log.info("%s: %d files are not images: %s", side, len(strays), listed(strays))
    return images


def numbered(path: Path, label: str | None) -> dict[str, str]:
    """Whose image its path says that it is, as in patient12/left.png. In person/person12.jpg the word is the class."""
    found = _WORD_AND_NUMBER.findall(path.as_posix().lower())
    of_people = [(word, number) for word, number in found if ties.is_identifier(word) and not word.endswith("id")]
    return {word: number for word, number in of_people if word not in str(label).lower()}


def _with_metadata(
    found: Mapping[tuple[Path, str], list[Entry]], path: Path, apart: Collection[Path], options: ReadOptions
) -> tuple[dict[tuple[Path, str], list[Entry]], str | None]:
    from study.data import metadata  # Only here, as it imports pyarrow.

    table = metadata.read(path, list(dict.fromkeys(image.path for each in found.values() for image in each)), options)

    def described(image: Entry, is_given: bool) -> Entry:
        label = image.label if table.labels is None else table.labels[image.path]
        split = image.split if table.splits is None else table.splits[image.path]
        if is_given and role(split) != role(image.split):
            cure = "take it out of that folder, or correct its row"
            raise InputError(f"{image.path} is in {image.split}, and {table.place} puts it in {split}: {cure}")
        name = options.relabel.get(str(label)) or str(label)
        groups = {column: name if values is None else values[image.path] for column, values in table.groups.items()}
        tied = {column: values[image.path] for column, values in table.ties.items()}
        if not (any(map(ties.is_identifier, tied)) or options.keep_together or options.order_by) or not tied:
            tied = {**(image.ties or {}), **tied}
        split = image.split if is_given else split
        return Entry(image.path, split, label, groups or None, table.rows[image.path], tied)

    changed = {}
    for (folder, split), images in found.items():
        unlisted = [image.path for image in images if image.path not in table.listed]
        if len(unlisted) == len(images) and (folder in apart or (split != TRAIN and table.splits is None)):
            changed[folder, split] = images  # a split that the table does not cover has class folders, and no groups
            continue
        if unlisted and table.labels is None and table.splits is None:  # groups must not change what is trained on
            problem = f"{table.place} has no row for {len(unlisted)} images ({listed(unlisted)})"
            raise InputError(f"{problem}: give each a row with its group")
        if unlisted:
            log.warning(
                "%s has no row for %d images, which are left out: %s", table.place, len(unlisted), listed(unlisted)
            )
        kept = [described(image, folder in apart) for image in images if image.path in table.listed]
        changed |= {(folder, split): kept} if kept else {}
    return changed, table.label_column


def _refuse_overlap(images: Sequence[Entry]) -> None:
    """Two test splits may share images."""
    first: dict[Path, str] = {}
    for image in images:
        if role(other := first.setdefault(image.path, image.split)) != role(image.split):
            raise InputError(f"{image.path} is in both {other} and {image.split}: give each split a folder of its own")
