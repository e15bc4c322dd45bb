"""Tables as people save them read like clean ones, or get a message that names the row and the cause."""

import io

import numpy as np
import pandas as pd
import pytest

from study.core.errors import InputError
from study.data import memory, readers
from study.data.options import ReadOptions

CLEAN = """length,weight,soil,wet,species
5.1,1200,clay,yes,setosa
-4.9,1350,sand,no,setosa
6.75,980,clay,no,côte
6.3,2100.5,loam,yes,côte
5.8,1010,sand,no,virginica
7.1,12500,loam,yes,virginica
"""
X = [
    [5.1, 1200, 1, 0, 0, 1],
    [-4.9, 1350, 0, 0, 1, 0],
    [6.75, 980, 1, 0, 0, 0],
    [6.3, 2100.5, 0, 1, 0, 1],
    [5.8, 1010, 0, 0, 1, 0],
    [7.1, 12500, 0, 1, 0, 1],
]
FRAME = pd.read_csv(io.StringIO(CLEAN))
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    """Reads a table as the training split, beside a clean test split."""
    (tmp_path / "test.csv").write_text(CLEAN, encoding="utf-8-sig")

    def read(content, name="train.csv", **keys):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return readers.read(
            "table",
            tmp_path / name,
            ReadOptions(**{"label": "species", "test": "test.csv", "keep_together": False} | keys),
        )

    return read


SAVED = {
    "clean": (CLEAN, {}),
    "semicolons and decimal commas": (GERMAN, {}),
    "thousands marks": (GERMAN.replace("12500", "12.500").replace("2100", "2.100"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "titles and empty rows": ("Flowers, 2024\n\n" + CLEAN.replace("\n6.3", "\n,,,,\n\n6.3") + "\n\n", {}),
    "Excel": (("sep=;\n" + GERMAN).replace("\n", ";\r\n").encode("utf-8-sig"), {}),
    "UTF-16": (CLEAN.encode("utf-16"), {}),
    "a stated encoding": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "spaces, capitals, loose accents": (CLEAN.replace(",", " , ").replace("spe", "Spe").replace("ô", "o\u0302", 1), {}),
    "all quoted": (FRAME.to_csv(index=False, quoting=1), {}),
    "a data frame's index": (FRAME.to_csv(), {}),
    "identifiers": (FRAME.assign(plant_id=list("abcdef"), id=np.arange(6.0)).to_csv(index=False), {}),
    "an ignored column": (FRAME.assign(note=["a\nb", *[None] * 5]).to_csv(index=False), {"ignore": ["Note"]}),
    "a repeated header": (CLEAN.replace("6.3", CLEAN.split("\n")[0] + "\n6.3"), {}),
    "Parquet": (FRAME.astype({"soil": "category"}).set_axis([9, 3, 1, 7, 5, 4]).to_parquet(), {"name": "t.parquet"}),
}


@pytest.mark.parametrize(("content", "keys"), SAVED.values(), ids=SAVED)
def test_reads_like_the_clean_table(read, content, keys):
    examples = read(content, **keys)
    assert np.array_equal(examples.splits["train"].x, np.float32(X)) and np.array_equal(
        examples.splits["test"].x, np.float32(X)
    )
    assert examples.classes == ("côte", "setosa", "virginica")
    assert examples.splits["train"].y.tolist() == [1, 1, 0, 0, 2, 2]


WRONG = {
    r"row 4, column 'weight': the cell is empty": (CLEAN.replace("980", ""), {}),
    r"row 4, column 'weight': 'n/a' marks a missing value": (CLEAN.replace("980", "n/a"), {}),
    r"row 4, column 'weight': '98O' is not": (CLEAN.replace("980", "98O"), {}),
    r"row 4, column 'weight': '1e60' is too large for float32": (CLEAN.replace("980", "1e60"), {}),
    r"row 2, column 'weight': 'NA' marks": (FRAME.assign(weight=[*["NA"] * 5, 1]).to_csv(index=False), {}),
    r"column 'weight' holds quantities, such as '5%'": (FRAME.assign(weight="5%").to_csv(index=False), {}),
    r"row 4, column 'length': '6.75' .* decimal mark, ','": (GERMAN.replace("6,75", "6.75"), {}),
    r"row 2, column 'length': '1.234' could have .*\n  decimal:": ("length;species\n1.234;a\n", {"test": None}),
    r"row 8, column 'species': the label is missing": (CLEAN + "26.1,19140\n", {}),
    r"row 4 has 6 cells": (CLEAN.replace("6.75", "6,75"), {}),
    r"row 4: this is not UTF-8 text.*encoding: cp1252": (CLEAN.encode("cp1252"), {}),
    r"row 6: .*quotation mark": (CLEAN.replace("virginica", '"virginica', 1), {}),
    r"has no header: row 1": (CLEAN.partition("\n")[2], {}),
    r"no rows under its header": (CLEAN.partition("\n")[0], {}),
    r"is no table": ("", {}),
    r"no column 'specie': did you mean 'species'": (CLEAN, {"label": "specie"}),
    r"say which column to predict, as in label: species": (CLEAN.replace("yes", "y"), {"label": None}),
    r"two columns are headed 'length'": (CLEAN.replace("weight", "length"), {}),
    r"test.csv has no column 'height'": (CLEAN.replace("weight", "height"), {}),
    r"row 2, column 'length': 5.1 is no class.*regression: true": (CLEAN, {"label": "length"}),
    r"(?s)6 different texts.*ignore: \[who\]": (FRAME.assign(who=list("abcdef")).to_csv(), {"test": None}),
    r"(?s)holds timestamp.*ignore: \[day\]": (
        FRAME.assign(day=pd.Timestamp(0)).to_parquet(),
        {"name": "t.pq", "test": None},
    ),
    r"row 2, column 'weight': the cell is empty": (FRAME.replace(1350, None).to_parquet(), {"name": "t.parquet"}),
    r"t.parquet is cut off": (FRAME.to_parquet()[:-20], {"name": "t.parquet"}),
    r"save it as .csv": (b"PK", {"name": "t.xls"}),
    r"t.xlsx is cut off": (b"PK", {"name": "t.xlsx"}),
}


@pytest.mark.parametrize("message", WRONG)
def test_names_the_place_and_the_cause(read, message):
    content, keys = WRONG[message]
    with pytest.raises(InputError, match=message):
        read(content, **keys)


def test_regression_keeps_the_quantities(read):
    examples = read(GERMAN, label="weight", regression=True)
    assert examples.splits["train"].y.tolist() == [[row[1]] for row in X]
    assert (examples.classes, examples.outputs) == ((), 1)


def test_a_table_of_several_pieces_agrees_with_pandas(read):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2600, 200))).add_prefix("f")
    examples = read(frame.assign(species=np.arange(2600) % 2).to_csv(index=False), test=None, test_fraction=0.5)
    together = np.concatenate([examples.splits["train"].x, examples.splits["test"].x])
    assert np.array_equal(np.unique(together, axis=0), np.unique(frame.to_numpy(np.float32), axis=0))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_too_large_a_table_is_refused_before_it_is_parsed(read, name, monkeypatch):
    monkeypatch.setattr(memory, "_total_memory", lambda: 100)
    with pytest.raises(InputError, match="GB in memory"):
        read(FRAME.replace(1350, None).to_parquet(), name=name)
