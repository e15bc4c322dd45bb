"""The two figures for one GPU, in wall time. They cover the engine alone: no Ray, no store and no MLflow."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

from benchmarks.engine import workloads
from benchmarks.engine.figures import Figure
from benchmarks.engine.workloads import GRID, MLP, RESNET, SEEDS, PlainLoop, specification
from study.core.plan import Goal
from study.core.specification import Specification
from study.data.resident import Resident
from study.engine.cohorts.cohort import Cohort
from study.engine.training import Training

EPOCHS = 250


def figures(device: torch.device, epochs: int, root: Path | None) -> Iterator[Figure]:
    """The Fashion-MNIST study is trained in full. The other sides are `epochs` epochs, after one to warm up."""
    print(torch.cuda.get_device_name(device))
    data, grid = workloads.real("fashion_mnist", device, root), [specification(MLP, each) for each in GRID]
    seconds = sum(_seconds(partial(whole_seed, grid, seed, data, EPOCHS), device) for seed in SEEDS)
    plain = plain_epoch(grid[5::10], data, epochs) * len(grid) * len(SEEDS) * EPOCHS
    name = f"{len(grid) * len(SEEDS)} Fashion-MNIST trials"
    yield Figure(name, seconds, "ten minutes", 600, at_most=1)
    yield Figure(name, seconds, "plain loop, extrapolated", plain, speedup=20)

    data = workloads.noise((3, 32, 32), 50_000, 10_000, device)  # the sizes of CIFAR-10
    grid = [specification(RESNET, each) for each in GRID[1::6][:8]]
    seconds = cohort_epoch(grid, data, epochs)
    yield Figure("ResNet-34 model-epoch", seconds, "plain loop", plain_epoch(grid[:1], data, epochs), speedup=5)


def whole_seed(grid: Sequence[Specification], seed: int, data: Resident, epochs: int) -> None:
    trainings = [Training(each, seed, data, Goal(epochs=epochs)) for each in grid]
    cohort = Cohort(trainings)
    for training in trainings:
        training.evaluate()
    for _ in range(epochs):
        _epoch(cohort, trainings)
    print(f"seed {seed}: paths {sorted({training.paths for training in trainings})}", flush=True)


def cohort_epoch(grid: Sequence[Specification], data: Resident, epochs: int) -> float:
    """Seconds for each model and epoch."""
    trainings = [Training(each, SEEDS[0], data, Goal(epochs=EPOCHS)) for each in grid]
    epoch = partial(_epoch, Cohort(trainings), trainings)
    epoch()
    print(f"{grid[0].model.name}: paths {sorted({training.paths for training in trainings})}", flush=True)
    return sum(_seconds(epoch, data.device) for _ in range(epochs)) / (epochs * len(grid))


def plain_epoch(grid: Sequence[Specification], data: Resident, epochs: int) -> float:
    """Seconds for each model and epoch."""
    loops = [PlainLoop(each, SEEDS[0], data) for each in grid]

    def epoch() -> None:
        for loop in loops:
            loop.train_epoch()
            loop.evaluate()

    epoch()
    return sum(_seconds(epoch, data.device) for _ in range(epochs)) / (epochs * len(grid))


def _epoch(cohort: Cohort, trainings: Sequence[Training]) -> None:
    cohort.train_epoch()
    for training in trainings:
        training.evaluate()


def _seconds(function: Callable[[], None], device: torch.device) -> float:
    start = time.perf_counter()
    function()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start
