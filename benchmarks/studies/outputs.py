"""What the stored outputs cost: keeping them while a study trains, and testing on them in a report."""

import functools
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import search_spaces
from benchmarks.studies import synthetic
from study.core import history
from study.core.metrics import REGISTRY, of_risk
from study.core.plan import Goal, Plan, Setting, Trial
from study.core.records import Record
from study.core.specification import Component, Data, Risk, Specification, digest
from study.data.batches import Pass
from study.execution import epochs, keeping
from study.learners import machine
from study.measuring import outputs, scorer
from study.measuring.scorer import ByExample
from study.store.store import Store
from tests.in_process import train

_METRICS = ("auc", "f1", "balanced_acc", "calibration_error", "worst_group_acc")  # and the loss, accuracy and a CVaR


def keeping_outputs(folder: Path) -> None:
    """The share of a worker's time that goes into it, for ten trials of each preset. The start-up is left out."""
    print(machine.processor())
    some = {"seeds": 2, "methods": {"softad": {"theta": [0.01, 0.05, 0.1, 0.2, 0.5]}}}
    for preset, epoch in ((preset, epoch) for preset in ("demo", "fashion-small") for epoch in ("last", "best")):
        file = search_spaces.load(preset, some | {"select.epoch": epoch}).document.data
        spent = {"keeping": 0.0, "all": 0.0}
        with (
            patch.object(keeping, "held_out", _counted(keeping.held_out, spent, "keeping")),
            patch.object(outputs, "save", _counted(outputs.save, spent, "keeping")),
            patch.object(epochs, "train", _counted(epochs.train, spent, "all")),
        ):
            train(file, folder / f"{preset}-{epoch}")
        added = spent["keeping"] / (spent["all"] - spent["keeping"])
        print(f"{preset}, epoch: {epoch}: keeping the outputs adds {added:.2%} to {spent['all']:.1f} s (target: 5%)")


def report(folder: Path) -> None:
    """Of 5 methods, 10 seeds and 8 metrics, with four groups, in a fresh process."""
    print(machine.processor())
    seconds = []
    for rows in (100_000, 1_000_000):
        store = _store(folder / str(rows), rows)
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "study", "report", store.location], check=True, capture_output=True)
        seconds.append(time.perf_counter() - began)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        print(f"the report on {rows:,} test rows: {seconds[-1]:.1f} s, {peak:.2f} GB", flush=True)
    print(f"targets: 60 s and 2 GB for the first. The second takes {seconds[1] / seconds[0]:.1f} times as long (11)")


def _counted(function: Callable[..., Any], spent: dict[str, float], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def counted(*arguments: Any, **keys: Any) -> Any:
        began = time.perf_counter()
        try:
            return function(*arguments, **keys)
        finally:
            spent[name] += time.perf_counter() - began

    return counted


def _store(folder: Path, rows: int) -> Store:
    """With made-up outputs, and the metrics that they give."""
    tail = of_risk("cvar95", Risk(key="tail", criterion=Component("cvar", {"beta": 0.95})))
    data = Data(name="made-up", fingerprint="none", groups={"test": "four"}, variant="grouped")
    specification = Specification(data=data, **dict.fromkeys(("model", "optimizer", "criterion"), Component("mean")))
    settings = [
        Setting(task="task", method=name, values={}, edge=False, specification=specification)
        for name in ("mean", "a", "b", "c", "d")
    ]
    names = [(digest([setting.method, seed], 20), setting, seed) for setting in settings for seed in range(10)]
    trials = tuple(Trial(id=f"t{name[:15]}", training=name, seed=seed, setting=each) for name, each, seed in names)
    goal = Goal(epochs=1, requested=(*(REGISTRY[name] for name in _METRICS), tail))
    plan, store = Plan(name="large", goal=goal, trials=trials, groups={data.key: list("wxyz")}), Store(folder)
    store.save_plan(plan)

    goal, generator = plan.goal.on(data), torch.Generator().manual_seed(0)
    labels, groups = (torch.randint(count, (rows,), generator=generator) for count in (2, 4))
    shared = 2 * torch.eye(2)[labels] + torch.randn(rows, 2, generator=generator)
    passes = [Pass(lambda _: (), labels, {"groups": groups, "rows": torch.arange(rows)}, {"test": None})]
    by_example = ByExample(functools.partial(torch.nn.functional.cross_entropy, reduction="none"), 2)
    for trial in trials:
        results = by_example.results(passes, [shared + 0.3 * torch.randn(rows, 2, generator=generator)])
        scores = scorer.Scorer(goal.columns.values()).score(results) | scorer.group_scores(results, goal, 1)
        made_up = synthetic.record(trial.training, 1).history
        curves = dict.fromkeys(goal.columns, made_up["val_acc"]) | made_up
        curves |= {name: [value.item()] * 2 for name, value in scores.items()}
        attempt = "000001-00000000"
        saved = outputs.save(store, trial.training, attempt, 1, outputs.from_tensors(results), goal)
        stored = history.to_stored(curves, goal)
        fields = {"launch": "", "status": "complete", "started": 0, "updated": 0}
        store.save_record(trial.training, Record(attempt=attempt, history=stored, outputs=(saved,), **fields))
    return store
