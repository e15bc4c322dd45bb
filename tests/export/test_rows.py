"""Models of tables, loaded by MLflow and held to the numbers that the study measured."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from mlflow import pyfunc
from mlflow.exceptions import MlflowException

import study
from study.data import partition
from study.store.store import Store
from tests.export.answers import STORES, losses, posted

ROW = {"age": 40, "girth": 800.5, "zip": "80331", "soil": "clay", "wet": "TRUE"}


@pytest.fixture
def model(trees):
    return pyfunc.load_model(trees[2])


@pytest.mark.parametrize("dtype", [None, str, "category"])
def test_raw_rows_give_each_test_examples_stored_loss(trees, model, dtype):
    done, row, _, file = trees
    rows = pd.read_csv(file, dtype=dtype).iloc[:, ::-1].set_axis(range(500, 600))
    answer = model.predict(rows)
    assert list(answer) == ["prediction", "probability_ash", "probability_elm", "probability_oak", "note"]
    assert (answer["prediction"] == rows["species"]).mean() == pytest.approx(row["test_acc"]) and row["test_acc"] > 0.6
    assert losses(answer, rows["species"]) == pytest.approx(*done.test_losses().values(), abs=1e-5)
    assert set(answer["note"]) == {""}


@pytest.mark.parametrize("form", ["dataframe_records", "dataframe_split", "instances"])
def test_each_form_of_request_gives_the_same_answer(trees, model, form):
    rows = pd.read_csv(trees[3])
    body = json.loads(rows.to_json(orient="split" if form == "dataframe_split" else "records"))
    pd.testing.assert_frame_equal(posted(model, {form: body}), model.predict(rows), check_dtype=False)


def test_a_typed_model_takes_csv(trees, model, tmp_path):
    done, row, _, file = trees
    typed = pyfunc.load_model(done.export(row["trial_id"], tmp_path, typed=True).uri)
    assert [each.name for each in typed.metadata.get_input_schema().input_types()] == ["double"] * 2 + ["string"] * 3
    expected = model.predict(pd.read_csv(file))
    pd.testing.assert_frame_equal(posted(typed, file.read_text(), "text/csv"), expected, check_dtype=False)


def test_a_row_says_what_the_model_did_not_know(model):
    changes = [{"zip": "99999"}, {"age": "?"}, {"girth": None, "soil": None}, {}]
    answer = posted(model, {"dataframe_records": [ROW | change for change in changes]})
    assert answer["note"][0] == "zip has the unseen category '99999', and got 0 for every category"
    median = float(answer["note"][1].removeprefix("age is missing, and got the training rows' median, "))
    filled = model.predict(pd.DataFrame([ROW | {"age": median}, ROW]))
    assert list(answer["probability_oak"][[1, 3]]) == pytest.approx(list(filled["probability_oak"]), abs=1e-6)
    assert answer["note"][2] == ""  # the training rows had such gaps


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{key: value for key, value in ROW.items() if key != "soil"}], r"missing inputs \['soil'\]"),
        ([ROW, ROW | {"age": "old"}], "row 2, column 'age': 'old' is not a finite number"),
        ([ROW | {"girth": 1e300}], "row 1, column 'girth'.*too large"),
        ([ROW | {"soil": ["clay"]}], "column 'soil' holds list"),
    ],
)
def test_bad_rows_are_refused_by_name(model, rows, message):
    with pytest.raises(MlflowException, match=message):
        posted(model, {"dataframe_records": rows})


@pytest.mark.parametrize("keys", [{}, {"missing": "impute"}])
def test_a_category_that_pandas_reads_as_missing_is_never_lost_in_silence(tmp_path, trained, caplog, keys):
    rng = np.random.default_rng(0)
    walls = rng.choice(["None", "brick", "stone", *[""] * bool(keys)], 60)
    table = pd.DataFrame({"wall": walls, "size": rng.normal(size=60), "sold": rng.choice(["no", "yes"], 60)})
    table[:40].to_csv(tmp_path / "a.csv", index=False)
    table[40:].to_csv(file := tmp_path / "b.csv", index=False)
    done, row = trained(tmp_path, {"path": "./a.csv", "test": "./b.csv", "label": "sold", **keys})
    model = pyfunc.load_model(done.export(row["trial_id"], tmp_path / "model").uri)
    assert "('None' in wall): read the rows with keep_default_na=False" in caplog.text
    answer = model.predict(pd.read_csv(file, keep_default_na=False))
    assert losses(answer, table["sold"][40:]) == pytest.approx(*done.test_losses().values(), abs=1e-5)
    assert set(answer["note"]) == {""}
    doubt, is_lost = "wall is missing. If it was the category 'None'", np.isin(walls[40:], ["None", ""])
    with pytest.raises(MlflowException, match=f"row {is_lost.argmax() + 1}: {doubt}"):
        model.predict(pd.read_csv(file))


def test_no_rows_give_no_predictions(model):
    assert model.predict(pd.DataFrame([ROW])[:0]).shape == (0, 5)


def test_quantities_are_in_their_own_units_and_a_gap_is_refused(tmp_path, trained):
    size = np.random.default_rng(0).uniform(20, 200, 200).round(3)
    table = pd.DataFrame({"size": size, "price": (5000 + 30 * size).round()})
    table[:150].to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    table[150:].to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    keys = {"path": "./a.csv", "test": "./b.csv", "label": "price", "regression": True}
    done, row = trained(tmp_path, keys, normalize=True, normalize_labels=True, model="linear", metrics=["rmse"])
    model = pyfunc.load_model(done.export(row["trial_id"], tmp_path / "model").uri)
    errors = model.predict(table[150:])["prediction"] - table["price"][150:]
    assert np.sqrt((errors**2).mean()) == pytest.approx(row["test_rmse"], rel=1e-4)
    number, text = posted(model, {"dataframe_records": [{"size": 101.125}, {"size": "101,125"}]})["prediction"]
    assert number == pytest.approx(text)
    with pytest.raises(MlflowException, match="row 2, column 'size': the value is missing"):
        model.predict(pd.DataFrame({"size": [1.0, None]}))


def test_a_table_of_the_first_release_is_exported_although_no_encoding_was_kept(tmp_path):
    task = "right"
    old = shutil.copytree(STORES / "format-1-tables", tmp_path / "old")
    [trial] = [trial for trial in Store(old).plan().trials if trial.setting.task == task]
    exported = study.load(old).export(trial.id, tmp_path / "model", data=old / f"{task}.csv")
    rows = pd.read_csv(old / f"{task}.csv", sep=";", dtype=str)
    rows = rows[partition.at_random(rows["label"].to_numpy(str), len(rows), 0.2)]
    found = losses(pyfunc.load_model(exported.uri).predict(rows), rows["label"])
    [stored] = (old / "trainings" / trial.training).glob("*.2.test.safetensors")
    assert found == pytest.approx(safetensors.numpy.load_file(stored)["loss"], abs=1e-3)
