"""The names of splits. Every study has these three, and a data set may add more, such as `test_blur`."""

import re

TRAIN, VAL, TEST = "train", "val", "test"
SPLITS = (TRAIN, VAL, TEST)
GROUPS = "groups"  # the name of the examples' groups, among a split's extras and a metric's inputs
ROWS = "rows"  # the extra that has each example's position in its file or array, from 0
UNITS = "units"  # the extra that numbers the sets of examples that are kept together, such as one patient's visits
_BY = "by:"


def by_column(name: str) -> str:
    """The extra that has each example's value in a column, as a position among that column's values."""
    return _BY + name


def is_by_column(extra: str) -> bool:
    return extra.startswith(_BY)


def role(split: str) -> str:
    """What a split is for. The name of a further split begins with `val_` or `test_`."""
    return split.partition("_")[0]


def is_further(name: str) -> bool:
    """Whether a further split may have this name, which becomes part of column names and of keys in MLflow."""
    return re.fullmatch(r"(val|test)(_[a-z0-9]+)+", name) is not None
