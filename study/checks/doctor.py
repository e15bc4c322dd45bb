"""Examines this machine: what it trains on, whether each fast path agrees with the plain one, and how fast it is."""

import contextlib
import itertools
import math
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from study.checks import dry_run
from study.core.plan import Goal
from study.core.specification import Component, Data, Options, Specification
from study.core.splits import TEST
from study.data.noise import noise
from study.host import allocation
from study.learners import machine
from study.learners.cohorts.checks import PathRejected
from study.learners.cohorts.cohort import Cohort, cohort_key
from study.learners.fast import paths
from study.learners.gradient import GradientLearner
from study.redaction import one_line

OK, WRONG, NO_TIME = "ok", "WRONG", "not checked: out of time"
# Relative errors. Rounding flips a few of ReLU's gates, which gives a part of these. A wrong formula gives about 1.
_TOLERANCES = {"float32": 0.05, "bf16": 0.25}
_SECONDS_TIMED = 0.3
_MOST_TIMED = 50  # the paper's grid
_LIBRARIES = ("numpy", "torchvision", "triton", "pandas", "pyarrow", "ray", "mlflow")
_METHODS = [
    Component("cvar", {"beta": 0.5}),
    Component("dro", {"radius": 0.5}),
    Component("flooding", {"theta": 0.1}),
    Component("softad", {"theta": 0.1}),
    Component("tilted", {"gamma": 1.0}),
]


@dataclass(frozen=True)
class Work:
    """A kind of training. It is checked under the first `methods` of the paper's five."""

    name: str
    model: Component
    shape: tuple[int, ...]
    batch_size: int
    precision: str = "tf32"
    methods: int = 1

    def specifications(self, count: int) -> list[Specification]:
        shared: dict[str, Any] = {"model": self.model, "batch_size": self.batch_size, "precision": self.precision}
        shared["data"] = Data(name="noise", fingerprint="", input_shape=list(self.shape), outputs=10)
        shared["optimizer"] = Component("sgd", {"lr": 0.001, "momentum": 0.9})
        criteria = itertools.islice(itertools.cycle(_METHODS), count)
        return [Specification(criterion=each, options=Options(normalize=True), **shared) for each in criteria]


_MLP = Work("mlp 784-1000-10", Component("mlp", {"hidden": [1000]}), (1, 28, 28), 200, methods=5)
WORK = (
    _MLP,
    Work("resnet18 32×32", Component("resnet18"), (3, 32, 32), 32),
    replace(_MLP, name="mlp 784-1000-10 bf16", precision="bf16", methods=2),
)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """`checks` and `rates` are the rows of two tables."""

    facts: dict[str, Any]
    checks: list[dict[str, Any]] = field(default_factory=list)
    rates: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def facts() -> dict[str, Any]:
    """Those that need no device."""
    found = machine.environment(torch.device("cpu"), 1)
    del found["device"], found["threads"]
    found |= {"system": platform.platform(), "cores": allocation.cores(), "memory_gb": round(allocation.memory() / 1e9)}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found | ({"skipped_paths": " ".join(paths.skipped())} if paths.skipped() else {})


def examine(seconds: float, gpu: bool | None = None) -> Findings:
    """Begins nothing after `seconds`, but always one check. A `gpu` of None means a GPU if the machine has one."""
    deadline = time.monotonic() + seconds
    names, fault = ([], None) if gpu is False else machine.usable_gpus()
    if gpu or names:
        fault = next(filter(None, map(machine.gpu_fault, range(max(1, len(names))))), fault)
    device = torch.device("cuda" if names and not machine.gpu_fault() else "cpu")
    found = Findings(facts=_of_device(device, names) | facts(), problems=[fault] if fault else [])

    def has_time() -> bool:
        return not found.checks or time.monotonic() < deadline

    for each in WORK:
        try:
            for row in _checks(each, device, has_time):
                found.checks.append(row)
                if row["status"] == WRONG:
                    cure = f"set {paths.SKIP_VARIABLE}={row['path']}, and report this output"
                    found.problems.append(f"the fast path '{row['path']}' is wrong for {each.name}: {cure}")
            if has_time():
                found.rates.append(_rates(each, device))
        except Exception as error:
            found.problems.append(f"{each.name} does not train: {type(error).__name__}: {one_line(error)}")
    return found


def _of_device(device: torch.device, names: Sequence[str]) -> dict[str, Any]:
    if device.type == "cpu":
        return {"device": "cpu"}
    card = torch.cuda.get_device_properties(device)
    return {
        "device": card.name,
        "gpus": len(names),
        "gpu_memory_gb": round(card.total_memory / 1e9),
        "capability": f"{card.major}.{card.minor}",
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version(),
    }


def _checks(work: Work, device: torch.device, has_time: Callable[[], bool]) -> Iterator[dict[str, Any]]:
    """Adds the paths one at a time, as a later one may work through an earlier one. A wrong one is left out again."""
    chosen = paths.choose(work.specifications(1)[0], device)
    if work.precision == "tf32":  # its rounding would hide a small fault
        work = replace(work, precision="float32")
    tolerance, plain = _TOLERANCES[work.precision], None
    good: list[str] = []
    for path in chosen:
        status, error = NO_TIME, math.nan
        if has_time():
            plain = plain or _one_step(work, device, [])
            with contextlib.suppress(PathRejected):
                pairs = zip(_one_step(work, device, [*good, path]), plain, strict=True)
                error = float(torch.stack([(fast - stock).norm() / stock.norm() for fast, stock in pairs]).max())
            status = OK if error <= tolerance else WRONG
        good += [path] if status == OK else []
        yield {"work": work.name, "path": path, "status": status, "error": error, "allowed": tolerance}


def _one_step(work: Work, device: torch.device, chosen: Sequence[str]) -> list[Tensor]:
    """For each method, the change of the weights in one step, and the test losses after it."""
    with _cohort(work, device, chosen, work.methods, steps=1) as (cohort, trainings):
        before = [_weights(training) for training in trainings]
        cohort.train_epoch()
        cohort.evaluate(trainings)
    if any(training.paths != tuple(chosen) for training in trainings):
        raise PathRejected("a warning has said why")
    changes = [_weights(training) - start for training, start in zip(trainings, before, strict=True)]
    return changes + [training.results()[TEST]["losses"] for training in trainings]


def _rates(work: Work, device: torch.device) -> dict[str, Any]:
    """Examples a second in training steps, on one core or on one card with a full cohort."""
    specification = work.specifications(1)[0]
    key, rates = cohort_key(specification, 0, device), []
    count, steps = min(key.most, _MOST_TIMED) if key else 1, 1 if device.type == "cpu" else 50
    for chosen, members in ((paths.choose(specification, device), count), ((), 1)):
        with _cohort(work, device, chosen, members, steps) as (cohort, trainings):
            times: list[float] = []
            while len(times) < 2 or sum(times[1:]) < _SECONDS_TIMED:  # the first epoch warms up
                start = time.perf_counter()
                cohort.train_epoch()
                trainings[0].objectives.item()  # waits for the device
                times.append(time.perf_counter() - start)
        rates.append(round(members * steps * work.batch_size / min(times[1:])))
    speed = {"examples_per_second": rates[0], "plain_path": rates[1], "speedup": rates[0] / max(1, rates[1])}
    return {"work": work.name, "batch_size": work.batch_size, "together": count} | speed


@contextlib.contextmanager
def _cohort(
    work: Work, device: torch.device, chosen: Sequence[str], members: int, steps: int
) -> Iterator[tuple[Cohort, list[GradientLearner]]]:
    data = noise(work.shape, steps * work.batch_size * 5 // 4, 8, device)  # a fifth is for validation
    first, *_ = specifications = work.specifications(members)
    with dry_run.configured(first, 0, data, Goal(epochs=1), device) as dry:
        trainings = [replace(dry, specification=each).default_learner(chosen) for each in specifications]
        yield Cohort(trainings), trainings


def _weights(training: GradientLearner) -> Tensor:
    return torch.cat([weight.detach().flatten() for weight in training.model.parameters()])
