"""Loss files and data sets share one reader, so both read the same forms and refuse the same faults."""

import numpy as np
import pandas as pd
import pytest

from criteria import read_losses
from criteria.tables import MissingHeadingError, read_table
from criteria.tables.table import Skipped
from study.core.errors import InputError
from study.data import tabular
from study.data.options import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore:column 'note' holds only text")

VALUES = {"café": [0.5, 2.0, 0.125, 7.0, 3.25, 1.0], "y": [1.25, 0.0, 1234.5, 4.0, 0.75, 6.0]}
FRAME = pd.DataFrame(VALUES)
CLEAN = FRAME.to_csv(index=False)
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",")
NOTED = FRAME.assign(note="fine").to_csv(index=False)


@pytest.fixture
def write(tmp_path):
    def write(content):
        content = content.encode() if isinstance(content, str) else content
        path = tmp_path / ("table.parquet" if content.startswith(b"PAR1") else "table.csv")
        path.write_bytes(content)
        return path

    return write


def as_losses(path, encoding=None, ignore=()):
    return {name: losses.tolist() for name, losses in read_losses(path, encoding=encoding).items()}


def as_data(path, encoding=None, ignore=()):
    examples = tabular.read(
        path, {"test": path}, ReadOptions(regression=True, keep_together=False, encoding=encoding, ignore=ignore)
    )
    train = examples.splits["train"]
    return {"café": train.x.ravel().tolist(), "y": train.y.ravel().tolist()}


NOTE = {"ignore": ["note"]}
FORMS = {
    "clean": (CLEAN, {}),
    "UTF-16": (CLEAN.encode("utf-16"), {}),
    "big-endian UTF-16 with tabs": (("\ufeff" + CLEAN.replace(",", "\t")).encode("utf-16-be"), {}),
    "UTF-16 without its mark": (CLEAN.encode("utf-16-le"), {}),
    "a stated encoding": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "a byte order mark and a stated encoding": (CLEAN.encode("utf-8-sig"), {"encoding": "cp1252"}),
    "Excel": (("sep=;\n" + GERMAN.replace("1234", "1.234")).replace("\n", ";\r\n").encode("utf-8-sig"), {}),
    "pipes and carriage returns": (CLEAN.replace(",", "|").replace("\n", "\r"), {}),
    "numpy.savetxt": ("# " + FRAME.to_csv(index=False, sep=" ", float_format="%.18e"), {}),
    "titles and empty rows": ("Results; by model\n\n" + CLEAN.replace("\n7", "\n,\n\n7") + "\n\n", {}),
    "a title that names the label, above blanks": ("Predicting y\n\n" + CLEAN.replace(",", " "), {}),
    "a title with a number": ("Results\nYear,2024\n\n" + CLEAN, {}),
    "a title with quotation marks": ('"Iris" data\n\n' + CLEAN, {}),
    "many titles": ("# a comment\n" * 150 + CLEAN, {}),
    "a repeated header": (CLEAN.replace("\n7", "\ncafé,y\n7"), {}),
    "spaces after quotation marks": (FRAME.to_csv(index=False, quoting=1).replace(",", " , "), {}),
    "an empty first column": ("".join(f",{line}\n" for line in CLEAN.splitlines()), {}),
    "a shuffled index": (FRAME.set_axis([9, 3, 1, 7, 5, 4]).to_csv(), {}),
    "a note of two lines": (NOTED.replace("fine", '"so\nso" ', 1), NOTE),
    "a note that starts with a quotation": (NOTED.replace("fine", '"very" fine'), NOTE),
    "another delimiter in every note": (NOTED.replace("fine", "fine;good"), NOTE),
    "two unused columns with one heading": (NOTED.replace("note", "note,note").replace("fine", "so,so"), NOTE),
    "Parquet": (FRAME.astype("float32").to_parquet(), {}),
    "Parquet with an index and text": (
        FRAME.assign(note="fine", id=range(6)).set_axis([9, 3, 1, 7, 5, 4]).to_parquet(),
        NOTE,
    ),
    "Parquet with numbers as text": (FRAME.astype(str).to_parquet(), {}),
}


@pytest.mark.parametrize("route", [as_losses, as_data])
@pytest.mark.parametrize("form", FORMS)
def test_both_routes_read_the_same_forms(write, route, form):
    content, keys = FORMS[form]
    assert route(write(content), **keys) == VALUES


FAULTS = {
    "another encoding": (CLEAN.encode("cp1252"), "row 1.* is not UTF-8 text"),
    "a long row": (CLEAN.replace("0.125", "0,125"), "row 4 has 3 cells, but row 1 has 2"),
    "a quotation mark that joins rows": (NOTED.replace("fine", '"fine', 1), "row 2: .*stray quotation mark"),
    "a quotation mark that joins cells": (CLEAN.replace("7.0,4.0", '"7.0,"4.0"'), "row 5: .*stray quotation mark"),
    "a file cut off in a quoted cell": (CLEAN + '5.0,"0.12', "row 8: .*stray quotation mark"),
    "two columns with one heading": (CLEAN.replace("café", "y"), "two columns are headed 'y'"),
    "a word among the numbers": (CLEAN.replace("7.0", "oops"), "row 5, column 'café': 'oops' is not a finite number"),
    "units after an empty row": (CLEAN.replace("\n7", "\n\nkg,cm\n7"), "row 6, column '.*': '(kg|cm)' is not"),
    "an ambiguous mark": ("café;y\n1.234;5\n", "row 2, column 'café': '1.234' could have a decimal mark"),
    "both marks": ("café;y\n0,5;1.234\n0,25;2.125\n", "row 2, column 'y': '1.234' could have a decimal mark"),
    "a gap in Parquet": (FRAME.replace(7.0, np.nan).to_parquet(), "row 4, column 'café': the (loss|cell) is"),
    "dates in Parquet": (FRAME.assign(day=pd.Timestamp(0)).to_parquet(), "column 'day' holds timestamp"),
    "Parquet that is cut off": (FRAME.to_parquet()[:-20], "table.parquet is cut off"),
}


@pytest.mark.parametrize(("route", "error"), [(as_losses, ValueError), (as_data, InputError)])
@pytest.mark.parametrize("fault", FAULTS)
def test_both_routes_refuse_the_same_faults(write, route, error, fault):
    content, message = FAULTS[fault]
    with pytest.raises(error, match=message):
        route(write(content))


def test_rows_keep_their_numbers_in_the_file(write):
    table = read_table(write("Title\n\na;;b\n1;2;3\n\na;;b\n4\n"), expected=["b"])
    assert {column.name: column.values.to_pylist() for column in table.columns} == {
        "a": ["1", "4"],
        "Unnamed: 1": ["2", ""],
        "b": ["3", ""],
    }
    assert (table.rows.tolist(), table.layout) == ([4, 7], (3, ";", None))
    assert table.skipped == Skipped(titles={1: "Title"}, empty_rows=[2, 5], repeated_headers=[6])


def test_an_expected_heading_finds_a_header_that_has_numbers(write):
    path = write("1,2,Label\n5,6,cat\n")
    assert [column.name for column in read_table(path, expected=["label"]).columns] == ["1", "2", "Label"]
    with pytest.raises(MissingHeadingError) as caught:
        read_table(path, expected=["species"])
    assert caught.value.names == ["1", "2", "Label"]


def test_an_index_that_starts_again_is_not_a_model(write):
    first, second = FRAME[:3], FRAME[3:].reset_index(drop=True)
    assert as_losses(write(first.to_csv() + second.to_csv())) == VALUES
    assert as_losses(write(pd.concat([first, second]).rename_axis("image").to_parquet())) == VALUES


def test_rows_above_a_repeated_header_are_not_titles(write):
    assert as_losses(write("id,a\nfirst,0.5\n\nid,a\nsecond,2\n")) == {"a": [0.5, 2]}


def test_an_unknown_encoding_is_named(write):
    with pytest.raises(ValueError, match="'klingon' is not a text encoding"):
        read_losses(write(CLEAN), encoding="klingon")
