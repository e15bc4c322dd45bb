"""What becomes of each column and label of a table, and what the user is told about it."""

import contextlib
import io
import json
import logging
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import search_spaces
from study.core.errors import InputError
from study.data import readers
from study.data.options import ReadOptions
from study.data.tabular import Encoding
from study.planning.planner import prepare
from study.store.store import Store

ROWS = 120
RNG = np.random.default_rng(4)
BASE = pd.DataFrame({"size": RNG.normal(size=ROWS).round(3), "label": np.repeat(["ash", "elm"], ROWS // 2)})
SIZES = BASE[["size"]].to_numpy(np.float32)


def cycle(*values):
    return [values[row % len(values)] for row in range(ROWS)]


@pytest.fixture
def read(tmp_path, caplog):
    """Reads a table. Unless `test` is given, the table is its own test split, so its rows keep their order."""
    caplog.set_level(logging.INFO, "study")

    def save(table, name):
        if name.endswith(".parquet"):
            table.to_parquet(tmp_path / name)
        else:
            (tmp_path / name).write_text(table if isinstance(table, str) else table.to_csv(index=False))
        return name

    def read(table, suffix=".csv", test=True, **keys):
        second = None if test is None else save(table if test is True else test, f"test{suffix}")
        return readers.read(
            "table", tmp_path / save(table, f"train{suffix}"), ReadOptions(test=second, keep_together=False, **keys)
        )

    return read


def write_study(folder, dataset):
    lines = "".join(f"  {line}\n" for line in dataset)
    (folder / "study.yaml").write_text(
        f"model: linear\nseeds: 1\nepochs: 1\nmethods: {{mean: {{}}}}\ndataset:\n{lines}"
    )
    return folder / "study.yaml"


NUMBERING = {
    "a saved index with repeats": ("", np.r_[np.arange(ROWS - 6), [90, 70, 70, 101, 88, 64]]),
    "a bootstrapped index": ("Unnamed: 0", np.sort(RNG.integers(ROWS, size=ROWS))),
    "an index that starts again": ("", np.arange(ROWS) % 30),
    "row numbers": ("Zeile", np.arange(1, ROWS + 1)),
    "row numbers as floats": ("line", np.arange(ROWS) + 500.0),
    "row numbers counted down": ("rest", np.arange(ROWS)[::-1]),
    "shuffled row numbers": ("case", RNG.permutation(ROWS) + 7000),
    "sorted ids with gaps": ("account", 10**6 + np.cumsum(RNG.integers(1, 900, ROWS))),
    "ids in blocks": ("specimen", np.r_[np.arange(60) + 1000, np.arange(60) + 80000]),
    "an id in camel case": ("CustomerId", RNG.integers(10**9, size=ROWS)),
    "text ids with repeats": ("order_id", [f"A{row % 100}" for row in range(ROWS)]),
}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("case", NUMBERING)
def test_a_column_that_numbers_the_rows_is_left_out_and_named(read, caplog, case, suffix):
    heading, values = NUMBERING[case]
    examples = read(pd.concat([pd.DataFrame({heading: values}), BASE], axis=1), suffix)
    assert np.array_equal(examples.splits["train"].x, SIZES)
    assert re.search(f"left out: .?{heading or 'Unnamed: 0'}.?, because .* To keep it", caplog.text)


@pytest.mark.parametrize("name", [None, "tree"])
def test_the_index_in_a_parquet_file_is_left_out(read, caplog, name):
    examples = read(BASE.set_axis(pd.Index(np.arange(ROWS) // 3, name=name)), ".parquet")
    assert np.array_equal(examples.splits["train"].x, SIZES) and "saved index" in caplog.text


def test_ids_of_bytes_are_left_out(read, caplog):
    examples = read(BASE.assign(id=[bytes([255, row]) for row in range(ROWS)]), ".parquet")
    assert np.array_equal(examples.splits["train"].x, SIZES) and "left out: id" in caplog.text


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_unique_text_is_left_out_and_named(read, caplog, dtype):
    caplog.set_level("INFO")
    table = BASE.assign(who=pd.Series([f"tree {row}x" for row in range(ROWS)], dtype=dtype))
    assert read(table, ".parquet", test=None).input_shape == (1,)
    assert "left out: who, because it has a different text in each row" in caplog.text


def test_nearly_unique_text_is_refused_although_the_test_rows_repeat_it(read):
    with pytest.raises(InputError, match="'who' holds 119 different texts"):
        read(BASE.assign(who=[f"tree {row % 119}x" for row in range(ROWS)]))


ORDINARY = {
    "age": (RNG.integers(18, 90, ROWS), False),
    "hour": (np.arange(ROWS) % 24, False),
    "year": (2000 + np.arange(ROWS) // 12, False),
    "n": (RNG.integers(5, size=ROWS), False),
    "index": (RNG.random(ROWS).round(3), False),
    "price": (RNG.lognormal(12, 1, ROWS).round(), False),
    "sorted price": (np.sort(RNG.lognormal(12, 1, ROWS).round()), True),
    "subject": (np.arange(ROWS) // 5, True),
    "shop_id": (RNG.integers(8, size=ROWS), True),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_feature_is_kept_and_a_doubtful_one_is_named(read, caplog, name):
    values, is_doubtful = ORDINARY[name]
    table = BASE.assign(label=cycle("ash", "elm"), **{name: values})
    assert np.array_equal(read(table).splits["train"].x[:, 1], np.float32(values))
    assert (f"column {name!r} is a feature, but" in caplog.text) == is_doubtful


def test_numeric_keeps_a_column_that_looks_like_row_numbers(read, caplog):
    assert read(BASE.assign(day=range(ROWS)), numeric=["day"], order_by=False).splits["train"].x[:, 1].tolist() == list(
        range(ROWS)
    )
    assert "WARNING" not in caplog.text


NO_CATEGORIES = [
    ("dates", ("2023-11-30", "2023-12-01")),
    ("dates", ("30/11/2023", "1/12/2023")),
    ("dates", ("30.11.23", "01.12.23")),
    ("dates", ("Nov 30, 2023", "1 December 2023")),
    ("dates", ("30-Nov-23", "Dec-23")),
    ("dates", ("2023-11", "2023-12")),
    ("dates", ("2023-11-30T08:00:00Z", "2023-11-30 09:15:00+01:00")),
    ("dates", ("8:30 am", "14:45")),
    ("dates", ("2023_11_30", "2023 12 01")),
    ("dates", ("30/Nov/2023:08:00:00 +0100", "Dec 1, 2023 at 09:15")),
    ("dates", ("30 de noviembre de 2023", "1 février 2024")),
    ("dates", ("2023-11-30 08:00 Europe/Oslo", "20231201 09:15")),
    ("dates", ("11/30", "12/01")),
    ("dates", ("Nov '23", "2023-W48-4")),
    ("quantities", ("Rs. 500", "₩900")),
    ("quantities", ("72 ± 2", "approx. 60")),
    ("quantities", ("120/80", "135/90")),
    ("quantities", ("3 kg CO2", "5 kg CO2")),
    ("quantities", ("4GB", "8GB", "2GB")),
    ("quantities", ("180 cm", "165 cm")),
    ("quantities", ("5mg/dL", "12mg/dL", "40mg/dL")),
    ("quantities", ("<5", "<5", "<5", "7.25")),
    ("quantities", ("≥ 90", "< 60")),
    ("quantities", ("$1,200", "€ 30")),
    ("quantities", ("21 °C", "-3 °C")),
    ("quantities", ("1 year", "3 years")),
    ("quantities", ("5'11\"", "6'2\"")),
]


@pytest.mark.parametrize(("kind", "values"), NO_CATEGORIES)
def test_dates_and_quantities_are_categories_only_when_asked(read, kind, values):
    table = BASE.assign(v=cycle(*values))
    with pytest.raises(InputError, match=f"column 'v' holds {kind}, such as .* under categorical"):
        read(table)
    x = read(table, categorical=["v"]).splits["train"].x
    assert np.array_equal(x[:, 1:], pd.get_dummies(table["v"], drop_first=table["v"].nunique() == 2))


@pytest.mark.parametrize(
    "values",
    [
        *[("1st", "2nd", "3rd"), ("10-19", "20-29", "30-39"), ("2WD", "4WD", "none"), ("may", "jun", "NA")],
        *[("3G", "4G", "5G"), ("2XL", "3XL", "4XL"), ("1.4.2", "1.5.0", "2.0.1"), ("0/0", "0/1", "1/1")],
        ("Market 1", "Decile 2", "Junction 3"),
    ],
)
def test_words_with_digits_stay_categories(read, values):
    table = BASE.assign(v=cycle(*values))
    assert np.array_equal(read(table).splits["train"].x[:, 1:], pd.get_dummies(table["v"]))


def test_measurements_among_many_words_are_no_categories(read):
    with pytest.raises(InputError, match="row 2, column 'v': 'none found' is not a finite number"):
        read(BASE.assign(v=["none found"] * 100 + [f"{row / 4}" for row in range(20)]))


@pytest.mark.parametrize("values", [("01067", "1068", "80331"), ("0", "1", "2", "5+")])
def test_codes_are_categories_under_categorical(read, values):
    table = BASE.assign(code=cycle(*values))
    assert np.array_equal(read(table, categorical=["Code"]).splits["train"].x[:, 1:], pd.get_dummies(table["code"]))


def test_a_code_is_one_category_however_a_program_wrote_it(read):
    table = BASE.assign(code=cycle(3, 10, 25))
    examples = read(table, test=table.astype({"code": float}), categorical=["code"])
    assert examples.input_shape == (4,) and np.array_equal(examples.splits["train"].x, examples.splits["test"].x)


def test_a_pandas_categorical_of_integers_is_categories(read):
    table = BASE.assign(ward=pd.Categorical(cycle(7, 8, 9)))
    examples = read(table, ".parquet")
    assert np.array_equal(examples.splits["train"].x[:, 1:], pd.get_dummies(table["ward"]))


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (("007", "07", "7"), {"relabel": {"07": "07", "7": "7"}}),
        (("1", "1.0", "1e0"), {"relabel": {"1.0": "1.0"}}),
        (("9007199254740992", "9007199254740993"), {}),
        (("02", "10"), {}),
        (("1.1", "1.10", "2"), {"categorical": ["label"]}),
    ],
)
def test_labels_are_never_rounded_or_merged(read, labels, keys):
    examples = read(BASE.assign(label=cycle(*labels)), **keys)
    assert examples.classes == labels
    assert [examples.classes[y] for y in examples.splits["train"].y] == cycle(*labels)


def test_numbered_classes_are_in_numeric_order_in_any_spelling(read):
    examples = read(BASE.assign(label=cycle(10, -2, 9)), test=BASE.assign(label=cycle("10.0", "-2.0", "+9")))
    assert examples.classes == ("-2", "9", "10") and examples.splits["test"].y[:3].tolist() == [2, 0, 1]


def test_test_labels_that_are_no_training_class_are_refused_until_they_are_relabelled(read):
    test = BASE.assign(label=BASE["label"].str.upper() + ".")
    with pytest.raises(InputError, match=r"(?s)none of the test labels.*relabel: \{ASH.: ash, ELM.: elm\}"):
        read(BASE, test=test)
    examples = read(BASE, test=test, relabel={"ASH.": "ash", "ELM.": "elm"})
    assert examples.fingerprint() == read(BASE).fingerprint()


def test_relabel_merges_classes_and_refuses_a_name_that_may_be_a_slip(read):
    examples = read(BASE.assign(label=cycle(3, 4, 5)), relabel={"3": "low", "4": "low", "5": "high", "6": "high"})
    assert examples.classes == ("high", "low") and examples.splits["train"].y[:3].tolist() == [1, 1, 0]
    with pytest.raises(InputError, match="relabel names Ash, but the labels are ash, elm"):
        read(BASE, relabel={"Ash": "oak"})


def test_arrays_are_refused_and_relabelled_in_the_same_way(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=SIZES, y_train=cycle(0, 1), x_test=SIZES + 9, y_test=cycle(2, 3))
    with pytest.raises(InputError, match=r"none of the test labels.*relabel"):
        readers.read("npz", tmp_path / "a.npz")
    examples = readers.read("npz", tmp_path / "a.npz", ReadOptions(relabel={"2": "1", "3": "0"}))
    assert examples.classes == ("0", "1") and examples.splits["test"].y.tolist() == cycle(1, 0)


@pytest.mark.parametrize("label", [None, "ash"])
@pytest.mark.parametrize("features", [{"count": cycle(4, 9, 2)}, {"bark": cycle("rough", "smooth")}])
def test_a_file_without_a_header_is_refused_naming_columns(read, label, features):
    text = BASE.assign(**features)[[*features, "label"]].to_csv(index=False, header=False)
    with pytest.raises(InputError, match=r"(?s)has no header.*columns: \[x1, label\]"):
        read(text, label=label)
    assert len(read(text, columns=["x1", "label"]).splits["train"]) == ROWS


def test_columns_must_fit_the_file(read):
    with pytest.raises(InputError, match="row 1 has 2 cells, but columns has 3 names"):
        read(BASE.to_csv(index=False, header=False), columns=["a", "b", "label"])
    with pytest.raises(InputError, match="row 1 is a header"):
        read(BASE, columns=["a", "y"])
    with pytest.raises(InputError, match="has names of its own"):
        read(BASE, ".parquet", columns=["a", "y"])
    assert np.array_equal(read(BASE, columns=["Size", "label"]).splits["train"].x, SIZES)


def test_headings_may_be_numbers(read):
    table = pd.DataFrame(RNG.normal(size=(ROWS, 3)))
    assert read(table, label="2", regression=True).input_shape == (2,)
    assert read(table.set_axis([400.5, 410, 432], axis=1).assign(label=BASE["label"])).input_shape == (3,)


@pytest.mark.parametrize("separator", ["\t", ","])
def test_two_stray_quotation_marks_do_not_swallow_the_rows_between_them(read, separator):
    notes = ["fine"] * ROWS
    notes[7], notes[95] = '"broken off', 'girth 30"'
    text = BASE.assign(note=notes).to_csv(index=False, sep=separator, quoting=3)
    with pytest.raises(InputError, match=r"row 9: .*joins 89 lines"):
        read(text, ignore=["note"])


def test_ignored_columns_may_repeat_a_heading_and_hold_long_cells(read):
    table = pd.concat([BASE.assign(note="x"), pd.DataFrame({"note": ["long " * 30_000, *["y"] * (ROWS - 1)]})], axis=1)
    assert np.array_equal(read(table, ignore=["note"]).splits["train"].x, SIZES)


@pytest.mark.parametrize(("name", "how"), [("Total", "sum"), ("Average:", "mean"), ("", "sum")])
def test_a_row_of_totals_is_refused(read, name, how):
    table = pd.DataFrame({"who": "x", "a": RNG.random(ROWS).round(2), "y": RNG.random(ROWS).round(2)})
    table.loc[ROWS] = [name, *table[["a", "y"]].agg(how).round(2)]
    with pytest.raises(InputError, match="row 122: this is a row of totals"):
        read(table, ignore=["who"], regression=True)


def test_imputation_learns_only_from_rows_outside_the_test_split(read):
    table = BASE.assign(age=np.where(np.arange(ROWS) % 7, RNG.random(ROWS), np.nan), soil=cycle("clay", "", "peat"))
    examples = read(table, test=None, missing="impute")
    train, test = examples.splits["train"].x, examples.splits["test"].x
    held_out = np.isin(SIZES[:, 0], test[:, 0]) & ~np.isin(SIZES[:, 0], train[:, 0])
    gaps = train[:, 2] == 1
    assert gaps.sum() + test[:, 2].sum() == table["age"].isna().sum()
    assert train[gaps, 1] == pytest.approx(np.median(train[~gaps, 1]))
    assert np.unique(train[:, 3:], axis=0).tolist() == [[0, 0], [0, 1], [1, 0]]  # clay, a gap, peat
    table.loc[held_out, "age"] += 1000
    assert np.array_equal(read(table, test=None, missing="impute").splits["train"].x, train)


def test_a_missing_label_is_never_imputed(read):
    with pytest.raises(InputError, match="row 4, column 'label': the label is missing"):
        read(BASE.assign(label=cycle("a", "b", "")), missing="impute")


@pytest.mark.parametrize(
    "headings",
    [
        ("name", "day", "kids", "age", "weight"),
        ("a, b", "c: d #e", "[f]", "{g}", "*h"),
        ("true", "Null", "1e3", "007", "~"),
        ('say "hi"', "it's", "back\\slash", "- x", "two\nlines"),
        ("größe (m²)", "日付", "\x1b[31mred", "a\u2028b", "🌲?"),
    ],
)
def test_one_refusal_lists_every_column_and_its_lines_can_be_pasted(tmp_path, headings):
    values = (
        [f"tree {row % 119}x" for row in range(ROWS)],
        cycle("2020-01-05", "2020-01-06"),
        cycle("0", "1", "2", "3+", ""),
        cycle(30, 41, None),
        [f"{row % 50} kg" for row in range(ROWS)],
    )
    table = BASE.assign(note="x", **dict(zip(headings, values, strict=True)))
    table.to_csv(tmp_path / "train.csv", index=False)
    table.assign(label=table["label"] + ".").to_csv(tmp_path / "test.csv", index=False)
    files = ["path: ./train.csv", "test: ./test.csv", "keep_together: false"]
    with pytest.raises(InputError) as refusal:
        prepare(search_spaces.load(write_study(tmp_path, [*files, "ignore: [note]"])))
    listed, _, lines = str(refusal.value).partition("with the same key:\n")
    assert all(f"column {heading!r}" in listed for heading in headings)

    study_file = write_study(tmp_path, files)
    study_file.write_text(study_file.read_text() + lines)
    [encoding] = prepare(search_spaces.load(study_file)).plan.encodings.values()
    assert [feature["name"] for feature in encoding["features"]] == ["size", headings[2], headings[3]]


def test_the_stored_encoding_gives_raw_rows_the_same_features(tmp_path, caplog):
    table = BASE.assign(
        age=cycle(30, None, 41, 55),
        zip=cycle("01067", "80331", "20095"),
        wet=cycle(True, False),
        soil=cycle("a", None, "b", "c"),
    )
    table[:80].to_csv(tmp_path / "train.csv", index=False)
    table[80:].to_csv(tmp_path / "test.csv", index=False)
    keys = ["path: ./train.csv", "test: ./test.csv", "categorical: zip", "missing: impute"]
    prepared, store = prepare(search_spaces.load(write_study(tmp_path, keys))), Store(tmp_path / "store")
    store.create()
    store.save_plan(prepared.plan)
    [examples], [stored] = prepared.examples.values(), Store(tmp_path / "store").plan().encodings.values()
    encoding = Encoding.from_json(stored)
    assert encoding.to_json() == json.loads(json.dumps(stored))

    for dtype in (None, str):  # as pandas guesses the types, and as plain text
        raw = pd.read_csv(tmp_path / "test.csv", dtype=dtype).drop(columns="label").iloc[:, ::-1]
        assert np.array_equal(encoding.encode_raw(pa.Table.from_pandas(raw)).x, examples.splits["test"].x)
    one = {"size": [0.5], "age": [None], "zip": ["99999"], "wet": [True], "soil": [None]}
    assert encoding.encode_raw(pa.table(one)).x.tolist() == [[0.5, 41, 1, 0, 0, 0, 1, 0, 0, 0, 1]]
    assert "knows no category" in caplog.text
    with pytest.raises(InputError, match="row 1, column 'wet': 'maybe' is an unseen category: the model knows only"):
        encoding.encode_raw(pa.table(one | {"wet": ["maybe"]}))
    soil = encoding.features[-1].categories[0]
    with pytest.raises(InputError, match=f"'soil': .* is an unseen category: write {soil!r}"):
        encoding.encode_raw(pa.table(one | {"soil": [soil.swapcase()]}))
    with pytest.raises(InputError, match="one column for each of age"):
        encoding.encode_raw(pa.table(one).drop_columns("age"))


def test_plan_says_what_was_read(tmp_path, command):
    table = BASE.rename(columns={"label": "species"}).assign(
        y=cycle(0, 1), id=range(ROWS), note="x", age=cycle(3, 3, None)
    )
    text = "Trees\n\n" + table.to_csv(index=False)
    (tmp_path / "trees.csv").write_text(text + text.splitlines()[2] + "\n")
    ended = command("plan", write_study(tmp_path, ["path: ./trees.csv", "ignore: note", "missing: impute"]))
    said = re.search(r"trees.csv: examples.*\n(  .*\n)+", ended.err)[0]
    assert said.splitlines() == [
        "trees.csv: examples with 4 input values: 96 to train and validate on, 24 held out for testing",
        '  label: y, with 2 classes ("0", "1")',
        "  numbers: size",
        "  numbers whose gaps are marked, and filled with the training rows' median: age (3)",
        "  categories: species (2)",
        "  ignored: note",
        "  left out: id, because it has the heading of an identifier, and a different value in each row",
        "  skipped in trees.csv: row 1 as a title (Trees); row 2 as empty; row 124 as a copy of the header",
    ]


def test_a_data_function_gets_arguments_that_are_named_like_these_keys(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def load(columns, categorical, missing):\n    return [[missing] * columns] * 10, [categorical, 'b'] * 5\n"
    )
    keys = ["name: ./mine.py:load", "columns: 3", "missing: 7", "categorical: a"]
    [examples] = prepare(search_spaces.load(write_study(tmp_path, keys))).examples.values()
    assert examples.splits["train"].x[0].tolist() == [7, 7, 7] and examples.classes == ("a", "b")


def test_a_workbook_is_read_from_the_sheet_with_the_table_and_the_others_are_named(tmp_path, caplog):
    caplog.set_level(logging.INFO, "study")
    book = io.BytesIO()
    with pd.ExcelWriter(book) as writer:
        pd.DataFrame().to_excel(writer, sheet_name="Blank")
        pd.DataFrame({"Author": ["Date"], "Ann": [2024]}).to_excel(writer, sheet_name="About", index=False)
        BASE.to_excel(writer, sheet_name="Trees", index=False, startrow=2, startcol=1)
    (tmp_path / "trees.xlsx").write_bytes(book.getvalue())
    for decimal in (None, ","):
        examples = readers.read(
            "table", tmp_path / "trees.xlsx", ReadOptions(test="trees.xlsx", keep_together=False, decimal=decimal)
        )
        assert np.array_equal(examples.splits["train"].x, SIZES)
    assert "the sheets other than Trees (About)" in caplog.text


@pytest.mark.parametrize(
    ("form", "count", "doubt"),
    [("pH {}", 22, "differ only in their numbers"), ("P{}", 40, "very few rows"), ("shop_{}", 22, "")],
)
def test_many_doubtful_categories_are_refused_until_they_are_listed(read, form, count, doubt):
    table = BASE.assign(v=cycle(*map(form.format, range(count))))
    assert read(table, categorical=["v"]).input_shape == (1 + count,)
    with pytest.raises(InputError, match=doubt) if doubt else contextlib.nullcontext():
        assert read(table).input_shape == (1 + count,)


def test_a_few_measurements_beside_one_word_are_no_categories(read):
    with pytest.raises(InputError, match="'unknown' is not a finite number"):
        read(BASE.assign(v=["unknown"] * (ROWS - 4) + ["0.5", "1.25", "7.1", "3.3"]))


def test_a_short_run_of_numbers_is_named(read, caplog):
    read(BASE[::10].assign(tree=range(101, 113)))
    assert "'tree' is a feature, but it counts up" in caplog.text


def test_a_frame_that_was_grouped_by_a_feature_keeps_it(read, caplog):
    read(BASE.assign(soil=cycle("clay", "peat")).set_index("soil"), ".parquet")
    assert "'soil' is a feature, but it is the saved index" in caplog.text


def test_gaps_that_only_the_test_rows_have_are_filled_with_a_warning(read, caplog):
    examples = read(BASE.assign(v=cycle(1, 2, 9)), test=BASE.assign(v=cycle(4, None)), missing="impute")
    assert examples.splits["test"].x[:2, 1:].tolist() == [[4], [2]]
    assert "row 3, column 'v': the value is missing in 60 of 120 rows, and in no training row" in caplog.text


@pytest.mark.parametrize("missing", ["refuse", "impute"])
def test_a_note_among_the_rows_is_no_example_and_no_fault_of_a_column(read, missing):
    text = BASE.assign(v=cycle(1, 2, 9))[["label", "size", "v"]].to_csv(index=False) + "Source: a survey\n"
    with pytest.raises(InputError, match=r"row 122: 'Source: a survey' stands alone.*delete that row$"):
        read(text, missing=missing)


def test_the_first_row_under_columns_is_neither_a_title_with_gaps_nor_the_columns_numbers(read):
    body, names = BASE.assign(v=0.5)[["size", "v", "label"]].to_csv(index=False, header=False), ["a", "b", "label"]
    assert len(read(",,ash\n" + body, columns=names, missing="impute").splits["train"]) == ROWS + 1
    with pytest.raises(InputError, match="row 1 is a header"):
        read("0,1,2\n" + body.replace("ash", "0").replace("elm", "1"), columns=names)


def test_a_workbook_with_decimal_commas_in_text_is_read_once_the_mark_is_stated(tmp_path):
    BASE.assign(v=cycle("1,5", "2,25")).to_excel(path := tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match=r'key:\n  decimal: ","$'):
        readers.read("table", path)
    x = readers.read("table", path, ReadOptions(test="t.xlsx", keep_together=False, decimal=",")).splits["train"].x
    assert np.array_equal(x, np.float32(BASE.assign(v=cycle(1.5, 2.25))[["size", "v"]]))
