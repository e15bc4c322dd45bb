"""Reads a data set's tables into examples."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from study.core.errors import InputError
from study.core.splits import ROWS, TEST, TRAIN
from study.data import groups, own
from study.data.checks import to_examples
from study.data.examples import Examples, Split
from study.data.memory import require_room
from study.data.options import ReadOptions
from study.data.study_lines import some
from study.data.tabular import column_checks, group_columns, labels, legacy, split_rows, summary, treatments
from study.data.tabular.corrections import corrections
from study.data.tabular.files import Rows, TableFile, open_file
from study.data.tabular.group_columns import GroupColumn
from study.data.tabular.labels import Labels
from study.data.tabular.learn import learn_encoding
from study.data.tabular.problems import Problems
from study.data.tabular.treatments import Treatment


class _Checked(NamedTuple):
    """A part is a file, or the rows that a split column gives one split. That of `train` comes first."""

    parts: dict[str, TableFile]
    columns: dict[str, Treatment]
    labels: Labels
    groups: dict[str, GroupColumn]


def read(path: Path, given: Mapping[str, Path], options: ReadOptions) -> Examples:
    """`given` has the file of each split that the study file names."""
    if options.rules == 1:
        return legacy.read(path, given.get(TEST), options)
    problems = Problems(path, options)
    files = _opened({TRAIN: path, **given}, options, problems)
    parts, columns, found, grouping = _checked(files, options, problems)
    label_of = dict(zip(parts, found.values, strict=True))

    sources = {name: (name, np.arange(len(part.table.rows))) for name, part in parts.items()}
    if holds_out := TEST not in parts:
        is_test = own.held_out(label_of[TRAIN], path, options)
        sources |= {TRAIN: (TRAIN, np.flatnonzero(~is_test)), TEST: (TRAIN, np.flatnonzero(is_test))}
    else:
        own.refuse_test_fraction(path, options)

    splits = {name: Rows(parts[part], rows) for name, (part, rows) in sources.items()}
    encoding = learn_encoding(splits, columns, options)
    require_room(4 * encoding.width * sum(len(rows.positions) for rows in splits.values()), path)
    raw = {name: group_columns.combined(grouping, *source) for name, source in sources.items()}
    positions, group_names = groups.numbered(
        {name: each for name, each in raw.items() if each is not None}, path, [c.values for c in grouping.values()]
    )
    arrays = {}
    for name, (part, rows) in sources.items():
        in_file = files.get(part, files[TRAIN]).table.rows.searchsorted(parts[part].table.rows[rows])
        arrays[name] = Split(encoding.encode(splits[name]), label_of[part][rows], {ROWS: in_file.astype(np.int64)})
    examples = groups.with_groups(to_examples(arrays, path, options.regression), positions, group_names)
    examples = replace(
        examples,
        classes=tuple(found.classes[int(position)] for position in examples.classes),
        corrections=corrections([parts[name] for name in (TRAIN, TEST) if name in parts], columns, found, options),
        encoding=encoding.to_json(),
    )
    details = [
        *summary.describe_columns(encoding, columns),
        *split_rows.describe(files[TRAIN], options),
        *([f"groups: {len(group_names):,}, by {some(list(grouping))}"] if grouping else []),
        *(line for file in files.values() for line in summary.describe_file(file, files[TRAIN], options.group)),
    ]
    own.describe(examples, path, options, holds_out=holds_out, label=encoding.label, details=details)
    return examples


def _opened(paths: Mapping[str, Path], options: ReadOptions, problems: Problems) -> dict[str, TableFile]:
    """Only the training file must open for the others to be checked."""
    files = {TRAIN: open_file(paths[TRAIN], options)}
    for name, path in paths.items():
        try:
            files[name] = files.get(name) or open_file(path, options)
        except InputError as error:
            problems.error(str(error))
    return files


def _checked(files: Mapping[str, TableFile], options: ReadOptions, problems: Problems) -> _Checked:
    """Refuses all problems at once."""
    parts = split_rows.divide(files, options, problems)
    columns = treatments.by_type(parts[TRAIN], options, problems)
    label_cells = labels.renamed(list(parts.values()), options)
    has_numeric_labels = labels.are_numbers(label_cells[0], parts[TRAIN], options)

    def numeric(file: TableFile) -> list[str]:
        return [file.label] * has_numeric_labels + [name for name in columns if columns[name].kind == "numbers"]

    marked = {file.path: file.with_mark(numeric(file), options.decimal) for file in files.values()}
    parts = {name: replace(part, mark=marked[part.path].mark) for name, part in parts.items()}
    by_part = {name: replace(cells, mark=parts[name].mark) for name, cells in zip(parts, label_cells, strict=True)}
    found = labels.read_labels(by_part, has_numeric_labels, options, problems)
    classes = found.values[0] if found.classes else None
    columns = treatments.without_identifiers(parts[TRAIN], columns, classes, problems)
    column_checks.check_features(parts, columns, options, problems)
    grouping = group_columns.read_columns(parts, found, options, problems)
    split_rows.check_overlap(parts, columns, options, problems)
    for file in marked.values():
        column_checks.check_rows(file, numeric(file), options, problems)
        if sheets := file.table.skipped.sheets:
            cure = "To read another, move it to the front"
            problems.warn(f"{file.path}: the sheet {file.table.sheet!r} is read, and not {some(sheets)}. {cure}")
    problems.report()
    return _Checked(parts, columns, found, grouping)
