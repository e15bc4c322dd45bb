"""What `run` would do, without doing it."""

import json
import math
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass

import pandas as pd

import criteria
from study.analysis import inline, searches
from study.checks.estimate import Estimate
from study.core.plan import Plan, Setting
from study.learners import components
from study.planning.missing import Reason, to_train

_MOST_VERDICTS = 50  # settings checked for a method, spread over its grid
_FAVOURED = {
    "same": "the least error",
    "included": "the least error and some others alike",
    "reversed": "the greatest error",
    "constant": "every model alike",
    "extreme": "the least or the greatest error",
    "none": "an error in between",
    "undefined": "none, as it is undefined there",
}


@dataclass(frozen=True, kw_only=True)
class Preview:
    """What `run` would do.

    Attributes:
        name: The study's name.
        dir: Its folder.
        epochs: The epochs of each trial.
        trials: The number of its trials, in all stages of a search.
        missing: How many of them are not finished.
        trainings: How many trainings those take. Equal trials share one.
        to_measure: How many trials are finished, and will only be measured on what is new.
        to_repeat: How many selected trainings are finished, and will be trained to their selected epoch again, because
            its outputs and weights were not kept.
        methods: A row for each task and method, with why its trials are missing and its collapse verdicts.
        estimate: The time, memory and disk, if they were asked for.
        budgets: A sentence if the methods have unequally many settings, and otherwise nothing.
    """

    name: str
    dir: str
    epochs: int
    trials: int
    missing: int
    trainings: int
    methods: pd.DataFrame
    estimate: Estimate | None = None
    budgets: str = ""
    to_measure: int = 0
    to_repeat: int = 0

    def __str__(self) -> str:
        work = to_train(self.missing, self.trainings)
        size = f"{self.trials} trial{'s' * (self.trials != 1)} of {self.epochs} epoch{'s' * (self.epochs != 1)}"
        return f"{self.name}: {size} in {self.dir}; {work}"

    def _repr_html_(self) -> str:
        methods = self.methods.drop(columns="collapse")
        return inline.shown(f"{self}.", methods, in_words(self.methods), self.budgets, str(self.estimate or ""))


def in_words(methods: pd.DataFrame) -> pd.DataFrame:
    """What the collapse verdicts in `Preview.methods` mean, for each method that has any."""
    rows = []
    for method, verdicts in methods.drop_duplicates("method")[["method", "collapse"]].to_numpy():
        if found := [_FAVOURED[each] for each in verdicts.split(", ") if each in _FAVOURED]:
            rows.append((method, "; or ".join(found)))
    return pd.DataFrame(rows, columns=["method", "favours, depending on its setting"])


def preview(
    plan: Plan, location: str, reasons: Mapping[str, Reason], to_measure: Container[str], estimate: Estimate | None
) -> Preview:
    rows, verdicts, unplanned, budgets = [], {}, plan.unplanned, searches.budgets(plan)
    for (task, method), trials in plan.by_method.items():
        settings = list(dict.fromkeys(trial.setting for trial in trials))
        why = Counter(str(reasons[trial.id]) for trial in trials if trial.id in reasons)
        if later := unplanned.get((task, method), 0):
            why["later stages"] = later
        if method not in verdicts:
            verdicts[method] = _verdicts(settings)
        rows.append(
            {
                "task": task,
                "method": method,
                "settings": budgets[task, method],
                "trials": len(trials) + later,
                "missing": why.total(),
                "why": "; ".join(f"{reason} ({count})" for reason, count in why.items()),
                "collapse": verdicts[method],
            }
        )
    later = sum(unplanned.values())
    return Preview(
        name=plan.name,
        dir=location,
        epochs=plan.goal.epochs,
        trials=len(plan.trials) + later,
        missing=len(reasons) + later,
        trainings=len({trial.training for trial in plan.trials if trial.id in reasons}) + later,
        methods=pd.DataFrame(rows),
        estimate=estimate,
        budgets=searches.unequal_budgets(plan),
        to_measure=sum(trial.training in to_measure for trial in plan.trials),
    )


def _verdicts(settings: list[Setting]) -> str:
    specifications = [setting.specification for setting in settings]
    specifications = [each for each in specifications if each.options.is_of_losses_alone and not each.trainer]
    sees_more = len(specifications) < len(settings)
    distinct = list({json.dumps(each.criterion.parameters): each for each in specifications}.values())
    found = ["does not apply: it sees more than the losses"] if sees_more else []
    for specification in distinct[:: max(1, math.ceil(len(distinct) / _MOST_VERDICTS))]:
        try:
            found.append(
                criteria.check_collapse(components.criterion(specification.criterion, specification.plugins)).verdict
            )
        except Exception:  # a user's criterion may train well and yet be undefined on zero-one losses
            found.append("undefined")
    return ", ".join(dict.fromkeys(found))
