"""Short trainings against the curves that a release gave. `make compat` compares the same ones bit for bit."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import search_spaces
from study.engine.data.resident import Resident
from study.planning.planner import prepare
from study.scheduling import work
from study.scheduling.settling import Worker
from study.store.store import Store
from study.store.watching import Watcher

HERE = Path(__file__).parent
GOLDEN = {(line["study"], line["trial"]): line for line in map(json.loads, (HERE / "golden.jsonl").open())}


def train(name, folder):
    prepared, store = prepare(search_spaces.load(HERE / "studies" / f"{name}.yaml")), Store(folder)
    plan = prepared.plan
    launch = work.Launch(store="", token="t", goal=plan.goal, threads=1, checkpoint_seconds=60)
    for job in work.missing(plan, Watcher(store, plan).outcomes(), prepared.costs):
        data = Resident.of(prepared.examples[job.specification.data.fingerprint], torch.device("cpu"))
        Worker(
            store=store, launch=launch, data=data, place={}, wanted=lambda: True, strikes=len, room=lambda: 0
        ).settle([job])
    return {trial.id: store.records(trial.training)[-1] for trial in plan.trials}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    names = dict.fromkeys(name for name, _ in GOLDEN)
    return {trial: record for name in names for trial, record in train(name, tmp_path_factory.mktemp(name)).items()}


def test_the_identities_are_the_releases(records):
    assert list(records) == [line["id"] for line in GOLDEN.values()]


@pytest.mark.parametrize(("study", "trial"), GOLDEN)
def test_the_curve_is_the_releases(records, study, trial):
    golden = GOLDEN[study, trial]
    record = records[golden["id"]]
    assert (record.status, record.environment["paths"]) == (golden["status"], golden["paths"])
    tolerance = 1e-2 if trial.startswith("bf16") else 2e-4
    assert set(record.history) == {"time", *golden["history"]}
    for name, values in golden["history"].items():
        found, expected = np.array([record.history[name], values], dtype=float)  # a gap becomes NaN
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 10, err_msg=name)
