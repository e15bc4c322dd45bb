"""Checks every cell of the features in every file, before anything is learned from them."""

import collections
import re
from collections.abc import Mapping, Sequence

import numpy as np

from criteria.tables import find_totals, numerals
from criteria.tables.formats import ARFF_SUFFIXES, inner_suffix
from study.core.splits import TEST, TRAIN
from study.data.options import ReadOptions
from study.data.study_lines import either, list_line, quoted
from study.data.tabular import spellings
from study.data.tabular.cells import Cells, Words
from study.data.tabular.files import TableFile
from study.data.tabular.problems import Problems, one_of
from study.data.tabular.treatments import Treatment, has_few_values

MOST_CATEGORIES = 1000
_FEWEST_NAMES = 20
_FEW_ROWS_EACH = 5
_MOST_SUMMED = 20  # A row of totals is looked for in this many columns.


def check_features(
    files: Mapping[str, TableFile], treatments: Mapping[str, Treatment], options: ReadOptions, problems: Problems
) -> None:
    """`files` are by split, with `train` first. Each column is reported once, with its worst problem."""
    for name, treatment in treatments.items():
        if treatment.kind in ("numbers", "categories") and _is_in_each(name, treatment, [*files.values()], problems):
            check = _check_numbers if treatment.kind == "numbers" else _check_categories
            check(name, {split: file.cells(name) for split, file in files.items()}, treatment, options, problems)


def check_rows(file: TableFile, numeric: Sequence[str], options: ReadOptions, problems: Problems) -> None:
    """`numeric` names the columns of numbers."""
    table, columns = file.table, [column for column in file.columns(numeric) if column.is_text_or_numbers]
    if row := find_totals(table, [column.numbers(file.mark) for column in columns[-_MOST_SUMMED:]]):
        problems.error(f"{file.path}, row {row}: this is a row of totals or means, and no example: delete it")
    if options.rerun:
        return
    if options.decimal is None and (problem := table.doubt_about_thousands(columns, file.mark)):
        lines = {'decimal: "."': "a point marks the decimals", 'decimal: ","': "a comma does"}
        problems.error(either(problem, lines))
    if table.short_rows and options.missing == "impute" and options.short_rows != "pad":
        place = f"{file.path}, row {table.short_rows[0]}"
        problem = f"there are fewer cells than columns{one_of(len(table.short_rows), 'rows')}"
        cure = (
            "if a cell in the middle is lost, put its separator back. If only the last cells are, set short_rows: pad"
        )
        problems.error(f"{place}: {problem}: {cure}")
        problems.suggest("short_rows", "pad")


def _is_in_each(name: str, treatment: Treatment, files: Sequence[TableFile], problems: Problems) -> bool:
    for file in files[1:]:
        columns = [column for column in file.find(name) if column.name != file.label]
        if not columns:
            problem = f"{file.path} has no column {name!r}: add it there, or ignore it"
        elif len(columns) > 1:
            problem = f"{file.path}: two columns are headed {name!r}: rename one, or ignore both"
        elif not (columns[0].is_text_or_numbers if treatment.kind == "numbers" else file.cells(name).has_words):
            problem = f"{file.path}, column {name!r} holds {columns[0].type}, not numbers or text: ignore it"
        else:
            continue
        problems.error(problem, ignore=name)
        return False
    return True


def _check_numbers(
    name: str, splits: Mapping[str, Cells], treatment: Treatment, options: ReadOptions, problems: Problems
) -> None:
    parts = list(splits.values())
    found = [cells.numbers() for cells in parts]
    if len(found[0].gaps) == len(found[0].values):
        problems.error(f"{parts[0].table.path}, column {name!r} has no values: ignore it", ignore=name)
        return
    for cells, numbers in zip(parts, found, strict=True):
        if numbers.wrong.size:
            first = numbers.wrong[0]
            problem = f"{cells.place(first)}: {cells.why_no_number(first)}{one_of(len(numbers.wrong))}"
            # A sheet's true numbers are read under either mark, so its text alone has to fit.
            if cells.table.layout.sheet and not options.decimal and numerals.possible_marks(cells.text(first)) == [","]:
                problems.error(f"{problem}: correct it, or state the decimal mark")
                problems.suggest("decimal", '","')
            elif has_few_values(parts[0].column) and not treatment.is_stated:
                problems.error(f"{problem}: correct it, or list the column under categorical", categorical=name)
                _check_categories(name, splits, Treatment("categories", is_stated=True), options, problems)
            else:
                problems.error(f"{problem}: correct it, or ignore the column", ignore=name)
            return
    _check_gaps(parts, [numbers.gaps.tolist() for numbers in found], options, problems)


def _check_categories(
    name: str, splits: Mapping[str, Cells], treatment: Treatment, options: ReadOptions, problems: Problems
) -> None:
    parts = list(splits.values())
    place, found = f"{parts[0].table.path}, column {name!r}", [cells.words() for cells in parts]
    deciding = [index for index, split in enumerate(splits) if split in (TRAIN, TEST)]
    words = sorted({word for index in deciding for word in found[index].distinct} - {""})
    others = {word for each in found for word in each.distinct}.difference(words)
    # NA and the like are categories only if train or test has them.
    missing = {word for word in others if not word or numerals.is_gap(word)}
    gaps = [np.flatnonzero(np.array([word in missing for word in own])[codes]).tolist() for own, codes in found]
    filled = sum(len(found[index].codes) - len(gaps[index]) for index in deciding)
    is_own_name = len(found[0].distinct) >= max(_FEWEST_NAMES, 0.9 * (len(found[0].codes) - len(gaps[0])))
    if found[0].distinct == [""]:
        problems.error(f"{place} has no values: ignore it", ignore=name)
    elif len(words) > MOST_CATEGORIES or (
        (is_own_name or len(words) > max(2, filled // 2)) and not treatment.is_stated
    ):
        why = "so it names the rows" if is_own_name or len(words) == filled else "which is too many for categories"
        problem = f"holds {len(words):,} different texts in {filled:,} cells, such as {words[0][:40]!r}, {why}"
        other = ", or list it under categorical" if len(words) <= MOST_CATEGORIES and len(words) < filled else ""
        problems.error(f"{place} {problem}: ignore it{other}", ignore=name)
    else:
        _check_gaps(parts, gaps, options, problems)
        by_split = dict(zip(splits, zip(parts, found, strict=True), strict=True))
        if spellings.check(name, by_split, options, problems) and others:
            spellings.check_two(name, by_split, options, problems)
        if not (treatment.is_stated or options.rerun) and (doubt := _doubt_about_categories(found[0], parts[0])):
            problem = f"{place} has {len(words):,} different texts, and {doubt}"
            ways = {
                list_line("categorical", [*options.categorical, name]): "they are categories",
                list_line("ignore", [*options.ignore, name]): "they are no feature",
                f"keep_together: {quoted(name)}": "they name people or things that have several rows",
            }
            problems.error(either(problem, ways))


def _doubt_about_categories(words: Words, cells: Cells) -> str | None:
    # ARFF lists a nominal attribute's values on purpose, and pandas often makes a Categorical only to save memory.
    is_nominal = cells.column.is_categorical and inner_suffix(cells.table.path) in ARFF_SUFFIXES
    """Names that come a few times each, and dates or quantities in a form that is not known here."""
    count, example = len(words.distinct), words.distinct[-1][:40]
    if count <= _FEWEST_NAMES:
        return None
    form, alike = collections.Counter(re.sub(r"\d+", "0", word) for word in words.distinct).most_common(1)[0]
    are_codes = is_nominal or re.fullmatch(r"\D*[^\W\d][-_]?0", form)  # as A12 and shop_7 are
    if 2 * alike > count and not are_codes:
        return f"they differ only in their numbers, as dates and quantities do ({example!r})"
    if len(words.codes) <= _FEW_ROWS_EACH * count:
        return f"each has very few rows, as names and identifiers have ({example!r})"
    return None


def _check_gaps(parts: Sequence[Cells], gaps: Sequence[list[int]], options: ReadOptions, problems: Problems) -> None:
    if options.missing == "impute" or not any(gaps):
        return
    cells, first = next((cells, positions[0]) for cells, positions in zip(parts, gaps, strict=True) if positions)
    problem = f"{text!r} marks a missing value" if (text := cells.text(first)) else "the cell is empty"
    cure = "fill it in, ignore the column, or set missing: impute"
    problems.error(f"{cells.place(first)}: {problem}{one_of(sum(map(len, gaps)))}: {cure}")
    problems.suggest("missing", "impute")
