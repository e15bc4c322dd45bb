"""Short trainings against the curves that a release gave. `make compat` compares the same ones bit for bit."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import criteria
import search_spaces
from tests.compat.upgrade import lines_for
from tests.in_process import train

_ONE_EXAMPLE = 0.02  # of the validation split of `few_digits`
HERE = Path(__file__).parent
GOLDEN = {
    (line["study"], line["trial"]): line for line in map(json.loads, (HERE / "golden.jsonl").read_text().splitlines())
}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    names = dict.fromkeys(name for name, _ in GOLDEN)
    stores = [
        train(_upgraded(HERE / "studies" / f"{name}.yaml", tmp_path_factory), tmp_path_factory.mktemp(name))
        for name in names
    ]
    return {trial.id: store.records(trial.training)[-1] for store in stores for trial in store.plan().trials}


def _upgraded(file, tmp_path_factory):
    """A copy with the changelog's lines, beside the plugins."""
    copy = shutil.copytree(file.parent, tmp_path_factory.mktemp("files") / "studies") / file.name
    copy.write_text(search_spaces.load(file, lines_for(file)).text)
    return copy


def test_the_identities_are_the_releases(records):
    assert list(records) == [line["id"] for line in GOLDEN.values()]


def test_every_criterion_of_the_release_has_a_curve():
    assert {trial.split()[0] for _, trial in GOLDEN} >= set(criteria.names()[:23])


@pytest.mark.parametrize(("study", "trial"), GOLDEN)
def test_the_curve_is_the_releases(records, study, trial):
    golden = GOLDEN[study, trial]
    record = records[golden["id"]]
    assert record.status == golden["status"]
    assert set(record.environment["paths"].split()) >= set(golden["paths"].split()) - {"plain"}
    tolerance = 1e-2 if trial.startswith("bf16") else 2e-4
    for name, values in golden["history"].items():
        found, expected = np.array([record.history[name], values], dtype=float)  # a gap becomes NaN
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=_margin(name, tolerance), err_msg=name)


def _margin(name, tolerance):
    """On another processor a near tie may fall the other way, which moves an accuracy by one example."""
    return _ONE_EXAMPLE if name.endswith(("acc", "calibration_error")) else tolerance / 10
