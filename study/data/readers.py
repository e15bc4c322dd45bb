"""Chooses the reader for a data set, and finds a stored study's data again."""

from dataclasses import replace
from pathlib import Path

from study.core.errors import InputError
from study.core.specification import Data, Plugin
from study.data import built_in, channels
from study.data.examples import Examples
from study.data.options import ReadOptions

FUNCTION = "function"
_KIND_NAMES = {"npz": "an .npz file", "table": "a table", "images": "a folder of images"}


def kind(path: Path) -> str:
    """What a user's file or folder is read as: the name that it has in a specification."""
    if path.is_dir():
        return "images"
    if not path.exists():
        raise InputError(f"{path} does not exist: a path is relative to the study file")
    if path.suffix.lower() == ".npz":
        return "npz"
    from criteria.tables import TableError, is_table  # Only here, as it imports pyarrow.

    try:
        if is_table(path):
            return "table"
    except TableError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error}): check its permissions") from None
    cure = "save it as .csv, .xlsx, .parquet or .npz, or load it in a function and write ./file.py:name"
    raise InputError(f"{path}: files of this type cannot be read: {cure}")


def read(name: str, path: Path | None, options: ReadOptions | None = None, plugin: Plugin | None = None) -> Examples:
    """`path` is a built-in data set's root, the user's own file or folder, or where their function runs."""
    options = options or ReadOptions()
    try:
        examples = built_in.READERS[name](path) if name in built_in.READERS else _read_own(path, options, plugin)
    except OSError as error:
        raise InputError(
            f"{error.filename or path} cannot be read ({error.strerror or error}): check its path and permissions"
        ) from None
    if options.channels_last:
        examples = replace(examples, corrections=(*examples.corrections, channels.CORRECTION))
    if options.pad and channels.may_be_last(name, examples.input_shape, options):
        raise InputError(channels.refusal("pad", examples.input_shape))
    return examples.padded(options.pad) if options.pad else examples


def find_again(data: Data, path: Path | None = None) -> Examples:
    """The data that a stored specification was trained on, from `path` or else from where it was then.

    A data function is the study's own code: the caller has made sure that it is trusted.
    """
    cure = "give the place of the original data with --data"
    if path is None and data.path is not None and Path(data.path).exists():
        path = Path(data.path)
    if path is not None and not path.exists():
        raise InputError(f"{path} does not exist: {cure}")
    if path is None and data.name not in (*built_in.READERS, FUNCTION):
        raise InputError(f"the data is no longer at {data.path}: {cure}")
    if path is not None and data.name == FUNCTION and not path.is_dir():
        path = path.parent
    try:
        examples = read(data.name, path, ReadOptions(**data.parameters, rules=data.rules), data.plugin)
    except InputError as error:
        if path is None and data.name == FUNCTION:
            raise InputError(f"{error}\nIt was run in {data.path}, which is gone: {cure}") from None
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
            f"{origin} is not the data that this trial was {'trained' if is_other else 'measured'} on: {cure}"
        )
    return examples


def _read_own(path: Path | None, options: ReadOptions, plugin: Plugin | None) -> Examples:
    # Each reader is imported only when needed: Pillow, for one, may be missing from a bare GPU image.
    if plugin is not None:
        from study.data import function

        return function.read(plugin, path, options)
    assert path is not None
    found, test = kind(path), (path.parent / options.test).resolve() if options.test else None
    if test is not None and kind(test) != found:
        raise InputError(
            f"{test} is {_KIND_NAMES[kind(test)]}, but {path} is {_KIND_NAMES[found]}: save both in one format"
        )
    if found == "table":
        from study.data.tabular import read
    elif found == "images":
        from study.data.images import read
    else:
        from study.data.npz import read
    return read(path, test, options)
