"""Chooses the reader for a data set, and finds a stored study's data again."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from study.core.errors import InputError
from study.core.specification import Data, Plugin
from study.core.splits import TEST, TRAIN
from study.data import built_in, channels, folds, groups, npz, repeats
from study.data.checks import to_examples
from study.data.examples import Examples
from study.data.options import ReadOptions

FUNCTION = "function"
_KIND_NAMES = {"npz": "an .npz file", "table": "a table", "images": "a folder of images", "arrow": "an .arrow file"}


def kind(path: Path) -> str:
    """What a user's file or folder is read as: the name that it has in a specification."""
    if path.is_dir():
        return "images"
    if not path.exists():
        raise InputError(f"{path} does not exist: a path is relative to the study file")
    if path.suffix.lower() in (".npz", ".arrow"):
        return path.suffix.lower()[1:]
    from criteria.tables import TableError, is_table  # Only here, as it imports pyarrow.

    try:
        if is_table(path):
            return "table"
    except TableError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error}): check its permissions") from None
    cure = "save it as .csv, .xlsx, .parquet, .arff or .npz, or load it in a function and write ./file.py:name"
    raise InputError(f"{path}: files of this type cannot be read: {cure}")


def read(
    name: str,
    path: Path | None,
    options: ReadOptions | None = None,
    plugin: Plugin | None = None,
    corruption_plugins: Mapping[str, Plugin] | None = None,
) -> Examples:
    """`path` is a built-in data set's root, the user's own file or folder, or where their function runs."""
    options = options or ReadOptions()
    examples = read_whole(name, path, options, plugin, corruption_plugins)
    return folds.Whole(examples, options.function or path, options).part(options) if options.has_folds else examples


def read_whole(
    name: str,
    path: Path | None,
    options: ReadOptions,
    plugin: Plugin | None,
    corruption_plugins: Mapping[str, Plugin] | None,
) -> Examples:
    """Under `folds` or `leave_out`, it has all rows as `train`, and no `test`."""
    try:
        examples = _read(name, path, options, plugin)
    except OSError as error:
        raise InputError(
            f"{error.filename or path} cannot be read ({error.strerror or error}): check its path and permissions"
        ) from None
    if lacking := [column for column in options.by if column not in examples.named]:
        raise InputError(f"{name} has no columns, so a metric cannot be by {lacking[0]}: remove by, and give it groups")
    examples = groups.overlapping(examples) if options.overlapping_groups else examples
    examples = replace(examples, groups=tuple(map(str, examples.groups)))
    for split, keys in options.splits.items():
        if not keys and split not in examples.splits:
            raise InputError(f"the data has no split {split}: under splits, give its file or its corruption")
    wanted = {split: keys for split, keys in options.splits.items() if "corruption" in keys}
    if channels.may_be_last(name, examples.input_shape, options):
        users = [keys["corruption"] for keys in wanted.values() if keys["corruption"] not in (corruption_plugins or {})]
        if user := "pad" if options.pad else next(iter(users), None):
            raise InputError(channels.refusal(user, examples.input_shape))
    if wanted:
        from study.data import corruptions

        tested = {TEST: examples.splits[TRAIN]} if options.has_folds else {}  # any row may be
        examples = replace(examples, splits={**examples.splits, **tested})
        examples = corruptions.added(examples, wanted, corruption_plugins or {})
        examples = replace(
            examples, splits={name: each for name, each in examples.splits.items() if name not in tested}
        )
    return examples.padded(options.pad) if options.pad else examples


def find_again(data: Data, path: Path | None = None, loader_workers: int = 0) -> Examples:
    """The data that a stored specification was trained on, from `path` or else from where it was then.

    A data function is the study's own code: the caller has made sure that it is trusted.
    """
    cure = "give the place of the original data with --data"
    is_moved = path is not None
    if path is None and data.path is not None and Path(data.path).exists():
        path = Path(data.path)
    if path is not None and not path.exists():
        raise InputError(f"{path} does not exist: {cure}")
    if path is None and data.name not in (*built_in.READERS, *built_in.OF_PAPERS, *built_in.TABLES, FUNCTION):
        raise InputError(f"the data is no longer at {data.path}: {cure}")
    if path is not None and data.name == FUNCTION and not path.is_dir():
        path = path.parent
    earlier = data.read_by and (
        f". If it is the same data, then {data.read_by}, which stored this trial, read it differently. The trial keeps "
        "its results, and that release repeats it"
    )
    try:
        options = ReadOptions(**data.parameters, rerun=True, loader_workers=loader_workers)
        examples = _read_again(data, path, options, is_moved)
    except InputError as error:
        if path is None and data.name == FUNCTION:
            raise InputError(f"{error}\nIt was run in {data.path}, which is gone: {cure}") from None
        if earlier:
            raise InputError(
                f"{error}\nIt cannot be read as the data that this trial was trained on{earlier}"
            ) from None
        raise
    # The data may have gained splits and groups since, which do no harm.
    is_measured_alike = (
        data.splits.items() <= examples.split_fingerprints().items()
        and data.groups.items() <= examples.group_fingerprints().items()
    )
    if (is_other := examples.fingerprint() != data.fingerprint) or not is_measured_alike:
        if data.name == FUNCTION:
            cure = "if it draws random numbers, seed them; if it reads files, give their original folder with --data"
        origin = data.parameters.get(FUNCTION) or path or data.name
        raise InputError(
            f"{origin} is not the data that this trial was {'trained' if is_other else 'measured'} on: {cure}{earlier}"
        )
    return examples


def _read_again(data: Data, path: Path | None, options: ReadOptions, is_moved: bool) -> Examples:
    """A copy of a table may have been saved in another format, which the stored keys do not describe."""
    if is_moved and data.name == "table":
        with contextlib.suppress(InputError):
            examples = read(data.name, path, options, data.plugin, data.corruption_plugins)
            if examples.fingerprint() == data.fingerprint:
                return examples
        options = replace(options, header=None, separator=None, sheet=None, decimal=None, formats={})
    return read(data.name, path, options, data.plugin, data.corruption_plugins)


def _read(name: str, path: Path | None, options: ReadOptions, plugin: Plugin | None) -> Examples:
    # Each reader is imported only when needed: Pillow, for one, may be missing from a bare GPU image.
    if name in built_in.TABLES:
        published = replace(options, keep_together=False, order_by=False)
        return built_in.TABLES[name](path, _given(name, Path(), "table", options), published)
    if name in built_in.READERS:
        examples = _with_files(built_in.READERS[name](path), name, _given(name, Path(), "npz", options), options)
    elif name in built_in.OF_PAPERS:
        splits = npz.with_files(
            built_in.OF_PAPERS[name](path, options), _given(name, Path(), "npz", options), name, options
        )
        examples = to_examples(splits, name, bool(options.regression))
    elif plugin is not None:
        from study.data import function

        return function.read(plugin, path, _given(options.function, path or Path(), "npz", options), options)
    else:
        assert path is not None
        found = kind(path)
        given = _given(path, path if path.is_dir() else path.parent, found, options, path.parent)
        if found == "table":
            from study.data.tabular import read

            return read(path, given, options)
        if found == "arrow":
            from study.data.hugging_face_reader import read_files

            return read_files(path, given, options)
        if found == "npz":
            examples = npz.read(path, given, options)
        else:
            from study.data import image_folders, images

            examples = images.read(path, given, options)
            if image_folders.has_metadata(options):
                return examples
    return groups.regrouped(examples, options.group) if options.group else examples


def _given(
    origin: object, folder: Path, wanted: str, options: ReadOptions, test_folder: Path = Path()
) -> dict[str, Path]:
    """The files that the study file gives as splits, which must all be of the `wanted` kind."""
    given = ({TEST: (test_folder / options.test).resolve()} if options.test else {}) | options.files(folder)
    for path in given.values():
        if (found := kind(path)) != wanted:
            problem = f"{path} is {_KIND_NAMES[found]}, but a split of {origin} must be {_KIND_NAMES[wanted]}"
            raise InputError(f"{problem}: save both in one format")
    return given


def _with_files(examples: Examples, name: str, given: Mapping[str, Path], options: ReadOptions) -> Examples:
    """A built-in data set's labels are whole numbers, which the files must use too."""
    if not given:
        return examples
    labels = np.array(examples.classes).astype(np.int64)
    splits = {split: replace(each, y=labels[each.y]) for split, each in examples.splits.items()}
    examples = to_examples(npz.with_files(splits, given, name, options), name)
    shared = () if options.rerun else repeats.shared(examples.splits, but=(TEST, TRAIN))
    for each in (each for each in shared if each.is_beyond_chance and options.keep_together is not False):
        raise each.error(name)
    return examples
