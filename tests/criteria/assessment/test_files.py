import numpy as np
import pandas as pd
import pytest

from criteria import read_losses

CLEAN = {"a": [0.5, 2.0, 0.001], "b": [1.25, 0.0, 1234.5]}
UNNAMED = {"model 1": CLEAN["a"], "model 2": CLEAN["b"]}


def read(path, **options):
    return {name: losses.tolist() for name, losses in read_losses(path, **options).items()}


@pytest.fixture
def file(tmp_path):
    def write(content, name="losses.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n0.5,1.25\n2,0\n1e-3,1234.5\n", CLEAN),
        ("\ufeffa,b\r\n0.5,1.25\r\n2,0\r\n.001,1234.5", CLEAN),
        ("a;b\r0,5;1,25\r2;0\r1,00E-03;1.234,5\r", CLEAN),
        ("sep=;\na;b\n0,5;1,25\n2;0\n0,001;1\u202f234,5\n", CLEAN),
        ("a\tb\n0,5\t1,25\n2\t0\n0,001\t1234,5\n", CLEAN),
        ('"a","b"\n"0,5","1,25"\n"2","0"\n"0,001","1234,5"\n', CLEAN),
        ('a , b,\n 0.5, 1.25,\n2,0,\n0.001,"1,234.5",\n', CLEAN),
        ("Losses; run 3,\n,\na,b\n\n0.5,1.25\n,\n2,0\n0.001,1234.5\n\n\n", CLEAN),
        ("Losses, by model\na;b\n0,5;1,25\n2;0\n0,001;1234,5\n", CLEAN),
        ("Losses, by model\n\na,b\n0.5,1.25\n2,0\n0.001,1234.5\n", CLEAN),
        (",a,b\n,0.5,1.25\n,2,0\n,0.001,1234.5\n", CLEAN),
        ("id,a,b\n7,0.5,1.25\n3,2,0\n9,0.001,1234.5\n", CLEAN),
        ("0.5,1.25\n2,0\n0.001,1234.5\n", UNNAMED),
        ("Losses\n0.5,1.25\n2,0\n0.001,1234.5\n", UNNAMED),
        ("0\n0.5\n", {"losses": [0, 0.5]}),
        ("a\n0,5\n2\n0,001\n", {"a": CLEAN["a"]}),
        ("a;\n0,5;\n2,0;\n0,001;\n", {"a": CLEAN["a"]}),
        ("Losses; by model\n\na\n0.5\n2\n0.001\n", {"a": CLEAN["a"]}),
        ("Losses\n\na\n0,5\n2\n0,001\n", {"a": CLEAN["a"]}),
        ('Losses\n""\na\n0.5\n', {"a": [0.5]}),
        ("a,b\n0,5\n1,25\n", {"a": [0, 1], "b": [5, 25]}),
        ("0,1\n1,0\n", {"model 1": [0, 1], "model 2": [1, 0]}),
        ("a;b\n1,234;−2,500\n", {"a": [1.234], "b": [-2.5]}),
        ('"café, $1";b\n1;2\n', {"café, $1": [1], "b": [2]}),
        ("a\n1\n".encode("utf-16"), {"a": [1]}),
    ],
)
def test_spreadsheets_read_like_clean_files(file, text, expected):
    assert read(file(text)) == expected


def test_a_column_of_remarks_is_left_out_with_a_warning(file):
    with pytest.warns(UserWarning, match="column 'note' holds only text"):
        assert read(file("a,note\n0.5,checked\n2,\n")) == {"a": [0.5, 2]}


def test_files_as_pandas_and_numpy_write_them(tmp_path):
    path, frame = tmp_path / "losses.csv", pd.DataFrame(CLEAN)
    frame.set_axis([9, 4, 6]).to_csv(path)
    assert read(path) == CLEAN
    frame["a"].to_csv(path)
    assert read(path) == {"a": CLEAN["a"]}
    frame.set_axis([0, 1], axis=1).to_csv(path)
    assert read(path) == {"0": CLEAN["a"], "1": CLEAN["b"]}
    np.savetxt(path, frame, header="a b")
    assert read(path) == CLEAN
    np.savetxt(path, frame, header="a,b", delimiter=",")
    assert read(path) == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n\n3,NaN\n", "row 4, column 'b': 'NaN' is not a finite number"),
        ("a,b\n1,2\n3,1e999\n", "row 3, column 'b': '1e999'"),
        ("a,b\n1,2\noops,4\n", "row 3, column 'a': 'oops'"),
        ("a,b\nlow,high\n1,2\n", "row 2, column 'a': 'low'"),
        ("a,b\noops\n1,2\n", "row 2, column 'a': 'oops'"),
        ("a\noops\n1\n", "row 2, column 'a': 'oops'"),
        ("nan\n1\n", "row 1, column 'losses': 'nan'"),
        ("#DIV/0!\n1\n", "row 1"),
        ("0.5,oops\n1,2\n", "row 1, column 'model 2': 'oops'"),
        ("a,b\n1,2\nTotal,2\n", "row 3, column 'a': 'Total'"),
        ("a,b\n1,2\n3,\n", "row 3, column 'b': the loss is missing"),
        ("a,b\n1,\n3,\n", "row 2, column 'b': the loss is missing"),
        ('a\n1.0\n""\n2.0\n', "row 3: the loss is missing"),
        ("a,b\n0,5,1,25\n", "row 2 has 4 cells, but row 1 has 2"),
        ("a;b\n0,5;1.25\n", "row 2, column 'b': '1.25' does not have this file's decimal mark"),
        ("a;b\n987;1.234\n", "'1.234' could have a decimal mark or a thousands mark"),
        ("0,5\n1,25\n", "row 1: '0,5' could be one loss or two"),
        ("0,1\n0.5,0.25\n", "row 1 could be headings or losses"),
        ("a,a\n1,2\n", "two columns are headed 'a'"),
        ("a,b\n", "holds no losses"),
        ("", "holds no losses"),
        ("café\n1\n".encode("cp1252"), "row 1 is not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(file, content, message):
    with pytest.raises(ValueError, match=f"losses.csv: .*{message}"):
        read_losses(file(content))


def test_a_stated_decimal_mark_settles_a_doubt(file):
    assert read(file("0,5\n1,25\n"), decimal=",") == {"losses": [0.5, 1.25]}
    assert read(file("0,5\n1,25\n"), decimal=".") == {"model 1": [0, 1], "model 2": [5, 25]}
    assert read(file("a;b\n987;1.234\n"), decimal=",") == {"a": [987], "b": [1234]}


def test_arrays(tmp_path):
    matrix = np.array(list(CLEAN.values()))
    for array, expected in [(matrix, UNNAMED), (matrix.T, UNNAMED), (matrix[0], {"net": CLEAN["a"]})]:
        np.save(tmp_path / "net.npy", array)
        assert read(tmp_path / "net.npy") == expected
    np.savez_compressed(tmp_path / "nets.npz", a=matrix[0, :, None], b=[True, False])
    assert read(tmp_path / "nets.npz") == {"a": CLEAN["a"], "b": [1, 0]}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([1, np.nan]), "loss number 2 of 'net' is nan"),
        (np.eye(3), "is square"),
        (np.zeros((2, 3, 4)), r"shape \(2, 3, 4\)"),
        (np.zeros(0), "one loss for each example"),
        (np.array([1j]), "not an array of real numbers"),
        (np.array([{}]), "holds Python objects"),
    ],
)
def test_a_bad_array_is_refused(tmp_path, array, message):
    np.savez(tmp_path / "nets.npz", net=array)
    with pytest.raises(ValueError, match=f"nets.npz: .*{message}"):
        read_losses(tmp_path / "nets.npz")


def test_other_files_are_refused(file):
    for name, message in [("cut.npz", "damaged"), ("cut.npy", "damaged"), ("book.xls", "save them as CSV")]:
        with pytest.raises(ValueError, match=message):
            read_losses(file(b"PK\x03\x04", name))


LOSSES = pd.DataFrame(np.random.default_rng(0).exponential(size=(12, 2)), columns=["a", "b"])
SHUFFLED = np.random.default_rng(1).permutation(12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("index", [SHUFFLED, SHUFFLED // 2])
@pytest.mark.parametrize("name", ["a", None])
def test_the_index_of_a_series_is_not_a_model(file, name, index):
    assert read(file(LOSSES["a"].rename(name).set_axis(index).to_csv())) == {name or "0": LOSSES["a"].tolist()}


@pytest.mark.parametrize(("name", "how"), [("Total", "sum"), ("mean", "mean"), ("", "sum")])
def test_a_row_of_totals_is_refused(file, name, how):
    table = LOSSES.set_axis([f"img{row}" for row in range(12)])
    table.loc[name] = table.agg(how)
    with pytest.raises(ValueError, match="row 14 holds the totals or the means"):
        read_losses(file(table.to_csv(index=bool(name), index_label="id")))


def test_an_id_column_is_left_out_wherever_it_is(file):
    with pytest.warns(UserWarning, match="column 'image_id' identifies the examples"):
        assert read(file(LOSSES.assign(image_id=SHUFFLED).to_csv(index=False))) == LOSSES.to_dict("list")


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        (LOSSES.assign(picture=SHUFFLED).to_csv(index=False), "column 'picture' is read as a model"),
        (LOSSES["a"].set_axis(SHUFFLED).to_csv(header=False), "column 'model 1' is read as a model"),
    ],
)
def test_a_model_that_may_be_row_numbers_is_named(file, text, doubt):
    with pytest.warns(UserWarning, match=doubt):
        read_losses(file(text))


@pytest.mark.parametrize(
    "table",
    [LOSSES.set_axis([0.1, 0.5], axis=1), LOSSES["a"].rename(None), LOSSES.round(2).set_axis([2023, 2024], axis=1)],
)
def test_headings_that_could_be_losses_are_refused(file, table):
    with pytest.raises(ValueError, match="row 1 could be headings or losses"):
        read_losses(file(table.to_csv(index=False)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["losses.csv.gz", "losses.csv.zip", "losses.xlsx"])
def test_packed_files_and_workbooks(tmp_path, name):
    table = LOSSES.round(6)
    (table.to_excel if name.endswith("xlsx") else table.to_csv)(tmp_path / name)
    assert read(tmp_path / name) == table.to_dict("list")
