"""The CPU's figures. Each is CPU time on one thread, and the sides of a ratio take turns."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from benchmarks.engine import workloads
from benchmarks.engine.figures import Figure
from benchmarks.engine.workloads import BATCH, MLP, RESNET, SEEDS, PlainLoop, specification
from study.core.plan import Goal
from study.core.specification import Component
from study.core.splits import GROUPS, TEST
from study.engine.training import Training

CPU = torch.device("cpu")
GOAL = Goal(epochs=250)
# Forward and both backward products for 48,000 examples (the inputs need no gradient), and forward for 70,000.
EPOCH_FLOP = 2 * (48_000 * (2 * 784 * 1000 + 3 * 1000 * 10) + 70_000 * (784 * 1000 + 1000 * 10))
_SHAPES = [(200, 784, 1000), (1000, 784, 1000), (1000, 200, 784), (1536, 1536, 1536)]


def rounds(work: Mapping[str, Callable[[], object]], count: int) -> dict[str, list[float]]:
    """Whole rounds, so that a slow spell of the machine falls on every side alike."""
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(count):
        for name, function in work.items():
            start = time.process_time()
            function()
            seconds[name].append(time.process_time() - start)
    return seconds


def best(work: Mapping[str, Callable[[], object]], count: int) -> dict[str, float]:
    return {name: min(seconds) for name, seconds in rounds(work, count).items()}


def product_rates() -> dict[str, float]:
    """Each library's best float32 rate in FLOP/s, over the epoch's shapes and a large square."""
    rates: dict[str, float] = {}
    for rows, inner, columns in _SHAPES:
        a, b, out = torch.randn(rows, inner), torch.randn(inner, columns), torch.empty(rows, columns)
        work = {"default": partial(torch.mm, a, b, out=out)}
        if torch.backends.mkldnn.is_available():
            work["oneDNN"] = partial(torch.nn.functional.linear, a.to_mkldnn(), b.T.contiguous().to_mkldnn())
        for name, seconds in best(work, 4).items():
            rates[name] = max(rates.get(name, 0), 2 * rows * inner * columns / seconds)
    return rates


def mlp(repeats: int, root: Path | None) -> Iterator[Figure]:
    data = workloads.real("fashion_mnist", CPU, root)
    engine, plain = Training(specification(MLP), SEEDS[0], data, GOAL), PlainLoop(specification(MLP), SEEDS[0], data)
    rates: list[dict[str, float]] = []
    work = {"rates": lambda: rates.append(product_rates()), "engine": partial(_epoch, engine)}
    seconds = best(work | {"products": _products_alone, "plain": partial(_epoch, plain)}, repeats)
    fastest = {name: max(each[name] for each in rates) for name in rates[0]}
    floor = "floor at " + ", ".join(f"{rate / 1e9:.0f} GFLOP/s ({name})" for name, rate in fastest.items())
    name = "Fashion-MNIST model-epoch"
    yield Figure(name, seconds["engine"], floor, EPOCH_FLOP / max(fastest.values()), at_most=1.3)
    # The floor is the best few milliseconds. On a shared machine no rate that high lasts for a whole epoch.
    yield Figure(name, seconds["engine"], "its large products alone", seconds["products"])
    yield Figure(name, seconds["engine"], "plain loop", seconds["plain"])


def objectives(repeats: int, root: Path | None) -> Iterator[Figure]:
    """Pairs of steps on one batch, as the machine's drift over an epoch is larger than the difference sought."""
    data = workloads.real("fashion_mnist", CPU, root)
    grouped = replace(data, splits={name: replace(s, extras={GROUPS: s.y % 4}) for name, s in data.splits.items()})
    group_dro = specification(MLP, Component("group_dro"), options={"extras": [GROUPS, "group_sizes"]})
    cases = [*((specification(MLP, each), data, 1.05) for each in workloads.GRID[5::10]), (group_dro, grouped, 1.1)]
    for other, its_data, target in cases:
        criterion = other.criterion
        pair = {"mean": Training(specification(MLP), SEEDS[0], data, GOAL)}
        pair[criterion.name] = Training(other, SEEDS[0], its_data, GOAL)
        batches = pair["mean"].source.samples(1)[: 40 * repeats]
        times = [rounds({name: partial(each.step, batch) for name, each in pair.items()}, 1) for batch in batches]
        mean = statistics.median(each["mean"][0] for each in times)
        ratio = statistics.median(each[criterion.name][0] / each["mean"][0] for each in times)
        yield Figure(f"Fashion-MNIST step, {criterion.name}", mean * ratio, "mean", mean, at_most=target)


def digits(repeats: int, _root: Path | None) -> Iterator[Figure]:
    data = workloads.noise((64,), 1437, 360, CPU)  # the sizes of digits, which a bare image has no scikit-learn for
    small = [specification(Component("mlp", {"hidden": [128]}), criterion) for criterion in workloads.GRID[5::10]]
    sides = {
        "engine": [Training(each, SEEDS[0], data, GOAL) for each in small],
        "plain": [PlainLoop(each, SEEDS[0], data) for each in small],
    }
    seconds = best({name: lambda side=side: list(map(_epoch, side)) for name, side in sides.items()}, 5 * repeats)
    yield Figure(
        "digits-sized model-epoch", seconds["engine"] / len(small), "plain loop", seconds["plain"] / len(small)
    )


def resnet(repeats: int, _root: Path | None) -> Iterator[Figure]:
    data = workloads.noise((3, 32, 32), 1000, 2 * BATCH, CPU)
    engine = Training(specification(RESNET), SEEDS[0], data, GOAL)
    plain = PlainLoop(specification(RESNET), SEEDS[0], data)
    batch, sides = engine.source.samples(1)[0], {"engine": engine, "plain": plain}
    seconds = best({name: partial(side.step, batch) for name, side in sides.items()}, repeats)
    yield Figure("ResNet-34 step, 200 of 32×32", seconds["engine"], "stock model", seconds["plain"], speedup=3)
    x = data.splits[TEST].x
    seconds = best({"engine": partial(engine.outputs, x.split), "plain": partial(plain.outputs, x)}, repeats)
    yield Figure("ResNet-34 evaluation of 200", seconds["engine"] / 2, "stock model", seconds["plain"] / 2, speedup=2)


def _products_alone() -> None:
    x, weight, hidden = torch.randn(1000, 784), torch.randn(1000, 784), torch.empty(1000, 1000)
    gradient = torch.empty_like(weight)
    for _ in range(48_000 // BATCH):
        torch.mm(x[:BATCH], weight.T, out=hidden[:BATCH])
        torch.mm(hidden[:BATCH].T, x[:BATCH], out=gradient)
    for _ in range(70):
        torch.mm(x, weight.T, out=hidden)


def _epoch(side: Training | PlainLoop) -> None:
    side.train_epoch()
    side.evaluate()


PARTS = {"mlp": mlp, "objectives": objectives, "digits": digits, "resnet": resnet}
