"""Whole trainings of the preset `fashion-small`, while two processes keep two cores busy with them."""

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Barrier
from typing import NamedTuple

from benchmarks.engine import cpu, workloads
from benchmarks.engine.cpu import CPU
from benchmarks.engine.figures import Figure
from benchmarks.engine.workloads import SEEDS
from study.core.plan import Goal
from study.core.specification import Component, Specification
from study.execution import epochs
from study.learners import factory, machine
from study.learners.fast import paths

CORES, EPOCHS, WIDTH = 2, 100, 200
TRAINED, EVALUATED = 2400, 13_000  # examples in an epoch. Epoch 0 is evaluated too
FLOP = cpu.mlp_flop((784, WIDTH, 10), EPOCHS * TRAINED, (EPOCHS + 1) * EVALUATED)
_MOST_WAITED = 300  # seconds, for the other process


class Round(NamedTuple):
    training: float
    products: float
    rates: dict[str, float]


def specification(criterion: Component) -> Specification:
    whole = workloads.specification(Component("mlp", {"hidden": [WIDTH]}), criterion)
    return replace(whole, data=replace(whole.data, treatment={"subset": 3000}))


def figures(repeats: int, root: Path | None) -> Iterator[Figure]:
    """The median training. Each process takes the five methods in turn, and the floor has the best rate of all."""
    workloads.real("fashion_mnist", CPU, root)  # any download or error comes here, and once
    rates, context = [cpu.product_rates()], multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(CORES, context) as pool:
        on_a_core = partial(_rounds, repeats, root, manager.Barrier(CORES, timeout=_MOST_WAITED))
        found = [each for rounds in pool.map(on_a_core, range(CORES)) for each in rounds]
    name, seconds = "fashion-small training, two at once", statistics.median(each.training for each in found)
    yield Figure(name, seconds, *cpu.floor(FLOP, rates + [each.rates for each in found]), at_most=1.5)
    yield Figure(name, seconds, "its large products alone", statistics.median(each.products for each in found))


def _rounds(repeats: int, root: Path | None, barrier: Barrier, core: int) -> list[Round]:
    machine.keep_freed_memory()
    data, goal, methods, found = workloads.real("fashion_mnist", CPU, root), Goal(epochs=EPOCHS), workloads.METHODS, []
    with machine.configured(CPU, 1, "tf32"):
        for turn in range(core, CORES * repeats, CORES):
            barrier.wait()
            start = time.process_time()
            learner = factory.build(specification(methods[turn % len(methods)]), SEEDS[0], data, goal)
            epochs.train([curve := epochs.Curve(learner=learner, last=EPOCHS, evaluates=goal.evaluates)])
            seconds = time.process_time() - start
            assert curve.status == "complete", "a training that ends early cannot be timed"
            alone = cpu.products_alone(WIDTH, TRAINED, EVALUATED, paths.ONEDNN in learner.paths)
            epoch = statistics.mean(cpu.rounds({"products": alone}, 10)["products"])
            found.append(Round(seconds, EPOCHS * epoch, cpu.product_rates()))
    return found
