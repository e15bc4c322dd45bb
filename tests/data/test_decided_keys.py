"""The plan holds what the reader decided about a table, as keys of `dataset`, and a rerun guesses nothing."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import search_spaces
from criteria.tables import Table, reader
from criteria.tables.text import TextFile
from study.core.errors import InputError
from study.data import readers
from study.data.options import ReadOptions
from study.data.tabular import identifiers, labels, treatments
from study.planning.planner import prepare


def table(seed, rows=40, width=1):
    rng = np.random.default_rng(seed)
    numbers = pd.DataFrame(rng.normal(size=(rows, width)).round(2)).add_prefix("x")
    return numbers.assign(soil=rng.choice(["clay", "wet sand"], rows), Class=rng.choice([2, 10], rows))


def planned(**dataset):
    study = {"dataset": dataset, "model": "linear", "seeds": 1, "epochs": 1, "methods": {"mean": {}}}
    return prepare(search_spaces.load(study)).plan.trials[0].specification.data


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("Trees, 2024\n\n" + table(0).to_csv(sep=";", decimal=","))
    table(1).to_csv("test.tsv", sep="\t")
    table(2).to_excel("val.xlsx", sheet_name="Later", startrow=1)
    table(3, width=60).to_parquet("wide.parquet")
    (tmp_path / "bare.data").write_text("# trees\n" + table(4).to_csv(sep=" ", header=False, index=False))


DATASETS = [
    {"path": "./t.csv", "test": "./test.tsv", "validation": "./val.xlsx"},
    {"path": "./wide.parquet"},
    {"path": "./bare.data", "columns": ["x", "soil", "y"]},
]


def test_the_plan_has_the_keys_that_a_user_could_have_written():
    assert (
        planned(**DATASETS[0]).parameters.items()
        >= {
            "header": 3,
            "separator": ";",
            "decimal": ",",
            "label": "Class",
            "ignore": ["Unnamed: 0"],
            "numeric": ["x0", "Class"],
            "categorical": ["soil"],
            "formats": {
                "test": {"header": 1, "separator": "\t", "decimal": "."},
                "val": {"header": 2, "sheet": "Later", "decimal": "."},
            },
        }.items()
    )
    assert planned(**DATASETS[1]).parameters["numeric"] == ["*", "Class"]


@pytest.mark.parametrize("dataset", DATASETS)
def test_those_keys_read_the_same_data_without_any_guess(dataset, monkeypatch):
    data = planned(**dataset)
    guesses = {
        reader: ["with_heading", "with_names", "top_rows"],
        TextFile: ["separators"],
        Table: ["decimal_mark"],
        treatments: ["text_kind"],
        labels: ["text_kind"],
        identifiers: ["by_values"],
    }
    for owner, names in guesses.items():
        for name in names:
            monkeypatch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"{name} was asked to guess"))
    stored = replace(data, parameters=json.loads(json.dumps(data.parameters)))
    assert readers.find_again(stored).fingerprint() == data.fingerprint
    assert planned(**data.parameters, path=dataset["path"]).key == data.key


def test_a_rerun_takes_a_copy_in_another_format(tmp_path):
    data = planned(path="./t.csv")
    table(0).to_csv("copy.csv", index=False)
    assert readers.find_again(data, tmp_path / "copy.csv").fingerprint() == data.fingerprint


def test_a_stated_header_is_taken_at_its_word(tmp_path):
    (tmp_path / "t.csv").write_text("size,ground,kind\n" + table(0).to_csv(index=False))
    expected = planned(path="./t.csv", header=2).fingerprint
    assert planned(path="./t.csv", header=2, columns=["a", "b", "y"]).fingerprint == expected
    with pytest.raises(InputError, match="has no column 'Class'"):
        planned(path="./t.csv", header=1, label="Class")
    with pytest.raises(InputError, match="formats names test, which is no other split"):
        planned(path="./t.csv", header=2, formats={"test": {"header": 1}})


def test_what_an_earlier_release_read_with_a_warning_is_still_found_again(tmp_path):
    doubtful = table(0).assign(Class=np.resize([-1, 0, 1], 40), soil=np.resize(["clay", "Clay"], 40), zip="01067")
    doubtful.assign(part=np.arange(40) % 5 // 4).to_csv("t.csv", index=False)
    keys = {"split_column": "part"}
    lines = {"relabel": {"-1": "-1"}, "recode": {"soil": {"clay": "clay"}}, "split_values": {"0": "train", "1": "val"}}
    with pytest.raises(InputError):
        readers.read("table", tmp_path / "t.csv", ReadOptions(**keys))
    data = planned(path="./t.csv", numeric="zip", **keys, **lines)
    assert readers.find_again(replace(data, parameters=keys)).fingerprint() == data.fingerprint
