"""A learner that is no torch module, and methods that start from a parent."""

import numpy as np
import pytest
from sklearn.neighbors import NearestCentroid

import study
from study.core.plan import Replicate
from study.execution import packs
from study.planning import identity
from study.store.store import Store
from tests.in_process import ThisProcess, train
from tests.stored import records

TOY = """
import numpy as np
import torch

from study.learners.learner import Learner


class Centroids(Learner):
    def setup(self, sharpness: float = 1.0):
        self.sharpness = sharpness
        self.sums, self.counts = np.zeros((self.num_outputs, *self.source.input_shape)), np.zeros(self.num_outputs)

    def learn(self):
        for batch in map(self.batch, self.source.samples(self.epoch)):
            np.add.at(self.sums, batch.labels.numpy(), batch.inputs.numpy())
            np.add.at(self.counts, batch.labels.numpy(), 1)

    def predict(self, inputs):
        centres = self.sums / self.counts.clip(min=1)[:, None]
        return torch.from_numpy(-self.sharpness * np.square(inputs.numpy()[:, None] - centres).sum(2))

    def state(self):
        return {"sums": torch.from_numpy(self.sums), "counts": torch.from_numpy(self.counts)}

    def load(self, state):
        self.sums, self.counts = state["sums"].numpy().copy(), state["counts"].numpy().copy()
"""
RANDOM = np.random.default_rng(0)
Y = np.arange(400) % 3
X = (np.eye(3, 4)[Y] + RANDOM.normal(size=(400, 4))).astype(np.float32)
CENTROIDS = {"learner": "./toy.py:Centroids", "sharpness": [0.01, 0.5]}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "toy.py").write_text(TOY)
    parts = {"train": slice(200), "val": slice(200, 300), "test": slice(300, 400)}
    np.savez("data.npz", **{f"{k}_{split}": v[rows] for split, rows in parts.items() for k, v in (("x", X), ("y", Y))})
    keys = {"dataset": "./data.npz", "model": {"hidden": 8}, "normalize": False, "batch_size": 20}
    return keys | {"name": "s", "seeds": [1, 2], "epochs": 2, "select": {"metric": "val_loss", "epoch": "last"}}


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.slow
def test_a_learner_without_a_module_goes_through_every_stage(file, folder):
    file["methods"] = {"mean": {}, "centroids": CENTROIDS, "later": {"criterion": "mean", "after": {"epochs": 1}}}
    assert study.plan(file, folder, estimate=True).missing == 8
    study.run(file | {"epochs": 1}, folder, progress=False)
    done = study.run(file, folder, progress=False)
    chosen = done.select().choices.query("method == 'centroids'")
    theirs = NearestCentroid().fit(X[:200], Y[:200]).predict(X[300:])
    assert list(chosen["sharpness"]) == [0.5, 0.5] and chosen["norm"].isna().all()
    assert list(chosen["test_acc"]) == pytest.approx([np.mean(theirs == Y[300:])] * 2)
    rows = done.predictions(split="test").query("method == 'centroids' and seed == 1")
    assert list(rows["prediction"].astype(int)) == list(theirs)
    assert done.rerun(chosen["trial_id"].iloc[0], trust_code=True).identical
    tracked = study.load(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment="s")
    assert tracked.history().equals(done.history())
    tests = done.verdicts().query("method == 'centroids'").set_index("metric")
    assert tests.loc["test_loss", "basis"] == "seeds and examples" and "norm" not in tests.dropna(subset="p").index
    assert "centroids" in done.report().read_text()
    with pytest.raises(study.InputError, match="has no torch model"):
        done.model(chosen["trial_id"].iloc[0], trust_code=True)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (CENTROIDS | {"sharp": 1}, "sharp"),
        (CENTROIDS | {"criterion": "cvar"}, "no criterion beside it"),
        (CENTROIDS | {"after": {"epochs": 1}}, "Centroids takes no parent"),
        ({"learner": "./toy.py:np"}, "must name a subclass of Learner"),
        ({"criterion": "mean", "after": 2}, "as in after: {epochs: 2}"),
    ],
)
def test_a_mistake_is_refused_before_training(file, method, message):
    with pytest.raises(study.InputError, match=message):
        study.plan(file | {"methods": {"mine": method}}, "out")


def test_a_parent_is_trained_once_for_a_grid_and_its_children_go_on_from_it(file):
    file["methods"] = {"mean": {}, "cvar": {"beta": [0, 0.5, 0.8], "after": {"epochs": 2}}}
    done = study.load(train(file, "out").location)
    parents = {trial.parent for trial in Store("out").plan().trials} - {None}
    assert len(parents) == 2 and [len(each) for each in records("out").values()] == [1] * (2 + 6 + 2)
    curves = done.history().set_index(["method", "epoch", "seed"]).sort_index()[["train_loss", "test_loss", "norm"]]
    assert curves.loc["cvar", 0].drop_duplicates().equals(curves.loc["mean", 2])
    assert done.verdicts()["baseline"].eq("mean").all()

    longer = file | {"epochs": 3}
    resumed, fresh = (study.load(train(longer, name).location) for name in ("out", "fresh"))
    assert resumed.history().equals(fresh.history())
    resumed.prune("none")
    assert resumed.rerun(resumed.trials(method="cvar")["trial_id"].iloc[-1]).identical
    longer["methods"]["cvar"]["beta"].append(0.9)
    assert (
        study.load(train(longer, "out").location)
        .history()
        .equals(study.load(train(longer, "fresh").location).history())
    )
    longer["methods"]["cvar"]["after"] = {"epochs": 1}
    assert list(study.plan(longer, "out").methods["why"]) == ["", "parent changed (8)"]


def test_the_children_of_a_parent_that_diverges_have_diverged_and_a_search_goes_on(file):
    steps = {"optimizer.name": "sgd", "optimizer.lr": [0.1, 1e38]}
    file |= {"methods": {"cvar": {"beta": 0.5, "after": {"epochs": 2}, **steps}}, "search": {"confirm": 2}}
    done = study.load(train(file, "out").location)
    assert list(done.trials()["status"]) == ["complete"] * 2 + ["diverged"] * 2 + ["complete"] * 2
    errors = [attempts[-1]["error"] for attempts in records("out").values() if attempts[-1]["error"]]
    assert len(errors) == 2 and all("in the training that it follows, a loss or a weight" in each for each in errors)
    assert "cvar" in done.report().read_text()
    assert study.plan(file, "out").missing == 0


def test_children_wait_for_a_parent_whose_workers_were_lost(file, monkeypatch):
    losses, work_for = [None] * (packs.ATTEMPTS + 1), ThisProcess.work_for

    def after_losses(self, dispatcher):
        while losses:
            dispatcher.take("gone")
            dispatcher.lost(losses.pop() or "gone")
        return work_for(self, dispatcher)

    monkeypatch.setattr(ThisProcess, "work_for", after_losses)
    file |= {"methods": {"cvar": {"beta": 0.5, "after": {"epochs": 2}}}}
    assert list(study.load(train(file, "out").location).trials()["status"]) == ["complete"] * 2


def test_a_fold_is_another_training_and_the_first_keeps_its_seeds_identity():
    first, second = (identity.training_id("recipe", Replicate(7, fold)) for fold in (0, 1))
    assert first == identity.digest(["recipe", 7], 20) != second
