"""Decides from the training rows whether each column is a number, a set of categories, or no feature."""

import logging
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from criteria.tables import Column, normalize_heading
from study.data import neighbours
from study.data.options import ReadOptions
from study.data.study_lines import either, list_line, quoted
from study.data.tabular import identifiers
from study.data.tabular.files import TableFile
from study.data.tabular.problems import Problems
from study.data.tabular.text_kinds import text_kind

EMPTY = "it is empty"
OTHERS = "*"  # under `numeric`: every column that no key lists
_FEW_CATEGORIES = 12
log = logging.getLogger(__name__)


class Treatment(NamedTuple):
    """`reason` says why a column is left out. `is_stated` is whether the study file lists the column."""

    kind: Literal["numbers", "categories", "ignored", "splits", "left out", "refused"]
    reason: str = ""
    is_stated: bool = False


def by_type(file: TableFile, options: ReadOptions, problems: Problems) -> dict[str, Treatment]:
    """Each column but the label, by name, in the file's order. `without_identifiers` completes it."""
    ignored = set(map(normalize_heading, options.ignore))
    exact = {*options.numeric, *options.categorical} - {*options.ignore}  # `ID` may be ignored beside the feature `id`
    stated = _stated(file, options, problems)
    others = Treatment("numbers", is_stated=True) if OTHERS in options.numeric and not file.find(OTHERS) else None
    found: dict[str, Treatment] = {}
    for column in file.table.columns:
        name = column.name
        if name == file.label:
            continue
        if options.split_column and any(each.name == name for each in file.find(options.split_column)):
            found[name] = Treatment("splits", is_stated=True)
            if name in stated and normalize_heading(name) not in ignored:
                cure = "remove it from categorical and numeric"
                problems.error(f"{file.path}: column {name!r} is the split_column, and so no feature: {cure}")
        elif normalize_heading(name) in ignored and name not in exact:
            found[name] = Treatment("ignored", is_stated=True)
        elif name in found:
            problems.error(f"{file.path}: two columns are headed {name!r}: rename one, or ignore both", ignore=name)
            found[name] = Treatment("refused")
        else:
            found[name] = _of_column(file, column, stated.get(name, others), problems)
    return found


def without_identifiers(
    file: TableFile, found: dict[str, Treatment], options: ReadOptions, problems: Problems
) -> dict[str, Treatment]:
    """It needs the numbers, and so the file's decimal mark."""
    found = dict(found)
    features = [name for name, treatment in found.items() if treatment.kind in ("numbers", "categories")]
    for name in features:
        if found[name].is_stated:
            continue
        cells, place = file.cells(name), f"{file.path}, column {name!r}"
        numbers = cells.numbers().values if found[name].kind == "numbers" else None
        finding = identifiers.by_heading(cells.column, numbers)
        if not (finding and finding.is_certain):
            finding = (
                identifiers.by_texts(cells.column) if numbers is None else identifiers.by_values(numbers)
            ) or finding
            if finding and len(features) == 1:  # A table's only feature is what its owner wants to learn from.
                finding = finding._replace(is_certain=False)
        key = "categorical" if numbers is None else "numeric"
        if finding and finding.is_certain:
            found[name] = Treatment("left out", finding.reason)
        elif numbers is not None and not options.rerun and _has_leading_zeros(cells.column):
            lines = {
                list_line("categorical", [*options.categorical, name]): "they are codes, such as postcodes",
                list_line("numeric", [*options.numeric, name]): "they are quantities",
            }
            problems.error(either(f"{place} holds whole numbers, and some begin with 0", lines))
        elif finding:
            cure = f"If it names or numbers the rows, list it under ignore; if not, under {key}"
            log.warning("%s is a feature, but %s. %s", place, finding.reason, cure)
    if not any(treatment.kind in ("numbers", "categories", "refused") for treatment in found.values()):
        problems.error(f"{file.path} has no column to learn from besides its label, {file.label!r}")
    return found


def _stated(file: TableFile, options: ReadOptions, problems: Problems) -> dict[str, Treatment]:
    """The treatments that the study file gives, by the columns' own names."""
    listed: dict[str, str] = {}
    for key, wanted in {
        "ignore": options.ignore,
        "categorical": options.categorical,
        "numeric": options.numeric,
    }.items():
        for name in wanted:
            if not (columns := file.find(name)):
                if not (options.rerun or (key, name) == ("numeric", OTHERS)):  # A copy may lack what is ignored.
                    problems.error(file.lacks(name, key))
            elif (other := listed.setdefault(columns[0].name, key)) != key:
                problems.error(f"{file.path}: column {name!r} is listed under both {other} and {key}: choose one")
    return {
        name: Treatment("numbers" if key == "numeric" else "categories", is_stated=True) for name, key in listed.items()
    }


def _of_column(file: TableFile, column: Column, stated: Treatment | None, problems: Problems) -> Treatment:
    name, place = column.name, f"{file.path}, column {column.name!r}"
    if column.name.startswith("Unnamed: ") and column.is_text and column.cells.unique().to_pylist() == [""]:
        return Treatment("left out", EMPTY)
    is_time = pa.types.is_temporal(column.type)
    if stated and (column.is_text_or_numbers or (is_time and stated.kind == "categories")):
        return stated
    if column.is_categorical and file.cells(name).has_words:
        return Treatment("categories")
    kind, example = text_kind(column) if column.is_text else ("numbers" if column.is_text_or_numbers else None, "")
    if kind in ("numbers", "words"):
        return Treatment("numbers" if kind == "numbers" else "categories")
    if (finding := identifiers.by_heading(column, None)) and finding.is_certain:
        return Treatment("left out", finding.reason)
    if kind is None and not is_time:
        problems.error(f"{place} holds {column.type}, not numbers or text: ignore it", ignore=name)
        return Treatment("refused")
    what = f"{kind}, such as {example!r}" if kind else f"{column.type}, which are dates or times"
    cure = "write plain numbers" if kind == "quantities" else "turn them into numbers, such as years or days,"
    message = f"{place} holds {what}: {cure} in the file, ignore it, or list it under categorical"
    if kind != "quantities":
        message += f". To test on the latest rows, write order_by: {quoted(name)}"
    if kind == "quantities" and has_few_values(column):
        problems.error(message, categorical=name)
    elif kind != "quantities" and problems.lacks_order and neighbours.can_order(name, np.asarray(column.cells)):
        problems.error(message)
        problems.suggest("order_by", quoted(name))
    else:
        problems.error(message, ignore=name)
    return Treatment("refused")


def has_few_values(column: Column) -> bool:
    """Whether it would make good categories."""
    return len(column.cells.unique()) <= min(_FEW_CATEGORIES, len(column.cells) / 2)


def _has_leading_zeros(column: Column) -> bool:
    return column.is_text and bool(pc.any(pc.match_substring_regex(column.cells, r"^0\d\d+$")).as_py())
