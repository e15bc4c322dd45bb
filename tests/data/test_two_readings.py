"""Data that reads in two ways is refused with a line for each, and each line gives the reading that it promises."""

import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import search_spaces
from criteria import read_losses
from study.core.errors import InputError
from study.core.splits import ROWS
from study.data import readers
from study.data.tabular import Encoding
from study.planning.planner import prepare

COUNT = 150
RNG = np.random.default_rng(11)
X = RNG.normal(size=(COUNT, 2)).round(4)
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": RNG.choice(["ash", "elm"], COUNT)})
OTHER = TABLE.assign(a=RNG.normal(size=COUNT).round(4))


@pytest.fixture
def plan(tmp_path):
    """Plans a study whose `dataset` has these lines, and gives its data and its examples."""

    def plan(*lines):
        keys = "".join(f"  {line}\n" for line in lines)
        (tmp_path / "s.yaml").write_text(
            f"model: linear\nseeds: 1\nepochs: 1\nmethods: {{mean: {{}}}}\ndataset:\n{keys}"
        )
        prepared = prepare(search_spaces.load(tmp_path / "s.yaml"))
        return prepared.plan.trials[0].specification.data, *prepared.examples.values()

    return plan


@pytest.fixture
def readings(plan):
    """The examples under each line that the refusal offers."""

    def readings(problem, *lines):
        with pytest.raises(InputError, match=problem) as refusal:
            plan(*lines)
        return [plan(*lines, line)[1] for line in re.findall(r"^  (.*  # .*)$", str(refusal.value), re.MULTILINE)]

    return readings


@pytest.fixture(params=["table", "npz", "frame", "dataset"])
def labelled(request, tmp_path):
    """Saves X with these labels as each kind of data, and gives the line that names it."""

    def labelled(labels):
        TABLE.assign(label=labels).to_csv(tmp_path / "t.csv", index=False)
        np.savez(tmp_path / "t.npz", x=X, y=np.array(labels))
        (tmp_path / "mine.py").write_text(
            "import numpy as np, pandas as pd, torch\n"
            "def frame():\n"
            "    held = np.load('t.npz')\n"
            "    return pd.DataFrame(held['x']), pd.Series(held['y'])\n"
            "def dataset():\n"
            "    held = np.load('t.npz')\n"
            "    return torch.utils.data.StackDataset(torch.tensor(held['x']), held['y'].tolist())\n"
        )
        kind = request.param
        return {"table": "path: ./t.csv", "npz": "path: ./t.npz"}.get(kind, f"name: ./mine.py:{kind}")

    return labelled


def labels_by_row(examples):
    splits = examples.splits.values()
    return {row: examples.classes[y] for split in splits for row, y in zip(split.extras[ROWS], split.y, strict=True)}


def test_whole_number_prices_need_regression_either_way(labelled, readings):
    prices = 50 * RNG.integers(20, 60, COUNT)
    quantities, classes = readings("different whole numbers", labelled(prices))
    assert sorted(np.concatenate([each.y.ravel() for each in quantities.splits.values()])) == sorted(prices)
    assert labels_by_row(classes) == dict(enumerate(map(str, prices)))


@pytest.mark.parametrize(("gap", "others"), [(-1, [0, 1]), (-100, [1, 2, 3]), ("NA", ["EU", "US"])])
def test_a_label_that_may_mean_no_label_is_left_out_or_kept_as_asked(labelled, readings, gap, others):
    labels = np.where(np.arange(COUNT) % 10, RNG.choice(others, COUNT), gap)
    without, whole = readings("15 of 150 examples have the label", labelled(labels))
    assert labels_by_row(whole) == dict(enumerate(map(str, labels)))
    assert labels_by_row(without) == {row: str(label) for row, label in enumerate(labels) if row % 10}


def test_one_class_under_two_spellings(labelled, readings):
    labels = np.where(np.arange(COUNT) % 10, TABLE["label"], "Elm").astype(str)
    one, two = readings("'Elm' and 'elm' differ only in their spelling", labelled(labels))
    assert labels_by_row(one) == dict(enumerate(np.char.lower(labels))) and two.classes == ("Elm", "ash", "elm")


@pytest.mark.parametrize("labels", [[-1, 1], [-2, -1, 0, 1, 2], [3, 4, 5, 6, 7, 9], range(25), ["none", "some", "+"]])
def test_ordinary_classes_need_no_line(tmp_path, labels):
    np.savez(tmp_path / "t.npz", x=X, y=RNG.permutation(np.resize(labels, COUNT)))
    assert len(readers.read("npz", tmp_path / "t.npz").classes) == len(labels)


def test_a_test_file_whose_labels_are_hidden_gives_way_to_held_out_rows(tmp_path, readings, plan):
    TABLE.assign(label=RNG.integers(3, size=COUNT)).to_csv(tmp_path / "t.csv", index=False)
    OTHER.assign(label="-1.0").to_csv(tmp_path / "test.csv", index=False)
    files = "path: ./t.csv", "test: ./test.csv"
    with pytest.raises(InputError, match=re.escape('relabel: {"-1": null}')):
        plan(*files)
    assert plan(*files, "relabel: {-1: null}")[0].fingerprint == plan(files[0])[0].fingerprint


@pytest.mark.parametrize("values", [(1, 0), (True, False)])
def test_a_split_column_of_two_flags_needs_their_meaning(tmp_path, readings, caplog, values):
    caplog.set_level("INFO", "study")
    TABLE.assign(is_training=np.where(np.arange(COUNT) % 3, *values)).to_csv(tmp_path / "t.csv", index=False)
    most, few = readings("'is_training' holds only", "path: ./t.csv", "split_column: is_training")
    assert most.splits["test"].extras[ROWS].tolist() == few.splits["train"].extras[ROWS].tolist() == [*range(0, 150, 3)]
    assert f"{values[1]} is test, {values[0]} is train" in caplog.text


@pytest.mark.parametrize("spelled", [("male", "Female"), ("M", "F")])
def test_a_test_file_that_spells_categories_its_own_way(tmp_path, readings, spelled):
    is_male = RNG.random(COUNT) < 0.5
    TABLE.assign(sex=np.where(is_male, "Male", "Female")).to_csv(tmp_path / "t.csv", index=False)
    test = OTHER.assign(sex=np.where(is_male, *spelled))
    test.to_csv(tmp_path / "test.csv", index=False)
    same, apart = readings("test.csv.* column 'sex'", "path: ./t.csv", "test: ./test.csv", "group: sex")
    assert same.splits["test"].x[:, 2:].ravel().tolist() == is_male.tolist() and same.groups == ("Female", "Male")
    assert apart.input_shape == (2 + len({"Male", "Female", *spelled}),)
    exported = Encoding.from_json(same.encoding).encode_raw(pa.Table.from_pandas(test))
    assert np.array_equal(exported.x, same.splits["test"].x)


def test_a_number_that_reads_both_ways(tmp_path, readings):
    grams = RNG.integers(1000, 1020, COUNT)
    table = pd.DataFrame(
        {"g": [f"{n / 1000:.3f}" for n in grams], "n": RNG.integers(99, size=COUNT), "y": TABLE["label"]}
    )
    table.to_csv(tmp_path / "t.csv", index=False, sep=";")
    point, comma = (each.splits["test"] for each in readings("could have a decimal mark", "path: ./t.csv"))
    assert point.x[:, 0] == pytest.approx(grams[point.extras[ROWS]] / 1000)
    assert comma.x[:, 0].tolist() == grams[comma.extras[ROWS]].tolist()


def test_numbers_with_leading_zeros(tmp_path, readings):
    TABLE.assign(zip=RNG.choice(["01067", "20095", "80331"], COUNT)).to_csv(tmp_path / "t.csv", index=False)
    codes, numbers = readings("some begin with 0", "path: ./t.csv")
    assert codes.input_shape == (5,) and set(numbers.splits["test"].x[:, 2]) == {1067, 20095, 80331}


def test_short_rows_are_not_imputed_unasked(tmp_path, plan):
    lines = TABLE[["label", "a", "b"]].to_csv(index=False).splitlines()
    lines[7] = "ash,0.5"
    (tmp_path / "t.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"(?s)row 8: there are fewer cells than columns.*\n  short_rows: pad"):
        plan("path: ./t.csv", "missing: impute")
    padded = plan("path: ./t.csv", "missing: impute", "short_rows: pad")[0]
    (tmp_path / "t.csv").write_text("\n".join(lines).replace("ash,0.5\n", "ash,0.5,\n"))
    assert plan("path: ./t.csv", "missing: impute")[0].fingerprint == padded.fingerprint


def test_a_workbook_with_two_tables(tmp_path, readings):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        TABLE.to_excel(writer, sheet_name="2023", index=False)
        OTHER[:100].to_excel(writer, sheet_name="2024", index=False)
    assert [len(labels_by_row(each)) for each in readings("on 2 sheets", "path: ./t.xlsx")] == [COUNT, 100]


def edit_workbook(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, re.sub(old, new, content))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("merged", "row 5, column 'b': the cells B4:B6 are merged"),
        ("no value", "row 2, column 'b': the formula in B2 was saved without its value"),
        ("zero", "row 2, column 'b': the formula in B2 was saved without its value"),
        ("empty text", None),
    ],
)
def test_cells_of_a_workbook_that_only_seem_empty(tmp_path, plan, fault, cause):
    TABLE.to_excel(path := tmp_path / "t.xlsx", index=False)
    book = openpyxl.load_workbook(path)
    if fault == "merged":
        book.active.merge_cells("B4:B6")
    for row in range(2, {"merged": 2, "zero": COUNT + 2}.get(fault, 5)):
        book.active.cell(row, 2, f"=A{row}*2")
    book.save(path)
    if fault == "zero":  # as XlsxWriter saves every formula
        edit_workbook(path, rb"</f><v ?/>|</f><v></v>", b"</f><v>0</v>")
    if fault == "empty text":  # a formula whose result really is empty
        edit_workbook(path, rb"><f>", b' t="str"><f>')
        assert plan("path: ./t.xlsx", "missing: impute")[1].input_shape == (3,)
        return
    with pytest.raises(InputError, match=cause):
        plan("path: ./t.xlsx", "missing: impute")
    with pytest.raises(ValueError, match=cause), pytest.warns(UserWarning, match="'label' holds only text"):
        read_losses(path)
    assert plan("path: ./t.xlsx", "ignore: b")[1].input_shape == (1,)
