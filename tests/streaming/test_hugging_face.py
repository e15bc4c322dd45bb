"""Hugging Face's Datasets, from a function and in Python, and the stock models of transformers."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import study
from study.api import launch
from study.core.errors import InputError
from study.planning import study_file
from study.planning.planner import prepare
from tests import in_process
from tests.streaming import hub

ADAM = {"name": "adam", "lr": 0.01}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts a model's code on it
    for name in ("hub.py", "hub_models.py"):
        shutil.copy(Path(__file__).with_name(name), tmp_path)


def keys(dataset, model="./hub_models.py:bert", **more):
    usual = {"name": "hub", "seeds": 1, "epochs": 2, "batch_size": 16, "optimizer": ADAM, "methods": {"mean": {}}}
    return usual | {"dataset": dataset, "model": model} | more


@study_file.as_input_error()
def planned(*given, **more):
    prepared = prepare(study_file.open_study(keys(*given, **more), "out", {})[0])
    data = prepared.plan.trials[0].specification.data
    return data, prepared.examples[data.key]


def trained(*given, **more):
    """The study and its trial's row, once that has been rerun."""
    space, store = study_file.open_study(keys(*given, **more), "out", {})
    with study_file.with_its_data(space, store):
        in_process.train_space(space, store)
    done = study.load("out")
    row = done.select().choices.iloc[0]
    assert done.rerun(row["trial_id"], trust_code=True).identical
    return done, row


def exported(done, row):
    import mlflow

    return mlflow.pyfunc.load_model(str(done.export(row["trial_id"], "model", trust_code=True).folder))


def test_a_stock_model_trains_on_a_dataset_dict_and_is_exported():
    done, row = trained({"name": "./hub.py:texts", "group": ["class", "site"]}, epochs=8)
    assert row["test_acc"] == 1
    test = hub.texts()["test"].with_format("numpy")[:]
    inputs = {name: test[name] for name in ("input_ids", "attention_mask")}
    assert exported(done, row).predict(inputs)["prediction"].tolist() == ["positive", "negative"] * 8
    assert "transformers==" in Path("model/requirements.txt").read_text()
    model = done.model(row["trial_id"], trust_code=True)
    assert type(model).__name__ == "BertForSequenceClassification"
    assert model(**{name: torch.tensor(each) for name, each in inputs.items()}).argmax(1).tolist() == [0, 1] * 8


def test_the_columns_give_the_inputs_the_classes_and_the_groups():
    data, examples = planned({"name": "./hub.py:texts", "group": ["class", "site"]})
    assert [each.name for each in data.inputs] == ["input_ids", "attention_mask"]
    assert examples.classes == ("positive", "negative")
    train = hub.texts()["train"]
    expected = [f"class={examples.classes[row['label']]}, site={row['site']}" for row in train]
    assert [examples.groups[each] for each in examples.splits["train"].extras["groups"]] == expected
    assert {name: len(split) for name, split in examples.splits.items()} == {"train": 64, "val": 16, "test": 16}


def test_a_split_with_hidden_labels_is_not_used_and_a_column_keeps_rows_together(caplog):
    with caplog.at_level("INFO"):
        _, examples = planned({"name": "./hub.py:texts", "hidden": True, "keep_together": "author"})
    assert "test is not used, because its labels are hidden" in caplog.text
    train, test = ({*examples.splits[name].x.items // 4} for name in ("train", "test"))
    assert train.isdisjoint(test) and len(train | test) == 16


def test_a_dataset_dict_in_python_is_the_same_data_and_is_stored():
    expected, _ = planned({"name": "./hub.py:texts", "group": "site"})
    data, examples = planned({"path": hub.texts(), "group": "site"})
    assert (data.fingerprint, data.splits, data.groups) == (expected.fingerprint, expected.splits, expected.groups)
    sent = pickle.loads(pickle.dumps(examples.splits["test"].x))
    assert sent.read(np.array([3])).inputs["input_ids"].tolist() == [hub.texts()["test"][3]["input_ids"]]
    trained(hub.texts(), {"name": "./hub_models.py:bert", "freeze": ["bert.embeddings"]})
    assert sorted(path.name for path in Path("out/inputs").glob("*/*")) == [
        "data.arrow",
        "test.arrow",
        "validation.arrow",
    ]


def test_a_worker_calls_the_function_again():
    sent = pickle.loads(pickle.dumps(planned({"name": "./hub.py:texts", "hidden": True})[1].splits["val"].x))
    assert sent.read(np.array([3])).inputs["input_ids"].tolist() == [hub.texts()["validation"][3]["input_ids"]]


def test_images_as_they_are_and_through_a_transform():
    data, examples = planned(hub.pictures().shuffle(0), "linear")
    assert (data.input_shape, examples.classes) == ([3, 8, 8], ("cat", "dog"))
    trained({"name": "./hub.py:pictures", "transformed": True}, "./hub_models.py:vit")


@pytest.mark.parametrize("given", ["./hub.py:people", hub.people], ids=["function", "object"])
def test_columns_of_single_values_are_a_table(given):
    done, row = trained({"name": given, "group": "job"} if isinstance(given, str) else given(), "linear")
    answer = exported(done, row).predict(hub.people()["test"].to_pandas())
    truth = np.array(["little", "much"])[hub.people()["test"]["paid"][:]]
    assert np.mean(answer["prediction"] == truth) == pytest.approx(row["test_acc"])


@pytest.mark.parametrize("model", ["Wrapped", "Keywords"])
def test_a_model_of_your_own_may_take_keywords_or_return_logits(model):
    study.plan(keys("./hub.py:texts", f"./hub_models.py:{model}"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: keys("./hub.py:texts", "./hub_models.py:headless"), "BertModel returns no logits"),
        (lambda: keys({"name": "./hub.py:texts", "group": "sight"}), "no column 'sight', which group lists"),
        (lambda: keys(hub.pictures(True)), "has a transform.*return it from a function"),
        (lambda: keys(hub.reviews(20, 0).to_iterable_dataset()), "without streaming=True"),
        (lambda: keys(hub.reviews(20, 0).remove_columns("label")), "does not say which column to predict"),
        (lambda: keys({"path": hub.texts(), "test": hub.reviews(8, 5)}), "has a split test of its own"),
        (lambda: keys(hub.reviews(20, 0).map(lambda row: {"input_ids": [1] * (1 + row["idx"])})), "pad texts"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cure(given, message):
    with pytest.raises(InputError, match=message):
        study.plan(given())


def test_both_libraries_are_optional():
    modules = "study.planning.in_memory, study.data.function, study.data.hugging_face_reader, study.learners.components"
    code = f"import sys, {modules}; assert not {{'datasets', 'transformers'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], cwd=Path(launch.__file__).parents[2], check=True)
