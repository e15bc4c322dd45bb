import contextlib
import json

import pytest

import study
from tests.cluster.chaos import KINDS, Chaos
from tests.cluster.services import Lab
from tests.faulty import study_with
from tests.in_process import train
from tests.searches import FILE, searching, tables
from tests.stored import resumed

pytestmark = [pytest.mark.services, pytest.mark.slow]


@pytest.fixture(scope="module")
def chaos():
    with contextlib.ExitStack() as stack:
        yield Chaos(Lab(stack), seed=1)


def test_a_study_is_whole_after_one_kill_of_each_kind(chaos):
    chaos.run(kills=4, per_study=4)
    assert chaos.struck == dict.fromkeys(KINDS, 1)
    assert resumed(chaos.folder) > 0


def test_training_runs_to_its_end_while_mlflow_hangs_and_the_history_arrives_when_it_is_back(chaos):
    assert chaos.round("frozen", ["freeze_mlflow"]) == 0


def test_a_search_on_three_nodes_that_is_killed_at_random_ends_as_a_fresh_one_does(chaos, tmp_path):
    faulty = study_with(chaos.slow.parent, levels=3)["methods"]
    changes = {"seeds": 1, "epochs": 6, "checkpoint": {"seconds": 0}, "methods": faulty | {"mean": {}}}
    file = searching(FILE | changes, draws=2, adaptive=14)
    (chaos.lab.folder / "search.yaml").write_text(json.dumps(file))
    killed = chaos.study("search", ["kill_worker", "kill_driver", "kill_node"], "search.yaml")
    assert tables(killed) == tables(train(file, tmp_path).location)


def test_a_halving_search_that_is_killed_at_random_ends_as_a_fresh_one_does(chaos, tmp_path):
    file = study_with(chaos.slow.parent, levels=4, seeds=2, epochs=9)
    file |= {"search": {"halving": {"first_epochs": 2, "factor": 2}}}
    (chaos.lab.folder / "halving.yaml").write_text(json.dumps(file))
    killed = chaos.study("halving", ["kill_driver", "kill_worker", "kill_driver"], "halving.yaml")
    assert study.load(killed).status().counts["stopped"] == 6
    assert tables(killed) == tables(train(file, tmp_path).location)


def test_two_stages_an_adversary_and_trees_that_are_killed_end_as_a_fresh_study_does(chaos, tmp_path):
    slowed = study_with(chaos.slow.parent, levels=1)["methods"]["faulty"] | {"level": 0}
    methods = {
        "jtt": slowed | {"algorithm": "jtt", "upweight": [2, 5], "first_epochs": 3},
        "arl": slowed | {"algorithm": "arl", "warmup_steps": 3},
        "trees": {"estimator": "sklearn.ensemble:HistGradientBoostingClassifier", "max_iter": [3, 5]},
    }
    file = study_with(chaos.slow.parent, levels=1, epochs=30, checkpoint={"seconds": 1}) | {"methods": methods}
    (chaos.lab.folder / "baselines.yaml").write_text(json.dumps(file))
    killed = chaos.study("baselines", ["kill_worker", "kill_driver", "kill_node"], "baselines.yaml")
    assert resumed(killed) > 0
    assert study.load(killed).history().equals(study.load(train(file, tmp_path).location).history())
