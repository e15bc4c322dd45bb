"""The CPU's figures. Each is CPU time on one thread, and the sides of a ratio take turns."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.engine import workloads
from benchmarks.engine.figures import Figure
from benchmarks.engine.workloads import BATCH, MLP, RESNET, SEEDS, PlainLoop, specification
from study.core.plan import Goal
from study.core.specification import Component, Options
from study.core.splits import GROUPS, TEST
from study.learners import factory
from study.learners.algorithm import Algorithm, Batch
from study.learners.cohorts.cohort import Cohort
from study.learners.fast import paths, products
from study.learners.gradient import GradientLearner
from study.plugins import references

CPU = torch.device("cpu")
GOAL = Goal(epochs=250)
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
        if products.has_onednn():
            work["oneDNN"] = partial(products.onednn, a, b)
            work["oneDNN, packed"] = partial(products.relu_layer(b.T.contiguous(), torch.zeros(columns), rows), a)
        for name, seconds in best(work, 4).items():
            rates[name] = max(rates.get(name, 0), 2 * rows * inner * columns / seconds)
    return rates


def floor(flop: float, rates: list[dict[str, float]]) -> tuple[str, float]:
    """Its description, and the seconds that `flop` take at the best of all these rates."""
    fastest = {name: max(each[name] for each in rates) for name in rates[0]}
    listed = ", ".join(f"{rate / 1e9:.0f} ({name})" for name, rate in fastest.items())
    return f"floor of {flop / 1e9:.0f} GFLOP, at {listed} GFLOP/s", flop / max(fastest.values())


def mlp_flop(widths: Sequence[int], trained: int, evaluated: int) -> float:
    """An example that is trained on takes each layer's product three times, but the inputs need no gradient."""
    sizes = [inputs * outputs for inputs, outputs in itertools.pairwise(widths)]
    return 2 * (trained * (3 * sum(sizes) - sizes[0]) + evaluated * sum(sizes))


def mlp(repeats: int, root: Path | None) -> Iterator[Figure]:
    data = workloads.real("fashion_mnist", CPU, root)
    engine, plain = (
        GradientLearner(specification(MLP), SEEDS[0], data, GOAL),
        PlainLoop(specification(MLP), SEEDS[0], data),
    )
    rates: list[dict[str, float]] = []
    work = {"rates": lambda: rates.append(product_rates()), "engine": partial(epoch, engine)}
    alone = products_alone(1000, 48_000, 70_000, paths.ONEDNN in engine.paths)
    seconds = best(work | {"products": alone, "plain": partial(epoch, plain)}, repeats)
    name = "Fashion-MNIST model-epoch"
    target = 1.2 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 1.35
    yield Figure(name, seconds["engine"], *floor(mlp_flop((784, 1000, 10), 48_000, 70_000), rates), at_most=target)
    # The floor is the best few milliseconds. On a shared machine no rate that high lasts for a whole epoch.
    yield Figure(name, seconds["engine"], "its large products alone", seconds["products"])
    yield Figure(name, seconds["engine"], "plain loop", seconds["plain"])


def bf16(repeats: int, root: Path | None) -> Iterator[Figure]:
    data = workloads.real("fashion_mnist", CPU, root)
    pair = [GradientLearner(specification(MLP, precision=each), SEEDS[0], data, GOAL) for each in ("bf16", "float32")]
    flags = Path("/proc/cpuinfo").read_text().split() if Path("/proc/cpuinfo").exists() else []
    has_it = any(flag.endswith("bf16") for flag in flags)
    ours, theirs = steps_in_turns(*pair, count=40 * repeats)
    baseline = "float32" if has_it else "float32 (this processor has no bfloat16)"
    yield Figure("Fashion-MNIST step, bf16", ours, baseline, theirs, speedup=1.4 if has_it else None)


def objectives(repeats: int, root: Path | None) -> Iterator[Figure]:
    data = workloads.real("fashion_mnist", CPU, root)
    grouped = replace(data, splits={name: replace(s, extras={GROUPS: s.y % 4}) for name, s in data.splits.items()})
    group_dro = specification(MLP, Component("group_dro"), options=Options(extras=(GROUPS, "group_sizes")))
    cases = [*((specification(MLP, each), data, 1.05) for each in workloads.METHODS), (group_dro, grouped, 1.1)]
    for other, its_data, target in cases:
        pair = (
            GradientLearner(other, SEEDS[0], its_data, GOAL),
            GradientLearner(specification(MLP), SEEDS[0], data, GOAL),
        )
        ours, mean = steps_in_turns(*pair, count=40 * repeats)
        yield Figure(f"Fashion-MNIST step, {other.criterion.name}", ours, "mean", mean, at_most=target)


def digits(repeats: int, _root: Path | None) -> Iterator[Figure]:
    data = workloads.noise((64,), 1437, 360, CPU)  # the sizes of digits, which a bare image has no scikit-learn for
    small = [specification(Component("mlp", {"hidden": [128]}), criterion) for criterion in workloads.METHODS]
    sides = {
        "engine": [GradientLearner(each, SEEDS[0], data, GOAL) for each in small],
        "plain": [PlainLoop(each, SEEDS[0], data) for each in small],
    }
    seconds = best({name: lambda side=side: list(map(epoch, side)) for name, side in sides.items()}, 5 * repeats)
    yield Figure(
        "digits-sized model-epoch", seconds["engine"] / len(small), "plain loop", seconds["plain"] / len(small)
    )


def together(repeats: int, _root: Path | None) -> Iterator[Figure]:
    """What a GPU's stack would gain on a CPU, and how far its members then drift from themselves alone."""
    data, criteria = workloads.noise((64,), 1437, 360, CPU), workloads.GRID[::5]
    for width in (128, 32):
        small = [specification(Component("mlp", {"hidden": [width]}), criterion) for criterion in criteria]
        stacked, alone, direct = (
            [GradientLearner(each, SEEDS[0], data, GOAL, (paths.FOLDED, path)) for each in small]
            for path in (paths.BATCHED, paths.BATCHED, paths.DIRECT)
        )
        sides = {"stacked": [stacked], "alone": [[each] for each in alone], "direct": [[each] for each in direct]}
        cohorts = {name: [(Cohort(each), each) for each in side] for name, side in sides.items()}
        seconds = best({name: partial(_cohorts_epoch, side) for name, side in cohorts.items()}, 2 * repeats)
        weights = [
            torch.cat([w.flatten() for each in side for w in each.model.parameters()]) for side in (stacked, alone)
        ]
        baseline = f"one by one (a stack of one has weights up to {torch.dist(*weights, math.inf):.0e} away)"
        yield Figure(f"{len(small)} MLPs of {width} units, stacked", seconds["stacked"], baseline, seconds["direct"])


def resnet(repeats: int, _root: Path | None) -> Iterator[Figure]:
    data = workloads.noise((3, 32, 32), 1000, 2 * BATCH, CPU)
    engine = GradientLearner(specification(RESNET), SEEDS[0], data, GOAL)
    plain = PlainLoop(specification(RESNET), SEEDS[0], data)
    batch, sides = engine.source.samples(1)[0], {"engine": engine, "plain": plain}
    rates: list[dict[str, float]] = []
    work = {name: partial(side.step, batch) for name, side in sides.items()}
    seconds = best(work | {"rates": lambda: rates.append(product_rates())}, 1 + repeats)
    name = "ResNet-34 step, 200 of 32×32"
    # The products that remain under `small_maps`. `winograd` saves more, and pays for that in transforms.
    with FlopCounterMode(display=False) as counted:
        GradientLearner(specification(RESNET), SEEDS[0], data, GOAL, (paths.CHANNELS_LAST, paths.SMALL_MAPS)).step(
            batch
        )
    yield Figure(name, seconds["engine"], *floor(counted.get_total_flops(), rates), at_most=1.5)
    yield Figure(name, seconds["engine"], "stock model", seconds["plain"], speedup=2)
    x = data.splits[TEST].x
    seconds = best({"engine": partial(engine.outputs, x.split), "plain": partial(plain.outputs, x)}, repeats)
    yield Figure("ResNet-34 evaluation of 200", seconds["engine"] / 2, "stock model", seconds["plain"] / 2, speedup=2)


class Step(Algorithm):
    """The manual's example of an algorithm."""

    def update(self, batch: Batch) -> None:
        self.optimizer.zero_grad()
        self.criterion(self.loss(self.model(batch.inputs), batch.labels)).backward()
        self.optimizer.step()


def algorithm(repeats: int, _root: Path | None) -> Iterator[Figure]:
    """Without evaluation, in which the plain loop is slow."""
    own = {"algorithm": Component("Step"), "plugins": {"Step": references.bind(f"{__name__}:Step", Path.cwd())}}
    for name, shape, width in (("digits", (64,), 128), ("Fashion-MNIST", (1, 28, 28), 1000)):
        data, model = workloads.noise(shape, 10_000, 100, CPU), Component("mlp", {"hidden": [width]})
        ours = factory.build(specification(model, **own), SEEDS[0], data, GOAL)
        plain = PlainLoop(specification(model), SEEDS[0], data)
        seconds = best({"ours": ours.train_epoch, "plain": plain.train_epoch}, 5 * repeats)
        yield Figure(f"own algorithm, {name}-sized", seconds["ours"], "plain loop", seconds["plain"], at_most=1.1)


def steps_in_turns(ours: GradientLearner, other: GradientLearner, *, count: int) -> tuple[float, float]:
    """Pairs of steps on one batch, as the machine's drift over an epoch is larger than the difference sought."""
    batches = itertools.islice(itertools.cycle(other.source.samples(1)), count)
    times = [best({"ours": partial(ours.step, batch), "other": partial(other.step, batch)}, 1) for batch in batches]
    baseline = statistics.median(each["other"] for each in times)
    return baseline * statistics.median(each["ours"] / each["other"] for each in times), baseline


def products_alone(width: int, trained: int, evaluated: int, by_onednn: bool) -> Callable[[], None]:
    """A function that takes the first layer's products of an epoch on Fashion-MNIST, and does nothing else."""
    x, weight, hidden = torch.randn(1000, 784), torch.randn(width, 784), torch.randn(BATCH, width)
    product = products.onednn if by_onednn else torch.mm
    layer = products.relu_layer(weight, torch.zeros(width), 1000) if by_onednn else partial(torch.mm, mat2=weight.T)

    def work() -> None:
        for _ in range(trained // BATCH):
            product(x[:BATCH], weight.T)
            product(hidden.T, x[:BATCH])
        for _ in range(evaluated // 1000):
            layer(x)

    return work


def _cohorts_epoch(cohorts: list[tuple[Cohort, list[GradientLearner]]]) -> None:
    for cohort, members in cohorts:
        cohort.train_epoch()
        cohort.evaluate(members)


def epoch(side: GradientLearner | PlainLoop) -> None:
    side.train_epoch()
    side.evaluate()


PARTS = {"mlp": mlp, "bf16": bf16, "objectives": objectives, "digits": digits, "together": together, "resnet": resnet}
PARTS["algorithm"] = algorithm
