"""From arrays with names, in an `.npz` or a data function's dict, to splits.

`x_SPLIT`, `y_SPLIT` and `g_SPLIT` are a split's inputs, labels and groups. Plain `x`, `y` and `g` are those of `train`.
"""

import contextlib
import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from study.core.errors import InputError
from study.core.splits import GROUPS, SPLITS, TEST, TRAIN, VAL, is_further
from study.data import channels, split_names, ties
from study.data.examples import Array, Split
from study.data.options import ReadOptions
from study.data.study_lines import either, some

Names = dict[str, dict[str, str]]  # by split, the names that its x, y and perhaps g have in the data
_INPUTS = re.compile(r"^x|(?<=_)x$")  # as in x_dev, xtest and test_x
_OF_A_SPLIT = re.compile(r"^[xyg](_|$)|label|class|target", re.IGNORECASE)  # as in y_clean and fine_labels
COLUMNS_OF = "columns_of_"  # in an .npz, before an array's name: the array that names its columns
INDEX = "index_of_rows_"  # before the name of an array that was the index of a data frame
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    """Splits that are not yet checked.

    Attributes:
        columns: By split, the names of the columns of each of its x, y and g that was a data frame.
        beside: By split and name, the arrays that tie examples together, such as `patient` or `date`.
    """

    splits: Mapping[str, Split[Array]]
    columns: Mapping[str, Mapping[str, Sequence[str] | None]] = field(default_factory=dict)
    beside: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)

    def columns_by_name(self, origin: object) -> "Loaded":
        """With every split's columns in the order of train's."""
        splits, moved = dict(self.splits), []
        for name, parts in self.columns.items():
            arrays = {"x": splits[name].x, "y": splits[name].y, "g": splits[name].extras.get(GROUPS, np.empty(0))}
            for part, columns in parts.items():
                if part != "x" and len(columns or ()) < 2:  # one column of labels or groups may be called anything
                    continue
                if order := column_order(columns, self.columns.get(TRAIN, {}).get(part), f"{origin}: {part}_{name}"):
                    arrays[part] = arrays[part][:, order]
                    moved.append(f"{part}_{name}")
            groups = {GROUPS: arrays["g"]} if GROUPS in splits[name].extras else {}
            splits[name] = Split(arrays["x"], arrays["y"], {**splits[name].extras, **groups})
        if not moved:
            return self
        log.info("%s: the columns of %s are taken by name, in the order of train's", origin, ", ".join(moved))
        return replace(self, splits=splits)


@dataclass(frozen=True)
class Layout:
    """Which arrays are read. Those `beside` may tie examples together. So may the `spare` ones, if they can be read."""

    names: Names
    beside: Sequence[str] = ()
    spare: Sequence[str] = ()

    @property
    def used(self) -> list[str]:
        return [name for parts in self.names.values() for name in parts.values()]

    def loaded(
        self,
        load: Callable[[str], Array],
        columns_of: Callable[[str], Sequence[str] | None],
        origin: object,
        options: ReadOptions,
    ) -> Loaded:
        found = {}
        for split, names in self.names.items():
            x = channels.moved_first(load(names["x"]), f"{origin}: {names['x']}", options)
            found[split] = Split(x, load(names["y"]), {GROUPS: load(names["g"])} if "g" in names else {})
        columns = {
            split: {part: columns_of(name) for part, name in names.items()} for split, names in self.names.items()
        }
        beside: dict[str, dict[str, Array]] = {}
        for full in (*self.beside, *self.spare):
            name, split = _name_and_split(full, found)
            split = TRAIN if len(found) == 1 else split  # a file of one split may call that anything
            with contextlib.suppress(*[InputError] * (full in self.spare)):
                values = load(full)
                # A number called `time`, for example, says nothing about the examples.
                fits = split in found and values.shape == found[split].x.shape[:1]
                if fits or ties.is_listed(name, ties.named_by(options)):
                    beside.setdefault(split, {})[name] = values
        return Loaded(found, columns, beside)


def _name_and_split(full: str, splits: Collection[str]) -> tuple[str, str]:
    """Of an array such as `patient` or `patient_test`."""
    split = max((each for each in {*splits, *SPLITS} if full.lower().endswith(f"_{each}")), key=len, default="")
    return (full[: -len(split) - 1] if split else full).removeprefix(INDEX), split or TRAIN


def indexes(values: Mapping[str, Any]) -> dict[str, Array]:
    """The index of each split's frames, as arrays beside them. One of plain numbers without a name says nothing."""
    found = {}
    for name, value in sorted(values.items(), key=lambda item: item[0].lower(), reverse=True):  # x overrules y
        part, mark, split = name.lower().partition("_")
        for position in range(value.index.nlevels if part in ("x", "y") and hasattr(value, "iloc") else 0):
            level = value.index.get_level_values(position)
            if level.name is not None or level.dtype.kind not in "iuf":
                level = level.tz_localize(None) if getattr(level, "tz", None) else level
                array, heading = np.asarray(level), f"index{position or ''}" if level.name is None else level.name
                found[f"{INDEX}{heading}{mark}{split}"] = array.astype(str) if array.dtype == object else array
    return found


def layout(held: Sequence[str], flat: Collection[str], origin: object, how: str, options: ReadOptions) -> Layout:
    """Names may have capitals. The arrays in `flat` have one dimension. `how` says how to write the data."""
    held = [name for name in held if not name.startswith(("_", COLUMNS_OF))]
    names: Names = {}
    for name in held:
        part, mark, split = name.lower().partition("_")
        if part in ("x", "y", "g") and (not mark or split in SPLITS or is_further(split)):
            other = names.setdefault(split, {}).setdefault(part, name)
            if other != name:
                raise InputError(f"{origin} has both {other} and {name}, which mean the same: remove one")
    # An array such as y_test_predicted is no split.
    names = {split: parts for split, parts in names.items() if not is_further(split) or parts.keys() >= {"x", "y"}}
    plain = names.pop("", {})
    if plain.keys() & {"x", "y"} and not names.get(TRAIN, {}).keys() & {"x", "y"}:
        names[TRAIN] = plain | names.get(TRAIN, {})
    if TRAIN not in names and len(names) == 1:  # a file of one split, whatever that is called in it
        names = {TRAIN: names.popitem()[1]}
    if lacking := list(_lacking(names)):
        raise InputError(f"{origin} lacks {', '.join(lacking)} (it has {', '.join(held[:12]) or 'nothing'}): {how}")
    found = Layout(names)
    spare = [name for name in held if name not in found.used]
    beside = [
        name for name in spare if name.startswith(INDEX) or ties.may_tie(_name_and_split(name, names)[0], options)
    ]
    if unused := [name for name in spare if name not in beside]:
        if not options.rerun:
            _refuse_unused_split(unused, names, origin)
            _refuse_unused_groups(unused, origin, options)
        known = "x_SPLIT and y_SPLIT, and may have g_SPLIT. SPLIT is train, val, test, or begins with val_ or test_"
        log.warning(
            "%s: these arrays are not used as inputs or labels: %s. A split needs both %s",
            origin,
            ", ".join(unused),
            known,
        )
    return Layout(names, beside, [name for name in unused if name in flat and not _OF_A_SPLIT.search(name)])


def _refuse_unused_split(unused: Sequence[str], splits: Collection[str], origin: object) -> None:
    """Without them, a test split would be held out of train, or the study would lack a split that its owner made."""
    labels = {name.lower(): name for name in unused}
    pairs = ([name, labels.get(_INPUTS.sub("y", name.lower(), 1), name)] for name in unused)
    named_for = ([name for name in unused if split_names.meant(name) == s] for s in (TEST, VAL) if s not in splits)
    if names := next((each for each in (*pairs, *named_for) if len(set(each)) > 1), None):
        split = VAL if split_names.meant(names[0]) == VAL else TEST
        split += "_other" * (split in splits)
        raise InputError(
            f"{origin}: {' and '.join(names)} look like a split, and would not be read. To use it, call its inputs "
            f"x_{split} and its labels y_{split}. To leave it out, begin the names with _, as in _{names[0]}"
        )


def _refuse_unused_groups(unused: Sequence[str], origin: object, options: ReadOptions) -> None:
    """In scikit-learn, `groups` are the rows that stay together. Here, groups are measured."""
    for name in unused if options.keep_together is None else ():
        if name.lower().removesuffix(f"_{TRAIN}") in ("group", "groups"):
            stem = name.partition("_")[0]
            lines = {f"keep_together: {stem}": "each stays in one split", "keep_together: false": "it is not needed"}
            problem = f"{origin}: {name} would not be read. To measure each group, call it g{name[len(stem) :]}"
            raise InputError(either(problem, lines))


def _lacking(names: Mapping[str, Mapping[str, str]]) -> Iterable[str]:
    if TRAIN not in names:
        yield from ("x_train", "y_train") if names else ("x", "y")
    for parts in names.values():
        ending = next(iter(parts.values()))[1:]
        yield from (part + ending for part in "xy" if part not in parts)


def columns_of(value: Any) -> list[str] | None:
    """Of a frame of pandas or Polars, or a table of Arrow. None for anything else."""
    names = value.column_names if hasattr(type(value), "column_names") else getattr(value, "columns", None)
    return None if names is None or len(getattr(value, "shape", ())) != 2 else [str(name) for name in names]


def are_named(columns: Sequence[str] | None) -> bool:
    """A DataFrame that was made from an array only numbers its columns."""
    return columns is not None and list(columns) != [str(position) for position in range(len(columns))]


def column_order(columns: Sequence[str] | None, wanted: Sequence[str] | None, place: str) -> list[int] | None:
    """The position among `columns` of each of train's columns, or None if they are to be taken as they are."""
    if columns is None or wanted is None or list(columns) == list(wanted):
        return None
    if sorted(columns) == sorted(wanted):
        if len(set(columns)) < len(columns):
            problem = "has the columns of train in another order, and some share a name"
            raise InputError(f"{place} {problem}: give each column a name of its own")
        return [list(columns).index(name) for name in wanted]
    if not (are_named(columns) and are_named(wanted)):
        return None
    lacking, further = (
        [name for name in wanted if name not in columns],
        [name for name in columns if name not in wanted],
    )
    problems = [f"lacks {some(lacking)}"] * bool(lacking) + [f"also has {some(further)}"] * bool(further)
    raise InputError(
        f"{place} does not have the columns of train. It {' and '.join(problems) or 'repeats some'}: name them alike. "
        "To take the columns by position, give the frame as .to_numpy()"
    )


def require_same_rows(values: Mapping[str, Any], origin: object) -> None:
    """pandas pairs rows by their index, and NumPy by position. Where the two differ, either may be meant."""
    indexed = {name.lower(): name for name, value in values.items() if hasattr(value, "iloc")}
    for name in (name for lower, name in indexed.items() if lower[:1] in "yg" and f"x{lower[1:]}" in indexed):
        inputs = indexed[f"x{name[1:].lower()}"]
        ours, theirs = values[name].index, values[inputs].index
        has_the_same = len(ours) == len(theirs) and ours.is_unique and ours.isin(theirs).all()
        if has_the_same and not ours.equals(theirs):
            raise InputError(
                f"{origin}: {inputs} and {name} have the same index in another order. To pair their rows by the "
                f"index, give {name}.loc[{inputs}.index]. To pair them by position, give {name}.to_numpy()"
            )
