"""The kinds of raw input that an exported model takes, and how each becomes what the network was trained on."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from study.core.errors import InputError
from study.core.splits import TRAIN
from study.data import channels, checks, image_files, pixel_scales
from study.data.examples import Array, Examples, Split
from study.data.image_files import TWELVE_BITS
from study.data.options import ReadOptions
from study.data.study_lines import some
from study.data.tabular.encoding import Encoding, Feature

Schema = list[dict[str, Any]]  # as in MLflow's file MLmodel
_IMAGE = "image"
KEEP_WORDS = "read the rows with keep_default_na=False"


class Prepared(NamedTuple):
    x: Array | dict[str, Array]
    notes: list[str] | None = None  # for each example, if this kind of input can have any
    keeps_types: bool = False  # otherwise the network gets float32


@dataclass(frozen=True, kw_only=True)
class TableRows:
    """A DataFrame with the training table's columns.

    `like_gaps` has a category of each column, such as "NA" or "None", that `pd.read_csv` turns into a missing value.
    """

    kind: ClassVar = "rows"
    encoding: Mapping[str, Any]
    is_typed: bool = False
    like_gaps: Mapping[str, str] = field(default_factory=dict)

    def describe(self) -> str:
        return f"a DataFrame with the columns {some([feature.name for feature in self._encoding.features])}"

    def schema(self) -> Schema:
        """Untyped by default, because MLflow refuses whole numbers as `double` and cuts fractions off a `long`."""
        types = {f.name: "double" if f.categories is None else "string" for f in self._encoding.features}
        return [{"name": name, "type": t if self.is_typed else "any", "required": True} for name, t in types.items()]

    def example(self) -> pd.DataFrame:
        """Made up, so that no row of the data leaves with the model."""
        features = self._encoding.features
        return pd.DataFrame([{f.name: (f.fill or 0.0) if f.categories is None else f.categories[0] for f in features}])

    def prepare(self, raw: pd.DataFrame) -> Prepared:
        encoding = self._encoding
        columns = {f.name: _cells(raw[f.name], f, encoding.decimal) for f in encoding.features if f.name in raw}
        for name, word in self.like_gaps.items():
            for row in np.flatnonzero(raw[name].isna()):
                other = "If it is missing, write an empty text" if encoding.imputes else "Otherwise fill it in"
                problem = f"{name} is missing. If it was the category {word!r}, {KEEP_WORDS}"
                raise InputError(f"the input, row {row + 1}: {problem}. {other}")
        return Prepared(*encoding.encode_raw(pa.table(columns), "the input"))

    @property
    def _encoding(self) -> Encoding:
        return Encoding.from_json(self.encoding)


@dataclass(frozen=True, kw_only=True)
class FrameColumns:
    """A DataFrame of numbers, like the one that a data function or a notebook gave as the inputs."""

    kind: ClassVar = "columns"
    names: Sequence[str]
    is_typed: bool = False

    def describe(self) -> str:
        return f"a DataFrame with the columns {some(self.names)}"

    def schema(self) -> Schema:
        return [{"name": name, "type": "double" if self.is_typed else "any", "required": True} for name in self.names]

    def example(self) -> pd.DataFrame:
        return pd.DataFrame([dict.fromkeys(self.names, 1.0)])

    def prepare(self, raw: pd.DataFrame) -> Prepared:
        numbers = raw[list(self.names)].apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
        for row, column in np.argwhere(~np.isfinite(numbers)):
            name = self.names[column]
            raise InputError(f"the input, row {row + 1}: {name} is {raw[name].iloc[row]}: give it a number")
        return Prepared(checks.checked_inputs(numbers, "the input"))


@dataclass(frozen=True, kw_only=True)
class ImageFiles:
    """A DataFrame whose column `image` has each file's bytes. `shape` is what they are fitted to, before any `pad`."""

    kind: ClassVar = "images"
    shape: list[int]
    pad: int | None = None
    pixel_range: Sequence[float] | None = None  # None if the study's images all had 8 bits

    def describe(self) -> str:
        return f"a DataFrame whose column {_IMAGE!r} has each image file's bytes"

    def schema(self) -> Schema:
        return [{"name": _IMAGE, "type": "binary", "required": True}]

    def example(self) -> pd.DataFrame:
        Image.new("L", (1, 1)).save(file := io.BytesIO(), "PNG")
        return pd.DataFrame({_IMAGE: [file.getvalue()]})

    def prepare(self, raw: pd.DataFrame) -> Prepared:
        pixels = np.empty((len(raw), *self.shape), np.uint8)
        values = (self.pixel_range[0], self.pixel_range[1]) if self.pixel_range else None
        for row, (content, out) in enumerate(zip(raw[_IMAGE], pixels, strict=True), start=1):
            file = io.BytesIO(content if isinstance(content, bytes | bytearray) else b"")
            self._require_same_depth(image_files.deep_values(file), row)
            if not image_files.decode(file, out, values):
                cure = "give the bytes of a whole JPEG, PNG or other image file, in JSON as base64"
                raise InputError(f"the input, row {row}, is no image that can be read: {cure}")
        return Prepared(_padded(pixels, self.pad))

    def _require_same_depth(self, values: Array | None, row: int) -> None:
        """Refuses an image of over 8 bits that would become nearly all black, or all white."""
        if values is None:
            return
        place = f"the input, row {row}, has values up to {np.nanmax(values):g}"
        if self.pixel_range is None:
            if values.dtype.kind == "f" or 0 < values.max() <= TWELVE_BITS[1]:
                raise InputError(f"{place}, and the model was trained on images of 8 bits: save it with 8 bits")
        elif np.median(values) > 2 * self.pixel_range[1] - self.pixel_range[0]:
            raise InputError(f"{place}, and in training {self.pixel_range[1]:g} was white: give it that scale")


@dataclass(frozen=True, kw_only=True)
class Arrays:
    """An array like the data's own. `shape` is that of one example as the network takes it."""

    kind: ClassVar = "arrays"
    shape: list[int]
    dtype: str = "float32"
    channels_last: bool = False
    pad: int | None = None
    pixels: pixel_scales.Scale | None = None

    def describe(self) -> str:
        order = ", with its columns in the data's order" if len(self.shape) == 1 else ""
        return _in_words(self.schema()[0]) + order

    def schema(self) -> Schema:
        # The size before padding is not stored, so any that fits is taken.
        return [_tensor(self.dtype, self._as_given([self.shape[0], -1, -1] if self.pad else self.shape))]

    def example(self) -> Array:
        highest = 255 if self.pixels == "bytes" else 1
        return np.random.default_rng(0).integers(highest + 1, size=(1, *self._as_given(self.shape))).astype(self.dtype)

    def prepare(self, raw: Array) -> Prepared:
        x = channels.moved_first(raw, "the input", ReadOptions(channels_last=self.channels_last))
        x = checks.checked_inputs(x, "the input")
        _require_scale(raw, self.pixels)
        return Prepared(_padded(x, self.pad))

    def _as_given(self, shape: list[int]) -> list[int]:
        return [*shape[1:], shape[0]] if self.channels_last else shape


@dataclass(frozen=True, kw_only=True)
class DatasetItems:
    """The inputs of a user's Dataset, stacked: an array, or a dict of arrays. Each of `tensors` is an `Input`."""

    kind: ClassVar = "items"
    tensors: Sequence[Sequence[Any]]
    keeps_types: bool
    pixels: pixel_scales.Scale | None = None

    def describe(self) -> str:
        named = [f"{each['name']!r}: {_in_words(each)}" for each in self.schema() if "name" in each]
        taken = f"a dict with {'; '.join(named)}" if named else _in_words(self.schema()[0])
        return f"{taken}, as the Dataset gives its items. The Dataset's own transforms are not in the model"

    def schema(self) -> Schema:
        return [_tensor(dtype, shape) | ({} if name is None else {"name": name}) for name, dtype, shape in self.tensors]

    def example(self) -> Array | dict[str, Array]:
        """Ones, which suit both tokens and their masks, or a grey image."""
        value = 128 if self.pixels == "bytes" else 1
        arrays = {name: np.full((1, *shape), value, dtype) for name, dtype, shape in self.tensors}
        return arrays.get(None, arrays)

    def prepare(self, raw: Any) -> Prepared:
        if self.tensors[0][0] is None:
            _require_scale(raw, self.pixels)
            return Prepared(_finite(raw, "the input"), keeps_types=self.keeps_types)
        arrays = {name: _finite(raw[name], f"the input's {name}") for name, _, _ in self.tensors}
        if len({len(each) for each in arrays.values()}) > 1:
            counts = ", ".join(f"{len(each)} in {name}" for name, each in arrays.items())
            raise InputError(f"the input's arrays differ in their rows ({counts}): give each a row for every example")
        return Prepared(arrays, keeps_types=self.keeps_types)


Inputs = TableRows | FrameColumns | ImageFiles | Arrays | DatasetItems
KINDS: dict[str, type[Inputs]] = {each.kind: each for each in get_args(Inputs)}


def _require_scale(raw: Array, scale: pixel_scales.Scale | None) -> None:
    # Where the signature says uint8, MLflow's server has cut the fractions off before the model sees them.
    was_cut = scale == "bytes" and raw.dtype == np.uint8 and raw.size and raw.max() < pixel_scales.LARGEST_SMALL
    if scale and (was_cut or pixel_scales.is_other(raw, scale)):
        cure = "multiply pixels from 0 to 1 by 255, and do not standardise them"
        cure = cure if scale == "bytes" else "scale them as the training data was, as by dividing by 255"
        found = f"the input runs from {raw.min():.3g} to {raw.max():.3g}"
        raise InputError(f"{found}, and the model takes {pixel_scales.WORDS[scale]}: {cure}")


def _finite(array: Array, place: str) -> Array:
    if array.dtype.kind == "f":
        checks.checked_inputs(array, place)
    return np.ascontiguousarray(array)


def _tensor(dtype: str, shape: Sequence[int]) -> dict[str, Any]:
    return {"type": "tensor", "tensor-spec": {"dtype": dtype, "shape": [-1, *shape]}}


def _in_words(tensor: Mapping[str, Any]) -> str:
    sizes = ["n", *("any" if size < 0 else str(size) for size in tensor["tensor-spec"]["shape"][1:])]
    return f"an array of {tensor['tensor-spec']['dtype']}, of shape ({', '.join(sizes)})"


def _cells(values: "pd.Series[Any]", feature: Feature, decimal: str) -> pa.Array:
    """Arrow needs one type for a column, and JSON can mix numbers with texts such as "?"."""

    def text(value: Any) -> str:
        is_quantity = feature.categories is None and not isinstance(value, str)
        return str(value).replace(".", decimal) if is_quantity else str(value)

    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(values.map(text, na_action="ignore"), pa.string(), from_pandas=True)


def _padded(images: Array, side: int | None) -> Array:
    if side is None:
        return images
    return Examples(splits={TRAIN: Split(images, np.zeros(len(images)))}, classes=()).padded(side).splits[TRAIN].x
