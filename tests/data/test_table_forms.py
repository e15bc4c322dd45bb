"""Random tables in every supported form give back each row and value, or a refusal that names the place."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter

import numpy as np
import openpyxl
import pandas as pd
import pytest

from study.core.errors import InputError
from study.data import readers
from study.data.options import ReadOptions

HOSTILE = [
    *('"', '""', '"open', 'shut"', "'", "\\", ",", ";", "|", "\t", " ", "\n", "\r\n", "\n\n", "# ", "sep=;", "\0"),
    *(
        "label",
        "y",
        "NA",
        "1,5",
        "2.5",
        "Total",
        "=1+1",
        "<b>",
        "\ufeff",
        "\u2028",
        "\x1b[0m",
        "ü",
        "😀",
        "1,2,3,4,5,6",
    ),
]


def zipped(content, *names):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for name in names:
            file.writestr(name, content)
    return archive.getvalue()


PACKERS = {
    "": lambda content, name: content,
    ".gz": lambda content, name: gzip.compress(content),
    ".bz2": lambda content, name: bz2.compress(content),
    ".xz": lambda content, name: lzma.compress(content, preset=0),
    ".zip": lambda content, name: zipped(content, f"folder/{name}", f"__MACOSX/._{name}"),
}
FORMS = {".csv": ",", ".txt": ";", ".tsv": "\t", ".dat": "|", ".data": " ", ".xlsx": None, ".parquet": None}


def random_table(rng):
    rows = int(rng.integers(8, 40))
    columns = {
        "size": rng.normal(0, 300, rows).round(2),
        "count": rng.integers(-3, 4, rows),
        "soil": rng.permutation(np.resize(["clay", "côte d'or", "wet sand"], rows)),
        "label": rng.permutation(np.resize(["no", "yes"], rows)),
    }
    for name in ("note", "remark")[: rng.integers(1, 3)]:
        hostile = ["".join(map(HOSTILE.__getitem__, rng.integers(len(HOSTILE), size=3))) for _ in range(rows)]
        columns[name] = [text if rng.random() < 0.3 else "fine" for text in hostile]
    return pd.DataFrame({name: columns[name] for name in rng.permutation(list(columns)).tolist()})


def as_text(table, delimiter, has_header, is_careless, rng):
    """A careless program writes quotation marks and line breaks in a note as they are."""
    mark = "," if delimiter == ";" else "."
    rows = [list(table)] * has_header + table.assign(
        size=[f"{v}".replace(".", mark) for v in table["size"]]
    ).values.tolist()
    end, lines = rng.choice(["\n", "\r\n"]), []
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, quoting=csv.QUOTE_ALL if delimiter == " " else 0).writerow(row)
        lines.append((delimiter.join(map(str, row)) if is_careless else line.getvalue()[:-2]) + end)
        lines.append(end * (rng.random() < 0.05))
    title = rng.choice(["", "Trees" + end, "# measured in May" + end + end])
    return (title + "".join(lines)).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def as_workbook(table, has_header):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [list(table)] * has_header + table.values.tolist():
        book.active.append([re.sub("[\0\x1b]", "", cell) if isinstance(cell, str) else cell for cell in row])
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("suffix", FORMS)
def test_each_row_and_value_comes_back_or_the_place_is_named(tmp_path, suffix, seeds=range(40)):
    outcomes = Counter()
    for seed in seeds:
        rng = np.random.default_rng([seed, list(FORMS).index(suffix)])
        table, packing = random_table(rng), list(PACKERS)[seed % len(PACKERS)]
        has_header = bool(rng.integers(2)) or suffix == ".parquet"
        is_careless = FORMS[suffix] not in (None, " ") and rng.random() < 0.3
        if suffix == ".parquet":
            content = table.to_parquet()
        elif suffix == ".xlsx":
            content = as_workbook(table, has_header)
        else:
            content = as_text(table, FORMS[suffix], has_header, is_careless, rng)
        path = tmp_path / f"table{suffix}{packing}"
        path.write_bytes(PACKERS[packing](content, f"table{suffix}"))
        ignored = [name for name in table if name in ("note", "remark")]
        options = ReadOptions(
            test=path.name, keep_together=False, ignore=ignored, columns=[] if has_header else list(table)
        )
        try:
            examples = readers.read(readers.kind(path), path, options)
        except InputError as error:
            assert path.name in str(error) and re.search(r"row \d+", str(error)), (seed, error)
            outcomes["refused", is_careless] += 1
            continue
        features = [
            pd.get_dummies(table[n]) if n == "soil" else table[n] for n in table if n in ("size", "count", "soil")
        ]
        assert np.array_equal(examples.splits["train"].x, pd.concat(features, axis=1).to_numpy(np.float32)), seed
        assert [examples.classes[y] for y in examples.splits["train"].y] == table["label"].tolist(), seed
        outcomes["read", is_careless] += 1
    assert outcomes["refused", False] <= outcomes["read", False] / 10


def test_blanks_and_tabs_of_any_length_separate_cells(tmp_path):
    path = tmp_path / "cars.data"
    path.write_text('Cars of 1970\n  18.0   8\t"a b"  x \n 9.5 \t4   "c d"\ty\n\n14.0   6\t"a b" x\n')
    options = ReadOptions(test=path.name, keep_together=False, columns=["mpg", "cylinders", "name", "label"])
    assert readers.read("table", path, options).splits["train"].x.tolist() == [[18, 8, 0], [9.5, 4, 1], [14, 6, 0]]
    path.write_text(path.read_text() + '7 "a b" x\n')
    with pytest.raises(InputError, match="row 6 has 3 cells, but the table has 4 columns"):
        readers.read("table", path, options)


@pytest.mark.parametrize("packing", [packing for packing in PACKERS if packing])
def test_a_packed_file_that_is_cut_off_or_not_packed_is_refused(tmp_path, packing):
    content, path = b"a,label\n" + b"1.5,x\n2.5,z\n" * 50, tmp_path / f"table.csv{packing}"
    for damaged in (PACKERS[packing](content, "table.csv")[:-12], content):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=f"is cut off, or is not a {packing} file"):
            readers.read("table", path)


def test_an_archive_of_several_files_is_refused_with_their_names(tmp_path):
    (tmp_path / "all.zip").write_bytes(zipped("a,label\n", "train.csv", "test.csv"))
    with pytest.raises(InputError, match=r"holds 2 files \('train.csv', 'test.csv'\)"):
        readers.kind(tmp_path / "all.zip")
