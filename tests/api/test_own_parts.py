"""A study of nothing but a user's own parts, as docs/plugins.md writes them, through Ray."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import study
from study.core.columns import KEYS
from study.data import readers
from study.store.store import Store
from tests.stored import METRICS

BLOCKS = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/plugins.md").read_text(), re.DOTALL)
OWN = """
dataset: {name: ./study.py:moons, noise: 0.3}
model: {name: ./study.py:network, width: 16}
loss: {name: ./study.py:smoothed, amount: 0}
tasks:
  - {name: clean}
  - {name: harsh, dataset.label_noise: 0.2, dataset.imbalance: 3, dataset.subset: 300}
seeds: [1, 2]
epochs: 3
batch_size: 32
methods:
  mean: {}
  mine: {criterion: ./criteria.py:Shortfall, share: [0.333333333333, 0.5]}
metrics: [balanced_acc, worst_class_acc, calibration_error]
select: {metric: val_balanced_acc}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, shared_ray):
    """Trained for three epochs, and extended to five."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "criteria.py").write_text("\n".join(BLOCKS[:2]))
    (folder / "study.py").write_text("import torch\n" + "\n".join(BLOCKS[2:5]))
    (folder / "own.yaml").write_text(OWN)
    for epochs in (3, 5):
        study.run(folder / "own.yaml", folder / "out", set={"epochs": epochs}, progress=False)
    return folder


@pytest.fixture(scope="module")
def done(folder):
    return study.load(folder / "out")


def held_out(done):
    examples = readers.find_again(Store.open(done.dir).plan().trials[0].setting.specification.data)
    return torch.tensor(examples.splits["test"].x), torch.tensor(examples.splits["test"].y)


def test_a_criterions_parameter_is_learned(done):
    history = done.history(method="mine")
    assert set(done.trials()["status"]) == {"complete"}
    assert ((history["learned_level"] == 0) == (history["epoch"] == 0)).all()


def test_an_extended_trial_reruns_bit_for_bit_but_only_if_trusted(done, command):
    trial = done.trials(task="harsh", method="mine")["trial_id"][0]
    ended = command("rerun", done.dir, trial)
    assert ended.code == 2 and "./study.py:moons" in ended.err and "--trust-code" in ended.err
    again = done.rerun(trial, trust_code=True)
    assert again.identical and again.history["val_calibration_error"].notna().tolist() == [True] * 6
    tracked = study.load(tracking_uri=f"sqlite:///{done.dir}/mlflow.db", experiment="own")
    assert tracked.rerun(trial, trust_code=True).identical


def test_the_loaded_models_give_the_tables_numbers(done):
    (x, y), by_class = held_out(done), done.classes()
    for chosen in done.select().choices.itertuples():
        outputs = done.model(chosen.trial_id, trust_code=True)(x).detach()
        recalls = metrics.recall_score(y, outputs.argmax(1), average=None)
        assert chosen.test_loss == pytest.approx(metrics.log_loss(y, outputs.double().softmax(1)), rel=1e-5)
        assert chosen.test_balanced_acc == pytest.approx(metrics.balanced_accuracy_score(y, outputs.argmax(1)))
        assert chosen.test_worst_class_acc == pytest.approx(recalls.min())
        rows = by_class.classes[by_class.classes["trial_id"] == chosen.trial_id]
        assert rows["test_acc"].tolist() == pytest.approx(recalls) and rows["examples"].tolist() == [50, 50]
        [f1] = by_class.trials.loc[by_class.trials["trial_id"] == chosen.trial_id, "test_f1"]
        assert f1 == pytest.approx(metrics.f1_score(y, outputs.argmax(1)))
    measured = by_class.trials.drop(columns="test_f1")
    pd.testing.assert_frame_equal(measured, done.select().choices[measured.columns], check_dtype=False)


def test_selection_on_a_class_metric(done):
    epochs = done.history().groupby(["task", "method", "seed"], sort=False)
    assert done.select().choices["val_balanced_acc"].tolist() == epochs["val_balanced_acc"].max().tolist()
    least = done.select("val_calibration_error").choices["val_calibration_error"]
    assert least.tolist() == epochs["val_calibration_error"].min().tolist()


def test_weights_that_are_gone_are_trained_again_with_a_word(done, tmp_path, caplog):
    trial = done.trials(method="mine")["trial_id"][0]
    with pytest.raises(study.InputError, match="trust_code=True"):
        done.model(trial)
    stored = done.model(trial, trust_code=True).state_dict()
    assert not caplog.text
    pruned = study.load(shutil.copytree(done.dir, tmp_path / "pruned"))
    pruned.prune("none")
    torch.testing.assert_close(pruned.model(trial, trust_code=True).state_dict(), stored, rtol=0, atol=0)
    best = (
        done.history().query("trial_id == @trial").sort_values(["val_balanced_acc", "epoch"], ascending=[False, True])
    )
    assert f"no stored weights at epoch {best['epoch'].iloc[0]}, so it is trained again" in caplog.text

    early = torch.nn.utils.parameters_to_vector(done.model(trial, epoch=2, trust_code=True).parameters())
    assert early.norm().item() == pytest.approx(
        done.history().query("trial_id == @trial and epoch == 2")["norm"].item()
    )
    with pytest.raises(study.InputError, match="no result at epoch 9: its last is 5"):
        done.model(trial, epoch=9, trust_code=True)


def test_assess_retrains_lost_losses_only_if_trusted(done, tmp_path, command):
    copy = shutil.copytree(done.dir, tmp_path / "copy")
    before = command("criteria", "assess", copy, "--format", "csv")
    for path in copy.glob("trainings/*/*.outputs.safetensors"):
        path.unlink()
    assert command("criteria", "assess", copy).code == 2
    after = command("criteria", "assess", copy, "--format", "csv", "--trust-code", "--data", tmp_path)
    assert (after.code, after.out) == (0, before.out)


def test_an_edit_retrains_only_the_trials_that_use_the_file(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert study.plan(copy / "own.yaml", copy / "out", set={"epochs": 5}).missing == 0
    (copy / "criteria.py").write_text(BLOCKS[0].replace("zeros", "ones"))
    methods = study.plan(copy / "own.yaml", copy / "out", set={"epochs": 5}).methods
    assert methods["why"].tolist() == ["", "./criteria.py was edited (4)"] * 2
    noisier = {"epochs": 5, "dataset.label_noise": 0.1}
    assert (
        study.plan(folder / "own.yaml", folder / "out", set=noisier).methods["why"][0]
        == "dataset.label_noise changed (2)"
    )


def test_filters(done, command):
    everything = done.history()
    wanted = everything.query("task == 'harsh' and seed == 2 and share < 0.4").reset_index(drop=True)
    flags = ["--task", "harsh", "--seed", 2, "--method", "mine", "--method", "Mean", "--setting", "share=0.3333"]
    printed = pd.read_csv(io.StringIO(command("history", done.dir, *flags, "--format", "csv").out))
    pd.testing.assert_frame_equal(printed, wanted, check_dtype=False)
    assert len(done.trials(seed=np.array([1, 2]), setting={"share": [1 / 3, 0.5]})) == 8
    assert done.trials(method="mean", setting={"share": 0.5}).empty
    for flag, message in [
        ("--method=mien", "did you mean 'mine'"),
        ("--seed=3", "are 1, 2"),
        ("--setting=x=1", "share"),
    ]:
        ended = command("trials", done.dir, flag)
        assert ended.code == 2 and message in ended.err


def test_regression(tmp_path, shared_ray, command):
    x = np.random.default_rng(0).normal(size=(300, 3))
    pd.DataFrame(x * [1, 100, 0.01]).add_prefix("x").assign(price=x @ [1, -2, 0.5]).to_csv(tmp_path / "homes.csv")
    file = {
        "dataset": {"path": "homes.csv", "label": "price", "regression": True},
        "normalize": True,
        "model": "linear",
        "optimizer": {"name": "sgd", "schedule": "cosine"},
        "threshold": "learned",
        "normalize_labels": False,
        "metrics": [],
        "select": {"epoch": "last"},
        "seeds": 2,
        "epochs": 15,
        "batch_size": 32,
        "methods": {"mean": {"optimizer.lr": [1e-5, 0.02]}, "cvar": {"beta": 0.5, "optimizer.lr": 0.002}},
    }
    (tmp_path / "homes.yaml").write_text(json.dumps(file))
    ended = command("run", tmp_path / "homes.yaml", "--dir", tmp_path / "out")
    assert ended.code == 0 and "the lowest validation loss" in ended.out

    done = study.load(tmp_path / "out")
    trials, chosen = done.trials(), done.select().choices.iloc[0]
    assert list(trials.columns) == [*KEYS, "optimizer.lr", "beta", *METRICS, "learned_theta"]
    assert trials.filter(like="_acc").isna().all(axis=None) and done.select().summary["n"].tolist() == [2, 2]
    assert chosen["optimizer.lr"] == 0.02 and chosen["test_loss"] < 0.01
    assert done.rerun(chosen["trial_id"]).identical
    early = torch.nn.utils.parameters_to_vector(done.model(chosen["trial_id"], epoch=4).parameters())
    norms = done.history().set_index(["trial_id", "epoch"])["norm"]
    assert early.norm().item() == pytest.approx(norms[chosen["trial_id"], 4])  # on the whole study's schedule
    inputs, targets = held_out(done)
    (tmp_path / "homes.csv").unlink()  # a model needs no data
    error = metrics.mean_squared_error(targets, done.model(chosen["trial_id"])(inputs).detach())
    assert error == pytest.approx(chosen["test_loss"], rel=1e-3)
    assert [command(*words, done.dir).code for words in (["select", "--metric", "val_acc"], ["classes"])] == [2, 2]
