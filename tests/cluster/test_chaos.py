import contextlib

import pytest

from tests.cluster.chaos import KINDS, Chaos
from tests.cluster.services import Lab
from tests.stored import resumed

pytestmark = pytest.mark.services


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
