"""What only a GPU can show. These tests need no data set, and no library but torch and pytest.

With REHEARSE_ON_CPU=1 most of them run on a CPU, with a stand-in for capture, which finds mistakes in the tests.
"""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from benchmarks.engine import gpu, workloads
from study.core.plan import Goal
from study.core.specification import Component
from study.learners import factory, footprint, machine
from study.learners.cohorts.cohort import Cohort, cohort_key
from study.learners.fast.paths import choose
from study.learners.gradient import GradientLearner
from tests.learners.reference import (
    ADAM,
    CPU,
    METHODS,
    OWN_OVER_GROUPS,
    SEED,
    SGD,
    Plain,
    assert_agrees,
    assert_identical,
    every_criterion,
    plugin,
    specify,
    trained,
)

IS_REHEARSAL = bool(os.environ.get("REHEARSE_ON_CPU"))
CUDA = torch.device("cuda")
DEVICE = CPU if IS_REHEARSAL else CUDA
STACK = ("folded", "batched", "graph")
pytestmark = pytest.mark.skipif(not (IS_REHEARSAL or torch.cuda.is_available()), reason="needs a GPU")
not_rehearsed = pytest.mark.skipif(IS_REHEARSAL, reason="needs a GPU, or is too slow without one")
BRANCHING = """
import criteria

class Branching(criteria.Criterion):
    def forward(self, losses):
        return losses.mean() if losses.mean() > 0 else -losses.mean()
"""
BAYES = "from sklearn.naive_bayes import GaussianNB as Bayes"
POOLED = """
import torch
from torch import nn

class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.recurrent = nn.Linear(8, 6), nn.LSTM(6, 6, 2, batch_first=True, dropout=0.5)
        self.attention, self.last = nn.Linear(6, 1, bias=False), nn.Linear(6, 10)

    def forward(self, x):
        rows = self.recurrent(self.first(x[:, 0]))[0]
        return self.last(torch.bmm(self.attention(rows).softmax(1).mT, rows)[:, 0])
"""


@pytest.fixture(autouse=True)
def stand_in(request):
    if IS_REHEARSAL:
        request.getfixturevalue("replayed")


@pytest.fixture(scope="module")
def pixels():
    """Of the size of `digits`, and with the groups of `grouped`."""
    data = workloads.noise((1, 8, 8), 150, 40, CPU)
    groups = (torch.arange(150) % 3).masked_fill(torch.arange(150) % 50 == 7, 3)
    train, test = (replace(split, x=split.x // 16) for split in data.splits.values())
    return replace(data, splits={"train": replace(train, extras={"groups": groups}), "test": test})


def placed(data):
    if data.device.type == DEVICE.type:
        return data
    return replace(data, splits={name: split.map(lambda t: t.to(DEVICE)) for name, split in data.splits.items()})


def cohort_of(specifications, data, paths=None):
    data = placed(data)
    trainings = [
        GradientLearner(each, SEED, data, Goal(epochs=2), choose(each, CUDA) if paths is None else paths)
        for each in specifications
    ]
    cohort = Cohort(trainings)
    cohort.train_epoch()
    cohort.train_epoch()
    return cohort, trainings


def together(specifications, data, paths=None):
    return cohort_of(specifications, data, paths)[1]


def exit_status(code):
    return subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=False).returncode


def test_a_captured_stack_trains_and_evaluates_as_a_plain_loop_on_the_cpu(pixels, paths=STACK):
    with machine.configured(DEVICE, 1, "float32"):
        cohort, trainings = cohort_of([specify(each) for each in METHODS[:: 3 if IS_REHEARSAL else 1]], pixels, paths)
        for training, metrics in cohort.evaluate(trainings).items():
            plain = Plain(training.specification, pixels).run()
            assert training.paths == paths
            assert_agrees(training, plain, 2e-3)
            assert {name: metrics[name] for name in plain.metrics()} == pytest.approx(plain.metrics(), rel=2e-3)


def test_every_criterion_rides_in_a_captured_stack(pixels):
    specifications = [*every_criterion()[:: 15 if IS_REHEARSAL else 1], specify(optimizer=("adam", ADAM))]
    with machine.configured(DEVICE, 1, "float32"):
        assert {training.paths for training in together(specifications, pixels)} == {STACK}


def test_a_users_criterion_over_groups_is_captured(pixels):
    with machine.configured(DEVICE, 1, "float32"):
        (training,) = together([OWN_OVER_GROUPS], pixels)
        assert training.paths == STACK
    expected = trained(OWN_OVER_GROUPS, pixels, paths=()).state()
    torch.testing.assert_close(training.state(), expected, rtol=2e-3, atol=2e-3, check_device=False)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_the_papers_stack_passes_its_checks(precision):
    model, grid = (specify().model, workloads.GRID[::25]) if IS_REHEARSAL else (workloads.MLP, workloads.GRID)
    specifications = [workloads.specification(model, each, precision=precision) for each in grid]
    with machine.configured(DEVICE, 1, precision):
        trainings = together(specifications, workloads.noise((1, 28, 28), 800, 10, CPU))
    assert {training.paths for training in trainings} == {STACK}


@pytest.mark.parametrize("regression", [False, True])
def test_a_tables_defaults_ride_in_a_captured_stack_on_a_fold(regression):
    work = replace(gpu.SMALL, device=DEVICE, table_rows=1200, table_hidden=(16, 16))
    fold, on_the_cpu = (each.table(regression)[1] for each in (work, replace(work, device=CPU)))
    with machine.configured(DEVICE, 1, "float32"):
        cohort, trainings = cohort_of(work.on_a_table(regression), fold)
        for training, metrics in cohort.evaluate(trainings).items():
            expected = trained(training.specification, on_the_cpu, paths=()).evaluate()
            assert training.paths[-2:] == ("batched", "graph")
            assert metrics["test_loss"] == pytest.approx(expected["test_loss"], rel=2e-3)


def test_attention_pooling_and_a_frozen_recurrent_layer_after_a_trained_one_train(pixels):
    specification = specify(
        model="./own.py:Pooled", plugins=plugin(POOLED, "Pooled"), options={"freeze": ["recurrent"]}
    )
    with machine.configured(DEVICE, 1, "float32"):
        (training,) = together([specification], pixels, ())
    expected = trained(specification, pixels, paths=()).state()
    torch.testing.assert_close(training.state(), expected, rtol=2e-3, atol=2e-3, check_device=False)


@pytest.mark.parametrize(
    "method",
    [
        {"algorithm": Component("mixup")},
        {"algorithm": Component("arl", {"warmup_steps": 1})},
        {"algorithm": Component("coral"), "options": {"uses": ["groups"]}},
        {"estimator": Component("./own.py:Bayes"), "plugins": plugin(BAYES, "Bayes")},
    ],
    ids=["mixup", "arl", "coral", "estimator"],
)
def test_an_algorithm_or_an_estimator_learns_without_a_stack_or_a_graph(pixels, method):
    if "estimator" in method:
        pytest.importorskip("sklearn", exc_type=ImportError)
    specification = specify(METHODS[0], **method)
    assert (choose(specification, CUDA), cohort_key(specification, SEED, CUDA)) == ((), None)
    with machine.configured(DEVICE, 1, "float32"):
        learner = factory.build(specification, SEED, placed(pixels), Goal(epochs=5))
        for _ in range(5):
            factory.together([learner]).train_epoch([learner])
        assert learner.evaluate()["train_acc"] > 0.2  # twice that of a guess


@pytest.mark.parametrize(
    "optimizer",
    [("sgd", SGD | {"schedule": "cosine"}), ("adamw", ADAM | {"weight_decay": 0.1}), ("sam", SGD | {"rho": 0.05})],
)
@pytest.mark.parametrize("model", [None, pytest.param("resnet18", marks=not_rehearsed)])
def test_deterministic_graphs_on_streams_are_each_training_alone_without_one(images, model, optimizer):
    options = {"deterministic": True, "normalize": True, "crop": 2, "flip": True}
    specifications = [specify(each, model, optimizer, batch_size=6, options=options) for each in METHODS[:3]]
    with machine.configured_for(specifications[0], DEVICE, 1):
        for training in together(specifications, images):
            assert training.paths[-1] == "graph"
            assert_identical(training, together([training.specification], images, training.paths[:-1])[0])


def test_a_graph_draws_the_noise_of_the_plain_path(pixels):
    specification = specify(optimizer=("sgd", SGD | {"noise": 1.0}), options={"deterministic": True})
    with machine.configured_for(specification, DEVICE, 1):
        captured, plain = (together([specification], pixels, paths)[0] for paths in (("graph",), ()))
        assert captured.paths == ("graph",)
        assert_identical(captured, plain)


def test_a_criterion_that_branches_on_a_tensor_falls_back(pixels, caplog):
    specification = specify(Component("./own.py:Branching"), plugins=plugin(BRANCHING, "Branching"))
    with machine.configured(DEVICE, 1, "float32"):
        (training,) = together([specification], pixels)
        assert training.paths == ("folded", "batched")
        assert_agrees(training, Plain(specify(METHODS[0]), pixels).run(), 2e-3)
    assert "cannot be captured" in caplog.text


@not_rehearsed
def test_the_card_is_usable():
    assert (machine.gpu_fault(), machine.usable_gpus()[0][0]) == (None, torch.cuda.get_device_name())


@not_rehearsed
def test_a_share_of_a_card_has_no_more_room_than_that_share():
    assert 0 < footprint.free_bytes(CUDA, 0.25) <= torch.cuda.get_device_properties(CUDA).total_memory / 4


@not_rehearsed
def test_vgg_trains_under_deterministic(images):
    specification = specify(model="vgg16", optimizer=("sgd", SGD | {"lr": 1e-4}), options={"deterministic": True})
    with machine.configured_for(specification, CUDA, 1):
        assert_identical(*(together([specification], images)[0] for _ in range(2)))


@not_rehearsed
def test_the_card_works_on_after_a_capture_that_ran_out_of_memory():
    code = """
import torch
from study.learners.cohorts import graphs
with torch.cuda.stream(torch.cuda.Stream()):
    x = torch.ones(1, device="cuda")
    try:
        graphs._record(lambda: (x + 1).new_empty(2**40))
    except torch.OutOfMemoryError:
        torch.cuda.empty_cache()
        graphs._record(lambda: x.add_(1))()
        raise SystemExit(7 if x.item() == 2 and torch.rand(1, device="cuda").item() < 1 else 1)
"""
    assert exit_status(code) == 7


@not_rehearsed
def test_a_failed_assertion_on_the_card_shows_as_a_broken_device():
    code = """
import contextlib, os, torch
from study.learners.machine import is_broken
x = torch.zeros(1, device="cuda")
before = is_broken(x.device)
with contextlib.suppress(RuntimeError):
    x[torch.tensor([5], device="cuda")]
os._exit(7 if is_broken(x.device) and not before else 1)
"""
    assert exit_status(code) == 7
