"""ProPublica's COMPAS data (Larson et al., 2016), prepared as by Zhai, Dan, Kolter and Ravikumar (2021)."""

from pathlib import Path

import numpy as np
import pandas as pd

from study.core.errors import InputError
from study.core.splits import GROUPS, ROWS, TEST, TRAIN
from study.data import groups
from study.data.built_in import downloads
from study.data.examples import Array, Split

_FILE, _ROWS, _TEST_ROWS = "compas.csv", 7214, 2165
_URL = "https://raw.githubusercontent.com/propublica/compas-analysis/master/compas-scores-two-years.csv"
_COUNTS = ["juv_fel_count", "juv_misd_count", "juv_other_count", "priors_count"]
_COLUMNS = [*_COUNTS, "age", "c_charge_degree", "sex", "race", "is_recid"]


def splits(root: Path | None) -> dict[str, Split[Array]]:
    """The groups are the combinations of race, as White or other, and sex."""
    table = _table(root or downloads.default_root())
    is_other = table["race"] != "Caucasian"
    x = np.column_stack(
        [table[_COUNTS], table["age"] / 10, table["c_charge_degree"] == "M", table["sex"] == "Male", is_other]
    )
    members = groups.of_columns({"race": np.where(is_other, "other", "White"), "sex": table["sex"].to_numpy(str)})
    whole = Split(x, table["is_recid"].to_numpy(), {GROUPS: members, ROWS: np.arange(len(x))})
    test, train = np.split(np.random.RandomState(42).permutation(len(x)), [_TEST_ROWS])
    return {TRAIN: whole.take(train), TEST: whole.take(test)}


def _table(root: Path) -> pd.DataFrame:
    if not (path := root / _FILE).is_file():
        downloads.fetch("compas", root, _FILE, _download)
    try:
        table = pd.read_csv(path, usecols=_COLUMNS)
    except ValueError as error:
        raise InputError(f"{path} is another file ({error}): delete it, so that it is downloaded") from None
    if len(table) != _ROWS:
        raise InputError(
            f"{path} has {len(table):,} rows, and should have {_ROWS:,}: delete it, so that it is downloaded"
        )
    return table


def _download(folder: Path) -> None:
    """The whole file has people's names, so only the columns that are used are kept."""
    downloads.file(_URL, folder / "whole.csv")
    pd.read_csv(folder / "whole.csv", usecols=_COLUMNS).to_csv(folder / _FILE, index=False)
