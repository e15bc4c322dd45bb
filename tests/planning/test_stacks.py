"""From a study file that names only a table and its folds, to the stacks and graphs that a GPU would train."""

import numpy as np
import pandas as pd
import pytest
import torch

import search_spaces
from benchmarks.engine import gpu
from study.data.resident import Resident
from study.execution import packs
from study.learners import machine
from study.learners.cohorts.cohort import Cohort
from study.learners.fast import paths
from study.learners.gradient import GradientLearner
from study.planning import planner
from study.store.store import Store
from study.store.watcher import Watcher
from tests.learners.conftest import replayed  # noqa: F401

METHODS = {
    "mean": {},
    "cvar": {"beta": [0.5, 0.9]},
    "dro": {"radius": [0.5, 2]},
    "flooding": {"theta": 0.1},
    "softad": {"theta": 0.1},
    "tilted": {"gamma": 0.5},
}


@pytest.mark.parametrize("regression", [False, True])
def test_each_fold_of_a_table_is_one_stack_in_a_graph(tmp_path, monkeypatch, replayed, regression):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=list("abc"))
    table.assign(y=table.a + table.b**2 if regression else np.where(table.a + table.b > 0, "up", "down")).to_csv(
        "t.csv", index=False
    )
    dataset = {"path": "./t.csv", "label": "y", "folds": 2, "regression": regression}
    planned = planner.prepare(search_spaces.load({"dataset": dataset, "seeds": [1], "methods": METHODS}))
    plan, cpu = planned.plan, torch.device("cpu")
    items = packs.missing(plan, Watcher(Store(tmp_path / "out"), plan).outcomes(), planned.costs)
    cut = packs.cut(items, plan.goal, 1, gpu=True)
    assert [len(pack) for pack in cut] == [8, 8]

    first = cut[1][0]
    data = Resident.of(planned.examples[first.specification.data.key], cpu)
    chosen = paths.choose(first.specification, gpu.CUDA)

    def built(taken):
        return [GradientLearner(item.specification, 1, data, item.goal(plan.goal), taken) for item in cut[1]]

    with machine.configured(cpu, 1, "float32"):
        cohort = Cohort(members := built(chosen))
        cohort.train_epoch()
        assert replayed and {member.paths[-2:] for member in members} == {("batched", "graph")}
        for metrics, alone in zip(cohort.evaluate(members).values(), built(()), strict=True):
            alone.train_epoch()
            assert metrics["test_loss"] == pytest.approx(alone.evaluate()["test_loss"], rel=2e-3)
        assert gpu.operations(built(chosen)).total <= 70
    timed = gpu.Work().on_a_table(regression)[0]
    for key in ("model", "loss", "options", "batch_size"):
        assert getattr(timed, key) == getattr(first.specification, key), "the benchmark must have the defaults"
    assert timed.optimizer.parameters.items() <= first.specification.optimizer.parameters.items()
