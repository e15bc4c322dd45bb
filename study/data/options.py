"""How a data set is to be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from study.core.splits import VAL


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keys of `Data.parameters`, which the study file's schema describes."""

    rerun: bool = False  # whether a stored study's data is being found again: then nothing is guessed or doubted
    pad: int | None = None
    regression: bool | None = None  # None if the study file does not say
    test: str | None = None  # relative to the folder that holds the data, so that the two can move together
    test_fraction: float | None = None
    label: str | None = None
    ignore: Sequence[str] = ()
    columns: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    missing: str = "refuse"
    short_rows: str = "refuse"
    relabel: Mapping[str, str | None] = field(default_factory=dict)  # None leaves those examples out
    recode: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    header: int | None = None
    separator: str | None = None
    sheet: str | None = None
    formats: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    decimal: str | None = None
    encoding: str | None = None
    image_size: Sequence[int] | None = None
    pixel_range: Sequence[float] | None = None
    validation: str | None = None  # it and the paths below are relative to the data's folder, or are absolute
    splits: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each has `path`, `corruption` or nothing
    metadata: Sequence[str] = ()
    file_column: str | None = None
    split_column: str | None = None
    split_values: Mapping[str, str] = field(default_factory=dict)
    keep_together: Sequence[str | Mapping[str, str]] | Literal[False] | None = None  # None: the reader decides
    order_by: str | Literal[False] | None = None
    folds: int | str | None = None  # their number, or the column that gives them
    leave_out: str | None = None
    test_domain: str | None = None
    validate_on: str = "rows"
    fold: int | None = None  # the trial's
    by: Sequence[str] = ()  # the columns that metrics name
    group: Sequence[str] = ()
    overlapping_groups: bool = False
    per_seed: bool = False
    seed: int | None = None  # the trial's, under `per_seed`
    outliers: float = 0.0
    stream: bool = False
    loader_workers: int = 0  # of this process, and never stored
    channels_last: bool | None = None
    random_test: bool = False
    sampled_fingerprint: bool = False
    function: str | None = None  # its reference
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def has_folds(self) -> bool:
        """Whether the data is read whole, and `folds.Whole` then cuts the test split."""
        return bool(self.folds or self.leave_out)

    @property
    def divided_by(self) -> str | None:
        """The column whose values are tested in turn."""
        return self.leave_out or (self.folds if isinstance(self.folds, str) else None)

    def files(self, folder: Path) -> dict[str, Path]:
        """The file or folder of each split that `validation` or `splits` names. `folder` is the data's, or holds it."""
        written = {VAL: self.validation} | {name: keys.get("path") for name, keys in self.splits.items()}
        return {name: (folder / path).resolve() for name, path in written.items() if path is not None}
