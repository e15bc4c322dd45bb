"""How data is cut into folds and domains."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image
from sklearn.model_selection import TimeSeriesSplit

import search_spaces
from study.core.errors import InputError
from study.data import readers
from study.data.examples import bytes_of
from study.data.resident import Resident
from study.data.tabular.encoding import Encoding
from study.planning.planner import prepare
from tests.clinics import patients, study_of


def planned(file):
    return prepare(search_spaces.load(file | {"seeds": 1}))


def parts(file):
    found = planned(file)
    return [found.examples[trial.specification.data.key] for trial in found.plan.trials]


def rows(examples, split):
    return examples.splits[split].extras["rows"]


def test_each_row_is_tested_once_and_each_fold_has_its_share_of_each_class(tmp_path):
    frame = patients()
    folds = parts(study_of(frame, tmp_path, {"folds": 4}))
    assert sorted(np.concatenate([rows(fold, "test") for fold in folds])) == list(range(240))
    assert all(sorted([*rows(fold, "train"), *rows(fold, "test")]) == list(range(240)) for fold in folds)
    assert np.ptp([(frame["label"][rows(fold, "test")] == "sick").sum() for fold in folds]) <= 1


@pytest.mark.parametrize("regression", [False, True])
def test_a_patient_stays_in_one_fold(tmp_path, regression):
    frame = patients().assign(name=[f"voice_S{row // 6:02}_{row % 6}" for row in range(240)])
    frame = frame.assign(label=np.random.default_rng(0).normal(size=240)) if regression else frame
    keys = {"folds": 5, "regression": regression, "keep_together": {"column": "name", "pattern": "S[0-9]+"}}
    tested = [set(rows(fold, "test") // 6) for fold in parts(study_of(frame, tmp_path, keys))]
    assert sum(map(len, tested)) == len(set().union(*tested)) == 40


def test_folds_move_forward_in_time_as_scikit_learns_do(tmp_path):
    frame = patients().assign(day=np.random.default_rng(0).permutation(240))
    folds = parts(study_of(frame, tmp_path, {"folds": 3, "order_by": "day"}))
    days = [[sorted(frame["day"][rows(fold, split)]) for split in ("train", "test")] for fold in folds]
    assert days == [[list(train), list(test)] for train, test in TimeSeriesSplit(3).split(frame)]


def test_gaps_and_categories_come_from_a_folds_training_rows(tmp_path):
    frame = patients().assign(part=np.arange(240) % 3)
    frame.loc[frame.index % 6 == 0, "a"] = np.nan  # only in the first fold
    frame.loc[frame.index % 5 == 0, "b"] = np.nan
    frame.loc[(frame["race"] == "x") & (frame["part"] > 0), "race"] = "y"
    frame.loc[frame["part"] == 0, "b"] += 100
    file = study_of(frame, tmp_path, {"folds": "part", "missing": "impute", "ignore": ["sex", "hospital"]})
    first, second, _ = parts(file)
    test, train = frame[frame["part"] == 0], frame[frame["part"] > 0]
    filled = test[["a", "b"]].fillna(train[["a", "b"]].median())
    wanted = np.column_stack([filled, test["b"].isna(), test["c"], test["race"] == "z"])
    assert np.allclose(first.splits["test"].x, wanted, atol=1e-5) and second.input_shape == (8,)
    for fold in (first, second):  # which an export takes raw rows by
        raw = pa.Table.from_pandas(frame.iloc[rows(fold, "train")])
        assert np.array_equal(Encoding.from_json(fold.encoding).encode_raw(raw).x, fold.splits["train"].x)


def test_the_folds_hold_one_copy_of_the_inputs_also_when_sent_and_on_the_device(tmp_path):
    x = np.random.default_rng(0).normal(size=(500, 400)).astype(np.float32)
    np.savez(tmp_path / "wide.npz", x=x, y=np.arange(500) % 2)
    folds = parts(study_of(patients(), tmp_path, {"path": str(tmp_path / "wide.npz"), "folds": 5}))
    assert x.nbytes < bytes_of(folds) < 1.1 * x.nbytes and len(pickle.dumps(folds, 5)) < 1.1 * x.nbytes
    placed = [Resident.of(fold, torch.device("cpu")).splits for fold in folds]
    assert len({split.x.whole.data_ptr() for each in placed for split in each.values()}) == 1
    assert np.array_equal(placed[2]["test"].x[:], x[rows(folds[2], "test")])


def test_a_trial_finds_its_fold_again(tmp_path):
    found = planned(study_of(patients(), tmp_path, {"folds": 3}))
    data = found.plan.trials[2].specification.data
    assert np.array_equal(rows(readers.find_again(data), "test"), rows(found.examples[data.key], "test"))


def test_each_domain_is_a_task_whose_groups_are_the_others_and_whose_column_is_no_feature(tmp_path):
    frame = patients()
    found = planned(study_of(frame, tmp_path, {"leave_out": "Hospital"}))
    assert [trial.setting.task for trial in found.plan.trials] == ["north", "south", "west"]
    south = found.examples[found.plan.trials[1].specification.data.key]
    assert list(rows(south, "test")) == list(frame.index[frame["hospital"] == "south"])
    assert south.groups == ("north", "west", "south") and set(south.splits["train"].extras["groups"]) == {0, 1}
    assert "hospital" not in [feature["name"] for feature in south.encoding["features"]]


def test_a_patient_of_the_test_domain_does_not_train(tmp_path):
    frame = patients().assign(patient_id=np.arange(240) // 2)
    north = parts(study_of(frame, tmp_path, {"leave_out": "hospital"}))[0]
    assert not set(rows(north, "train") // 2) & set(rows(north, "test") // 2) and len(rows(north, "train")) > 80


def test_a_given_validation_split_loses_the_test_domain_and_has_the_others_as_groups(tmp_path):
    patients(90, 1).to_csv(tmp_path / "val.csv", index=False)
    keys = {"leave_out": "hospital", "validation": str(tmp_path / "val.csv")}
    south = parts(study_of(patients(), tmp_path, keys))[1]
    hospitals = patients(90, 1)["hospital"][rows(south, "val")]
    assert set(hospitals) == {"north", "west"}
    assert [south.groups[at] for at in south.splits["val"].extras["groups"]] == list(hospitals)
    patients(90, 1).drop(columns="hospital").to_csv(tmp_path / "val.csv", index=False)
    with pytest.raises(InputError, match="may hold rows of the test domain"):
        planned(study_of(patients(), tmp_path, keys))


def test_arrays_and_folders_of_images_have_domains(tmp_path):
    frame, random = patients(), np.random.default_rng(0)
    np.savez(tmp_path / "a.npz", x=frame[["a", "b"]], y=frame["label"] == "sick", site=frame["hospital"].to_numpy(str))
    arrays = {"path": str(tmp_path / "a.npz"), "leave_out": "site"}
    for place in range(36):
        path = tmp_path / "art" / ["photo", "sketch", "toy"][place % 3] / ["cat", "dog"][place % 2] / f"{place}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
    images = {
        "path": str(tmp_path / "art"),
        "leave_out": "folder",
        "splits": {"test_dim": {"corruption": "blur", "severity": 1}},
    }
    tasks = [{"name": "a", "dataset": arrays}, {"dataset": images}, {"name": "s", "dataset": images | {"stream": True}}]
    found = planned(study_of(frame, tmp_path, {}, tasks=tasks))
    names = [trial.setting.task for trial in found.plan.trials]
    assert names[:7] == ["a-north", "a-south", "a-west", "art-photo", "art-sketch", "art-toy", "s-photo"]
    sketch = found.examples[found.plan.trials[4].specification.data.key]
    assert (sketch.classes, [len(each) for each in sketch.splits.values()]) == (("cat", "dog"), [24, 12, 12])


FRAME = patients(60)


@pytest.mark.parametrize(
    ("frame", "keys", "words"),
    [
        (FRAME, {"folds": 4, "keep_together": "hospital"}, "has 3 sets of rows that stay together, too few for 4"),
        (FRAME, {"folds": 61}, "has 60 rows, too few for 61 folds"),
        (FRAME, {"folds": 1}, "a whole number from 2"),
        (FRAME.assign(label=["rare", *FRAME["label"][1:]]), {"folds": 3}, "class rare would be left to train on"),
        (FRAME.assign(hospital="north"), {"leave_out": "hospital"}, "every row has 'north' in 'hospital'"),
        (FRAME, {"leave_out": "hospitals"}, "did you mean 'hospital'"),
        (FRAME, {"leave_out": "hospital", "test_domain": "nort"}, "did you mean 'north'"),
        (FRAME.assign(hospital=[None, *FRAME["hospital"][1:]]), {"leave_out": "hospital"}, "is empty in 1 rows"),
        (FRAME.assign(hospital=["North", *FRAME["hospital"][1:]]), {"leave_out": "hospital"}, "only in their spelling"),
        (FRAME, {"leave_out": "sex", "validate_on": "domains"}, "takes three domains"),
        (FRAME, {"folds": 3, "test": "./other.csv"}, "folds and test both say which rows are tested"),
        (FRAME, {"folds": 3, "leave_out": "hospital"}, "folds and leave_out both say"),
        (FRAME.assign(use=["train", "test"] * 30), {"folds": 3, "split_column": "use"}, "a test split of its own"),
        (FRAME, {"path": None, "name": "digits", "folds": 3}, "a test split of its own"),
        (FRAME.assign(day=np.arange(60) // 20), {"folds": 3, "order_by": "day"}, "3 folds take 4"),
        (FRAME.assign(day=np.arange(60)), {"folds": "race", "order_by": "day"}, "later than its test rows"),
    ],
)
def test_what_cannot_be_cut_is_refused(tmp_path, frame, keys, words):
    with pytest.raises((InputError, search_spaces.StudyFileError), match=words):
        planned(study_of(pd.DataFrame(frame), tmp_path, keys))
