"""The figures for one GPU, in wall time. They cover the engine alone: no Ray, no store and no MLflow."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch.profiler import profile as profiler

from benchmarks.engine import workloads
from benchmarks.engine.figures import Figure
from benchmarks.engine.operations import Operations
from benchmarks.engine.workloads import GRID, MLP, RESNET, SEEDS, PlainLoop
from study.core.plan import Goal
from study.core.specification import Component, Options, Specification
from study.core.splits import TEST, TRAIN
from study.data.examples import Split
from study.data.resident import Resident
from study.data.taken import Taken
from study.learners.cohorts.batched import BatchedStack
from study.learners.cohorts.cohort import Cohort
from study.learners.fast import paths
from study.learners.gradient import GradientLearner

CUDA = torch.device("cuda")
MOST_OPERATIONS = 70
_ADAM = Component("adam", {"lr": 0.001, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8})
_COLUMNS = 100


@dataclass(frozen=True)
class Work:
    """By default the paper's, at the sizes of Fashion-MNIST, CIFAR-10 and Adult.

    The data is random, except for Fashion-MNIST if it has a `root`.
    """

    device: torch.device = CUDA
    root: Path | None = None
    repeats: int = 2  # epochs that are timed, after one to warm up
    mlp: Component = MLP
    convolutional: Component = RESNET
    grid: Sequence[Component] = tuple(GRID)
    streams: int = 8
    fashion_sizes: tuple[int, int] = (60_000, 10_000)
    cifar_sizes: tuple[int, int] = (50_000, 10_000)
    seeds: Sequence[int] = SEEDS
    epochs: int = 250
    table_rows: int = 50_000
    table_hidden: Sequence[int] = (256, 256)
    folds: int = 5

    @property
    def exact_grid(self) -> list[Component]:
        """With the thresholds that a study has by default."""
        return [
            Component(each.name, {key: value for key, value in each.parameters.items() if key != "threshold"})
            for each in self.grid
        ]

    def on_a_table(self, regression: bool) -> list[Specification]:
        """The grid under a study's defaults for a table."""
        model = Component("plain_mlp" if regression else "mlp", {"hidden": list(self.table_hidden)})
        keys = {"loss": Component("squared_error")} if regression else {}
        options = Options(normalize=True, normalize_labels=regression)
        grid = (workloads.specification(model, each, options=options, **keys) for each in self.exact_grid)
        return [replace(each, optimizer=_ADAM) for each in grid]

    def table(self, regression: bool) -> list[Resident]:
        """Its folds, which share their inputs as a study's do."""
        generator, rows = torch.Generator().manual_seed(0), torch.arange(self.table_rows, device=self.device)
        x = torch.randn(self.table_rows, _COLUMNS, generator=generator).to(self.device)
        y = x[:, :3].sum(1, keepdim=True) if regression else (x[:, :3].sum(1) > 0).long()

        def fold(is_tested: torch.Tensor) -> Resident:
            parts = {TRAIN: rows[~is_tested], TEST: rows[is_tested]}
            splits = {name: Split(Taken(x, part), y[part]) for name, part in parts.items()}
            return Resident(splits=splits, outputs=1 if regression else 2)

        return [fold(rows % self.folds == index) for index in range(self.folds)]

    def fashion(self) -> Resident:
        if self.root is not None:
            return workloads.real("fashion_mnist", self.device, self.root)
        return workloads.noise((1, 28, 28), *self.fashion_sizes, self.device)

    def trainings(self, grid: Sequence[Specification], seed: int, data: Resident) -> list[GradientLearner]:
        """On a GPU's paths. A CPU can run all but the graph."""
        chosen = [path for path in paths.choose(grid[0], CUDA) if path != paths.GRAPH or self.device.type == "cuda"]
        return [GradientLearner(each, seed, data, Goal(epochs=self.epochs), chosen) for each in grid]


SMALL = Work(
    device=torch.device("cpu"),
    repeats=1,
    mlp=Component("mlp", {"hidden": [4]}),
    convolutional=Component("linear"),
    grid=GRID[5::10],
    streams=2,
    fashion_sizes=(250, 10),
    cifar_sizes=(5, 2),
    seeds=SEEDS[:1],
    epochs=2,
    table_rows=100,
    table_hidden=(4, 4),
    folds=2,
)


def figures(repeats: int, root: Path | None) -> Iterator[Figure]:
    print(torch.cuda.get_device_name())
    work = Work(root=root, repeats=repeats)
    yield from tables(work)
    yield from resnets(work)
    yield from fashion(work)


def fashion(work: Work, deadline: float = math.inf) -> Iterator[Figure]:
    """The whole study, with an evaluation in every epoch. What is left at the `deadline` is extrapolated."""
    data, grid = work.fashion(), [workloads.specification(work.mlp, each) for each in work.grid]
    trials, epochs = len(grid) * len(work.seeds), len(work.seeds) * work.epochs
    plain = _plain_epoch(grid[len(grid) // 10 :: len(grid) // 5], data, work.repeats) * trials * work.epochs
    start, done = time.perf_counter(), 0
    for _ in itertools.chain.from_iterable(_epochs(work, grid, seed, data) for seed in work.seeds):
        seconds, done = time.perf_counter() - start, done + 1
        if done % work.epochs == 0:
            print(f"{done // work.epochs} seeds after {seconds:.1f} s", flush=True)
        if time.monotonic() > deadline:
            break
    name = f"{trials} trials of {work.epochs} epochs, {work.mlp.name}"
    if done < epochs:
        name, seconds = f"{name}, extrapolated from {done / epochs:.0%}", seconds * epochs / done
    yield Figure(name, seconds, "five minutes", 300, at_most=1)
    yield Figure(name, seconds, "plain loop, extrapolated", plain)


def resnets(work: Work) -> Iterator[Figure]:
    """Also one training alone, because a kernel may stall beside other streams."""
    data = workloads.noise((3, 32, 32), *work.cifar_sizes, work.device)
    grid = [workloads.specification(work.convolutional, each) for each in GRID[1::6][: work.streams]]
    plain, name = _plain_epoch(grid[:1], data, work.repeats), f"{work.convolutional.name} model-epoch"
    yield Figure(f"{name}, 1 stream", _cohort_epoch(work, grid[:1], data), "plain loop", plain)
    yield Figure(f"{name}, {len(grid)} streams", _cohort_epoch(work, grid, data), "plain loop", plain, speedup=5)


def tables(work: Work) -> Iterator[Figure]:
    """The default models for a table, with exact thresholds. The baseline is one training of each method, alone."""
    for regression in (False, True):
        grid, folds = work.on_a_table(regression), work.table(regression)
        stacked = statistics.mean(_cohort_epoch(work, grid, fold) for fold in folds)
        alone = statistics.mean(_plain_path_epoch(each, folds[0]) for each in grid[len(grid) // 10 :: len(grid) // 5])
        name = f"{grid[0].model.name} model-epoch, {len(grid)} on each of a table's {len(folds)} folds"
        yield Figure(name, stacked, "plain path", alone)


def steps(work: Work) -> dict[str, Operations]:
    """The operations of a stack's step, for each kind of study."""
    images = work.fashion()
    kinds = {
        "the paper's MLPs": ([workloads.specification(work.mlp, each) for each in work.grid], images),
        "those with exact thresholds": ([workloads.specification(work.mlp, each) for each in work.exact_grid], images),
        "a fold of a table of classes": (work.on_a_table(False), work.table(False)[0]),
        "a fold of a table in regression": (work.on_a_table(True), work.table(True)[0]),
    }
    return {name: operations(work.trainings(grid, SEEDS[0], data)) for name, (grid, data) in kinds.items()}


def operations(members: Sequence[GradientLearner]) -> Operations:
    """Of the second step of their stack, which is what a graph holds. The first one also makes constants."""
    stack, sample = BatchedStack(members), members[0].source.samples(1)[0]
    stack.step(sample)
    with Operations() as counted:
        stack.step(sample)
    return counted


def profile(work: Work, folder: Path) -> None:
    """Writes where an epoch's time goes, for the stack and for one ResNet."""
    data, grid = work.fashion(), [workloads.specification(work.mlp, each) for each in work.grid]
    with (folder / "profile.txt").open("w", encoding="utf-8", buffering=1) as file:
        for title, its_grid, its_data in (
            (f"{len(grid)} stacked MLPs", grid, data),
            (work.convolutional.name, [workloads.specification(work.convolutional)], _few_images(work)),
        ):
            epoch = _warm_epoch(work, its_grid, its_data)
            with profiler() as recorded:
                seconds = _seconds(epoch, work.device)
            order = "self_device_time_total" if work.device.type == "cuda" else "self_cpu_time_total"
            table = recorded.key_averages().table(sort_by=order, row_limit=40, max_name_column_width=100)
            print(f"One epoch and evaluation of {title}, {seconds:.3f} s under the profiler\n{table}", file=file)
            if its_grid is grid:
                recorded.export_chrome_trace(str(folder / "trace.json.gz"))


def _few_images(work: Work) -> Resident:
    """A whole epoch's events would take the profiler minutes."""
    return workloads.noise((3, 32, 32), *(min(size, 2500) for size in work.cifar_sizes), work.device)


def _epochs(work: Work, grid: Sequence[Specification], seed: int, data: Resident) -> Iterator[None]:
    """As a worker trains one seed. Each evaluation waits for the device."""
    trainings = work.trainings(grid, seed, data)
    cohort = Cohort(trainings)
    cohort.evaluate(trainings)
    for epoch in range(1, work.epochs + 1):
        cohort.train_epoch()
        cohort.evaluate(trainings)
        if epoch == 1:
            print(f"{grid[0].model.name}: paths {sorted({each.paths for each in trainings})}", flush=True)
        yield


def _warm_epoch(work: Work, grid: Sequence[Specification], data: Resident) -> Callable[[], None]:
    """Trains one epoch, and returns a function that trains the next."""
    epoch = partial(next, _epochs(replace(work, epochs=work.repeats + 2), grid, SEEDS[0], data))
    epoch()
    return epoch


def _cohort_epoch(work: Work, grid: Sequence[Specification], data: Resident) -> float:
    """Seconds for each model and epoch."""
    epoch = _warm_epoch(work, grid, data)
    return sum(_seconds(epoch, data.device) for _ in range(work.repeats)) / (work.repeats * len(grid))


def _plain_epoch(grid: Sequence[Specification], data: Resident, repeats: int) -> float:
    """Seconds for each model and epoch."""
    loops = [PlainLoop(each, SEEDS[0], data) for each in grid]

    def epoch() -> None:
        for loop in loops:
            loop.train_epoch()
            loop.evaluate()

    epoch()
    return sum(_seconds(epoch, data.device) for _ in range(repeats)) / (repeats * len(grid))


def _plain_path_epoch(specification: Specification, data: Resident) -> float:
    """Seconds for an epoch without a stack or a graph."""
    training = GradientLearner(specification, SEEDS[0], data, Goal(epochs=2), ())

    def epoch() -> None:
        training.train_epoch()
        training.evaluate()

    epoch()
    return _seconds(epoch, data.device)


def _seconds(function: Callable[[], None], device: torch.device) -> float:
    start = time.perf_counter()
    function()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start
