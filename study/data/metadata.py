"""The tables beside a folder of images that give each one's label, split or group, as Waterbirds and CelebA have."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from criteria.tables import EncodingError, MissingHeadingError, NoHeaderError, Table, TableError, read_table
from study.core.errors import InputError, choices
from study.data import ties
from study.data.classes import require_one_spelling
from study.data.groups import CLASS
from study.data.options import ReadOptions
from study.data.split_names import meanings, require_meaning, split_named
from study.data.study_lines import quoted, some
from study.data.tabular.cells import Cells
from study.data.tabular.files import USUAL_LABELS, TableFile, recodes_of

_USUAL_TABLE = "metadata.csv"
_USUAL_FILE_COLUMNS = ("img_filename", "image_id", "image", "file", "file_name", "filename", "filepath", "path")
_ROWS_SAMPLED = 100
_DECIMAL = re.compile(r"-?\d{1,9}\.0+|-?\d\.\d+[eE]\+?0?\d")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Metadata:
    """Each mapping has a value for every image in `listed`, or is None if no column gives it."""

    place: str
    listed: set[Path]
    rows: dict[Path, int]  # each image's position among the rows of the first table
    label_column: str | None
    labels: dict[Path, str] | None
    splits: dict[Path, str] | None
    groups: dict[str, dict[Path, str] | None]  # by column, where None is the image's class
    ties: dict[str, dict[Path, str]]  # by column, those that may say which images belong together


def read(folder: Path, images: Sequence[Path], options: ReadOptions) -> Metadata:
    """The tables are joined on the images that their rows name."""
    paths = [(folder / each).resolve() for each in options.metadata or [_USUAL_TABLE]]
    files = [TableFile(_table(path, options)).recoded(options.recode) for path in paths]
    place, find = " and ".join(map(str, paths)), _finder(folder, images)
    rows = {file: _rows(file, find, options) for file in files}
    listed = set.intersection(*map(set, rows.values()))

    def column(name: str, may_have_gaps: bool = False) -> dict[Path, str]:
        having = [file for file in files for _ in file.find(name)]
        if not having:
            known = [quoted(each.name) for file in files for each in file.table.columns]
            raise InputError(f"{place} has no column {name!r}: {choices(name, known)}")
        if len(having) > 1:
            raise InputError(f"{place}: two columns are headed {name!r}: give each a name of its own")
        cells = _cells(having[0], name)
        words, codes = cells.words()
        distinct = _without_decimals(words)
        used = {image: row for image, row in rows[having[0]].items() if image in listed}
        if may_have_gaps:
            return {image: distinct[codes[row]] for image, row in used.items()}
        if name == options.split_column:
            return _splits({image: (distinct[codes[row]], row) for image, row in used.items()}, cells, options)
        found = {image: _filled(distinct[codes[row]], cells, row) for image, row in used.items()}
        if name in options.group and name != label and not options.rerun:
            require_one_spelling(Counter(found.values()), name, recodes_of(name, options.recode), place, options)
        return found

    usual = [name for name in USUAL_LABELS if any(file.find(name) for file in files)]
    if len(usual) > 1 and not options.label:
        raise InputError(f"{place} has the columns {some(usual)}: say which to predict, as in label: {usual[0]}")
    label = options.label or next(iter(usual), None)
    names = [each.name for file in files for each in file.table.columns if Cells(file.table, each).has_words]
    # A column that two tables have is the one that they are joined on.
    others = [name for name in names if names.count(name) == 1 and name not in (label, options.split_column)]
    tying = [name for name in others if ties.is_listed(name, ties.named_by(options)) or ties.is_identifier(name)]
    return Metadata(
        place=place,
        listed=listed,
        rows=rows[files[0]],
        label_column=label,
        labels=column(label) if label else None,
        splits=column(options.split_column) if options.split_column else None,
        groups={name: None if name == CLASS and name not in usual else column(name) for name in options.group},
        ties={name: column(name, may_have_gaps=True) for name in tying},
    )


def _table(path: Path, options: ReadOptions) -> Table:
    if not path.is_file():
        cure = "name the table of the images' labels, splits or groups, as in metadata: ./labels.csv"
        cure += ". If each domain has a folder, write leave_out: folder" * bool(options.leave_out)
        raise InputError(f"{path} does not exist: {cure}")
    named = [options.file_column, options.label, options.split_column, *options.group]
    try:
        table = read_table(path, expected=[*filter(None, named), *_USUAL_FILE_COLUMNS], encoding=options.encoding)
    except EncodingError as error:
        raise InputError(f"{error}, or name its encoding, as in encoding: cp1252") from None
    except MissingHeadingError as error:
        raise InputError(f"{error}. Name the one with the images' files under file_column") from None
    except NoHeaderError as error:
        raise InputError(f"{error}: add a first row that names its columns") from None
    except TableError as error:
        raise InputError(str(error)) from None
    if not len(table.rows):
        raise InputError(f"{path} has no rows: give a row for each image")
    return table


def _finder(folder: Path, images: Sequence[Path]) -> Callable[[str], list[Path]]:
    """From a cell to the images that it could name: by their path from the folder, or by the end of their path."""
    by_path = {_normal(image.as_posix()): image for image in images}
    by_name: dict[str, list[str]] = defaultdict(list)
    for text in by_path:
        by_name[text.rpartition("/")[2]].append(text)

    def find(cell: str) -> list[Path]:
        written = _normal(cell.strip().replace("\\", "/").removeprefix("./"))
        if (exact := _normal((folder / written).as_posix())) in by_path:
            return [by_path[exact]]
        return [by_path[text] for text in by_name.get(written.rpartition("/")[2], ()) if text.endswith(f"/{written}")]

    return find


def _rows(file: TableFile, find: Callable[[str], list[Path]], options: ReadOptions) -> dict[Path, int]:
    """Each image's position among the table's rows."""
    cells, rows = _file_column(file, find, options), dict[Path, int]()
    for row, text in enumerate(cells.column.cells.to_pylist()):
        _filled(str(text or ""), cells, row)
        found = find(str(text))
        if not found:
            raise InputError(f"{cells.place(row)}: the folder has no image {text!r}: add it, or delete this row")
        if len(found) > 1:
            problem = f"{text!r} could be {found[0]} or {found[1]}"
            raise InputError(f"{cells.place(row)}: {problem}: write its path from the data set's folder")
        if (first := rows.setdefault(found[0], row)) != row:
            problem = f"{text!r} is in row {file.table.rows[first]} too"
            raise InputError(f"{cells.place(row)}: {problem}: give each image one row, and so one split")
    return rows


def _file_column(file: TableFile, find: Callable[[str], list[Path]], options: ReadOptions) -> Cells:
    if options.file_column:
        if not file.find(options.file_column):
            known = [quoted(column.name) for column in file.table.columns]
            raise InputError(
                f"{file.path} has no column {options.file_column!r}: {choices(options.file_column, known)}"
            )
        return _cells(file, options.file_column)
    texts = [column for column in file.table.columns if column.is_text]
    fitting = [column for column in texts if any(map(find, column.cells[:_ROWS_SAMPLED].to_pylist()))]
    if not fitting:
        cure = "give each image's path from the data set's folder, with its ending, as in cats/1.jpg"
        raise InputError(f"{file.path}: no column names the folder's images: {cure}")
    if len(fitting) > 1:
        cure = f"say which holds the inputs, as in file_column: {quoted(fitting[0].name)}"
        raise InputError(f"{file.path}: {some([column.name for column in fitting])} all name images: {cure}")
    return Cells(file.table, fitting[0])


def _cells(file: TableFile, name: str) -> Cells:
    if not (cells := file.cells(name)).has_words:
        raise InputError(f"{file.path}: the column {name!r} holds {cells.column.type}: give it numbers or text")
    return cells


def _without_decimals(words: list[str]) -> list[str]:
    """1 for 1.0 and 1e0, as pandas and NumPy write whole numbers, unless two words would become one."""
    plain = [str(int(float(word))) if _DECIMAL.fullmatch(word) and float(word).is_integer() else word for word in words]
    return plain if len(set(plain)) == len(words) else words


def _filled(word: str, cells: Cells, row: int) -> str:
    if not word:
        raise InputError(f"{cells.place(row)} is empty: fill it in, or delete this row")
    return word


def _splits(words: dict[Path, tuple[str, int]], cells: Cells, options: ReadOptions) -> dict[Path, str]:
    """`words` has each image's cell in the split column, with its row."""
    firsts, place = dict(reversed(words.values())), f"{cells.table.path}, column {cells.column.name!r}"
    require_meaning(firsts, place, options)
    names = {word: split_named(word, cells.place(row), options.split_values) for word, row in firsts.items()}
    if others := meanings(sorted(firsts), options.split_values):
        log.info("%s: %s", place, ", ".join(f"{word} is {name}" for word, name in others.items()))
    return {image: names[word] for image, (word, _) in words.items()}


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text)
