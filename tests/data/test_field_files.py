"""ARFF, libsvm and CelebA's text files, as their publishers write them."""

import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import dump_svmlight_file

import search_spaces
from criteria.tables import read_table
from study.core.errors import InputError
from study.data import memory, readers
from study.planning.planner import prepare
from study.planning.study_file import as_input_error

HEADER = """% Trees, from a survey
@RELATION trees of the north

@ATTRIBUTE\t'girth (cm)'\tREAL % at breast height
@attribute age INTEGER [0,900]
@attribute 'soil' { 'wet sand' , clay, 'o\\'clay' }
@attribute plot{1,2,10}
@attribute note string
@attribute seen date "yyyy-MM-dd HH:mm"
@attribute Class {10, 200, 3000, 40000, 500000}
@DATA
"""
SOILS = ("wet sand", "clay", "o'clay")


def trees(rows=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "girth (cm)": rng.normal(90, 20, rows).round(1),
            "age": rng.integers(10, 40, rows) + 0.5,
            "soil": rng.choice(SOILS, rows),
            "plot": rng.choice([1, 2, 10], rows),
            "note": rng.choice(["tall, 50% dead", "fine"], rows),
            "seen": [f"2024-01-{1 + n % 28:02} 10:{n:02}" for n in range(rows)],
            "Class": rng.choice([10, 200, 3000, 40000, 500000], rows),
        }
    )


def arff(frame):
    def cell(value):
        return "'{}'".format(value.replace("'", "\\'")) if isinstance(value, str) else str(value)

    return HEADER + "".join(", ".join(map(cell, row)) + "\n" for row in frame.itertuples(index=False))


def libsvm(rows=40, width=4, seed=0):
    x = np.random.default_rng(seed).normal(size=(rows, width)).round(2)
    x[::3, 1] = x[x == 0] = 0  # and never -0
    cells = (" ".join(f"{index}:{value}" for index, value in enumerate(row, start=1) if value) for row in x)
    return x, "".join(f"{('-1', '+1')[n % 2]} {text} \n" for n, text in enumerate(cells))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@as_input_error()
def planned(**dataset):
    prepared = prepare(search_spaces.load({"dataset": dataset, "model": "linear", "methods": {"mean": {}}, "seeds": 1}))
    data = prepared.plan.trials[0].specification.data
    assert readers.find_again(data).fingerprint() == data.fingerprint
    return data, prepared.examples[data.key]


def test_an_arff_file_is_the_table_that_it_holds():
    Path("t.arff").write_text(arff(trees()))
    trees().to_csv("t.csv", index=False)
    keys = {"order_by": "seen", "group": "plot", "ignore": "age"}
    data, examples = planned(path="./t.arff", **keys)
    assert data.fingerprint == planned(path="./t.csv", categorical="plot", regression=False, **keys)[0].fingerprint
    assert data.parameters["categorical"] == ["soil", "plot", "note"]
    assert examples.classes == ("10", "200", "3000", "40000", "500000")
    assert read_table(Path("t.arff")).columns[1].cells.to_pylist() == trees()["age"].tolist()


def test_sparse_rows_gaps_and_comments():
    header = "@relation r\n@attribute a numeric\n@attribute b {no, yes, '?'}\n@attribute c real\n@data\n"
    Path("t.arff").write_text(header + "{0 1.5, 1 yes}\n% a comment\n\n{}\n{1 ?, 2 ?}\n?,'?',3\n")
    table = read_table(Path("t.arff"))
    expected = [[1.5, 0, 0, None], ["yes", "no", None, "?"], [0, 0, None, 3]]
    assert [column.values.to_pylist() for column in table.columns] == expected
    assert table.rows.tolist() == [6, 9, 10, 11]


def test_nominal_attributes_are_categories_however_many_numbers_they_have():
    days, x = ",".join(map(str, range(1, 26))), np.random.default_rng(0).normal(size=300).round(2)
    header = f"@relation r\n@attribute code {{{days}}}\n@attribute x real\n@attribute grade {{0.5,1.5}}\n@data\n"
    Path("t.arff").write_text(header + "".join(f"{1 + n % 25},{x[n]},{n % 2}.5\n" for n in range(300)))
    with pytest.raises(InputError, match="say which column to predict, as in label: grade"):
        planned(path="./t.arff")
    _, examples = planned(path="./t.arff", label="grade")
    assert (examples.input_shape, examples.classes) == ((26,), ("0.5", "1.5"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("@DATA\n", "@DATA\n1,2,clay\n", r"row 12 \('1,2,clay'\): this is no row of 7 values"),
        ("@DATA\n", "@DATA\n1,2,5%,1,a,b,10\n", r"row 12 .*does not list the value '5%'"),
        ("@DATA\n", "@DATA\nbig,2,clay,1,a,b,10\n", "row 12 .*no number"),
        ("@DATA\n", "@DATA\n?,2,clay,1,fine,b,10\n", r"row 12, column 'girth \(cm\)'.*missing: impute"),
        ("note string", "note relational", "row 8 .*numeric, string, date"),
        ("@DATA\n", "", "has no line @data"),
        ("@RELATION", "%", "row 4 .*begins with @relation"),
    ],
)
def test_a_fault_in_an_arff_file_is_named_with_its_row(old, new, message):
    Path("t.arff").write_text(arff(trees()).replace(old, new))
    with pytest.raises(InputError, match=message):
        planned(path="./t.arff", ignore="seen")


@pytest.mark.parametrize("name", ["t.libsvm", "t.train", "t.txt", "a9a", "a9a.t", "heart.scale.gz"])
def test_a_libsvm_file_is_known_by_its_rows(name):
    x, text = libsvm()
    Path(name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(f"# made up\n{text}".encode()))
    pd.DataFrame(x).add_prefix("c").assign(y=[-1, 1] * 20).to_csv("t.csv", index=False)
    data, examples = planned(path=f"./{name}")
    assert (data.fingerprint, examples.classes) == (planned(path="./t.csv")[0].fingerprint, ("-1", "1"))
    assert data.parameters["numeric"] == ["x1", "x2", "x3", "x4", "label"]


@pytest.mark.parametrize("width", [2, 6])
def test_the_training_file_decides_how_many_features_there_are(width, caplog):
    x, text = libsvm(20, width, seed=1)
    Path("a").write_text(libsvm()[1])
    Path("a.t").write_text(text)
    with caplog.at_level("INFO"):
        _, examples = planned(path="./a", test="./a.t")
    assert np.allclose(examples.splits["test"].x, np.pad(x, [(0, 0), (0, 2)])[:, :4])
    assert ("the training table lacks (x5, x6)" in caplog.text) == (width == 6)


def test_indices_from_zero_and_queries():
    dump_svmlight_file(libsvm(100)[0], np.arange(100) % 2, "t.svm", query_id=np.arange(100) // 4)
    data, _ = planned(path="./t.svm", ignore="x3")
    assert data.parameters["numeric"] == ["x0", "x1", "x2", "label"]
    assert data.parameters["keep_together"] == ["query_id"]


@pytest.mark.parametrize("row", ["1 3:1 2:1", "cat 1:1", "1,2 1:1", "1 1:0,5", "1 2"])
def test_a_fault_in_a_libsvm_file_is_named_with_its_row(row):
    Path("t.train").write_text(f"{libsvm()[1]}\n{row}\n{libsvm()[1]}")
    with pytest.raises(InputError, match=re.escape(f"row 42 ({row!r}): this is no row of a libsvm file")):
        planned(path="./t.train")


def test_the_zeros_of_a_sparse_file_count_for_its_memory(monkeypatch):
    monkeypatch.setattr(memory, "_total_memory", lambda: 10**9)
    Path("t.svm").write_text(libsvm()[1] + "1 1000000000:1\n")
    with pytest.raises(InputError, match=r"takes 328\.0 GB in memory"):
        planned(path="./t.svm")


def test_a_table_that_begins_with_a_date_and_a_minute_is_no_libsvm_file():
    times = pd.date_range("2024-01-01", periods=30, freq="h").strftime("%Y-%m-%d %H:%M")
    pd.DataFrame({"when": times, "a": np.arange(30) / 7, "label": ["x", "y"] * 15}).to_csv("times.csv", index=False)
    assert [column.name for column in read_table(Path("times.csv"), expected=["label"]).columns] == [
        "when",
        "a",
        "label",
    ]


def test_a_categorical_of_numbered_names_is_still_refused():
    names = pd.Categorical([str(1000 + row // 8) for row in range(240)])
    frame = pd.DataFrame({"rec": names, "a": np.cos(np.arange(240)), "label": ["x", "y"] * 120})
    frame.to_parquet("visits.parquet")
    with pytest.raises(InputError, match="keep_together"):
        planned(path="./visits.parquet")


def test_a_table_with_times_is_no_libsvm_file():
    Path("t.txt").write_text("".join(f"{n % 2} 12:{n % 3}0\n" for n in range(30)))
    assert read_table(Path("t.txt"), names=["label", "time"]).columns[1].cells[1].as_py() == "12:10"


@pytest.mark.parametrize("text", [arff(trees().assign(seen="x")), libsvm()[1]], ids=["t.arff", "t.svm"])
def test_as_windows_saves_them(text):
    name = "t.arff" if "@DATA" in text else "t.svm"
    Path(name).write_text(text)
    Path(f"other.{name}.gz".upper()).write_bytes(
        gzip.compress(f"{text}\n \n".replace("\n", "\r\n").encode("utf-8-sig"))
    )
    assert planned(path=f"./other.{name}.gz".upper())[0].fingerprint == planned(path=f"./{name}")[0].fingerprint


@pytest.fixture
def faces():
    """The same tables as CelebA has them, and as CSV."""
    flags = np.random.default_rng(0).choice([-1, 1], (48, 24))
    names = ["5_o_Clock_Shadow", "Blond_Hair", "Male", *(f"Other_{letter}" for letter in "abcdefghijklmnopqrstu")]
    frame = pd.DataFrame(flags, columns=names, index=pd.Index([f"{n:06}.jpg" for n in range(1, 49)], name="image_id"))
    rows = "".join(f"{name} {' '.join(f'{flag:2}' for flag in row)}\r\n" for name, *row in frame.itertuples())
    Path("list_attr_celeba.txt").write_bytes(f"48\r\n{' '.join(names)} \r\n{rows}".encode())
    frame["partition"] = [0] * 32 + [1] * 8 + [2] * 8
    frame["partition"].to_csv("list_eval_partition.txt", sep=" ", header=False)
    frame.to_csv("all.csv")
    Path("img").mkdir()
    for number, name in enumerate(frame.index):
        Image.new("L", (2, 2), 5 * number).save(f"img/{name}")
    return {"label": "Blond_Hair", "split_column": "partition", "group": ["Blond_Hair", "Male"]}


def test_celeba_as_the_metadata_of_images(faces):
    data, examples = planned(path="./img", metadata=["./list_attr_celeba.txt", "./list_eval_partition.txt"], **faces)
    expected, _ = planned(path="./img", metadata="./all.csv", **faces)
    assert (data.fingerprint, data.groups) == (expected.fingerprint, expected.groups)
    assert {name: len(split) for name, split in examples.splits.items()} == {"train": 32, "val": 8, "test": 8}


def test_celeba_as_a_table(faces):
    partition = Path("list_eval_partition.txt")
    partition.write_text("".join(reversed(partition.read_text().splitlines(keepends=True))))
    data, _ = planned(path="./list_attr_celeba.txt", metadata=f"./{partition}", **faces)
    expected, _ = planned(path="./all.csv", **faces)
    assert (data.fingerprint, data.splits, data.groups) == (expected.fingerprint, expected.splits, expected.groups)
    assert planned(path="./list_attr_celeba.txt", label="Male")[1].input_shape == (23,)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("000002.jpg 0\n", "", "row 4: list_eval_partition.txt has no row for '000002.jpg'"),
        ("000002.jpg", "000001.jpg", "row 2: '000001.jpg' is in row 1 too"),
        ("000001.jpg", "file part\n000001.jpg", "has no column of list_attr_celeba.txt"),
    ],
)
def test_tables_are_joined_row_for_row(faces, old, new, message):
    partition = Path("list_eval_partition.txt")
    partition.write_text(partition.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        planned(path="./list_attr_celeba.txt", metadata=f"./{partition}", **faces)
