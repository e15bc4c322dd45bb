"""Finds a study file, a preset or a dict, and takes it through parsing, overrides, checks and expansion."""

import codecs
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from search_spaces import limits, overrides
from search_spaces.document import Document, StudyFileError, choices
from search_spaces.expansion import Point, expand, only_winners
from search_spaces.parser import parse
from search_spaces.schema import Plugged, StudyFile
from search_spaces.search import Search
from search_spaces.validation import check

Source = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]
_PRESETS = resources.files("search_spaces") / "presets"


@dataclass(frozen=True)
class SearchSpace:
    """A study file that has been checked and expanded.

    Attributes:
        name: The study's name: the file's `name` key, or else the name of the file or the preset.
        file: The checked keys, with their defaults.
        points: Every setting of every method on every task.
        document: The parsed file, with the line of each key.
        text: The study file as it would be written with the overrides in it.
        search: What the file's `search` describes, if it has one. `points` are then the grid or the draws.
    """

    name: str
    file: StudyFile
    points: list[Point]
    document: Document
    text: str
    search: Search | None = None


def presets() -> list[str]:
    """The sorted names of the study files that come with the package. `load` accepts each of them."""
    return sorted(entry.name.removesuffix(".yaml") for entry in _PRESETS.iterdir() if entry.name.endswith(".yaml"))


def load(source: Source, changes: Overrides = ()) -> SearchSpace:
    """Reads a study file, checks it and expands its grids. `study.plan` also checks its criteria, metrics and data.

    Args:
        source: The path of a YAML file, the name of a preset, or a dict with the keys of a study file.
        changes: Keys to override, as ``--set`` does: a dict such as ``{"optimizer.lr": 0.01}``, or texts such as
            ``"optimizer.lr=0.01"``. The value None removes a key.

    Returns:
        The study. It has its `name`, the checked keys as `file`, and `points`: one for each setting of each method on
        each task.

    Raises:
        StudyFileError: If the file cannot be read, or a key or a value is wrong.
    """
    document, stem = _open(source)
    if isinstance(changes, Mapping):
        assignments = [(name, _plain(value, f"--set {name}")) for name, value in changes.items()]
    else:
        assignments = [overrides.split(text) for text in ([changes] if isinstance(changes, str) else changes)]
    for name, value in assignments:
        overrides.apply(document, name, value)
    file = check(document, StudyFile, document.data, lambda key: key)
    file, points, search = _expanded(document, file)
    if "metrics" not in file.model_fields_set and all(map(_has_errors, points)):
        file = file.model_copy(update={"metrics": ["rmse"]})
    text = document.text
    if assignments or not text:
        text = yaml.safe_dump(document.data, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    return SearchSpace(file.name or stem, file, points, document, text, search)


def with_domains(space: SearchSpace, domains: Mapping[str, list[str]]) -> SearchSpace:
    """Each of these tasks becomes one for each of its domains, which only its data can tell."""
    document = replace(space.document, domains=dict(domains))
    file, points, search = _expanded(document, space.file)
    return replace(space, document=document, file=file, points=points, search=search)


def _expanded(document: Document, file: StudyFile) -> tuple[StudyFile, list[Point], Search | None]:
    search = Search.of(document, file, file.search) if file.search else None
    points = search.first_points() if search and search.keys.draws else expand(document, file)
    if file.published and file.published.only is not None:
        if search:
            raise document.error(("search",), "only the winners of a grid can be trained alone: remove search")
        points = only_winners(document, file.published, points)
        if file.report.baseline in file.methods.keys() - {point.method for point in points}:
            file = file.model_copy(update={"report": file.report.model_copy(update={"baseline": None})})
    return file, points, search


def _has_errors(point: Point) -> bool:
    """Whether the outputs are the predicted quantities. Under a user's loss they may be something else."""
    return point.recipe.dataset.regression and not isinstance(point.recipe.loss, Plugged)


def _open(source: Source) -> tuple[Document, str]:
    if isinstance(source, Mapping):
        return Document(_plain(source, "the study"), "the study", Path.cwd(), ""), "study"
    path = Path(source)
    preset = str(source).lower().replace("_", "-")
    # Only a file hides a preset. A folder often has a preset's name, because it holds the data or the results.
    if preset in presets() and not path.is_file():
        text = (_PRESETS / f"{preset}.yaml").read_text(encoding="utf-8")
        return _document(text, f"preset {preset}", Path.cwd()), preset
    return _document(_read(path), str(source), path.expanduser().absolute().parent), path.stem


def _read(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except FileNotFoundError:
        raise StudyFileError(f"{path}: there is no such file or preset: {choices(path, presets())}") from None
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", error)
        raise StudyFileError(f"{path}: cannot be read ({reason}): give the path of a YAML file") from None
    if len(content) > limits.FILE_BYTES:
        raise StudyFileError(f"{path}: larger than the limit of {limits.FILE_BYTES:,} bytes: is it a study file?")
    try:
        # YAML allows UTF-16 with a byte order mark, which is what PowerShell writes.
        return content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise StudyFileError(f"{path}, line {line}: this is not UTF-8 text: save the file as UTF-8") from None


def _document(text: str, origin: str, folder: Path) -> Document:
    data, lines = parse(text, origin)
    if not isinstance(data, dict):
        found = "is empty" if data is None else "holds no keys"
        raise StudyFileError(f"{origin}: the file {found}: a study is lines of 'key: value', such as 'dataset: digits'")
    return Document(data, origin, folder, text, lines)


def _plain(value: Any, origin: str) -> Any:
    """A copy of a Python value as a file would give it: tuples, ranges and arrays as lists, paths as text."""

    def convert(other: Any) -> Any:
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        if isinstance(other, Mapping):
            return dict(other)
        if isinstance(other, range):
            return list(other[: limits.VALUES])
        if hasattr(other, "tolist") and not isinstance(other, type):
            return other.tolist()
        raise TypeError(f"{other!r} cannot be a value in a study: write code as './file.py:name' or 'module:name'")

    try:
        return json.loads(json.dumps(value, default=convert, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise StudyFileError(f"{origin}: {error}") from None
