"""What the reader decided about a table: in words, and as keys with which it reads the same files without a guess."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from criteria.tables import Layout, normalize_heading, numerals
from study.core.splits import TRAIN
from study.data import split_names
from study.data.options import ReadOptions
from study.data.study_lines import quoted, some
from study.data.tabular.encoding import Encoding, Feature
from study.data.tabular.files import TableFile
from study.data.tabular.identifiers import DISTINCT_ID, DISTINCT_TEXTS
from study.data.tabular.treatments import EMPTY, OTHERS, Treatment

_MOST_NAMED = 40
_MOST_LISTED = 50  # Every setting of a plan holds these keys, and a table may have thousands of columns of numbers.


def describe_columns(encoding: Encoding, treatments: Mapping[str, Treatment], has_folds: bool) -> Iterator[str]:
    numbers = [feature for feature in encoding.features if feature.categories is None]
    if complete := [feature.name for feature in numbers if not feature.marks_gaps]:
        yield f"numbers: {some(complete, _MOST_NAMED)}"
    # Each fold has medians of its own.
    if filled := [quoted(each.name) + f" ({each.fill:g})" * (not has_folds) for each in numbers if each.marks_gaps]:
        yield f"numbers whose gaps are marked, and filled with the training rows' median: {_joined(filled)}"
    if categories := [_categories(feature) for feature in encoding.features if feature.categories is not None]:
        yield f"categories: {_joined(categories)}"
    if ignored := [name for name, treatment in treatments.items() if treatment.kind == "ignored"]:
        yield f"ignored: {some(ignored, _MOST_NAMED)}"
    for name, treatment in treatments.items():
        if treatment.kind == "left out":
            cure = (
                ""
                if treatment.reason in (DISTINCT_ID, DISTINCT_TEXTS, EMPTY)
                else ". To keep it, list it under numeric or categorical"
            )
            yield f"left out: {quoted(name)}, because {treatment.reason}{cure}"


def describe_file(file: TableFile, first: TableFile, groups: Sequence[str]) -> Iterator[str]:
    """All of a file that was not read as an example."""
    table, skipped = file.table, file.table.skipped
    parts = []
    if skipped.titles:
        parts.append(f"{_rows(list(skipped.titles))} as a title ({some(list(skipped.titles.values()), 3)})")
    if skipped.empty_rows:
        parts.append(f"{_rows(skipped.empty_rows)} as empty")
    if skipped.repeated_headers:
        parts.append(f"{_rows(skipped.repeated_headers)} as a copy of the header")
    if sheets := [*skipped.tables, *skipped.sheets]:
        parts.append(f"the sheets other than {quoted(str(table.layout.sheet))} ({some(sheets)})")
    known = set(map(normalize_heading, [*(column.name for column in first.table.columns), file.label, *groups]))
    if extra := [column.name for column in table.columns if normalize_heading(column.name) not in known]:
        parts.append(f"the columns that the training table lacks ({some(extra)})")
    if parts:
        yield f"skipped in {file.path.name}: {'; '.join(parts)}"


def _categories(feature: Feature) -> str:
    categories = feature.categories or ()
    notes = [f"{word!r} is one of them" for word in categories if numerals.is_gap(word)][:1]
    return (
        f"{quoted(feature.name)} ({', '.join([str(len(categories)), *notes, *['gaps marked'] * feature.marks_gaps])})"
    )


def _joined(items: Sequence[str]) -> str:
    return ", ".join(items[:_MOST_NAMED]) + (f" and {len(items) - _MOST_NAMED:,} more" * (len(items) > _MOST_NAMED))


def _rows(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    return f"row{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:5]))}{more}"


def options_of_file(split: str, options: ReadOptions) -> ReadOptions:
    """`header`, `separator`, `sheet` and `metadata` are the training file's. Other splits have `formats`."""
    own = {**Layout()._asdict(), "metadata": (), **options.formats.get(split, {})}
    return options if split == TRAIN else replace(options, **own)


def decided_keys(
    files: Mapping[str, TableFile], columns: Mapping[str, Treatment], has_numeric_labels: bool, options: ReadOptions
) -> dict[str, Any]:
    """`files` are by split, with their decimal marks."""
    train = files[TRAIN]
    ignore, numeric, categorical = (
        [name for name, treatment in columns.items() if treatment.kind in kinds]
        for kinds in (("ignored", "left out"), ("numbers",), ("categories",))
    )
    if len(numeric) > _MOST_LISTED and not train.find(OTHERS):
        ignored = set(map(normalize_heading, ignore))
        numeric = [*(name for name in numeric if normalize_heading(name) in ignored), OTHERS]
    (numeric if has_numeric_labels else categorical).append(train.label)
    keys: dict[str, Any] = {
        "label": train.label if all(file.label == train.label for file in files.values()) else None,
        "ignore": ignore,
        "numeric": numeric,
        "categorical": categorical,
        "formats": {split: _format(file) for split, file in files.items() if split != TRAIN},
    }
    if options.split_column:
        values = train.cells(options.split_column).words().distinct
        keys["split_values"] = {**options.split_values, **split_names.meanings(values, options.split_values)}
    return _format(train) | {key: value for key, value in keys.items() if value}


def _format(file: TableFile) -> dict[str, Any]:
    return {key: value for key, value in file.table.layout._asdict().items() if value is not None} | {
        "decimal": file.mark
    }
