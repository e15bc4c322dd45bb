"""A validation split of the user's own, the other arrays beside it, and images whose channels are last."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, log_loss

import search_spaces
import study
from study.data import readers
from study.data.resident import Resident
from study.planning.planner import prepare
from study.store import migrations
from study.store.store import Store
from tests.in_process import run_worker, train

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(150, 4)).astype(np.float32), np.arange(150) % 3
PLAIN = {"x_train": X[:60], "y_train": Y[:60], "x_test": X[60:90], "y_test": Y[60:90]}
VAL = {"x_val": X[90:120], "y_val": Y[90:120]}
IMAGES = RANDOM.integers(0, 256, (20, 6, 8, 3), dtype=np.uint8)
CODE = """
import numpy as np, torch

def arrays(file):
    return dict(np.load(file))


def blind(input_shape, num_classes):
    convolution = torch.nn.Conv2d(input_shape[0], num_classes, input_shape[1:])
    return torch.nn.Sequential(convolution, torch.nn.Flatten())

class Aware(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 2, (6, 8))

    def forward(self, images):
        return super().forward(images.permute(0, 3, 1, 2)).flatten(1)
"""


@pytest.fixture
def file(tmp_path):
    """Saves arrays, and gives a study of them, read from the .npz or through a function."""
    (tmp_path / "mine.py").write_text(CODE)

    def make(arrays, function=None, dataset=(), **keys):
        np.savez(path := tmp_path / "data.npz", **arrays)
        source = {"name": f"{tmp_path}/mine.py:{function}", "file": str(path)} if function else {"path": str(path)}
        fixed = {"name": "s", "model": "linear", "seeds": [1], "epochs": 2, "methods": {"mean": {}}}
        return fixed | {"dataset": source | dict(dataset)} | keys

    return make


def planned(file):
    prepared = prepare(search_spaces.load(file))
    trial = prepared.plan.trials[0]
    return trial, prepared.examples[trial.specification.data.key]


def by_split(file, seed=1):
    """The inputs and labels that a seed measures."""
    trial, examples = planned(file)
    found = {}
    for each in Resident.of(examples, torch.device("cpu")).source(trial.specification, seed).passes():
        for split, rows in each.splits.items():
            rows = slice(None) if rows is None else rows
            found[split] = torch.cat(list(each.chunks(1000)))[rows].numpy(), each.labels[rows].numpy()
    return found


@pytest.mark.parametrize("function", [None, "arrays"])
def test_all_of_train_trains_and_val_is_measured_as_given(file, function, tmp_path):
    train(file(PLAIN | VAL, function, normalize=True), tmp_path / "out")
    done = study.load(tmp_path / "out")
    row = done.trials().iloc[0]
    model = done.model(row.trial_id, epoch=row.epoch, trust_code=True)
    assert model[0].mean.numpy() == pytest.approx(X[:60].mean(0), abs=1e-6)
    for split, rows in {"train": slice(60), "val": slice(90, 120)}.items():
        found = model(torch.tensor(X[rows])).detach().double().softmax(1).numpy()
        assert row[f"{split}_loss"] == pytest.approx(log_loss(Y[rows], found), rel=1e-5)
        assert row[f"{split}_acc"] == pytest.approx(accuracy_score(Y[rows], found.argmax(1)))
    assert done.rerun(row.trial_id, trust_code=True).identical
    assert done.classes().classes["examples"].tolist() == [10, 10, 10]


def test_another_validation_split_is_measured_without_training_and_never_shows_the_old_metrics(file, tmp_path):
    keys = {"dataset": {"label_noise": 0.2, "imbalance": 2}, "select": {"epoch": "last"}}
    train(file(PLAIN | VAL, **keys), tmp_path / "out")
    old = study.load(tmp_path / "out").trials()
    other = file(PLAIN | {"x_val": X[100:], "y_val": Y[100:]}, **keys)
    with pytest.raises(study.InputError, match="not the data that this trial was measured on"):
        study.load(tmp_path / "out").rerun(old.trial_id[0])
    assert study.plan(other, tmp_path / "out").missing == 0
    assert "needs val_acc in every epoch" in study.plan(other | {"select": {}}, tmp_path / "out").methods["why"][0]
    Store(tmp_path / "out").save_plan(prepare(search_spaces.load(other)).plan)
    assert study.load(tmp_path / "out").trials()["val_loss"].isna().all()
    new, fresh = (study.load(train(other, tmp_path / name).location).trials() for name in ("out", "fresh"))
    assert new.equals(fresh) and new.val_loss[0] != old.val_loss[0]
    assert new[["trial_id", "train_loss", "norm"]].equals(old[["trial_id", "train_loss", "norm"]])


def test_conditions_apply_to_a_given_validation_split_as_to_a_drawn_one(file):
    assert [len(by_split(file(PLAIN | VAL, dataset={"subset": 20}))[name][1]) for name in ("train", "val")] == [20, 30]
    noisy = by_split(file(PLAIN | VAL, dataset={"label_noise": 0.2}))
    assert ((noisy["train"][1] != Y[:60]).sum(), (noisy["val"][1] != Y[90:120]).sum()) == (12, 6)
    rare = by_split(file(PLAIN | VAL, dataset={"imbalance": 4}))
    assert [np.bincount(rare[name][1]).tolist() for name in ("train", "val")] == [[20, 10, 5], [10, 5, 2]]
    clean = by_split(file(PLAIN | VAL, dataset={"imbalance": 4, "label_noise": 0.2, "clean_validation": True}))
    assert np.array_equal(clean["val"][0], X[90:120]) and np.array_equal(clean["val"][1], Y[90:120])


@pytest.mark.parametrize("function", [None, "arrays"])
def test_plain_x_and_y_are_the_training_split_and_other_arrays_are_named(file, function, caplog):
    found = planned(file({"X": X[:60], "y": Y[:60], "x_valid": X, "notes": [1]} | VAL, function))[1]
    assert {name: len(split) for name, split in found.splits.items()} == {"train": 48, "test": 12, "val": 30}
    assert "or labels: x_valid, notes" in caplog.text
    beside_test = planned(file({"x": X[:60], "y": Y[:60], "x_test": X[60:90], "y_test": Y[60:90]}, function))[1]
    assert beside_test.fingerprint() == planned(file(PLAIN))[1].fingerprint()


def test_half_of_a_further_split_is_named_and_not_read(file, caplog):
    found = planned(file(PLAIN | {"y_test_predicted": Y, "x_test_raw": X}))[1]
    assert "or labels: y_test_predicted, x_test_raw" in caplog.text
    assert found.fingerprint() == planned(file(PLAIN))[1].fingerprint()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"x_val": X}, "lacks y_val"),
        ({"g_val": Y}, "lacks x_val, y_val"),
        ({"x_val": X[:0], "y_val": Y[:0]}, "x_val has 0 examples"),
        ({"x_val": X, "y_val": Y + 1}, "y_val has the label 3, which is no class"),
        ({"x_val": X[:, :2], "y_val": Y}, r"one of x_val \(2,\)"),
        ({"X_train": X}, "both x_train and X_train"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(file, more, message):
    with pytest.raises(study.InputError, match=message):
        planned(file(PLAIN | more))


@pytest.mark.parametrize("function", [None, "arrays"])
def test_a_study_from_before_x_val_was_read_says_why_it_trains_again(file, function, tmp_path):
    prepared, store = prepare(search_spaces.load(file(PLAIN, function))), Store(tmp_path / "out")
    stored = json.loads(json.dumps(prepared.plan.to_json()))
    del stored["format"]
    store.create()
    store.save_plan(migrations.plan(stored))
    run_worker(prepared, store)
    now = file(PLAIN | VAL, function)
    with pytest.raises(study.InputError, match=r"6e2580d, which stored this trial, .* that release repeats it"):
        study.load(tmp_path / "out").rerun(prepared.plan.trials[0].id, trust_code=True)
    assert "6e2580d read it differently" in study.plan(now, tmp_path / "out").methods["why"][0]


@pytest.mark.parametrize("function", [None, "arrays"])
def test_channels_last_gives_the_same_data_as_channels_first(file, function):
    first = planned(file({"x": np.moveaxis(IMAGES, 3, 1), "y": Y[:20]}, dataset={"pad": 9}, flip=True))[0]
    last = planned(file({"x": IMAGES, "y": Y[:20]}, function, {"channels_last": True, "pad": 9}, flip=True))[0]
    assert last.training == first.training
    assert readers.find_again(last.specification.data).input_shape == (3, 9, 9)


@pytest.mark.parametrize("shape", [(6, 8, 3), (8, 8, 1), (6, 8, 4), (8, 8, 5)])
@pytest.mark.parametrize(
    "keys", [{"flip": True}, {"crop": 1}, {"normalize": True}, {"dataset": {"pad": 9}}, {"model": "resnet18"}]
)
def test_what_would_take_rows_for_channels_is_refused(file, shape, keys):
    with pytest.raises(study.InputError, match="add channels_last: true"):
        planned(file({"x": np.zeros((20, *shape)), "y": Y[:20]}, **keys))


def test_what_needs_no_channels_trains_as_before(file, tmp_path):
    arrays = {"x": IMAGES, "y": Y[:20] % 2}
    unsaid = planned(file(arrays))[0]
    assert unsaid.specification.data.input_shape == [6, 8, 3]
    assert planned(file(arrays, dataset={"channels_last": False}))[0].training == unsaid.training
    planned(file(arrays, dataset={"channels_last": False}, normalize=True))
    planned(file(arrays, model=f"{tmp_path}/mine.py:Aware"))
    with pytest.raises(study.InputError, match=r"Conv2d takes .* add channels_last: true"):
        planned(file(arrays, model=f"{tmp_path}/mine.py:blind"))


@pytest.mark.parametrize(
    ("x", "message"), [(X[:20], "remove channels_last"), (np.zeros((20, 3, 8, 8)), "first already")]
)
def test_channels_last_on_other_arrays_is_refused(file, x, message):
    with pytest.raises(study.InputError, match=message):
        planned(file({"x": x, "y": Y[:20]}, dataset={"channels_last": True}))
