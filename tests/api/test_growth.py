"""Tables depend on the study file alone, whatever files were run in its folder before."""

import json
import random
import shutil

import pandas as pd
import pytest

import study
from study.reporting.report import result_tables, trial_tables
from study.store.store import Store
from tests.in_process import train
from tests.reporting.stores import results_of

PARTS = """
import numpy as np
import torch


def blobs():
    random = np.random.default_rng(5)
    y = random.integers(0, 2, 120)
    return (random.normal(size=(120, 3)) + 0.6 * y[:, None]).astype("float32"), y


class Fragile(torch.nn.Linear):
    '''An epoch is one step. Evaluation overflows in the epoch `blind`, and training from the epoch `broken` on.'''

    def __init__(self, blind=-1, broken=99):
        super().__init__(3, 2)
        self.blind, self.broken = blind, broken
        self.register_buffer("epoch", torch.zeros(()))

    def forward(self, x):
        self.epoch += self.training
        fails = self.epoch >= self.broken if self.training else self.epoch == self.blind
        return super().forward(x) * (float("inf") if fails else 1.0)
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "parts.py").write_text(PARTS)

    def file(**changes):
        methods = {"cvar": {"beta": changes.pop("betas", [0.2])}} | changes.pop("others", {})
        data = {"name": "grown", "dataset": f"{tmp_path}/parts.py:blobs", "model": "linear", "normalize": False}
        data |= {"optimizer": {"name": "sgd", "lr": 0.8}, "select": {"epoch": "last"}}
        return data | {"seeds": [1], "methods": methods} | changes

    file.fragile = lambda **when: (
        {"criterion": "mean", "model": f"{tmp_path}/parts.py:Fragile"} | {f"model.{k}": v for k, v in when.items()}
    )
    return file


def every_table(done, file):
    found = {"trials": done.trials(), "history": done.history()}
    every, last = file.get("evaluate_every", 1), file["epochs"]
    rules = [{"epoch": e, "per": per, "metric": "val_loss"} for e in ("last", "best") for per in ("seed", "mean")]
    for rule in [*rules, {"epoch": "best", "within": 0.05, "prefer": "norm"}, {"epoch": every if every < last else 0}]:
        chosen = done.select(**rule)
        found |= {f"{rule} {name}": getattr(chosen, name) for name in ("summary", "hyperparameters", "choices")}
    return found


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, table in found.items():
        pd.testing.assert_frame_equal(table, expected[name], check_exact=True, obj=name)


def report_tables(folder):
    results = results_of(folder, retrain=True)
    built = [result_tables.summary, result_tables.comparison, result_tables.settings, trial_tables.incomplete]
    return {table.name: table.data for build in built if (table := build(results))} | {"curves": results.history}


@pytest.mark.parametrize("seed", range(2))
def test_a_study_that_grew_by_random_steps_has_a_fresh_ones_tables(tmp_path, file, seed):
    draw = random.Random(seed)
    others = {
        "mean": {"optimizer.schedule": ["constant", "cosine"]},
        "blind": file.fragile(blind=3),
        "broken": file.fragile(broken=5),
    }
    steps = {
        "seeds": lambda: draw.sample([1, 2, 3], draw.randint(1, 2)),
        "betas": lambda: draw.sample([0, 0.2, 0.7], draw.randint(1, 2)),
        "epochs": lambda: draw.randint(2, 7),
        "evaluate_every": lambda: draw.randint(1, 3),
        "metrics": lambda: draw.choice([[], [], ["balanced_acc"]]),
    }
    state = {name: step() for name, step in steps.items()}
    for step in range(8):
        state |= {name: steps[name]() for name in ("epochs" if step % 2 else "evaluate_every", draw.choice([*steps]))}
        written = file(**state, others=others, select={"epoch": "best"})
        train(written, tmp_path / "grown", curves=True)
        if step % 4 == 3:
            train(written, fresh := tmp_path / f"fresh{step}")
            assert_same(every_table(study.load(tmp_path / "grown"), written), every_table(study.load(fresh), written))
    assert_same(report_tables(tmp_path / "grown"), report_tables(fresh))


def test_mlflow_alone_gives_a_grown_study_the_same_tables(tmp_path, folder, file):
    for epochs, every in ((3, 2), (6, 2), (7, 3), (6, 2)):
        written = file(epochs=epochs, evaluate_every=every, others={"broken": file.fragile(broken=4)})
        train(written, folder)
        study.load(folder).sync()
    train(written, tmp_path / "fresh")
    tracked = study.load(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment="grown")
    fresh = study.load(tmp_path / "fresh")
    for table in (study.Study.trials, study.Study.history, lambda done: done.select(epoch="best").choices):
        pd.testing.assert_frame_equal(table(tracked), table(fresh), check_exact=True)
    assert list(tracked.trials()["epoch"]) == [6, 2]


def test_an_epoch_that_only_an_earlier_file_evaluated_is_refused_with_the_settings_that_lack_it(tmp_path, file):
    train(file(epochs=5, evaluate_every=3), tmp_path / "s")
    train(file(epochs=6, evaluate_every=3, betas=[0.2, 0.6]), tmp_path / "s")
    done = study.load(tmp_path / "s")
    assert list(done.history()["epoch"]) == [0, 3, 6] * 2
    with pytest.raises(study.InputError, match=r"epoch 5 was not evaluated .* is 6.* lacking for cvar beta=0.6, and"):
        done.select(epoch=5)


@pytest.mark.parametrize(
    ("earlier", "now", "reason"),
    [
        ([(6, 2)], (8, 2), "more epochs (1)"),
        ([(6, 2)], (4, 2), ""),
        ([(6, 1)], (6, 3), ""),
        ([(6, 2)], (5, 2), "epoch 5 was not evaluated, so from the start (1)"),
        ([(6, 2), (3, 2), (6, 2)], (5, 2), "epoch 5 was not evaluated (1)"),
        ([(6, 2)], (8, 3), "evaluate_every changed: epoch 3 was not evaluated, so from the start (1)"),
    ],
)
def test_the_plan_gives_the_true_reason(tmp_path, file, earlier, now, reason):
    for epochs, every in earlier:
        train(file(epochs=epochs, evaluate_every=every), tmp_path / "s")
    assert list(study.plan(file(epochs=now[0], evaluate_every=now[1]), tmp_path / "s").methods["why"]) == [reason]


def test_a_divergence_that_only_an_evaluation_found_counts_only_if_that_epoch_is_evaluated(tmp_path, file):
    others = {"blind": file.fragile(blind=3), "broken": file.fragile(broken=3)}
    train(file(epochs=3, evaluate_every=2, others=others), tmp_path / "s")
    assert list(study.load(tmp_path / "s").trials()["status"]) == ["complete", "diverged", "diverged"]
    longer = file(epochs=4, evaluate_every=2, others=others)
    why = list(study.plan(longer, tmp_path / "s").methods["why"])
    assert why[1:] == ["it diverged in the evaluation of epoch 3, which is now left out, so from the start (1)", ""]
    train(longer, tmp_path / "s")
    assert list(study.load(tmp_path / "s").trials()["status"]) == ["complete", "complete", "diverged"]


def test_a_study_of_format_1_keeps_its_gaps_and_says_so(tmp_path, file):
    """Format 1 called a training finished under any evaluate_every, so this is how such a store came about."""
    folder, now = tmp_path / "s", file(epochs=4, evaluate_every=2, betas=[0.2, 0.6])
    train(file(epochs=4, evaluate_every=3), folder)
    train(now | {"methods": {"cvar": {"beta": 0.6}}}, folder)
    train(now, tmp_path / "fresh")
    plan = json.loads((tmp_path / "fresh/plans/000001.json").read_text())
    del plan["format"]
    shutil.rmtree(folder / "plans")
    (folder / "plans").mkdir()
    (folder / "plans/000001.json").write_text(json.dumps(plan))

    done = study.load(folder)
    assert list(done.history()["epoch"]) == [0, 3, 4, 0, 2, 4]
    assert Store(folder).plan().without_secrets().goal.needs == "stored"  # as MLflow gets it
    assert "1 trials (cvar beta=0.2) lack epoch 2" in done.select(epoch="best").summary["note"][0]
    assert "lack" not in done.select().summary["note"][0] + done.select(epoch=4).summary["note"][0]
    assert study.plan(now, folder).missing == 1
    train(now, folder)
    assert list(done.history()["epoch"]) == [0, 2, 4] * 2
