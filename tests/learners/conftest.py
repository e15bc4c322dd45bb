from dataclasses import replace

import pytest
import torch

from study.data import readers
from study.data.examples import Split
from study.data.resident import Resident
from study.learners import machine
from study.learners.cohorts import graphs
from study.learners.optimizers import Optimizer
from tests.learners import capture
from tests.learners.reference import CPU


@pytest.fixture(autouse=True)
def configured():
    with machine.configured(CPU, 1, "tf32"):
        yield


@pytest.fixture(scope="session")
def digits():
    """As 8×8 images of one channel, and few enough for three steps an epoch."""
    data = Resident.of(readers.read("digits", None), CPU)
    parts = {"train": data.splits["train"].take(slice(150)), "test": data.splits["test"].take(slice(40))}
    return Resident(splits={name: Split(part.x.view(-1, 1, 8, 8), part.y) for name, part in parts.items()}, outputs=10)


@pytest.fixture(scope="session")
def grouped(digits):
    """The last group is so small that some batches lack it."""
    train = digits.splits["train"]
    groups = (torch.arange(len(train)) % 3).masked_fill(torch.arange(len(train)) % 50 == 7, 3)
    return replace(digits, splits=dict(digits.splits) | {"train": replace(train, extras={"groups": groups})})


@pytest.fixture(scope="session")
def images():
    draw = torch.Generator().manual_seed(0)
    x, y = torch.randint(256, (24, 3, 32, 32), dtype=torch.uint8, generator=draw), torch.arange(24) % 10
    return Resident(splits={"train": Split(x[:20], y[:20]), "test": Split(x[20:], y[20:])}, outputs=10)


@pytest.fixture
def replayed(monkeypatch):
    """Puts the stand-in in the place of CUDA's capture. The list gets an entry for each replay."""
    replays, construct = [], Optimizer.__init__

    def record(work):
        replay = capture.record(work)
        return lambda: replays.append(replay())

    def as_on_a_gpu(optimizer, tensors, **settings):
        construct(optimizer, tensors, **settings)
        optimizer._lr = torch.tensor(optimizer._lr, dtype=torch.float32)

    monkeypatch.setattr(graphs, "_without_waiting", capture.WithoutWaiting)
    monkeypatch.setattr(graphs, "_record", record)
    monkeypatch.setattr(Optimizer, "__init__", as_on_a_gpu)
    return replays
