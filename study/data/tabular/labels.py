"""Reads the labels of a data set's files: quantities, or classes that keep the spelling that they have there."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from criteria.tables import numerals
from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data import classes
from study.data.examples import Array
from study.data.options import ReadOptions
from study.data.tabular.cells import Cells, Words, category_name
from study.data.tabular.files import TableFile
from study.data.tabular.problems import Problems, one_of
from study.data.tabular.text_kinds import text_kind
from study.data.tabular.treatments import has_few_values


class Labels(NamedTuple):
    """For each file, its quantities, or its positions in `classes`."""

    values: list[Array]
    classes: tuple[str, ...] = ()


def without_unlabelled(
    files: Mapping[str, TableFile], options: ReadOptions
) -> tuple[dict[str, TableFile], ReadOptions]:
    """Without the rows whose label `relabel` makes null, and the options without the part of it that is done."""
    found, used = dict(files), set[str]()
    unwanted = {category_name(old) for old, new in options.relabel.items() if new is None}
    for split, file in files.items():
        if unwanted and (cells := file.cells(file.label)).has_words:
            distinct, codes = cells.words()
            used.update(unwanted.intersection(map(category_name, distinct)))
            kept = np.flatnonzero(np.array([category_name(word) not in unwanted for word in distinct])[codes])
            classes.say_left_out(len(codes) - len(kept), len(codes), file.path)
            found[split] = file.take(kept)
    if not len(found[TRAIN].table.rows):
        raise InputError(f"{files[TRAIN].path}: relabel leaves no example to train on: correct it")
    relabel = {old: new for old, new in options.relabel.items() if category_name(old) not in used}
    return {split: file for split, file in found.items() if len(file.table.rows)}, replace(options, relabel=relabel)


def renamed(files: Sequence[TableFile], options: ReadOptions) -> list[Cells]:
    """Each file's labels, after `relabel`."""
    parts = [file.cells(file.label) for file in files]
    # Booleans are the classes 0 and 1, unless another file spells them out.
    has_booleans = any(pa.types.is_boolean(cells.column.type) for cells in parts)
    has_words = has_booleans and any(cells.column.is_text and text_kind(cells.column)[0] == "words" for cells in parts)
    for index, cells in enumerate(parts):
        if pa.types.is_boolean(cells.column.type):
            values = cells.column.cells
            values = pc.if_else(values, "True", "False") if has_words else values.cast(pa.int8())
            parts[index] = replace(cells, column=replace(cells.column, values=values))
    if not options.relabel or not all(cells.has_words for cells in parts):
        return parts
    classes.require_used({word for cells in parts for word in cells.words().distinct}, files[0].path, options)
    names = {old: new for old, new in options.relabel.items() if new is not None}
    return [replace(cells, column=cells.renamed(names)) for cells in parts]


def are_numbers(cells: Cells, file: TableFile, options: ReadOptions) -> bool:
    """Whether the training file's labels were meant as numbers."""
    if options.regression:
        return True
    if any(column.name == file.label for column in file.columns(options.categorical)):
        return False
    if any(column.name == file.label for column in file.columns(options.numeric)):
        return True
    if cells.column.is_categorical and cells.column.is_text_or_numbers:
        # These are classes in any case. If all are whole numbers, they are put in the order of numbers.
        numbers = cells.numbers()
        if numbers.wrong.size or np.any(numbers.values % 1 > 0):
            return False
    return text_kind(cells.column)[0] == "numbers" if cells.column.is_text else cells.column.is_text_or_numbers


def read_labels(splits: Mapping[str, Cells], numeric: bool, options: ReadOptions, problems: Problems) -> Labels:
    """`train` comes first. The result is empty if a cell holds no label."""
    parts = list(splits.values())
    are_valid = [_check(cells, numeric, options, problems) for cells in parts]
    if not all(are_valid):
        return Labels([])
    if options.regression:
        return Labels([cells.numbers().values for cells in parts])
    words = [cells.words() for cells in parts]
    if numeric:
        words = [_plain_numbers(each, cells.mark) for each, cells in zip(words, parts, strict=True)]
    names = {word for each in words for word in each.distinct}
    number = {
        word: _exact(word, cells.mark) for each, cells in zip(words, parts, strict=True) for word in each.distinct
    }
    ordered = tuple(sorted(names, key=lambda name: (number[name], name)) if numeric else sorted(names))
    position = {name: index for index, name in enumerate(ordered)}
    values = [np.array([position[word] for word in each.distinct], np.int64)[each.codes] for each in words]
    counts = dict(zip(ordered, np.bincount(np.concatenate(values)).tolist(), strict=True))
    may_be_quantities = numeric and not parts[0].column.is_categorical
    problem = None if options.rerun else classes.doubt(counts, options, are_numbers=may_be_quantities)
    if not problem and _are_shared(splits, dict(zip(splits, words, strict=True)), problems) and not options.rerun:
        problem = classes.two_spellings(counts, set(words[0].distinct), options)
    if problem:
        problems.error(f"{parts[0].table.path}, column {parts[0].column.name!r}: {problem}")
    return Labels(values, ordered)


def _check(cells: Cells, numeric: bool, options: ReadOptions, problems: Problems) -> bool:
    name = cells.column.name
    if not (cells.column.is_text_or_numbers if numeric else cells.has_words):
        problems.error(f"{cells.table.path}, column {name!r} holds {cells.column.type}, which cannot be labels")
        return False
    if not numeric:
        words = cells.words()
        if words.distinct[0] == "":
            _refuse_missing(cells, np.flatnonzero(words.codes == 0), options, problems)
        return words.distinct[0] != ""
    values, gaps, wrong = cells.numbers()
    as_classes = f"if these are classes, list {name!r} under categorical"
    is_few = not options.regression and has_few_values(cells.column)
    if wrong.size:
        cure = "correct it, or delete the row" + (f"; {as_classes}" if not options.regression else "")
        problem = f"{cells.place(wrong[0])}: {cells.why_no_number(wrong[0])}: {cure}"
        problems.error(problem, categorical=name if is_few and wrong.size > 1 else "")
    elif gaps.size:
        _refuse_missing(cells, gaps, options, problems)
    elif not options.regression and (fractions := np.flatnonzero(values % 1)).size:
        cure = f"to predict numbers, add regression: true; {as_classes}"
        problem = f"{cells.place(fractions[0])}: {cells.text(fractions[0])} is no class: {cure}"
        problems.error(problem, categorical=name if is_few else "")
        if not is_few:
            problems.suggest("regression", "true")
    else:
        return True
    return False


def _refuse_missing(cells: Cells, gaps: Array, options: ReadOptions, problems: Problems) -> None:
    problems.error(f"{cells.place(gaps[0])}: the label is missing{one_of(len(gaps))}: fill it in, or leave the row out")
    if not options.regression:
        distinct, codes = cells.words()
        problems.suggest_relabel(dict.fromkeys(distinct[code] for code in np.unique(codes[gaps])))


def _plain_numbers(words: Words, mark: str) -> Words:
    """1 for "1.0" and "+1", as programs differ in how they write a number, unless that would merge two labels."""
    numbers = {word: _exact(word, mark) for word in words.distinct}
    plain = [word if re.match(r"[-+]?0\d", word) else str(int(number)) for word, number in numbers.items()]
    is_exact = all(number == int(number) for number in numbers.values())
    return Words(plain, words.codes) if is_exact and len(set(plain)) == len(plain) else words


def _exact(word: str, mark: str) -> Decimal:
    """Long codes would lose digits as floating-point numbers."""
    for each in (mark, "."):  # Numbers from Parquet always have a point.
        if each in numerals.possible_marks(word):
            return Decimal(numerals.plain(word, each))
    return Decimal(0)


def _are_shared(splits: Mapping[str, Cells], words: Mapping[str, Words], problems: Problems) -> bool:
    """Refuses classes that the model could not learn or predict. False if the cure renames any."""
    train, guessed = words[TRAIN].distinct, dict[str, str]()
    if len(train) < 2:
        problem = f"every training label is {train[0]}: classification needs at least two classes"
        problems.error(f"{splits[TRAIN].table.path}: {problem}")
    known = set(train)
    if TEST in words and known.isdisjoint(test := words[TEST].distinct):
        cure = "say with relabel which class each of them is"
        problems.error(f"{splits[TEST].table.path}: {classes.no_shared_class(train, test)}: {cure}")
        guessed |= classes.guess_relabel(train, test)
    elif TEST in words:
        known.update(words[TEST].distinct)
    # The other splits add no class, or they would change the model.
    for split in (name for name in splits if name not in (TRAIN, TEST)):
        distinct, codes = words[split]
        if (rows := np.flatnonzero(np.array([word not in known for word in distinct])[codes])).size:
            problem = f"{distinct[codes[rows[0]]][:40]!r} is no class of train or test{one_of(len(rows))}"
            cure = "say with relabel which class it is, or delete such rows"
            problems.error(f"{splits[split].place(rows[0])}: {problem}: {cure}")
            guessed |= classes.guess_relabel(train, [word for word in distinct if word not in known])
    if guessed:
        problems.suggest_relabel(guessed)
    return not guessed
