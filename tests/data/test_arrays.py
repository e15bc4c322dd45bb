"""Data from .npz files and functions, the held-out test split, and finding data again."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import search_spaces
from study.core.errors import InputError
from study.core.plan import Plan
from study.data import memory, readers
from study.planning.planner import prepare

X, Y = np.arange(300.0).reshape(100, 3) + 0.5, np.repeat([3, 5, 8], [70, 20, 10])
FUNCTIONS = """
import numpy as np, pandas as pd, torch

def pair(file="xy.npz"):
    return np.load(file)["X"], np.load(file)["y"]

def frames():
    x, y = pair()
    return {"x": pd.DataFrame(x), "y": pd.Series(y).astype(str)}

def splits():
    x, y = map(torch.tensor, pair())
    return (x[::2], y[::2]), (x[1::2], y[1::2])

def drawn(rows: int):
    return np.random.rand(rows, 2) + torch.rand(rows, 2).numpy(), np.arange(rows) % 2

def four():
    return 1, 2, 3, 4

def faulty():
    return {}["x"]
"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "study").mkdir()
    np.savez(folder / "xy.npz", X=X, y=Y)
    np.savez(folder / "even.npz", x_train=X[::2], y_train=Y[::2])
    np.savez(folder / "odd.npz", x=X[1::2], y=Y[1::2])
    np.savez(folder / "four.npz", x_train=X[::2], y_train=Y[::2], x_test=X[1::2], y_test=Y[1::2])
    np.savez(folder / "real.npz", x=X, y=X[:, :2])
    np.savez(folder / "objects.npz", x=X.astype(object), y=Y)
    np.savetxt(folder / "xy.csv", np.c_[X, Y], delimiter=",", header="a,b,c,label")
    (folder / "mine.py").write_text(FUNCTIONS)
    for number in range(6):
        (folder / f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), number).save(folder / f"photos/{number % 2}/{number}.png")
    return folder


def planned(folder, dataset, *changes):
    """The data as a stored plan has it, and the examples."""
    study = {"dataset": dataset, "model": "linear", "methods": {"mean": {}}, "seeds": 1}
    (folder / "study.yaml").write_text(json.dumps(study))
    prepared = prepare(search_spaces.load(folder / "study.yaml", changes))
    data = Plan.from_json(json.loads(json.dumps(prepared.plan.to_json()))).trials[0].setting.specification.data
    return data, prepared.examples[data.fingerprint]


def test_the_held_out_split_is_fixed_and_has_each_class_in_proportion(folder):
    data, examples = planned(folder, "xy.npz")
    assert (examples.classes, np.bincount(examples.splits["test"].y).tolist()) == (("3", "5", "8"), [14, 4, 2])
    assert sorted([*examples.splits["train"].x[:, 0], *examples.splits["test"].x[:, 0]]) == X[:, 0].tolist()
    assert (
        data.fingerprint == planned(folder, "xy.npz", "seeds=[7]")[0].fingerprint == "6ebdc83a86054016b9b16f7b6c9ebbb1"
    )
    assert len(planned(folder, "xy.npz", "dataset.test_fraction=0.35")[1].splits["test"].x) == 35


@pytest.mark.parametrize(
    "forms",
    [
        ["./xy.npz", "xy.csv", "./mine.py:pair", "mine.py:frames"],
        ["four.npz", {"path": "even.npz", "test": "odd.npz"}, "./mine.py:splits"],
    ],
)
def test_the_same_numbers_are_the_same_data_in_any_form(folder, forms):
    assert len({planned(folder, form)[0].fingerprint for form in forms}) == 1


def test_data_is_known_by_its_content_and_not_its_file(tmp_path):
    arrays = {"x_train": np.arange(20).reshape(10, 2), "y_train": np.arange(10) % 2, "x_test": [[1, 2]], "y_test": [0]}
    np.savez(tmp_path / "a.npz", **arrays)
    np.savez_compressed(tmp_path / "b.npz", **arrays | {"x_train": np.asfortranarray(arrays["x_train"], dtype=">f8")})
    np.savez(tmp_path / "c.npz", **arrays | {"y_test": [1]})
    files = [{"name": "s", "dataset": str(tmp_path / f"{name}.npz"), "methods": {"mean": {}}} for name in "abc"]
    a, b, c = (prepare(search_spaces.load(file)).plan.trials[0].training for file in files)
    assert a == b != c


def test_a_function_is_seeded_and_leaves_the_generators_alone(folder):
    found = []
    for seed in (1, 2):
        np.random.seed(seed)
        found.append(planned(folder, {"name": "./mine.py:drawn", "rows": 20.0})[0].fingerprint)
        assert np.random.rand() == np.random.RandomState(seed).rand()
    assert found[0] == found[1]


def test_an_installed_function(folder):
    _, examples = planned(folder, {"name": "sklearn.datasets:load_diabetes", "return_X_y": True, "regression": True})
    assert (examples.splits["train"].x.shape, examples.splits["test"].y.shape) == ((354, 10), (88, 1))


@pytest.mark.parametrize(
    ("dataset", "place"),
    [
        ({"path": "even.npz", "test": "odd.npz"}, "even.npz"),
        ({"path": "real.npz", "regression": True}, "real.npz"),
        ({"path": "xy.csv", "ignore": "b", "test_fraction": 0.3}, "xy.csv"),
        ({"path": "photos", "image_size": 3, "pad": 5}, "photos"),
        ("./mine.py:pair", "."),
    ],
)
def test_data_is_found_again_after_a_move(folder, dataset, place):
    data, examples = planned(folder, dataset)
    assert np.array_equal(readers.find_again(data).splits["test"].x, examples.splits["test"].x)
    moved = folder.rename(folder.with_name("moved"))
    (moved / "mine.py").unlink()  # the plan has the source
    with pytest.raises(InputError, match="--data"):
        readers.find_again(data)
    assert np.array_equal(readers.find_again(data, moved / place).splits["test"].x, examples.splits["test"].x)


def test_other_data_does_not_pass_for_the_original(folder):
    data, _ = planned(folder, "xy.npz")
    shutil.copy(folder / "odd.npz", folder / "xy.npz")
    with pytest.raises(InputError, match="is not the data that this trial was trained on"):
        readers.find_again(data)


@pytest.mark.parametrize(
    ("dataset", "changes", "message"),
    [
        ("absent.csv", [], "absent.csv does not exist"),
        ("objects.npz", [], "could run code"),
        ("real.npz", [], "one label an example"),
        ("four.npz", ["dataset.test_fraction=0.1"], "has a test split of its own"),
        ("xy.npz", ["dataset.test=0.1"], "write test_fraction: 0.1"),
        ({"path": "xy.npz", "test": "xy.npz"}, [], "the training data itself"),
        ({"path": "xy.npz", "test": "xy.csv"}, [], "save both in one format"),
        ("xy.npz", ["dataset.label=a"], "--set dataset.label: dataset.label: label does not apply"),
        ("xy.csv", ["dataset.lable=a"], "did you mean 'label'"),
        ("xy.csv", ["dataset.encoding=rot13"], "unknown encoding"),
        ("digits", ["dataset.regression=true"], "belongs to data of your own"),
        ("xy.csv", ["loss=huber"], "add regression: true"),
        ("xy.csv", ["dataset.regression=true", "loss=cross_entropy"], "regression takes squared_error"),
        ("xy.csv", ["dataset.regression=true", "dataset.label_noise=0.1"], "need classes"),
        ("xy.csv", ["dataset.regression=true", "metrics=[balanced_acc]"], "need classes"),
        ("xy.csv", ["dataset.regression=true", "select.metric=val_acc"], "regression has no accuracy"),
        ("xy.csv", ["select.metric=val_balanced_acc"], "add 'metrics: [balanced_acc]'"),
        ("./mine.py:four", [], "returned 4 values: return x, y"),
        ("./mine.py:faulty", [], 'mine.py, line 22: return {}["x"]'),
        ("./mine.py:drawn", ["dataset.row=5"], "did you mean 'rows'"),
        ("./mine.py", [], "write ./file.py:name"),
    ],
)
def test_bad_input_is_refused_by_the_command(folder, command, dataset, changes, message):
    (folder / "study.yaml").write_text(json.dumps({"dataset": dataset}))
    ended = command("plan", folder / "study.yaml", *(f"--set={change}" for change in changes))
    assert ended.code == 2 and message in ended.err


def test_too_large_an_archive_is_refused_before_it_is_loaded(folder, monkeypatch):
    monkeypatch.setattr(memory, "_total_memory", lambda: 1000)
    with pytest.raises(InputError, match="GB in memory"):
        readers.read("npz", folder / "objects.npz")
