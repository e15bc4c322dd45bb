"""Stores for the situations that a short real run does not reach, written record by record."""

import itertools
import re
import shutil
import subprocess
import zlib
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from study.api.evidence import KeptEvidence
from study.api.handle import Study
from study.api.lookup import StoreReader
from study.core.plan import Goal, Plan, Setting, Trial
from study.core.records import Record
from study.core.specification import Component, Data, Specification, digest
from study.core.splits import SPLITS
from study.reporting.report.results import Results
from study.store import migrations
from study.store.store import Store

FORMAT_1 = Path(__file__).parents[1] / "stores" / "format-1"
SPECIFICATION = Specification(
    data=Data(name="digits", fingerprint="0"),
    model=Component("mlp", {"hidden": [1000]}),
    optimizer=Component("sgd", {"lr": 0.1, "momentum": 0.9, "noise": 0.0}),
    criterion=Component("mean"),
)


def grid(method, criterion=None, task="digits", base=SPECIFICATION, **axes):
    """A method's settings. The axis `lr` is the optimizer's, and every other is the criterion's."""
    settings = []
    for point in itertools.product(*axes.values()):
        values = dict(zip(axes, point, strict=True))
        own = {name: value for name, value in values.items() if name != "lr"}
        optimizer = Component("sgd", base.optimizer.parameters | {"lr": values.get("lr", 0.1)})
        specification = replace(base, criterion=Component(criterion or method, own), optimizer=optimizer)
        ends = [(axis[0], axis[-1]) if len(axis) > 1 and type(axis[0]) is float else () for axis in axes.values()]
        edge = any(value in pair for value, pair in zip(point, ends, strict=True))
        named = {"optimizer.lr" if name == "lr" else name: value for name, value in values.items()}
        is_mean = migrations._MEAN_AT.get(criterion or method) == own
        labels = {"task": task, "method": method, "values": named, "edge": edge, "is_mean": is_mean}
        settings.append(Setting(**labels, specification=specification))
    return settings


def plan_of(settings, seeds=(1, 2, 3), goal=None, **others):
    trials = []
    for setting, seed in itertools.product(settings, seeds):
        training = digest([setting.task, setting.method, setting.values, seed])
        trials.append(Trial(id=f"t{training}", training=training, seed=seed, setting=setting))
    return Plan(**{"name": "made", "goal": goal or Goal(epochs=8), "trials": tuple(trials)} | others)


def write(folder, plan, status=lambda trial: "complete", regression=()):
    """The curves are noise round a decay. The tasks in `regression` have no accuracy."""
    store = Store(folder)
    store.create()
    store.save_plan(plan)
    for trial in plan.trials:
        if (state := status(trial)) != "pending":
            store.save_record(trial.training, _record(store, plan.goal, trial, state, trial.setting.task in regression))
    return folder


def _record(store, goal, trial, state, regression):
    random = np.random.default_rng(zlib.crc32(trial.training.encode()))
    level = np.random.default_rng(zlib.crc32(repr((trial.setting.method, trial.setting.values)).encode())).uniform(1, 2)
    epochs = [epoch for epoch in range(goal.epochs + 1 if state == "complete" else 1) if goal.evaluates(epoch)]
    decay = np.exp(-np.array(epochs) / 2)
    history = {"epoch": epochs, "time": [1] * len(epochs), "norm": (9 * level - 5 * decay + random.random()).tolist()}
    for split, floor in zip(SPLITS, (0.05, 0.3, 0.3), strict=True):
        loss = floor * level + 2 * decay + random.normal(0, 0.01, len(epochs))
        history[f"{split}_loss"] = loss.tolist()
        history[f"{split}_acc"] = [None] * len(epochs) if regression else (1 - loss / 3).tolist()
        history |= {f"{split}:{metric.key}": (3 * loss).tolist() for metric in goal.requested}
    if goal.gradient_norm:
        history["grad_norm"] = (level * decay).tolist()
    content = safetensors.numpy.save({"loss": random.exponential(0.3 * level, 200).astype("float32")})
    error = 'Traceback (most recent call last):\n  File "mine.py", line 3\n    1 / 0\nZeroDivisionError: <b>by zero'
    record = Record(
        attempt="000001-00000000",
        launch="0",
        status=state,
        started=1,
        updated=1,
        history=history,
        diverged_in=1 if state == "diverged" else None,
        error=error if state == "failed" else None,
    )
    saved = vars(store.save_tensors(trial.training, "0", goal.epochs, "test", content)) if state == "complete" else None
    return migrations.record(record.to_json() | {"examples": saved})


class Page(HTMLParser):
    """A report's page as a browser reads it: its `text`, its `tags`, and the addresses that it `links` and `loads`."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.loads, self.ids, self._pieces = set(), [], [], set(), []
        self.sheets = []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attrs):
        found = dict(attrs)
        self.tags.add(tag)
        self.ids.add(found.get("id"))
        (self.sheets if tag == "link" else self.links).extend([found["href"]] if "href" in found else [])
        self.loads += [found["src"]] if "src" in found else []

    def handle_data(self, data):
        self._pieces.append(data)


def results_of(folder, retrain=False):
    """A report's numbers without its figures, which take most of its time."""
    source = StoreReader(Store.open(folder))
    plan = source.plan()
    outcomes, lookup = source.outcomes(plan, full_history=True), Study(source)._lookup(None, True)
    return Results(plan, outcomes, KeptEvidence(lookup, plan, outcomes, retrain))


def compiled(tables, folder):
    """What pdfLaTeX prints as it sets these files, one on a page 6.75 inches wide. Nothing may stick out of its box."""
    if shutil.which("pdflatex") is None:
        pytest.skip("pdflatex is not installed")
    inputs = "".join(
        rf"\setbox0\hbox{{\input{{{name}}}}}\typeout{{WIDTH {name} \the\wd0}}\noindent\input{{{name}}}\newpage"
        for name in (Path(shutil.copy(table, folder)).name for table in tables)
    )
    preamble = r"\documentclass{article}\usepackage{booktabs}\textwidth=6.75in\hoffset=-1in\sloppy"
    (folder / "paper.tex").write_text(rf"{preamble}\begin{{document}}{inputs}\end{{document}}")
    run = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    ended = subprocess.run(run, cwd=folder, capture_output=True, text=True, errors="replace")
    assert ended.returncode == 0, ended.stdout[-2000:]
    assert "Overfull \\hbox" not in ended.stdout, ended.stdout[ended.stdout.index("Overfull \\hbox") - 200 :][:1500]
    return ended.stdout


def widths(tables, folder):
    """In points, by name, as pdfLaTeX measures them."""
    return {name: float(width) for name, width in re.findall(r"WIDTH (\S+)\.tex (\S+)pt", compiled(tables, folder))}
