"""The GPU's tests and then its benchmark, on an image that has torch and no Ray, MLflow or pydantic.

    python -m benchmarks.gpu_image FOLDER

It downloads nothing. Each step is a process of its own with a time limit, and writes to FOLDER as it goes, so that a
crash or a hang loses no other step. The exit status is 1 if a step fails or a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from benchmarks.engine import gpu
from benchmarks.engine.figures import Figure
from study.checks import doctor
from study.data.built_in import idx
from study.learners import machine

_TESTS = Path(__file__).resolve().parents[1] / "tests" / "learners"
_SUMMARY = "summary.txt"
_SPARE_SECONDS = 15  # between the last step's own end and its being killed


@dataclass(frozen=True)
class Run:
    folder: Path
    work: gpu.Work
    deadline: float  # by `time.monotonic`, which all of a machine's processes share

    @property
    def is_small(self) -> bool:
        return self.work.device.type == "cpu"

    def say(self, line: str, file: str = _SUMMARY) -> None:
        with (self.folder / file).open("a", encoding="utf-8") as stream:
            print(line, file=stream)

    def record(self, figures: Iterable[Figure]) -> bool:
        met = True
        for figure in figures:
            figure = replace(figure, at_most=None, speedup=None) if self.is_small else figure
            self.say(str(figure))
            self.say(json.dumps(asdict(figure) | {"met": figure.met}), "figures.jsonl")
            met &= figure.met
        return met


def tests(run: Run) -> bool:
    import pytest

    os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "REHEARSE_ON_CPU": "1" if run.is_small else ""}
    if not run.is_small and (fault := machine.gpu_fault()):
        run.say(fault)
        return False
    # The fixtures above this folder need Ray and MLflow.
    return pytest.main([str(_TESTS / "test_gpu.py"), f"--confcutdir={_TESTS}", "-v", "-p", "no:cacheprovider"]) == 0


def paths(run: Run) -> bool:
    found = doctor.examine(0, gpu=False) if run.is_small else doctor.examine(30, gpu=True)
    run.say(json.dumps(asdict(found), indent=1), "doctor.json")
    for line in ("{device}, torch {torch}, {processor}".format_map(found.facts), *found.problems):
        run.say(line)
    return not found.problems


def profile(run: Run) -> bool:
    steps, target = gpu.steps(run.work), f"target: at most {gpu.MOST_OPERATIONS}"
    for name, counted in steps.items():
        run.say(f"A step of a stack of {len(run.work.grid)}, {name}: {counted.total} operations ({target})")
        run.say(json.dumps({"work": name, "operations": counted.names}), "operations.jsonl")
    gpu.profile(run.work, run.folder)
    return all(counted.total <= gpu.MOST_OPERATIONS for counted in steps.values())


def tables(run: Run) -> bool:
    return run.record(gpu.tables(run.work))


def resnets(run: Run) -> bool:
    return run.record(gpu.resnets(run.work))


def fashion(run: Run) -> bool:
    return run.record(gpu.fashion(run.work, run.deadline - _SPARE_SECONDS))


# Each with the greatest share of the time that it may take. The last takes what the others leave.
STEPS = {tests: 0.3, paths: 0.12, profile: 0.12, tables: 0.12, resnets: 0.2, fashion: 1.0}


def _in_child(step: Callable[[Run], bool], run: Run) -> None:
    with (run.folder / ("tests.log" if step is tests else "benchmark.log")).open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
            stream.reconfigure(line_buffering=True)
    print(f"== {step.__name__}")
    if step in (tests, paths):  # they make their own settings
        sys.exit(0 if step(run) else 3)
    with machine.configured(run.work.device, 1, "tf32"):
        sys.exit(0 if step(run) else 3)


def run_steps(run: Run, steps: dict[Callable[[Run], bool], float]) -> bool:
    # A fork saves the imports, but CUDA does not survive one.
    context = multiprocessing.get_context("fork" if run.is_small else "spawn")
    total, shown, passed = run.deadline - time.monotonic(), 0, True
    for step, share in steps.items():
        start, child = time.monotonic(), context.Process(target=_in_child, args=(step, run))
        child.start()
        try:
            child.join(max(0, min(share * total, run.deadline - start)))
            ending = {None: "STOPPED at its time limit", 0: "passed", 3: "FAILED"}.get(child.exitcode, "CRASHED")
        finally:
            child.kill()
            child.join(5)
        run.say(f"{step.__name__}: {ending} after {time.monotonic() - start:.0f} s\n")
        passed &= ending == "passed"
        summary = (run.folder / _SUMMARY).read_text(encoding="utf-8")
        print(summary[shown:], end="", flush=True)
        shown = len(summary)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--minutes", type=float, default=9.5, help="for all steps together (default: %(default)s)")
    parser.add_argument("--data", type=Path, help="the folder of Fashion-MNIST, in place of random pixels")
    parser.add_argument("--small", action="store_true", help="rehearse on a CPU, with tiny models and no targets")
    parser.add_argument("--only", nargs="+", choices=[step.__name__ for step in STEPS], help="these steps alone")
    options = parser.parse_args()
    if not 0 < options.minutes < 1e4:
        parser.error("--minutes must be a positive number")
    if options.data is not None and not idx.present(options.data):  # the reader would download them
        parser.error(f"--data: {options.data} lacks Fashion-MNIST's four files, such as train-images-idx3-ubyte.gz")
    if not options.small and not torch.cuda.is_available():
        parser.error(f"{machine.gpu_fault()}, or rehearse on the CPU with --small")
    if (options.folder / _SUMMARY).exists():
        parser.error(f"{options.folder} has the results of an earlier run: give another folder")
    try:
        options.folder.mkdir(parents=True, exist_ok=True)
        (options.folder / _SUMMARY).touch()
    except OSError as error:
        parser.error(f"{options.folder} cannot be written ({error.strerror}): give another folder")
    work = replace(gpu.SMALL if options.small else gpu.Work(), root=options.data)
    steps = {step: 1.0 for step in STEPS if step.__name__ in options.only} if options.only else STEPS
    return int(not run_steps(Run(options.folder, work, time.monotonic() + 60 * options.minutes), steps))


if __name__ == "__main__":
    raise SystemExit(main())
