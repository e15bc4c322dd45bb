"""Data frames among named arrays, and arrays that would not be used."""

from dataclasses import replace

import numpy as np
import pytest
import yaml

import search_spaces
from study.core.errors import InputError
from study.data import readers
from study.planning.in_memory import Objects
from study.planning.planner import prepare

FRAMES = """
import numpy as np, pandas as pd, pyarrow as pa
x = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["heat", "rain", "wind"])
y = pd.Series(np.arange(40) % 2)
a, b, mixed = x[:30], x[30:], x[30:][["wind", "heat", "rain"]]
def load():
    return """
exec(FRAMES, NAMES := {})


def written(file, folder):
    """A notebook's dict as a study file, beside its data."""
    objects = Objects()
    (folder / "study.yaml").write_text(yaml.safe_dump(objects.replaced(file)))
    for name, content in objects.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / "study.yaml"


@pytest.fixture(params=["function", "notebook"])
def planned(request, tmp_path):
    def plan(result, form=request.param, **keys):
        (tmp_path / "frames.py").write_text(FRAMES + result)
        dataset = {"name": "./frames.py:load"} if form == "function" else {"path": eval(result, NAMES)}
        keys = {key: eval(value, NAMES) if isinstance(value, str) else value for key, value in keys.items()}
        file = {"name": "n", "dataset": dataset | keys, "model": "linear", "seeds": 1, "methods": {"mean": {}}}
        prepared = prepare(search_spaces.load(written(file, tmp_path)))
        return prepared.plan.trials[0].specification.data, *prepared.examples.values()

    return plan


@pytest.mark.parametrize("test", ["mixed", "pa.Table.from_pandas(mixed)", "b.to_numpy()", "pd.DataFrame(b.to_numpy())"])
def test_columns_go_by_name_and_without_names_by_position(planned, test):
    data, examples = planned(f"dict(x_train=a, y_train=y[:30], x_test={test}, y_test=y[30:])")
    assert np.array_equal(examples.splits["test"].x, NAMES["b"].to_numpy("float32"))
    assert data.fingerprint == planned("(a.to_numpy(), y[:30]), (b.to_numpy(), y[30:])")[0].fingerprint


def test_the_columns_of_another_file_and_of_several_quantities_go_by_name(planned):
    _, examples = planned(
        "a, a[['rain', 'wind']] ** 2", validation="mixed, mixed[['wind', 'rain']] ** 2", regression=True
    )
    assert np.array_equal(examples.splits["val"].x, NAMES["b"].to_numpy("float32"))
    assert np.array_equal(examples.splits["val"].y, (NAMES["b"][["rain", "wind"]] ** 2).to_numpy("float32"))


def test_other_names_are_refused(planned):
    with pytest.raises(InputError, match=r"x_test does not have .* lacks heat and also has warmth.*to_numpy"):
        planned("(a, y[:30]), (b.rename(columns={'heat': 'warmth'}), y[30:])")


def test_labels_in_another_order_than_their_rows_are_refused_with_lines_that_work(planned):
    with pytest.raises(InputError, match=r"give y.loc\[x.index\].* give y.to_numpy\(\)"):
        planned("x, y[::-1]")
    assert planned("x, y[::-1].loc[x.index]")[0].fingerprint == planned("x, y")[0].fingerprint
    assert planned("x, y[::-1].to_numpy()")[0].fingerprint == planned("x, 1 - y")[0].fingerprint


def test_a_stored_study_that_took_columns_by_position_names_the_release_that_repeats_it(planned):
    by_position, _ = planned("(a, y[:30]), (mixed.to_numpy(), y[30:])")
    data, _ = planned("(a, y[:30]), (mixed, y[30:])")
    stored = replace(data, read_by="the release", fingerprint=by_position.fingerprint)
    with pytest.raises(InputError, match="then the release, which stored this trial, read it differently"):
        readers.find_again(stored)


@pytest.mark.parametrize(
    ("inputs", "labels", "split"),
    [
        ("x_testing", "y_testing", "test"),
        ("X_dev", "Y_dev", "val"),
        ("x_2024", "y_2024", "test"),
        ("test_images", "test_labels", "test"),
    ],
)
def test_arrays_that_look_like_a_split_are_not_passed_over(tmp_path, inputs, labels, split):
    x, y = NAMES["x"].to_numpy(), NAMES["y"].to_numpy()

    def read(inputs, labels):
        np.savez(tmp_path / "a.npz", x=x[:30], y=y[:30], notes=[1], time=3.5, **{inputs: x[30:], labels: y[30:]})
        return readers.read("npz", tmp_path / "a.npz")

    with pytest.raises(InputError, match=f"{inputs} and {labels} look like a split.* x_{split} .* _{inputs}"):
        read(inputs, labels)
    assert len(read(f"x_{split}", f"y_{split}").splits[split]) == 10
    assert len(read(f"_{inputs}", f"_{labels}").splits["test"]) == 6


def test_splits_whose_pixels_are_on_two_scales_are_refused(tmp_path):
    x, y = np.random.default_rng(0).integers(256, size=(20, 1, 4, 4)), np.arange(20) % 2
    np.savez(tmp_path / "a.npz", x_train=x[:14] / 255, y_train=y[:14], x_test=x[14:], y_test=y[14:])
    with pytest.raises(InputError, match="test has pixels from 0 to 255: divide both"):
        readers.read("npz", tmp_path / "a.npz")


@pytest.mark.parametrize(
    "result", ["x.assign(patient_id=np.arange(40) // 4), y", "dict(x=x, y=y, patient_id=np.arange(40) // 4)"]
)
def test_an_identifier_among_the_columns_or_beside_them_keeps_its_rows_together(planned, result):
    _, examples = planned(result)
    train, test = (set(examples.splits[name].extras["rows"] // 4) for name in ("train", "test"))
    assert (len(train), len(test), train & test) == (8, 2, set())
    assert examples.encoding == {"columns": ["heat", "rain", "wind"]}
