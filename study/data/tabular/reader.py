"""Reads a data set's tables into examples."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from criteria.tables import TableError, numerals
from criteria.tables.excel import refuse_lost_values
from study.core.errors import InputError
from study.core.splits import ROWS, TEST, TRAIN
from study.data import division, groups, own
from study.data.checks import to_examples
from study.data.examples import Array, Examples, Split
from study.data.memory import require_room
from study.data.options import ReadOptions
from study.data.study_lines import either, mapping_line, quoted, some
from study.data.tabular import column_checks, group_columns, labels, split_rows, summary, treatments
from study.data.tabular.cells import category_name
from study.data.tabular.encoding import Encoding, Feature
from study.data.tabular.files import Rows, TableFile, open_file
from study.data.tabular.group_columns import GroupColumn
from study.data.tabular.labels import Labels
from study.data.tabular.problems import Problems
from study.data.tabular.treatments import Treatment
from study.data.ties import Ties


class _Checked(NamedTuple):
    """A part is a file, or the rows that a split column gives one split. That of `train` comes first."""

    parts: dict[str, TableFile]
    columns: dict[str, Treatment]
    labels: Labels
    groups: dict[str, GroupColumn]
    ties: Ties
    decided: dict[str, Any]

    @property
    def label_of(self) -> dict[str, Array]:
        return dict(zip(self.parts, self.labels.values, strict=True))


def read(path: Path, given: Mapping[str, Path], options: ReadOptions) -> Examples:
    """`given` has the file of each split that the study file names."""
    problems = Problems(path, options)
    return read_opened(_opened({TRAIN: path, **given}, options, problems), options, problems)


def read_opened(files: Mapping[str, TableFile], options: ReadOptions, problems: Problems | None = None) -> Examples:
    """`files` are by split, with `train` first. `problems` are those that opening them has found."""
    path = files[TRAIN].path
    problems = problems or Problems(path, options)
    checked = _checked(files, options, problems)
    build = partial(_examples, checked, path, options)
    examples, lines = division.examples(checked.label_of, checked.ties, build, path, options)
    encoding = Encoding.from_json(examples.encoding or {})
    details = [
        *summary.describe_columns(encoding, checked.columns, options.has_folds),
        *split_rows.describe(files[TRAIN], options),
        *lines,
        *([f"groups: {len(examples.groups):,}, by {some(list(checked.groups))}"] if checked.groups else []),
        *(line for file in files.values() for line in summary.describe_file(file, files[TRAIN], options.group)),
    ]
    own.describe(examples, path, options, holds_out=TEST not in checked.parts, label=encoding.label, details=details)
    return replace(examples, decided={**checked.decided, **examples.decided})


def _examples(checked: _Checked, path: Path, options: ReadOptions, sources: division.Sources) -> Examples:
    splits = {name: Rows(checked.parts[part], rows) for name, (part, rows) in sources.items()}
    encoding = _learn_encoding(splits, checked.columns, options)
    require_room(4 * encoding.width * sum(len(rows.positions) for rows in splits.values()), path)
    raw = {name: group_columns.combined(checked.groups, *source) for name, source in sources.items()}
    values = [column.values for column in checked.groups.values()]
    grouped = groups.numbered({name: each for name, each in raw.items() if each is not None}, path, values)
    arrays = {}
    for name, (part, rows) in sources.items():
        extras = {ROWS: checked.parts[part].in_file(rows)}
        arrays[name] = Split(encoding.encode(splits[name]), checked.label_of[part][rows], extras)
    examples = groups.with_groups(to_examples(arrays, path, options.regression), *grouped)
    classes = tuple(checked.labels.classes[int(position)] for position in examples.classes)
    return replace(examples, classes=classes, encoding=encoding.to_json())


def _opened(paths: Mapping[str, Path], options: ReadOptions, problems: Problems) -> dict[str, TableFile]:
    """Only the training file must open for the others to be checked."""
    files = {TRAIN: open_file(paths[TRAIN], options)}
    for name, path in paths.items():
        try:
            files[name] = files.get(name) or open_file(path, summary.options_of_file(name, options))
            files[name] = files[name].as_wide_as(files[TRAIN])
        except InputError as error:
            problems.error(str(error))
    for name in options.formats.keys() - (paths.keys() - {TRAIN}):
        problems.error(f"{paths[TRAIN]}: formats names {name}, which is no other split with a file: remove it there")
    for name in options.recode:
        if not any(file.find(name) for file in files.values()):
            problems.error(files[TRAIN].lacks(name, "recode"))
    for name, file in files.items() if not options.rerun else ():
        _check_workbook(name, file, options)
    return files


def _check_workbook(split: str, file: TableFile, options: ReadOptions) -> None:
    if others := file.table.skipped.tables:
        lines = {}
        for sheet in [str(file.table.layout.sheet), *others]:
            formats = {**options.formats, split: {**options.formats.get(split, {}), "sheet": sheet}}
            lines[f"sheet: {quoted(sheet)}" if split == TRAIN else mapping_line("formats", formats)] = "read this one"
        raise InputError(either(f"{file.path} has such a table on {len(lines)} sheets", lines))
    unused = set(file.columns(options.ignore)) - set(file.columns(options.group))
    try:
        refuse_lost_values(file.table, [column for column in file.table.columns if column not in unused])
    except TableError as error:
        raise InputError(str(error)) from None


def _checked(files: Mapping[str, TableFile], options: ReadOptions, problems: Problems) -> _Checked:
    """Refuses all problems at once."""
    files, to_rename = labels.without_unlabelled(files, options)
    parts = split_rows.divide(files, options, problems)
    ties = split_rows.ties(parts, options)
    columns = treatments.by_type(parts[TRAIN], replace(options, ignore=[*options.ignore, *ties.no_features]), problems)
    label_cells = labels.renamed(list(parts.values()), to_rename)
    has_numeric_labels = labels.are_numbers(label_cells[0], parts[TRAIN], options)

    def numeric(file: TableFile) -> list[str]:
        return [file.label] * has_numeric_labels + [name for name in columns if columns[name].kind == "numbers"]

    marked = {
        name: file.with_mark(numeric(file), summary.options_of_file(name, options).decimal)
        for name, file in files.items()
    }
    parts = {name: replace(part, mark=marked.get(name, marked[TRAIN]).mark) for name, part in parts.items()}
    by_part = {name: replace(cells, mark=parts[name].mark) for name, cells in zip(parts, label_cells, strict=True)}
    found = labels.read_labels(by_part, has_numeric_labels, options, problems)
    columns = treatments.without_identifiers(parts[TRAIN], columns, options, problems)
    column_checks.check_features(parts, columns, options, problems)
    grouping = group_columns.read_columns(parts, found, options, problems)
    split_rows.check_overlap(parts, columns, options, problems)
    for name, file in marked.items():
        column_checks.check_rows(file, numeric(file), summary.options_of_file(name, options), problems)
    problems.report()
    return _Checked(
        parts, columns, found, grouping, ties, summary.decided_keys(marked, columns, has_numeric_labels, options)
    )


def _learn_encoding(splits: Mapping[str, Rows], treatments: Mapping[str, Treatment], options: ReadOptions) -> Encoding:
    """All that fills or marks a gap comes from `train`. The categories are those of `train` and `test`.

    `val` and further splits add nothing, because they are only measured and must not change the model.
    """
    train, imputes = splits[TRAIN], options.missing == "impute"
    own = [rows for name, rows in splits.items() if name in (TRAIN, TEST)]
    features = tuple(
        _number(name, train, imputes) if treatment.kind == "numbers" else _categories(name, train, own)
        for name, treatment in treatments.items()
        if treatment.kind in ("numbers", "categories")
    )
    file = train.file
    return Encoding(
        label=file.label,
        features=features,
        imputes=imputes,
        decimal=file.mark,
        columns=tuple(options.columns),
        recode=options.recode,
    )


def _number(name: str, train: Rows, imputes: bool) -> Feature:
    if not imputes:
        return Feature(name=name)
    values = train.file.cells(name).numbers().values[train.positions]
    known = values[~np.isnan(values)]
    if not known.size:
        raise InputError(f"{train.file.path}, column {name!r} has values only in the test rows: list it under ignore")
    return Feature(name=name, fill=float(np.median(known)), marks_gaps=len(known) < len(values))


def _categories(name: str, train: Rows, splits: list[Rows]) -> Feature:
    words, marks_gaps = set[str](), False
    for rows in splits:
        distinct, codes = rows.file.cells(name).words()
        used = {distinct[code] for code in np.flatnonzero(np.bincount(codes[rows.positions]))}
        marks_gaps |= rows is train and "" in used
        words |= used - {""}
    if all(map(numerals.is_number_or_missing, words)):
        words = set(map(category_name, words))
    return Feature(name=name, categories=tuple(sorted(words)), marks_gaps=marks_gaps)
