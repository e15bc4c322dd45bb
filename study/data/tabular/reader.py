"""Reads a data set's tables into examples."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from study.core.splits import TEST, TRAIN
from study.data import own
from study.data.checks import to_examples
from study.data.examples import Examples, Split
from study.data.memory import require_room
from study.data.options import ReadOptions
from study.data.study_lines import some
from study.data.tabular import column_checks, labels, legacy, summary, treatments
from study.data.tabular.corrections import corrections
from study.data.tabular.files import Rows, TableFile, open_file
from study.data.tabular.labels import Labels
from study.data.tabular.learn import learn_encoding
from study.data.tabular.problems import Problems
from study.data.tabular.treatments import Treatment


def read(path: Path, test: Path | None, options: ReadOptions) -> Examples:
    if options.rules == 1:
        return legacy.read(path, test, options)
    paths = {TRAIN: path} | ({TEST: test} if test else {})
    files, columns, found = _checked({name: open_file(each, options) for name, each in paths.items()}, options)
    label_of = dict(zip(files.values(), found.values, strict=True))

    splits = {name: Rows(file, np.arange(len(file.table.rows))) for name, file in files.items()}
    if holds_out := TEST not in splits:
        is_test = own.held_out(label_of[files[TRAIN]], path, options)
        splits |= {
            name: Rows(files[TRAIN], np.flatnonzero(mask)) for name, mask in ((TRAIN, ~is_test), (TEST, is_test))
        }
    else:
        own.refuse_test_fraction(path, options)

    encoding = learn_encoding(splits, columns, options)
    require_room(4 * encoding.width * sum(len(rows.positions) for rows in splits.values()), path)
    arrays = {name: Split(encoding.encode(rows), label_of[rows.file][rows.positions]) for name, rows in splits.items()}
    examples = to_examples(arrays, path, options.regression)
    examples = replace(
        examples,
        classes=tuple(found.classes[int(position)] for position in examples.classes),
        corrections=corrections(list(files.values()), columns, found, options),
        encoding=encoding.to_json(),
    )
    skipped = [line for file in files.values() for line in summary.describe_file(file, files[TRAIN])]
    details = [*summary.describe_columns(encoding, columns), *skipped]
    own.describe(examples, path, options, holds_out=holds_out, label=encoding.label, details=details)
    return examples


def _checked(
    opened: Mapping[str, TableFile], options: ReadOptions
) -> tuple[dict[str, TableFile], dict[str, Treatment], Labels]:
    """The files with their decimal marks, each column's treatment, and the labels. Refuses all problems at once."""
    first = opened[TRAIN]
    problems = Problems(first.path, options)
    columns = treatments.by_type(first, options, problems)
    label_cells = labels.renamed(list(opened.values()), options)
    has_numeric_labels = labels.are_numbers(label_cells[0], first, options)

    def numeric(file: TableFile) -> list[str]:
        return [file.label] * has_numeric_labels + [name for name in columns if columns[name].kind == "numbers"]

    files = {name: file.with_mark(numeric(file), options.decimal) for name, file in opened.items()}
    columns = treatments.without_identifiers(files[TRAIN], columns, problems)
    label_cells = [replace(cells, mark=file.mark) for cells, file in zip(label_cells, files.values(), strict=True)]
    found = labels.read_labels(label_cells, has_numeric_labels, options, problems)
    column_checks.check_features(list(files.values()), columns, options, problems)
    for file in files.values():
        column_checks.check_rows(file, numeric(file), options, problems)
        if sheets := file.table.skipped.sheets:
            cure = "To read another, move it to the front"
            problems.warn(f"{file.path}: the sheet {file.table.sheet!r} is read, and not {some(sheets)}. {cure}")
    problems.report()
    return files, columns, found
