"""The Adult census data of Becker and Kohavi (1996), from the UCI Machine Learning Repository."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from study.core.errors import InputError
from study.core.splits import GROUPS, ROWS, TEST, TRAIN, VAL
from study.data import groups, partition
from study.data.built_in import downloads
from study.data.examples import Array, Examples, Split
from study.data.options import ReadOptions

_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/adult/"
_FILES = {  # the name, the MD5 sum and the number of rows
    TRAIN: ("adult.data", "5d7c39d7b8804f071cdd1f2a7c460872", 32_561),
    TEST: ("adult.test", "35238206dfdf7f1fe215bbb874adecdc", 16_281),
}
_PACKINGS = ("", ".gz", ".bz2", ".xz", ".zip")
_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship"),
    *("race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income"),
)
_NUMERIC = ("age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week")
_KEYS: dict[str, Any] = {
    "columns": _COLUMNS,
    "label": "income",
    "numeric": _NUMERIC,
    "categorical": [name for name in _COLUMNS if name not in _NUMERIC],
    "relabel": {"<=50K.": "<=50K", ">50K.": ">50K"},  # the test file ends each row with a full stop
}


def read(root: Path | None, given: Mapping[str, Path], options: ReadOptions) -> Examples:
    from study.data import tabular  # Only here, as it imports pyarrow.

    root = root or downloads.default_root()
    paths = {split: _find(root, name, md5) for split, (name, md5, _) in _FILES.items()}
    examples = tabular.read(paths[TRAIN], {TEST: paths[TEST], **given}, replace(options, **_KEYS))
    for split, (name, _, rows) in _FILES.items():
        _require_rows(paths[split], len(examples.splits[split]), name, rows)
    return replace(examples, decided={})  # A built-in data set has no keys for its format.


def as_gardner(root: Path | None) -> dict[str, Split[Array]]:
    """As Gardner, Popović and Schmidt (2022) prepare it. Half of each group of the test file validates."""
    table = _frame(root).drop(columns="education").astype({"education-num": str})
    table = table.assign(race=np.where(table["race"] == "White", "White", "other"))
    whole, is_test = _encoded(table, table[["race", "sex"]])
    test = whole.take(is_test)
    validates = partition.at_random(np.unique(test.extras[GROUPS], return_inverse=True)[1], len(test), 0.5)
    return {TRAIN: whole.take(~is_test), VAL: test.take(validates), TEST: test.take(~validates)}


def as_lahoti(root: Path | None) -> dict[str, Split[Array]]:
    """As Lahoti et al. (2020) do: race and sex are no features. The test file's Black women are a split too."""
    table = _frame(root)
    members = table[["sex"]].assign(race=np.where(table["race"] == "Black", "Black", "other"))
    whole, is_test = _encoded(table.drop(columns=["race", "sex", "fnlwgt"]), members)
    are_black_women = ((table["race"] == "Black") & (table["sex"] == "Female")).to_numpy()
    further = {f"{TEST}_black_women": whole.take(is_test & are_black_women)}
    return {TRAIN: whole.take(~is_test), TEST: whole.take(is_test), **further}


def _frame(root: Path | None) -> pd.DataFrame:
    """Both files, with the split and each row's place in its file as the index."""
    parts = {}
    for split, (name, md5, rows) in _FILES.items():
        path = _find(root or downloads.default_root(), name, md5)
        parts[split] = pd.read_csv(path, names=_COLUMNS, skipinitialspace=True, comment="|")
        _require_rows(path, len(parts[split]), name, rows)
    return pd.concat(parts)


def _encoded(table: pd.DataFrame, members: pd.DataFrame) -> tuple[Split[Array], Array]:
    """All rows, and which are the test file's. The training file standardises the numbers, and the rest is one-hot."""
    features = table.drop(columns="income")
    numbers = features.select_dtypes("number")
    x = np.hstack(
        [
            (numbers - numbers.loc[TRAIN].mean()) / numbers.loc[TRAIN].std(),
            pd.get_dummies(features.drop(columns=numbers.columns)),
        ]
    )
    extras = {
        GROUPS: groups.of_columns({str(name): column.to_numpy(str) for name, column in members.items()}),
        ROWS: table.index.get_level_values(1).to_numpy(),
    }
    labels = table["income"].str.removesuffix(".").to_numpy(str)
    return Split(x, labels, extras), table.index.get_level_values(0) == TEST


def _require_rows(path: Path, found: int, name: str, rows: int) -> None:
    if found != rows:
        raise InputError(f"{path} has {found:,} rows, and should have {rows:,}: replace it with {_URL}{name}")


def _find(root: Path, name: str, md5: str) -> Path:
    if found := next((path for packing in _PACKINGS if (path := root / f"{name}{packing}").is_file()), None):
        return found
    downloads.fetch(name, root, name, lambda folder: downloads.file(_URL + name, folder / name, md5))
    return root / name
