"""The GPU's paths, as far as a CPU can run them. Capture itself is in test_gpu.py."""

from dataclasses import replace

import pytest
import torch

from benchmarks.engine import workloads
from study.core.plan import Goal
from study.core.specification import Component
from study.learners import footprint
from study.learners.cohorts.checks import HostState, PathRejected
from study.learners.cohorts.cohort import Cohort, cohort_key
from study.learners.cohorts.wide import WideNetwork
from study.learners.fast import paths
from study.learners.gradient import GradientLearner
from tests.learners import capture
from tests.learners.reference import (
    ADAM,
    CPU,
    METHODS,
    SEED,
    SGD,
    Plain,
    assert_agrees,
    assert_identical,
    plugin,
    specify,
    trained,
)

CUDA, GOAL = torch.device("cuda"), Goal(epochs=2, gradient_norm=True)
ON_THE_HOST = """
import random
import numpy as np
import torch
import criteria

CALLS = 0

class Helper:
    calls = 0

class Own(criteria.Criterion):
    def __init__(self):
        super().__init__()
        self.helper = Helper()
        self.steps, self.seen, self.array, self.generator = 0, [], np.zeros(1), np.random.default_rng(0)
        self.register_buffer("level", torch.zeros(()))

    def forward(self, losses):
        {line}
        return (losses - self.level).relu().mean() / (1 + self.steps + len(self.seen) + self.array[0])
"""


def together(specifications, data, chosen):
    trainings = [GradientLearner(each, SEED, data, GOAL, chosen) for each in specifications]
    cohort = Cohort(trainings)
    cohort.train_epoch()
    cohort.train_epoch()
    return trainings


def test_each_member_of_a_stack_trains_as_in_a_plain_loop(digits, replayed):
    specifications = [*map(specify, METHODS), specify(optimizer=("adam", ADAM))]
    *trainings, with_adam = together(specifications, digits, ("folded", "batched", "graph"))
    assert len({training.model[1].weight.untyped_storage().data_ptr() for training in trainings}) == 1
    assert len(replayed) == 2 + 2 * 2  # the check and two epochs, each without its short batch
    for training in trainings:
        plain = Plain(training.specification, digits).run()
        assert training.paths == ("folded", "batched", "graph")
        assert_agrees(training, plain)
        assert training.evaluate()["grad_norm"] == pytest.approx(sum(plain.gradient_norms) / 3, rel=1e-4)
    assert_agrees(with_adam, Plain(specify(), digits, optimizer=torch.optim.Adam, lr=0.001).run())


def test_a_member_that_diverges_leaves_no_mark_on_its_stack(digits):
    wild, tame = (specify(METHODS[8], optimizer=("sgd", SGD | {"lr": lr})) for lr in (1e30, 0.2))
    troubled, calm = (
        together([specify(), second, specify(METHODS[0])], digits, ("batched",)) for second in (wild, tame)
    )
    assert (troubled[1].evaluate(), troubled[1].is_finite()) == (None, False)
    assert_identical(troubled[0], calm[0])
    assert_identical(troubled[2], calm[2])


def test_warming_up_and_checking_advance_no_training(digits, replayed):
    specification = specify(optimizer=("adam", ADAM | {"noise": 1.0, "schedule": "cosine"}), options={"crop": 1})
    (training,) = together([specification], digits, ("graph",))
    assert (training.paths, len(replayed)) == (("graph",), 6)
    assert_identical(training, trained(specification, digits, paths=(), gradient_norm=True))


def test_trainings_that_take_turns_are_as_each_alone(digits, replayed):
    specifications = [specify(), specify(METHODS[0], batch_size=30), specify(optimizer=("sam", SGD | {"rho": 0.1}))]
    for training in together(specifications, digits, ("graph",)):
        assert_identical(training, trained(training.specification, digits, paths=(), gradient_norm=True))


def test_a_replay_repeats_operations_on_the_same_memory_and_runs_no_python():
    x, total, host = torch.ones(3), torch.zeros(()), {"factor": 2}
    replay = capture.record(lambda: total.add_((x[1:] * host["factor"]).relu_().sum()))
    assert total == 0
    x[2], host["factor"] = 5, 100
    replay()
    replay()
    assert total == 2 * (1 + 5) * 2


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("losses = losses * losses.max().item()", "cannot be captured (called a sync"),
        ("losses = losses[losses > losses.mean()]", "cannot be captured (called a sync"),
        ("losses = losses * losses.detach().tolist()[0] ** 4", "after one step"),  # the graph holds the first batch's
    ],
)
def test_a_graph_that_would_fail_or_is_wrong_falls_back_with_a_warning(digits, replayed, caplog, line, reason):
    plugins = plugin(ON_THE_HOST.format(line=line), "Own")
    specification = specify(Component("./own.py:Own"), optimizer=("sgd", SGD | {"lr": 1e-4}), plugins=plugins)
    (training,) = together([specification], digits, ("graph",))
    assert training.paths == ()
    assert "mlp under ./own.py:Own trains without the fast path 'graph'" in caplog.text
    assert reason in caplog.text
    assert_identical(training, trained(specification, digits, paths=(), gradient_norm=True))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("self.steps += 1", "assigns to an attribute"),
        ("self.seen.append(1)", "assigns to an attribute"),
        ("self.level = 0.9 * self.level + 0.1 * losses.detach().mean()", "assigns to an attribute"),
        ("self.helper.calls += 1", "assigns to an attribute"),
        ("globals()['CALLS'] += 1", "assigns to an attribute"),
        ("self.array += 1", "changes an array on the host"),
        ("random.random()", "draws a random number on the host"),
        ("np.random.beta(1, 1)", "draws a random number on the host"),
        ("self.generator.random()", "draws a random number on the host"),
        ("self.level.mul_(0.9).add_(0.1 * losses.detach().mean())", ""),
    ],
)
def test_what_a_step_does_on_the_host_is_not_frozen_into_a_graph(digits, replayed, caplog, line, reason):
    specification = specify(Component("./own.py:Own"), plugins=plugin(ON_THE_HOST.format(line=line), "Own"))
    (training,) = together([specification], digits, ("graph",))
    assert (training.paths, reason in caplog.text) == (() if reason else ("graph",), True)
    assert_identical(training, trained(specification, digits, paths=(), gradient_norm=True))


def test_torchs_cpu_tensors_and_generator_are_the_hosts_when_the_training_is_on_a_gpu(digits):
    training = GradientLearner(specify(), SEED, digits, GOAL)
    training.device, training.criterion.count = CUDA, torch.zeros(())
    host = HostState([training])
    training.criterion.count += 1
    assert "changes an array on the host" in host.change()
    host.restore()
    assert (host.change(), training.criterion.count) == (None, 0)
    torch.rand(())
    assert "draws a random number on the host" in host.change()


def test_a_wrong_stack_falls_back_alone_and_is_refused_in_company(digits, monkeypatch, caplog):
    forward = WideNetwork.forward
    monkeypatch.setattr(WideNetwork, "forward", lambda self, x: 2 * forward(self, x))
    with pytest.raises(PathRejected, match="its weights were"):
        together([specify(), specify(METHODS[0])], digits, ("batched",))
    (training,) = together([specify()], digits, ("batched",))
    assert "without the fast path 'batched'" in caplog.text
    assert_agrees(training, Plain(specify(), digits).run())


@pytest.mark.parametrize(
    ("changes", "on_cpu", "on_gpu", "most"),
    [
        ({}, "folded direct", "folded batched graph", 64),
        ({"precision": "bf16"}, "folded direct_bf16", "folded batched graph", 64),
        ({"options": {"deterministic": True}}, "folded direct", "folded graph", 8),
        ({"optimizer": ("sam", SGD)}, "folded direct", "folded graph", 8),
        ({"optimizer": ("sgd", SGD | {"noise": 1})}, "folded direct", "folded batched graph", None),
        ({"model": "plain_mlp"}, "", "batched graph", 64),
        ({"model": "resnet34"}, "channels_last small_maps winograd", "channels_last small_maps graph", 8),
        ({"model": "vgg16"}, "channels_last small_maps winograd", "channels_last small_maps graph", None),
        ({"model": "./own.py:build", "plugins": plugin("", "build")}, "", "graph", None),
    ],
)
def test_the_rule_for_paths_and_company(changes, on_cpu, on_gpu, most, monkeypatch):
    monkeypatch.setenv(paths.SKIP_VARIABLE, "onednn")  # it depends on the processor
    specification = specify(**changes)
    assert [" ".join(paths.choose(specification, device)) for device in (CPU, CUDA)] == [on_cpu, on_gpu]
    assert cohort_key(specification, SEED, CPU) is None
    assert getattr(cohort_key(specification, SEED, CUDA), "most", None) == most


def test_recorded_paths_are_reused_as_far_as_the_device_allows(monkeypatch):
    monkeypatch.setenv(paths.SKIP_VARIABLE, "onednn")
    resnet = specify(model="resnet18")
    assert paths.reused({"device": "cpu", "paths": "folded"}, specify(), CPU) == ("folded",)
    assert paths.reused({"device": "cpu"} | paths.to_environment(()), specify(), CPU) == ()
    assert paths.reused({"device": "H100", "paths": "folded batched graph"}, specify(), CPU) == ("folded", "direct")
    assert "small_maps" not in paths.reused({"device": "cpu", "paths": "plain"}, resnet, CUDA)


def test_the_footprint_of_a_linear_model_is_its_tensors_counted_by_hand(digits):
    needs = footprint.measure(GradientLearner(specify(METHODS[0], "linear"), SEED, digits, GOAL))
    assert (needs.state, needs.gradients) == (2 * 650 * 4, 650 * 4)
    assert needs.activations == pytest.approx(50 * (64 * 4 + 10 * 4 + 8), abs=16)  # inputs, log-probabilities, labels
    assert (needs.how_many_fit(0), needs.how_many_fit(2e6) // needs.how_many_fit(1e6)) == (1, 2)


def test_the_trainings_of_one_seed_share_their_copy_of_a_subset(digits):
    subset = replace(specify().data, treatment={"subset": 75})
    specifications = [replace(specify(each), data=subset) for each in METHODS[:3]]
    trainings = [GradientLearner(each, seed, digits, GOAL) for seed in (1, 2) for each in specifications]
    inputs = [next(iter(training.source.passes()[0].chunks(1000))) for training in trainings]
    assert ({len(each) for each in inputs}, len({each.data_ptr() for each in inputs})) == ({75}, 2)


@pytest.mark.parametrize(("shape", "rows"), [((3, 224, 224), 4), ((224, 224, 3), 4), ((3, 32, 32), 1000)])
def test_a_users_model_of_large_images_is_evaluated_in_chunks_of_pixels(shape, rows):
    source = "import torch\nbuild = lambda: torch.nn.Linear(1, 1)"
    specification = specify(model="./own.py:build", plugins=plugin(source, "build"))
    specification = replace(specification, data=replace(specification.data, input_shape=list(shape)))
    data = workloads.noise(shape, 5, 2, CPU)
    new, stored = (GradientLearner(specification, SEED, data, GOAL, chosen) for chosen in (None, ()))
    assert (new.chunk_rows, stored.chunk_rows) == (rows, 1000)
