"""The trainings that the benchmarks time, and the plain PyTorch loop that they are timed against."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from study.core.specification import Component, Data, Specification
from study.core.splits import TEST, TRAIN, VAL
from study.data import readers
from study.data.noise import noise as noise
from study.data.resident import Resident
from study.learners import components

SEEDS = (17716, 961412, 457707, 491380, 1029701)
BATCH = 200
MLP = Component("mlp", {"hidden": [1000]})
RESNET = Component("resnet34")
MEAN = Component("mean")
_TENTHS = [tenth / 10 for tenth in range(10)]
GRID = [
    *(Component("cvar", {"beta": t, "threshold": "learned"}) for t in _TENTHS),
    *(Component("dro", {"radius": (1 / (1 - t) - 1) ** 2 / 2, "threshold": "learned"}) for t in _TENTHS),
    *(Component("flooding", {"theta": 0.01 + 1.1 * t}) for t in _TENTHS),
    *(Component("softad", {"theta": t}) for t in (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5, 0.75)),
    *(Component("tilted", {"gamma": 2 * t / 0.9}) for t in _TENTHS),
]
METHODS = GRID[5::10]  # one setting of each


def specification(model: Component, criterion: Component = MEAN, **changes: Any) -> Specification:
    optimizer = Component("sgd", {"lr": 0.1, "momentum": 0.9})
    data = Data(name="benchmark", fingerprint="")
    return Specification(data=data, model=model, optimizer=optimizer, criterion=criterion, **changes)


def real(name: str, device: torch.device, root: Path | None = None) -> Resident:
    return Resident.of(readers.read(name, root), device)


class PlainLoop:
    """The stock model, autograd and torch.optim, with the data already on the device and no DataLoader to wait for."""

    def __init__(self, specification: Specification, seed: int, data: Resident) -> None:
        torch.manual_seed(seed)
        self.model = components.model(specification, data.input_shape, data.outputs).to(data.device)
        self._criterion = components.criterion(specification.criterion, {}).to(data.device)
        parameters = [*self.model.parameters(), *self._criterion.parameters()]
        settings = specification.optimizer.parameters
        self._optimizer: torch.optim.Optimizer
        if specification.optimizer.name == "adam":
            self._optimizer = torch.optim.Adam(parameters, settings["lr"])
        else:
            self._optimizer = torch.optim.SGD(parameters, **settings)
        self._data, self._pool = data, data.splits[TRAIN]
        self._rows = data.source(specification, seed).passes()[0].splits  # the engine's own training and validation
        self._generator = np.random.default_rng(seed)

    def step(self, rows: Tensor) -> None:
        self.model.train()
        self._optimizer.zero_grad()
        outputs = self.model(self._pool.x[rows].float())
        self._criterion(functional.cross_entropy(outputs, self._pool.y[rows], reduction="none")).backward()
        self._optimizer.step()

    def train_epoch(self) -> None:
        order = torch.from_numpy(self._generator.permutation(len(self._rows[TRAIN]))).to(self._data.device)
        for rows in self._rows[TRAIN][order].split(BATCH):
            self.step(rows)

    @torch.no_grad()
    def outputs(self, x: Tensor) -> Tensor:
        self.model.eval()
        return torch.cat([self.model(batch.float()) for batch in x.split(BATCH)])

    def evaluate(self) -> list[float]:
        metrics = [torch.nn.utils.get_total_norm(self.model.parameters()).item()]
        for split in (self._pool.take(self._rows[TRAIN]), self._pool.take(self._rows[VAL]), self._data.splits[TEST]):
            outputs, y = self.outputs(split.x), split.y
            metrics += [functional.cross_entropy(outputs, y).item(), (outputs.argmax(1) == y).float().mean().item()]
        return metrics
