"""Questions that are asked after training: `evaluate`, and the selected trials by group."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import study
from study.core import by_group
from tests.in_process import train
from tests.reporting.stores import FORMAT_1
from tests.stored import results, snapshot

OWN = """
def sure(outputs, labels):
    right = (outputs.argmax(1) == labels).double()
    return right.mean() if outputs.abs().mean() < 0.5 else float("nan")

def margin(outputs, labels):
    return outputs.double().gather(1, labels[:, None]).mean()
"""
MARGIN = {"name": "margin", "function": "./own.py:margin", "better": "higher"}
NAMES = ["=1+1", "<b>&", "50%_$"]


def arrays(groups=True, far=True):
    generator, found = np.random.default_rng(0), {}
    for split, size in {"train": 200, "test": 70, "test_far": 40}.items():
        y, g = generator.integers(3, size=size), generator.choice(NAMES, size, p=[0.6, 0.3, 0.1])
        x = np.eye(3)[y] + generator.normal(size=(size, 3))
        if far or split != "test_far":
            found |= {f"x_{split}": x, f"y_{split}": y} | ({f"g_{split}": g} if groups else {})
    return found


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    np.savez("data.npz", **arrays(groups=False, far=False))
    small = {"name": "asked", "model": {"hidden": 8}, "seeds": 2, "epochs": 4, "batch_size": 40}
    small |= {"optimizer": "sgd", "select": {"epoch": "last"}}
    return small | {"dataset": "./data.npz", "methods": {"mean": {"optimizer.lr": [0.02, 0.6]}}}


def grown(file):
    """With groups, a further split, a built-in metric and a user's."""
    np.savez("data.npz", **arrays())
    return file | {"metrics": ["worst_group_acc", MARGIN]}


def done(file, folder="out"):
    return study.load(train(file, folder).location)


def choices(opened):
    return opened.select().choices.drop(columns=["tied", "edge"])


def assert_same(table, other):
    pd.testing.assert_frame_equal(table, other, check_exact=True)


def test_evaluate_gives_what_a_new_run_would_and_changes_nothing(file, command):
    first = done(file)
    before, file = snapshot("out"), grown(file)
    fresh = done(file, "fresh")
    assert_same(study.evaluate(file, "out", all=True), fresh.trials())
    assert_same(study.evaluate(file, "out"), choices(fresh))
    for rule in ({"metric": "val_margin"}, {"metric": "val_worst_group_acc", "per": "mean"}):
        wanted = fresh.select(**rule).choices.drop(columns=["tied", "edge"])
        assert_same(study.evaluate(file, "out", set={"select": rule | {"epoch": "last"}}), wanted)
    # Neither a split nor a metric changes a weight.
    before_it, after = ([tensors for _, tensors in results(each, outputs=False).values()] for each in ("out", "fresh"))
    assert before_it == after

    Path("study.yaml").write_text(json.dumps(file))
    printed = command("evaluate", "study.yaml", "--dir", "out", "--format", "json").out
    assert [row["test_loss"] for row in json.loads(printed)] == list(choices(first)["test_loss"])
    assert "without training" in command("plan", "study.yaml", "--dir", "out").err
    assert "without training" not in command("plan", "study.yaml", "--dir", "out", "--set", "batch_size=9").err
    assert snapshot("out") == before


def test_evaluate_says_where_weights_are_lacking_and_retrains_only_on_request(file, caplog):
    done(file).prune("selected")
    before, file = snapshot("out"), grown(file)
    fresh = done(file, "fresh")
    table = study.evaluate(file, "out", all=True)
    assert list(table["test_margin"]) == list(fresh.trials()["test_margin"])
    assert list(table["test_far_margin"].notna()) == list(table["trial_id"].isin(choices(fresh)["trial_id"]))
    assert "cannot be measured for 2 of 4 trials" in caplog.text
    refusals = {
        "select={metric: val_margin, epoch: 2}": "4 of 4 trials have neither that nor",
        "select={metric: val_margin, epoch: best}": "best epoch by val_margin",
        "epochs=5": r"no complete trial of this file, but 2 not trained \(more epochs\), 2 not trained \(weights",
        "batch_size=9": r"4 not trained \(batch_size changed\)",
    }
    for change, message in refusals.items():
        with pytest.raises(study.InputError, match=message):
            study.evaluate(file, "out", set=[change])
    assert len(study.evaluate(file, "out", set={"seeds": 3})) == 2
    assert "2 of 6 trials are left out" in caplog.text
    with pytest.raises(study.InputError, match="holds no study"):
        study.evaluate(file, "nowhere")
    assert snapshot("out") == before
    early = fresh.select(epoch=2).choices.drop(columns=["tied", "edge"])
    for retrain in (True, False):  # the second time it has been kept
        assert_same(study.evaluate(file, "out", all=True, retrain=retrain), fresh.trials())
        assert_same(study.evaluate(file, "out", set={"select.epoch": 2}, retrain=retrain), early)


def test_evaluate_finds_the_weights_of_a_task_that_differs_only_in_its_splits(file):
    np.savez("wide.npz", **arrays(groups=False))
    done(file)
    tasks = [{"name": "narrow"}, {"name": "wide", "dataset": "./wide.npz"}]
    assert_same(study.evaluate(file | {"tasks": tasks}, "out"), choices(done(file | {"tasks": tasks}, "fresh")))


def test_evaluate_reads_a_store_of_the_release(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "store")
    before, stored = snapshot(folder), study.load(folder)
    table = study.evaluate(folder / "study.yaml", folder, set={"metrics": ["f1"], "threshold": "learned"})
    assert list(table["trial_id"]) == list(stored.select().choices["trial_id"])
    np.testing.assert_allclose(table["test_loss"], stored.select().choices["test_loss"], rtol=1e-4)
    assert (table["test_f1"] - table["test_acc"]).abs().max() < 0.2
    assert snapshot(folder) == before


def test_groups_equal_a_count_by_hand_and_need_neither_data_nor_weights(file, tmp_path, caplog):
    np.savez("data.npz", **(data := arrays()))
    opened = done(file | {"select": {"epoch": 2}})
    models = {row.seed: opened.model(row.trial_id, epoch=2) for row in choices(opened).itertuples()}
    opened.prune("none")
    (tmp_path / "data.npz").unlink()
    table = opened.groups()
    assert list(table.columns) == ["task", "method", "seed", "split", "group", "examples", "loss", "acc"]
    sizes = table.groupby("split")["examples"].sum() / 2
    assert sizes.to_dict() == {"train": 160, "val": 40, "test": 70, "test_far": 40}
    for row in table[table["split"].str.startswith("test")].itertuples():
        x, y = (torch.tensor(data[f"{part}_{row.split}"][data[f"g_{row.split}"] == row.group]) for part in "xy")
        outputs = models[row.seed](x.float()).detach()
        assert (row.examples, row.acc) == (len(y), (outputs.argmax(1) == y).double().mean().item())
        assert row.loss == pytest.approx(torch.nn.functional.cross_entropy(outputs, y).item(), rel=1e-5)
    assert f"'50%_$' has {sum(data['g_test'] == NAMES[2])} in test" in caplog.text
    assert not opened.groups(epoch="last").equals(table)
    assert not [name for name in opened.history().columns if "group" in name]


def test_groups_that_are_not_stored_are_measured_on_the_weights(file, monkeypatch, command):
    np.savez("data.npz", **arrays(groups=False))
    done(file)
    assert "has no groups" in command("groups", "out").err
    np.savez("data.npz", **arrays())
    late, fresh = done(file), done(file, "fresh")
    assert_same(late.groups(), fresh.groups())
    assert_same(late.groups(epoch=1), fresh.groups(epoch=1))
    assert ",'=1+1," in command("groups", "out", "--format", "csv").out
    monkeypatch.setattr(by_group, "_MOST_IN_EVERY_EPOCH", 5)
    assert_same(done(file, "many").groups(epoch=1), fresh.groups(epoch=1))


def test_mlflow_alone_gives_the_same_selection_groups_and_reruns(file, folder):
    file = grown(file) | {"seeds": 1, "select": {"metric": "val_margin", "epoch": "last"}}
    file["metrics"] += [{"name": "sure", "function": "./own.py:sure", "better": "higher"}]
    opened = done(file, folder)
    opened.sync()
    alone = study.load(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment="asked")
    assert (opened.trials()["test_sure"].isna().any(), opened.history()["test_sure"].notna().any()) == (True, True)
    assert_same(alone.trials(), opened.trials())
    for epoch in ("last", 2):
        assert_same(alone.select(epoch=epoch).summary, opened.select(epoch=epoch).summary)
        assert_same(alone.groups(epoch=epoch), opened.groups(epoch=epoch))
    assert alone.rerun(choices(alone)["trial_id"][0], trust_code=True).identical
    assert len(pd.read_csv(next(folder.rglob("groups.csv")))) == len(opened.groups())

    # Other groups train nothing, and the runs must not keep the values of the earlier ones.
    earlier, file = opened.groups(), file | {"metrics": [], "select": {"epoch": "last"}}
    np.savez("data.npz", **arrays() | {"g_test": arrays()["g_test"][::-1]})
    done(file, folder).sync()
    assert_same(alone.groups(), done(file, "fresh").groups())
    assert not alone.groups().equals(earlier)


def test_changing_every_test_label_changes_no_selection(file):
    file = grown(file) | {"methods": {"group_dro": {"step": [0.01, 1], "optimizer.lr": [0.02, 0.6]}}}
    first = done(file)
    np.savez("data.npz", **arrays() | {name: (arrays()[name] + 1) % 3 for name in ("y_test", "y_test_far")})
    second = done(file, "changed")
    rules = [
        {},
        {"metric": "val_worst_group_acc", "epoch": "best"},
        {"metric": "val_margin", "per": "mean"},
        {"metric": "val_loss", "epoch": 2, "within": 0.3, "prefer": "val_worst_group_acc"},
    ]
    for rule in rules:
        one, other = (opened.select(**rule).choices for opened in (first, second))
        assert (one["test_loss"] != other["test_loss"]).all()
        kept = [name for name in one.columns if not name.startswith(("test_", "trial_id"))]
        assert_same(one[kept], other[kept])
