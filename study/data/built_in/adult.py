"""The Adult census data of Becker and Kohavi (1996), from the UCI Machine Learning Repository."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data.built_in import downloads
from study.data.examples import Examples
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
        if (found := len(examples.splits[split])) != rows:
            raise InputError(
                f"{paths[split]} has {found:,} rows, and should have {rows:,}: replace it with {_URL}{name}"
            )
    return replace(examples, decided={})  # A built-in data set has no keys for its format.


def _find(root: Path, name: str, md5: str) -> Path:
    if found := next((path for packing in _PACKINGS if (path := root / f"{name}{packing}").is_file()), None):
        return found
    downloads.fetch(name, root, name, lambda folder: downloads.file(_URL + name, folder / name, md5))
    return root / name
