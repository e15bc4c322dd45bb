"""Studies timed as a user would time them: a fresh process, from its launch to its table."""

import contextlib
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.studies import synthetic
from study.store.store import Store
from tests.compat.releases import LATEST, ROOT, checkout

_ONE = ["seeds=1", "epochs=1", "methods={mean: {}}"]
_TWENTY = [
    "seeds=2",
    "epochs=3",
    "methods={cvar: {beta: [0.1, 0.5]}, dro: {radius: [0.1, 0.5]}, flooding: {theta: [0.01, 0.1]}, "
    "softad: {theta: [0.01, 0.1]}, tilted: {gamma: [0.2, 0.5]}}",
]


@dataclass(frozen=True)
class Timed:
    seconds: float
    driver_bytes: int
    points: int = 0  # of `norm`, in MLflow


def digits(folder: Path) -> None:
    _against_baseline("250 trials of 20 epochs on digits", folder, "demo", [])


def fashion(folder: Path) -> None:
    _against_baseline("20 trials of 3 epochs on Fashion-MNIST", folder, "fashion-mnist", _TWENTY)


def release(folder: Path) -> None:
    """Three launches, each in turns with the latest release, which is taken from git."""
    theirs = checkout(LATEST, folder / LATEST)

    def launch(tree: Path, name: str, changes: list[str]) -> float:
        arguments = ["-P", "-m", "study", "run", "demo", "--dir", str(folder / name), *(f"--set={c}" for c in changes)]
        return timed(
            arguments, environment=os.environ | {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": ""}
        ).seconds

    for number, tree in enumerate((ROOT, theirs)):  # so that bytecode and MLflow's empty database are cached
        launch(tree, f"first-{number}", _ONE)
    for what, name, changes, target in (
        ("one trial of one epoch", "one", _ONE, 1.05),
        ("the demo", "demo", [], 1.05),
        ("the demo again, with nothing missing", "demo", [], 1.05),
    ):
        seconds: dict[Path, list[float]] = {ROOT: [], theirs: []}
        for turn, tree in enumerate((ROOT, theirs, theirs, ROOT)):
            seconds[tree].append(launch(tree, f"{name}-{turn}", changes))
        now, before = (sum(each) / len(each) for each in seconds.values())
        verdict = f"{now / before:.2f} times as long (target: at most {target})"
        print(f"{what}: {now:.1f} s, release {LATEST} {before:.1f} s: {verdict}", flush=True)


def estimate(folder: Path) -> None:
    """`study plan --estimate`, beside the run that follows it."""
    for number, (what, preset, changes) in enumerate(
        [
            ("one trial of one epoch", "demo", _ONE),
            ("the demo", "demo", []),
            ("20 Fashion-MNIST trials", "fashion-mnist", _TWENTY),
        ]
    ):
        arguments = [preset, "--dir", str(folder / str(number)), *(f"--set={change}" for change in changes)]
        command = [sys.executable, "-m", "study", "plan", *arguments, "--estimate", "--format", "json"]
        said = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["estimate"]["seconds"]
        took = timed(["-m", "study", "run", *arguments]).seconds
        print(
            f"{what}: estimated {said:.1f} s, took {took:.1f} s: {said / took - 1:+.0%} (target: within 25%)",
            flush=True,
        )


def stages(folder: Path) -> None:
    """The search `fair-demo`, in turns with its own trials as one list."""
    seconds: dict[bool, list[float]] = {True: [], False: []}
    folders = [str(folder / str(turn)) for turn in range(4)]
    for own, in_stages in zip(folders, (True, False, False, True), strict=True):
        module = ["study"] if in_stages else ["benchmarks.studies.one_list", folders[0]]
        seconds[in_stages].append(timed(["-m", *module, "run", "fair-demo", "--dir", own]).seconds)
        if _trained(own) != _trained(folders[0]):
            raise RuntimeError("the two sides did not train the same")
    staged, listed = (sum(each) / len(each) for each in seconds.values())
    print(
        f"{len(_trained(folders[0]))} trainings in stages: {staged:.1f} s, as one list {listed:.1f} s: "
        f"{staged / listed:.2f} times as long (target: at most 1.25)"
    )


def _trained(folder: str) -> dict[str, list[Any]]:
    """Each training's curve of norms, once for every attempt."""
    store = Store.open(folder)
    return {each: [record.history["norm"] for record in store.records(each)] for each in store.trainings()}


def scaling(folder: Path) -> None:
    base = _study(folder, "demo", ["seeds=2"])
    print(f"100 trials of 20 epochs on digits: {base.seconds:.1f} s, driver {base.driver_bytes / 1e6:.0f} MB")
    for what, changes in (("trials", ["seeds=20"]), ("epochs", ["seeds=2", "epochs=200"])):
        more = _study(folder, "demo", changes)
        ratio, megabytes = more.seconds / base.seconds, more.driver_bytes / 1e6
        print(f"ten times the {what}: {more.seconds:.1f} s, {ratio:.1f} times as long, driver {megabytes:.0f} MB")


def select(folder: Path) -> None:
    plan, store = synthetic.plan(), Store(folder)
    store.create()
    store.save_plan(plan)
    for trial in plan.trials:
        store.save_record(trial.training, synthetic.record(trial.training, synthetic.EPOCHS))
    synthetic.require_complete(store)
    for epoch in ("last", "best"):
        seconds = timed(["-m", "study", "select", str(folder), "--epoch", epoch]).seconds
        print(f"study select --epoch {epoch} on 1,000 trials of 250 epochs: {seconds:.1f} s")


def _against_baseline(what: str, parent: Path, preset: str, changes: list[str]) -> None:
    """Ours is the mean of two runs before the baseline and two after it, since a shared host has slow spells."""
    _study(parent, preset, _ONE)  # so that bytecode and MLflow's empty database are cached
    runs = [_study(parent, preset, changes) for _ in range(2)]
    folder = Path(tempfile.mkdtemp(dir=parent))
    baseline = timed(["-m", "benchmarks.studies.baseline", str(folder), preset, *changes], folder)
    runs += [_study(parent, preset, changes) for _ in range(2)]
    ours, seconds = runs[0], statistics.mean(run.seconds for run in runs)
    print(f"{what}: {seconds:.1f} s, baseline {baseline.seconds:.1f} s: {baseline.seconds / seconds:.1f} times faster")
    print(f"  our runs: {', '.join(f'{run.seconds:.1f}' for run in runs)} s")
    print(f"  epochs in MLflow: {ours.points}, baseline {baseline.points}")


def _study(parent: Path, preset: str, changes: list[str]) -> Timed:
    folder = Path(tempfile.mkdtemp(dir=parent))
    return timed(
        ["-m", "study", "run", preset, "--dir", str(folder), *(f"--set={change}" for change in changes)], folder
    )


def timed(arguments: list[str], folder: Path | None = None, environment: dict[str, str] | None = None) -> Timed:
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([sys.executable, *arguments], stdout=output, stderr=subprocess.STDOUT, env=environment)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{arguments} failed:\n{output.read()[-3000:]}")
    if folder is None:
        return Timed(seconds, peak)
    with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as database:
        return Timed(seconds, peak, database.execute("SELECT count(*) FROM metrics WHERE key = 'norm'").fetchone()[0])
