"""Computes each requested metric once before training, on the real labels and groups and on random outputs."""

import logging
import math

import torch

from study import plugins
from study.core.errors import InputError
from study.core.plan import Goal, Rule
from study.core.specification import Specification
from study.core.splits import GROUPS
from study.data.examples import Examples
from study.data.resident import Resident
from study.learners import machine
from study.learners.training import Training

_CPU = torch.device("cpu")
log = logging.getLogger(__name__)


def check(task: str, specification: Specification, seed: int, examples: Examples, goal: Goal, rule: Rule) -> None:
    """Refuses a metric that fails, and a rule that would find no score. Warns of other columns that will be empty."""
    goal = goal.on(specification.data)
    columns = {name: c for name, c in goal.columns.items() if c.split and c.metric.on_request and not c.metric.risk}
    for name in filter(None, (rule.metric, rule.prefer)):
        if name not in goal.columns:
            raise InputError(f"the task {task} lacks the split of {name}, so nothing could be selected: add the split")
    if not columns:
        return
    scores = _scores(specification, seed, examples, goal)
    empty: dict[str, list[str]] = {}
    for name, column in columns.items():
        if name not in scores or math.isnan(scores[name]):
            why = f"{column.split} has no {GROUPS}" if name not in scores else _why_undefined(column.metric.undefined)
            if name in (rule.metric, rule.prefer):
                raise InputError(f"on the task {task} nothing can be selected by {name}, because {why}")
            empty.setdefault(why, []).append(name)
    for why, names in empty.items():
        log.warning("%s: %s will be empty, because %s", task, ", ".join(names), why)


def _why_undefined(condition: str) -> str:
    return f"it is undefined {condition}" if condition else "its function gave NaN on these labels and random outputs"


def _scores(specification: Specification, seed: int, examples: Examples, goal: Goal) -> dict[str, float]:
    try:
        with machine.configured(_CPU, 1, specification.precision), torch.no_grad():
            training = Training(specification, seed, Resident.of(examples, _CPU), goal)
            passes = training.source.passes()
            [example] = training.outputs(lambda _: [next(iter(passes[0].chunks(2)))])
            outputs = [torch.randn(len(each.labels), *example.shape[1:]).abs() for each in passes]
            return {name: score.item() for name, score in training.scores(passes, outputs).by_column.items()}
    except Exception as error:
        own = [*specification.plugins.values(), *goal.plugins.values()]
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        raise InputError(f"a trial evaluation failed{notes}: {plugins.explain(error, own)}") from None
