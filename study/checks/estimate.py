"""The time, memory and disk that a study's missing trials will take, from a few steps of each kind of training."""

import functools
import itertools
import math
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import psutil
import torch

from study.checks import dry_run
from study.core.plan import Goal, Plan, Trial
from study.core.specification import Component, digest
from study.data.examples import bytes_of
from study.data.resident import Resident
from study.execution.packs import Prepared
from study.host import allocation
from study.learners import footprint, machine
from study.learners.gradient import GradientLearner
from study.measuring.outputs import LIMIT_BYTES

_SECONDS_MEASURED = 0.3  # for each figure, or one call where that is longer
_SECONDS_PER_TRAINING = 0.02  # to build its model, and to store its record and weights
_SECONDS_PER_RUN, _SECONDS_PER_VALUE = 0.003, 1 / 40_000  # of one core, for MLflow's writer
_RAY_BYTES = 500_000_000
_BYTES_PER_VALUE = 235 + 20  # of one metric in one epoch: in MLflow's SQLite, and in the store
_BYTES_PER_EXAMPLE = 13  # of a validation or test split, beside its outputs
# The start of Ray, its workers and MLflow is mostly imports. Fitted with `python -m benchmarks.studies estimate`.
_IMPORTS_PER_START = 4
_SIDE, _PRODUCTS = 512, 30


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What the missing trials will take on this machine.

    Attributes:
        seconds: Wall time.
        memory_bytes: The machine's memory at its peak.
        disk_bytes: What will be added to the study's folder.
        assumptions: What these figures assume, in words.
    """

    seconds: float
    memory_bytes: int
    disk_bytes: int
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class _Measured:
    seconds: float
    needs: footprint.Footprint
    kept_bytes: int


def estimate(prepared: Prepared, missing_trial_ids: Collection[str], planning_seconds: float = 0) -> Estimate:
    plan, missing = prepared.plan, set(missing_trial_ids)
    trials = [trial for trial in plan.trials if trial.id in missing] + _stand_ins(plan)
    if not trials:
        return Estimate(seconds=0.0, memory_bytes=0, disk_bytes=0, assumptions=("nothing is missing",))
    device = torch.device("cpu") if plan.resources.gpu == 0 else machine.best_device()
    kinds: dict[str, dict[str, Trial]] = defaultdict(dict)
    for trial in trials:
        kinds[_kind(trial)][trial.training] = trial
    measured = [(_measure(prepared, next(iter(alike.values())), device), len(alike)) for alike in kinds.values()]
    slots = min(_slots(plan, device), sum(count for _, count in measured))
    work = sum((each.seconds + _SECONDS_PER_TRAINING) * count for each, count in measured)
    data = bytes_of(prepared.examples.values())
    process = max(0, psutil.Process().memory_info().rss - data)  # a worker imports what this process has
    step = max(each.needs.step for each, _ in measured) if device.type == "cpu" else 0
    stored = sum(count * each.kept_bytes for each, count in measured)
    values = len(trials) * _evaluations(plan.goal) * len(plan.goal.columns)
    tracking = len(trials) * _SECONDS_PER_RUN + values * _SECONDS_PER_VALUE
    if device.type == "cpu":  # the writer has no core of its own
        work = (work + tracking) * _crowding(slots * plan.resources.threads)
    busy = max(work / slots, tracking, *(each.seconds for each, _ in measured))
    return Estimate(
        seconds=planning_seconds + _start_seconds() + busy,
        memory_bytes=_RAY_BYTES + process + 2 * data + slots * (process + step),
        disk_bytes=stored + values * _BYTES_PER_VALUE,
        assumptions=_assumptions(plan, device, slots),
    )


def _stand_ins(plan: Plan) -> list[Trial]:
    """For the trials that a search has yet to propose: those that their method has so far, in turn."""
    found: list[Trial] = []
    for labels, count in plan.unplanned.items():
        known = itertools.cycle(trial for trial in plan.trials if (trial.setting.task, trial.setting.method) == labels)
        found += [replace(next(known), training=f"{labels}{number}") for number in range(count)]
    return found


def _kind(trial: Trial) -> str:
    """Trainings that differ only in the criterion and the optimizer's numbers take about as long as each other."""
    specification = trial.specification
    optimizer = specification.optimizer
    outline = Component(optimizer.name, {key: bool(optimizer.parameters.get(key)) for key in ("noise", "weight_decay")})
    return digest(replace(specification, criterion=Component(""), optimizer=outline).to_json())


def _measure(prepared: Prepared, trial: Trial, device: torch.device) -> _Measured:
    specification, goal = trial.specification, prepared.plan.goal_of(trial)
    data = Resident.of(prepared.examples[specification.data.key], device)
    with dry_run.configured(specification, trial.seed, data, goal, device, prepared.plan.resources.threads) as dry:
        training = dry.learner()
        samples = training.source.samples(1)
        once = time.perf_counter()
        training.fit()
        once = time.perf_counter() - once
        if type(training) is GradientLearner:
            needs, step = footprint.measure(training), functools.partial(training.step, samples[0])
            epoch = _seconds(step, device) * sum(map(len, samples)) / len(samples[0])
        else:
            epoch, state = (
                _seconds(training.train_epoch, device),
                sum(each.nbytes for each in training.state().values()),
            )
            needs = footprint.Footprint(state=state, gradients=state, activations=0)
        passes = training.source.passes()
        chunk, rows = next(iter(passes[0].chunks(training.chunk_rows))), sum(len(each.labels) for each in passes)
        chunks = rows / len(training.outputs(lambda _: [chunk])[0])
        forward = _seconds(lambda: training.outputs(lambda _: [chunk]), device) * chunks
        if data.is_streamed:
            workers = prepared.plan.resources.loader_workers
            reading = _seconds(lambda: training.source.fetch(samples[0].clone()), device) * len(samples)
            epoch = max(epoch, reading / workers) if workers else epoch + reading
            reading = _seconds(lambda: next(iter(passes[0].chunks(training.chunk_rows))), device) * chunks
            forward = max(forward, reading / workers) if workers else forward + reading
        elif forward < _SECONDS_MEASURED:  # the metrics then take as long as the model
            forward = _seconds(training.evaluate, device)
        forward /= _evaluations(goal) if training.is_fitted_once else 1
    held_out = rows - training.source.training_size
    outputs = 4 * held_out * data.outputs
    outputs = held_out * _BYTES_PER_EXAMPLE + (outputs if outputs <= LIMIT_BYTES else 0)
    selected = (
        0 if goal.rule.epoch == "last" else needs.gradients + outputs
    )  # the weights are as large as their gradients
    return _Measured(once + goal.epochs * epoch + _evaluations(goal) * forward, needs, needs.state + outputs + selected)


def _seconds(function: Callable[[], object], device: torch.device) -> float:
    """The time of one call, after a first call to warm up."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < _SECONDS_MEASURED:
        start = time.perf_counter()
        function()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return sum(times[1:]) / (len(times) - 1)


def _evaluations(goal: Goal) -> int:
    return 1 + math.ceil(goal.epochs / goal.every)


def _slots(plan: Plan, device: torch.device) -> int:
    """Packs that share a core or a card do not add to its speed."""
    slots = allocation.cores() // max(1, int(plan.resources.cpu))
    if device.type == "cuda":
        slots = min(slots, torch.cuda.device_count() // max(1, int(plan.resources.gpu or 1)))
    return max(1, slots)


def _assumptions(plan: Plan, device: torch.device, slots: int) -> tuple[str, ...]:
    name = machine.processor() if device.type == "cpu" else torch.cuda.get_device_name(device)
    found = [
        f"this machine alone, under its present load: {slots} at a time on {name}",
        "every missing training starts at epoch 0, and none diverges",
        "MLflow is the study's own SQLite database",
    ]
    if device.type == "cuda":
        found.append("the time is an upper bound, measured without stacks and graphs; the memory is the host's")
    if any(trial.parent for trial in plan.trials):
        found.append("the epochs under after are not counted")
    if plan.search and plan.search.rungs:
        found.append("halving stops no trial, so the time is an upper bound")
    if any(plan.unplanned.values()):
        found.append("a search's later settings take as long as its earlier ones")
    if plan.keep != "all":
        found.append("the disk is at its peak, before weights are pruned")
    return tuple(found)


@functools.cache
def _start_seconds() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-P", "-c", "import os, torch; os._exit(0)"], capture_output=True, check=False)
    return _IMPORTS_PER_START * (time.perf_counter() - began)


def _crowding(cores: int) -> float:
    """How many times as long arithmetic takes with this many cores busy. Two logical cores often share one."""
    with machine.configured(torch.device("cpu"), 1, "float32"), ThreadPoolExecutor(cores) as pool:

        def seconds(count: int) -> float:
            began = time.perf_counter()
            list(pool.map(_multiply, range(count)))
            return time.perf_counter() - began

        alone, together = zip(*((seconds(1), seconds(cores)) for _ in range(3)), strict=True)
    return max(1.0, min(together) / min(alone))


def _multiply(_: int) -> None:
    torch.set_num_threads(1)  # which holds for the calling thread
    square, out = torch.ones(_SIDE, _SIDE), torch.empty(_SIDE, _SIDE)
    for _ in range(_PRODUCTS):
        torch.mm(square, square, out=out)
