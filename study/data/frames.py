"""Data frames among a user's arrays. Their columns go by name, where an array's go by position."""

from collections.abc import Mapping, Sequence
from typing import Any

from study.core.errors import InputError
from study.data.study_lines import some

COLUMNS_OF = "columns_of_"  # in an .npz, before an array's name: the array that names its columns


def columns_of(value: Any) -> list[str] | None:
    """Of a frame of pandas or Polars, or a table of Arrow. None for anything else."""
    names = value.column_names if hasattr(type(value), "column_names") else getattr(value, "columns", None)
    return None if names is None or len(getattr(value, "shape", ())) != 2 else [str(name) for name in names]


def are_named(columns: Sequence[str] | None) -> bool:
    """A DataFrame that was made from an array only numbers its columns."""
    return columns is not None and list(columns) != [str(position) for position in range(len(columns))]


def order(columns: Sequence[str] | None, wanted: Sequence[str] | None, place: str) -> list[int] | None:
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
