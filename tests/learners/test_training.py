"""The training step and its options, against a plain PyTorch loop."""

import copy
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.optim import lr_scheduler

from study.core.plan import Goal
from study.core.specification import Component
from study.data import readers
from study.data.resident import Resident
from study.learners.gradient import GradientLearner
from study.learners.optimizers import Schedule, Sgd, Tensors
from tests.learners.reference import (
    ADAM,
    CPU,
    METHODS,
    SEED,
    SGD,
    Plain,
    assert_agrees,
    assert_identical,
    specify,
    stock_mlp,
    trained,
)

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs Debian's package dataset-fashion-mnist")
def test_epoch_0_on_fashion_mnist_is_what_the_papers_code_gives():
    names = ("train_loss", "val_loss", "test_loss", "train_acc", "val_acc", "test_acc", "norm")
    rows = {
        17716: (45.99652, 45.75265, 45.74114, 0.11412, 0.11842, 0.1176, 36.55861),
        961412: (39.76836, 40.17085, 39.93924, 0.10969, 0.11183, 0.1107, 36.55853),
    }
    data = Resident.of(readers.read("fashion_mnist", FASHION_MNIST), CPU)
    specification = specify(METHODS[0], Component("mlp", {"hidden": [1000]}))
    for seed, row in rows.items():
        metrics = GradientLearner(specification, seed, data, Goal(epochs=1)).evaluate()
        assert [metrics[name] for name in names] == pytest.approx(row, abs=1e-3)


@pytest.mark.parametrize("paths", [None, ()], ids=["fast", "plain"])
@pytest.mark.parametrize("criterion", METHODS, ids=str)
def test_every_method_trains_as_in_a_plain_loop(digits, criterion, paths):
    training = trained(specify(criterion), digits, paths=paths, gradient_norm=True)
    plain = Plain(specify(criterion), digits).run()
    exact = ("thresholds",) if criterion.parameters.get("threshold") == "exact" else ()
    assert training.paths == (("folded", "direct", *exact) if paths is None else ())
    assert_agrees(training, plain)
    assert training.evaluate()["grad_norm"] == pytest.approx(np.mean(plain.gradient_norms), rel=1e-4)


def test_the_written_out_step_takes_any_loss(digits):
    splits = {name: replace(split, y=split.y[:, None] / 9) for name, split in digits.splits.items()}
    data = replace(digits, splits=splits, outputs=1)
    specification = specify(METHODS[0], loss=Component("squared_error"))
    plain = Plain(specification, data, lambda: stock_mlp(1), loss=lambda f, y: (f - y).square()[:, 0])
    assert_agrees(trained(specification, data), plain.run())


@pytest.mark.parametrize(
    ("name", "ours", "cls", "theirs"),
    [
        ("sgd", {"lr": 0.1, "momentum": 0.0}, torch.optim.SGD, {"lr": 0.1}),
        ("sgd", SGD | {"nesterov": True}, torch.optim.SGD, SGD | {"nesterov": True}),
        ("sgd", SGD | {"weight_decay": 0.1}, torch.optim.SGD, SGD | {"weight_decay": 0.1}),
        (
            "adam",
            ADAM | {"beta1": 0.8, "weight_decay": 0.5},
            torch.optim.Adam,
            {"betas": (0.8, 0.999), "weight_decay": 0.5},
        ),
        ("adamw", ADAM | {"lr": 0.01, "weight_decay": 2}, torch.optim.AdamW, {"lr": 0.01, "weight_decay": 2}),
    ],
)
def test_optimizers_are_torchs_and_never_decay_the_threshold(digits, name, ours, cls, theirs):
    specification = specify(optimizer=(name, ours))
    assert_agrees(trained(specification, digits), Plain(specification, digits, optimizer=cls, **theirs).run())


@pytest.mark.parametrize("paths", [None, ()])
def test_sam_steps_from_the_true_weights_with_the_gradient_from_uphill(digits, paths):
    class PlainSam(Plain):
        def step(self, rows):
            length, before = self.backward(rows), copy.deepcopy(self.model.state_dict())
            for weight in self.model.parameters():
                weight.data += 0.2 * weight.grad / length
            self.backward(rows)
            self.model.load_state_dict(before)
            self.optimizer.step()

    specification = specify(optimizer=("sam", SGD | {"rho": 0.2}))
    assert_agrees(trained(specification, digits, paths=paths), PlainSam(specification, digits).run())


def test_noise_is_standard_normal_over_d_on_the_weights_alone():
    weight, idle, threshold = torch.zeros(30_000), torch.zeros(10_000), torch.zeros(())
    weight.grad, threshold.grad = torch.zeros(30_000), torch.zeros(())
    torch.manual_seed(0)
    Sgd(Tensors([weight], [threshold], [idle]), lr=0.5, momentum=0.0, noise=3.0).step(lambda: None)
    for moved in (weight, idle):
        assert moved.std().item() == pytest.approx(0.5 * 3 / math.sqrt(40_000), rel=0.03)
        assert abs(moved.mean()) < 4 * moved.std() / math.sqrt(len(moved))
    assert threshold == 0


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"schedule": "cosine"}, lambda o: lr_scheduler.CosineAnnealingLR(o, 5)),
        ({"schedule": "linear"}, lambda o: lr_scheduler.LinearLR(o, 1, 0, 5)),
        ({"schedule": "step", "milestones": [1, 3], "factor": 0.5}, lambda o: lr_scheduler.MultiStepLR(o, [1, 3], 0.5)),
        ({"warmup": 3}, lambda o: lr_scheduler.LinearLR(o, 1 / 4, 1, 3)),
    ],
)
def test_schedules_are_torchs(digits, ours, theirs):
    specification = specify(optimizer=("sgd", SGD | ours))
    plain = Plain(specification, digits)
    scheduler = theirs(plain.optimizer)
    for _ in range(5):
        plain.run(1)
        scheduler.step()
    assert_agrees(trained(specification, digits, 5), plain, 1e-3)


def test_a_decay_starts_where_the_warmup_ends():
    assert [Schedule("cosine", warmup=1).scale(epoch, 4) for epoch in (1, 2, 3, 4)] == pytest.approx(
        [0.5, 1, 0.75, 0.25]
    )


def test_bf16_is_autocast_in_training_and_float32_in_evaluation(digits):
    class Cast(Plain):
        def backward(self, rows):
            self.optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16):
                outputs = self.model(self.data.splits["train"].x[rows].float())
            self.criterion(
                functional.cross_entropy(outputs.float(), self.data.splits["train"].y[rows], reduction="none")
            ).backward()

    training = trained(specify(precision="bf16"), digits)
    assert_agrees(training, Cast(specify(), digits).run())
    assert training.evaluate()["train_loss"] != pytest.approx(trained(specify(), digits).evaluate()["train_loss"])


def test_a_last_batch_of_one_is_skipped(digits):
    assert_agrees(trained(specify(batch_size=119), digits), Plain(specify(batch_size=119), digits).run())


OPTIONS = {
    "default": {},
    "noise": {"optimizer": ("sgd", SGD | {"noise": 1.0, "weight_decay": 0.01})},
    "adam": {"optimizer": ("adam", ADAM | {"schedule": "cosine", "warmup": 1})},
    "adamw": {"optimizer": ("adamw", ADAM | {"weight_decay": 0.01})},
    "sam": {"optimizer": ("sam", SGD | {"rho": 0.05, "schedule": "step", "milestones": [2]})},
    "inputs": {"options": {"normalize": True, "crop": 1, "flip": True, "deterministic": True}},
    "bf16": {"precision": "bf16"},
    "linear": {"model": "linear"},
    "convolutions": {"model": "shufflenet_v2_x0_5", "optimizer": ("sgd", SGD | {"lr": 1e-3, "noise": 1.0})},
    "dropout": {"model": "mobilenet_v3_small", "batch_size": 120},
}


@pytest.mark.parametrize("changes", OPTIONS.values(), ids=OPTIONS)
def test_a_restored_training_is_an_unbroken_one_bit_for_bit(digits, changes):
    specification, goal = specify(**changes), Goal(epochs=3, gradient_norm=True)
    unbroken = GradientLearner(specification, SEED, digits, goal)
    unbroken.train_epoch()
    saved = {name: tensor.clone().contiguous() for name, tensor in unbroken.state().items()}
    unbroken.train_epoch()
    unbroken.evaluate()  # which the other does not do
    unbroken.train_epoch()

    restored = GradientLearner(specification, SEED, digits, goal, unbroken.paths)
    restored.restore(saved, 1)
    restored.train_epoch()
    restored.train_epoch()
    assert_identical(restored, unbroken)
    assert restored.evaluate()["grad_norm"] > 0
