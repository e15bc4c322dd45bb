"""The time, memory and disk that a study's missing trials will take, from a few steps of each kind of training."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import psutil
import torch

from study.core.plan import Goal, Plan, Trial
from study.core.specification import Component, digest
from study.engine import evaluation, footprint, machine
from study.engine.data.resident import Resident
from study.engine.fast.paths import CHANNELS_LAST
from study.engine.training import Training
from study.planning.planner import Prepared

_SECONDS_MEASURED = 0.3  # for each figure, or one call where that is longer
_START_SECONDS = 20.0  # of Ray, its workers and MLflow
_SECONDS_A_RUN, _SECONDS_A_VALUE = 0.05, 1 / 3900  # of one core, for MLflow's writer
_RAY_BYTES = 500_000_000
_BYTES_A_VALUE = 235 + 20  # of one metric in one epoch: in MLflow's SQLite, and in the store
_BYTES_A_TEST_EXAMPLE = 24


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """`seconds` is wall time, `memory_bytes` the machine's memory at its peak, and `disk_bytes` what will be added."""

    seconds: float
    memory_bytes: int
    disk_bytes: int
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class _Measured:
    seconds: float
    needs: footprint.Footprint
    test_examples: int


def estimate(prepared: Prepared, missing_trial_ids: Collection[str]) -> Estimate:
    plan, missing = prepared.plan, set(missing_trial_ids)
    trials = [trial for trial in plan.trials if trial.id in missing]
    if not trials:
        return Estimate(seconds=0.0, memory_bytes=0, disk_bytes=0, assumptions=("nothing is missing",))
    device = torch.device("cpu") if plan.resources.gpu == 0 else machine.best_device()
    kinds: dict[str, dict[str, Trial]] = defaultdict(dict)
    for trial in trials:
        kinds[_kind(trial)][trial.training] = trial
    measured = [(_measure(prepared, next(iter(alike.values())), device), len(alike)) for alike in kinds.values()]
    slots = min(_slots(plan, device), sum(count for _, count in measured))
    work = sum(each.seconds * count for each, count in measured)
    data = sum(examples.nbytes for examples in prepared.examples.values())
    process = max(0, psutil.Process().memory_info().rss - data)  # a worker imports what this process has
    step = max(each.needs.step for each, _ in measured) if device.type == "cpu" else 0
    stored = sum(count * (each.needs.state + each.test_examples * _BYTES_A_TEST_EXAMPLE) for each, count in measured)
    values = len(trials) * _evaluations(plan.goal) * len(plan.goal.metrics)
    tracking = len(trials) * _SECONDS_A_RUN + values * _SECONDS_A_VALUE
    if device.type == "cpu":  # the writer has no core of its own
        work += tracking
    return Estimate(
        seconds=_START_SECONDS + max(work / slots, tracking, *(each.seconds for each, _ in measured)),
        memory_bytes=_RAY_BYTES + process + 2 * data + slots * (process + step),
        disk_bytes=stored + values * _BYTES_A_VALUE,
        assumptions=_assumptions(plan, device, slots),
    )


def _kind(trial: Trial) -> str:
    """Trainings that differ only in the criterion and the optimizer's numbers take about as long as each other."""
    specification = trial.setting.specification
    optimizer = specification.optimizer
    outline = Component(optimizer.name, {key: bool(optimizer.parameters.get(key)) for key in ("noise", "weight_decay")})
    return digest(replace(specification, criterion=Component(""), optimizer=outline).to_json())


def _measure(prepared: Prepared, trial: Trial, device: torch.device) -> _Measured:
    specification, goal = trial.setting.specification, prepared.plan.goal
    data = Resident.of(prepared.examples[specification.data.fingerprint], device)
    with machine.configured_for(specification, device, prepared.plan.resources.threads):
        training = Training(specification, trial.seed, data, goal)
        needs, batches = footprint.measure(training), training.batches(1)
        examples = sum(map(len, batches))
        epoch = _seconds(lambda: training.step(batches[0]), device) * examples / len(batches[0])
        split = data.split(specification.data, trial.seed)
        chunk = split.x[: evaluation.chunk_rows(split.x, CHANNELS_LAST in training.paths)]
        rows = len(split.x) + len(data.x_test)
        forward = _seconds(lambda: training.outputs(chunk), device) * rows / len(chunk)
        if forward < _SECONDS_MEASURED:  # the metrics then take as long as the model
            forward = _seconds(training.evaluate, device)
    return _Measured(goal.epochs * epoch + _evaluations(goal) * forward, needs, len(data.x_test))


def _seconds(function: Callable[[], object], device: torch.device) -> float:
    """Of one call, after another that pays for what is done only once."""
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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    slots = cores // plan.resources.threads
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
    if plan.keep != "all":
        found.append("the disk is at its peak, before weights are pruned")
    return tuple(found)
