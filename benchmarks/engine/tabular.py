"""What a study of a table trains by default: two hidden layers, Adam, standardised inputs and exact thresholds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.engine import cpu, workloads
from benchmarks.engine.cpu import CPU, GOAL
from benchmarks.engine.figures import Figure
from benchmarks.engine.workloads import MEAN, SEEDS, PlainLoop
from study.core.specification import Component, Options, Specification
from study.core.splits import TRAIN
from study.data.resident import Resident
from study.learners.gradient import GradientLearner

HIDDEN = [256, 256]
ADULT_COLUMNS = 107
EXACT = [
    Component("cvar", {"beta": 0.5, "threshold": "exact"}),
    Component("dro", {"radius": 0.5, "threshold": "exact"}),
]


def specification(criterion: Component = MEAN, regression: bool = False) -> Specification:
    model = Component("plain_mlp" if regression else "mlp", {"hidden": HIDDEN})
    return replace(
        workloads.specification(model, criterion),
        optimizer=Component("adam", {"lr": 0.001, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}),
        loss=Component("squared_error" if regression else "cross_entropy"),
        options=Options(normalize=True, normalize_labels=regression),
    )


def adult(repeats: int, root: Path | None) -> Iterator[Figure]:
    """The plain loop gets inputs that are standardised already."""
    data = workloads.real("adult", CPU, root)
    rates: list[dict[str, float]] = []
    cases = {"mean": [MEAN], "the five methods": [*EXACT, *workloads.METHODS[2:]]}
    for name, criteria in cases.items():
        work = {"rates": lambda: rates.append(cpu.product_rates())}
        for each in criteria:
            engine = GradientLearner(specification(each), SEEDS[0], data, GOAL)
            ready = {name: replace(split, x=engine.prepared(split.x)) for name, split in data.splits.items()}
            plain = PlainLoop(specification(each), SEEDS[0], replace(data, splits=ready))
            work |= {f"engine {each}": partial(cpu.epoch, engine), f"plain {each}": partial(cpu.epoch, plain)}
        seconds = cpu.best(work, repeats * (3 if name == "mean" else 1))
        ours, theirs = (sum(seconds[f"{side} {c}"] for c in criteria) / len(criteria) for side in ("engine", "plain"))
        yield Figure(f"Adult model-epoch, {name}", ours, "plain loop", theirs, speedup=1.5)
        sizes = engine.source.training_size, sum(map(len, data.splits.values()))
        flop = cpu.mlp_flop((data.splits[TRAIN].x.shape[1], *HIDDEN, data.outputs), *sizes)
        yield Figure(f"Adult model-epoch, {name}", ours, *cpu.floor(flop, rates))


def thresholds(repeats: int, _root: Path | None) -> Iterator[Figure]:
    """The smaller the model, the larger the criterion's share. The demo's model shows that, and has no target."""
    table = workloads.noise((ADULT_COLUMNS,), 10_000, 100, CPU)
    quantities = {name: replace(split, y=split.y[:, None].float()) for name, split in table.splits.items()}
    cases = {
        "Fashion-MNIST": (partial(workloads.specification, workloads.MLP), _images((1, 28, 28))),
        "table": (specification, table),
        "regression": (partial(specification, regression=True), replace(table, splits=quantities, outputs=1)),
        "digits": (partial(workloads.specification, Component("mlp", {"hidden": [128]})), _images((64,))),
    }
    for name, (specify, data) in cases.items():
        for criterion in EXACT:
            pair = (GradientLearner(specify(each), SEEDS[0], data, GOAL) for each in (criterion, MEAN))
            ours, mean = cpu.steps_in_turns(*pair, count=40 * repeats)
            target = None if name == "digits" else 1.1
            yield Figure(f"{name}-sized step, exact {criterion.name}", ours, "mean", mean, at_most=target)


def _images(shape: tuple[int, ...]) -> Resident:
    return workloads.noise(shape, 10_000, 100, CPU)
