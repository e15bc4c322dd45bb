"""From the arrays in a user's file to examples. It holds out a test split if there is none, and says what was read."""

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from study.core.errors import InputError
from study.core.splits import GROUPS, ROWS, TEST, TRAIN, VAL
from study.data import classes, division, ties
from study.data.checks import checked_split, to_examples
from study.data.examples import Array, Examples, Split
from study.data.groups import ARRAYS
from study.data.options import ReadOptions
from study.data.study_lines import quoted, some
from study.data.ties import Ties

Arrays = Split[Array] | Mapping[str, Split[Array]]  # all the examples together, or by split, with or without `test`

BESIDE = "beside:"  # begins the name of an extra that `keep_together` and `order_by` can name
log = logging.getLogger(__name__)


def examples(
    arrays: Arrays,
    origin: object,
    options: ReadOptions,
    label: str | None = None,
    *,
    names: Sequence[str] = (),
    beside: Mapping[str, Mapping[str, Array]] | None = None,
) -> Examples:
    """`label` is the column that the labels came from, and `names` are those of the inputs' columns, if any.

    `beside` has, by split and name, more values for each example, which `keep_together` and `order_by` can name.
    """
    parts = {TRAIN: arrays} if isinstance(arrays, Split) else {TRAIN: arrays[TRAIN], **arrays}
    parts = {name: _with_values(split, (beside or {}).get(name, {}), name, origin) for name, split in parts.items()}
    parts = classes.settled(parts, origin, options)
    tied, parts, columns = _tied(parts, names, origin, options)
    if holds_out := TEST not in parts:
        parts[TRAIN] = checked_split(parts[TRAIN], "", origin, bool(options.regression), division.FEWEST_EXAMPLES)

    def build(sources: division.Sources) -> Examples:
        splits = {name: _taken(parts[part], rows) for name, (part, rows) in sources.items()}
        return replace(to_examples(splits, origin, bool(options.regression)), columns=columns)

    found, lines = division.examples({name: split.y for name, split in parts.items()}, tied, build, origin, options)
    if not (options.regression or holds_out or options.rerun):
        classes.require_shared_class(found, origin, options)
    describe(found, origin, options, holds_out=holds_out, label=label, details=lines)
    return found


def _with_values(split: Split[Array], beside: Mapping[str, Array], name: str, origin: object) -> Split[Array]:
    """As extras, they stay with their examples when some are left out."""
    for key, values in beside.items():
        if values.shape != split.x.shape[:1]:
            problem = f"{key} has shape {values.shape} in {name}, whose inputs have shape {split.x.shape}"
            raise InputError(f"{origin}: {problem}: give each example one value")
    return replace(split, extras={**split.extras, **{BESIDE + key: values for key, values in beside.items()}})


def _tied(
    parts: Mapping[str, Split[Array]], names: Sequence[str], origin: object, options: ReadOptions
) -> tuple[Ties, dict[str, Split[Array]], tuple[str, ...]]:
    """The ties, the parts without the columns that only divide them, and the names of the columns that are left."""
    named = ties.named_by(options)
    shapes = {split.x.shape[1:] for split in parts.values()}
    is_table = isinstance(parts[TRAIN].x, np.ndarray) and parts[TRAIN].x.ndim == 2 and len(shapes) == 1
    headings = (list(names) or [f"x{n}" for n in range(parts[TRAIN].x.shape[1])]) if is_table else []
    columns, found = {}, {}
    for part, split in parts.items():
        own = {key: split.x[:, position] for position, key in enumerate(headings) if names or key in named}
        own |= {ARRAYS: split.extras[GROUPS]} if ARRAYS in named and GROUPS in split.extras else {}
        columns[part] = own | {key.removeprefix(BESIDE): v for key, v in split.extras.items() if BESIDE in key}
        found[part] = replace(split, extras={key: v for key, v in split.extras.items() if BESIDE not in key})
    sizes = {part: (*split.x.shape, 0)[0] for part, split in parts.items()}
    tied = ties.read(columns, sizes, origin, options, beside=columns[TRAIN].keys() - set(headings))
    if all(kept := [key not in tied.no_features for key in headings]):
        return tied, found, tuple(names) if is_table else ()
    found = {part: replace(split, x=split.x[:, kept]) for part, split in found.items()}
    return tied, found, tuple(itertools.compress(headings, kept))


def _taken(part: Split[Array], rows: Array) -> Split[Array]:
    if len(rows) == (*part.x.shape, 0)[0]:
        return part
    return replace(part, extras={ROWS: np.arange(len(part)), **part.extras}).take(rows)


def describe(
    found: Examples,
    origin: object,
    options: ReadOptions,
    *,
    holds_out: bool,
    label: str | None = None,
    details: Iterable[str] = (),
) -> None:
    """Logs what was read, and warns of odd classes. `label` is a table's column, and `details` are more lines."""
    sizes = {name: f"{len(split):,}" for name, split in found.splits.items()}
    if options.divided_by:
        values = found.named[options.divided_by]
        use = f"from {len(values)} values of {quoted(options.divided_by)} ({some(values)}), each tested in turn"
    else:
        use = f"in {options.folds} folds" if options.folds else f"to train{'' if VAL in sizes else ' and validate'} on"
    uses = [
        f"{sizes.pop(TRAIN)} {use}",
        *([f"{sizes.pop(VAL)} to validate on"] if VAL in sizes else []),
        *([f"{sizes.pop(TEST)} {'held out for testing' if holds_out else 'to test on'}"] if TEST in sizes else []),
        *(f"{size} in {name}" for name, size in sizes.items()),
    ]
    kind = f"{len(found.classes):,} classes ({some(found.classes)})" if found.classes else "quantities to predict"
    shape = "×".join(map(str, found.input_shape))
    each = f"{shape} input value{'s' * (shape != '1')}" if len(found.input_shape) == 1 else f"inputs of shape {shape}"
    lines = [
        f"{origin}: examples with {each}: {', '.join(uses)}",
        f"labels: {kind}" if label is None else f"label: {quoted(label)}, with {kind}",
        *details,
    ]
    log.info("%s", "\n  ".join(lines))
    if not (options.regression or options.has_folds):
        classes.warn_of_odd_classes(found, origin)
