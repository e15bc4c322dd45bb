"""The sections that say what is learned: the data set and the loss."""

import io
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from search_spaces.document import choices
from search_spaces.schema.base import Number, Section, Spelled, Whole, spelling
from search_spaces.schema.layout import AsList, Layout

_REGRESSIONS = (
    *("qsar", "linear_invariance", "linear_invariance_oracle"),
    *(f"prospect_{name}" for name in ("yacht", "energy", "concrete", "kin8nm", "power")),
)
DATASETS = (
    *("digits", "fashion_mnist", "mnist", "cifar10", "cifar100", "svhn", "colored_mnist", "adult"),
    *("gardner_adult", "lahoti_adult", "compas", "two_gaussians", *_REGRESSIONS),
)
_OWN_DATA_HINT = "or your own as ./mine.csv, ./mine.npz, ./folder or ./file.py:name"
TABLE_KEYS = (
    "label",
    "ignore",
    "columns",
    "categorical",
    "numeric",
    "missing",
    "short_rows",
    "recode",
    "header",
    "separator",
    "sheet",
    "formats",
    "decimal",
    "encoding",
)
IMAGE_KEYS = ("image_size", "pixel_range", "metadata", "file_column", "stream")
_OWN_DATA_KEYS = (
    "test",
    "test_fraction",
    "regression",
    "relabel",
    *TABLE_KEYS,
    *IMAGE_KEYS,
    "split_column",
    "split_values",
    "order_by",
)


class Conditions(Section):
    """Changes to the training examples, made for each seed. The test split stays as it is."""

    subset: Number | None = Field(
        None, gt=0, description="How many examples to train and validate on, or up to 1, what share of them."
    )
    imbalance: Number = Field(1.0, ge=1, description="The last class keeps one in this many of its examples.")
    imbalance_profile: Annotated[Literal["long_tailed", "step"], Spelled] = Field(
        "long_tailed", description="The classes shrink geometrically, or the second half of them all alike."
    )
    label_noise: Number = Field(0.0, ge=0, lt=1, description="The share of labels that are changed to another class.")
    clean_validation: bool = Field(False, description="Whether validation is spared the imbalance and the noise.")

    @field_validator("subset")
    @classmethod
    def _count_or_share(cls, subset: float | None) -> float | None:
        if subset is not None and subset > 1 and not subset.is_integer():
            raise ValueError(f"must be a whole number of examples, or a share up to 1, not {subset}")
        return subset


class Dataset(Conditions):
    """The keys that every kind of data set has."""

    name: str | None = None
    pad: Whole | None = Field(None, ge=1, description="The side of the square of zeros that each image is put in.")
    regression: bool = Field(False, description="Whether the labels are quantities to predict, and not classes.")
    test_fraction: Number | None = Field(
        None, gt=0, lt=1, description="The share held out from data without a test split. The default is 0.2."
    )

    @model_validator(mode="after")
    def _classes_needed(self) -> Self:
        if self.regression and (self.label_noise or self.imbalance != 1):
            raise ValueError("label_noise and imbalance need classes, and regression has none: remove them")
        return self


class Format(Section):
    """How one table is laid out in its file."""

    header: Whole | None = Field(
        None,
        ge=0,
        description="The number of the row above the examples, which names the columns unless columns does. 0 if "
        "there is none.",
    )
    separator: Literal[",", ";", "\t", "|", " "] | None = Field(
        None, description="What separates a text file's cells. A blank stands for any run of blanks."
    )
    sheet: str | None = Field(None, description="The workbook's sheet to read.")
    decimal: Literal[".", ","] | None = Field(None, description="A CSV file's decimal mark, where it is in doubt.")


class DataFiles(Dataset, Layout, Format):
    """A built-in data set by `name`, or your own by `path`."""

    name: Annotated[str | None, Spelled] = None
    root: str | None = Field(None, description="The folder that holds a built-in data set, or is to receive it.")
    outliers: Number = Field(
        0.0, ge=0, le=1, description="For qsar and two_gaussians, the share of labels that are wrong."
    )
    path: str | None = Field(
        None, description="A table (text, Excel, Parquet, ARFF or libsvm), an .npz file, or a folder of images."
    )
    test: str | None = Field(None, description="A second file or folder of the same kind, with the test split.")
    label: str | None = Field(None, description="A table's column to predict, if not label, target, class or y.")
    ignore: Annotated[list[str], AsList] = Field([], description="A table's columns that are not features.")
    columns: list[str] = Field([], description="The names of a table's columns, in order, if it has no header.")
    categorical: Annotated[list[str], AsList] = Field(
        [], description="A table's columns that hold categories, although they look like numbers or dates."
    )
    missing: Annotated[Literal["refuse", "impute"], Spelled] = Field(
        "refuse", description="Whether gaps in a table's features are refused, or are filled and marked."
    )
    short_rows: Annotated[Literal["refuse", "pad"], Spelled] = Field(
        "refuse", description="Under missing: impute, whether a row with too few cells lacks its last ones."
    )
    recode: dict[str, dict[str, str]] = Field(
        {}, description="New spellings of a column's values, in every split, as in {sex: {male: Male}}."
    )
    formats: dict[str, Format] = Field(
        {}, description="header, separator, sheet and decimal for the files of other splits, as in {test: {header: 2}}."
    )
    encoding: str | None = Field(None, description="A CSV file's encoding, such as cp1252, if it is not UTF-8.")
    split_column: str | None = Field(None, description="The column that says train, val, test, test_2024 and so on.")
    split_values: dict[str, str] = Field(
        {}, description="The split that each value of the split_column means, as in {1: train, 0: test}."
    )
    metadata: Annotated[list[str], AsList] = Field(
        [], description="Tables with a row for each image, by default metadata.csv, or with more columns for a table."
    )
    file_column: str | None = Field(None, description="Their column of the images' files, where that is in doubt.")
    stream: bool = Field(False, description="Whether images are read in every epoch, even if they fit in memory.")
    image_size: Annotated[list[Annotated[Whole, Field(ge=1, le=100_000)]], Field(min_length=2, max_length=2)] | None = (
        Field(None, description="The side, or the height and width, that images are scaled and cropped to.")
    )
    pixel_range: Annotated[list[Number], Field(min_length=2, max_length=2)] | None = Field(
        None, description="The values that are black and white in images of 16 or 32 bits, as in [0, 4095]."
    )

    @model_validator(mode="before")
    @classmethod
    def _built_in_regressions(cls, keys: Any) -> Any:
        is_one = isinstance(keys, dict) and spelling(keys.get("name")) in _REGRESSIONS
        return keys | {"regression": True} if is_one else keys

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is None:
            return None
        known = {each.replace("_", ""): each for each in DATASETS}.get(name.replace("_", ""))
        if known is None:
            raise ValueError(f"unknown data set {name!r}: {choices(name, DATASETS)}, {_OWN_DATA_HINT}")
        return known

    @field_validator("columns")
    @classmethod
    def _check_columns(cls, names: list[str]) -> list[str]:
        if len(names) == 1:
            raise ValueError("name every column, with commas between the names, as in [age, height, label]")
        return names

    @field_validator("image_size", mode="before")
    @classmethod
    def _side_to_pair(cls, size: Any) -> Any:
        return [size, size] if isinstance(size, int | float) else size

    @field_validator("pixel_range")
    @classmethod
    def _check_pixel_range(cls, values: list[float] | None) -> list[float] | None:
        if values is not None and values[0] >= values[1]:
            raise ValueError("give the value of black and then the higher one of white, as in [0, 4095]")
        return values

    @field_validator("test", mode="before")
    @classmethod
    def _check_test_is_path(cls, test: Any) -> Any:
        if isinstance(test, int | float):
            raise ValueError(f"must be a path. To hold out a share of the examples, write test_fraction: {test}")
        return test

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}: write one such as cp1252, latin-1 or gbk") from None
        return encoding

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.name is None) == (self.path is None):
            raise ValueError("give either the name of a built-in data set or the path of your own")
        if self.relabel and self.regression:
            raise ValueError("relabel renames classes, and regression has none: remove it")
        if self.root is not None and self.name in (None, "digits"):
            raise ValueError("root is only for data sets that are downloaded: remove it")
        if self.outliers and self.name not in ("qsar", "two_gaussians"):
            raise ValueError("outliers belongs to the data sets qsar and two_gaussians: remove it")
        given = self.model_dump(exclude_defaults=True, exclude={"regression"} if self.name in _REGRESSIONS else None)
        if self.name is not None and self.channels_last is not None and not (self.splits or self.validation):
            raise ValueError("channels_last belongs to data of your own: remove it")
        if self.name is not None and self.keep_together:
            raise ValueError("a built-in data set has its published splits: remove keep_together")
        if self.name is not None and (self.folds or self.leave_out):
            ours = "folds" if self.folds else "leave_out"
            raise ValueError(f"a built-in data set has a test split of its own: remove {ours}, or give a file's path")
        if self.per_seed:
            raise ValueError("per_seed gives a data function the seed: write the data as ./file.py:name, or remove it")
        if self.split_column and (self.test or isinstance(self.validation, str)):
            other = "test" if self.test else "validation"
            raise ValueError(f"split_column and {other} both say where that split is: remove one")
        if self.name is not None and (key := next((key for key in _OWN_DATA_KEYS if key in given), None)):
            raise ValueError(f"{key} belongs to data of your own: remove it")
        return self


class DataFunction(Dataset):
    """Your own function, as `./file.py:name` or `module:name`. Keys that are not listed here are its arguments."""

    model_config = ConfigDict(extra="allow")
    name: str
    random_test: bool = Field(False, description="Whether a Dataset's test items are meant to be drawn at random.")
    sampled_fingerprint: bool = Field(
        False, description="Whether only 2,000 items of a Dataset of over 100,000 are checked for changes."
    )


class CrossEntropy(Section):
    name: Annotated[Literal["cross_entropy"], Spelled] = "cross_entropy"


class SquaredError(Section):
    name: Annotated[Literal["squared_error"], Spelled] = "squared_error"


class HalfSquaredError(Section):
    name: Annotated[Literal["half_squared_error"], Spelled] = "half_squared_error"


class AbsoluteError(Section):
    name: Annotated[Literal["absolute_error"], Spelled] = "absolute_error"


class Huber(Section):
    name: Annotated[Literal["huber"], Spelled] = "huber"
    delta: Number = Field(1.0, gt=0, description="The error at which the loss turns from quadratic to linear.")


REGRESSION_LOSSES: dict[str, type[Section]] = {
    "squared_error": SquaredError,
    "half_squared_error": HalfSquaredError,
    "absolute_error": AbsoluteError,
    "huber": Huber,
}
LOSSES: dict[str, type[Section]] = {"cross_entropy": CrossEntropy, **REGRESSION_LOSSES}
