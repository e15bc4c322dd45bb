"""Where a study stands: how many trials are in each state, why any failed, and each method's leader and cost."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from study.analysis import cost, halving, inline, searches
from study.core.plan import Plan
from study.core.records import STATUSES, Outcome, exception_line

_FAILURES_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class StudyStatus:
    """The state of a study's trials.

    Attributes:
        name: The study's name.
        trials: The number of its trials, with those of a search's later stages.
        counts: The number of trials with each status. Those that a search has yet to propose are pending.
        failures: A row for each failed trial, with its `cause` and `traceback`.
        methods: A row for each task and method: how many of its `trials` are `finished`, its `leader`, which is the
            best setting so far under `select`, its mean validation score and `epoch`, and the `cpu_hours` and
            `gpu_hours` that it has taken.
        unfinished: A line for each task and method whose search has stages still to come.
        is_running: Whether a `run` is at work on it now.
        seconds_left: What that run expects, once it can tell.
    """

    name: str
    trials: int
    counts: dict[str, int]
    failures: pd.DataFrame
    methods: pd.DataFrame
    unfinished: tuple[str, ...] = ()
    is_running: bool = False
    seconds_left: float | None = None

    def _repr_html_(self) -> str:
        counts = ", ".join(f"{count} {state}" for state, count in self.counts.items() if count)
        failures = self.failures.drop(columns="traceback").drop_duplicates("cause").head(_FAILURES_SHOWN)
        return inline.shown(f"{self.name}: {counts}.", failures)


def study_status(plan: Plan, outcomes: Mapping[str, Outcome]) -> StudyStatus:
    counts = Counter(outcomes[trial.id].status for trial in plan.trials)
    counts["pending"] += sum(plan.unplanned.values())
    notes = searches.unfinished(plan, outcomes).items()
    failed = [(t, outcomes[t.id].cause or "") for t in plan.trials if outcomes[t.id].status == "failed"]
    rows = [(t.id, t.setting.task, t.setting.method, t.seed, exception_line(cause), cause) for t, cause in failed]
    return StudyStatus(
        name=plan.name,
        trials=counts.total(),
        counts={status: counts[status] for status in STATUSES},
        failures=pd.DataFrame(rows, columns=["trial_id", "task", "method", "seed", "cause", "traceback"]),
        methods=_methods(plan, outcomes),
        unfinished=tuple(f"{task}, {method}: {note}" for (task, method), note in notes),
    )


def _methods(plan: Plan, outcomes: Mapping[str, Outcome]) -> pd.DataFrame:
    rows = []
    for labels, own in plan.by_method.items():
        counts = sum(outcomes[trial.id].is_finished for trial in own), len(own) + plan.unplanned.get(labels, 0)
        rows.append((*labels, *counts, *_leader(plan.only(own).searched, outcomes), *cost.hours(own, outcomes)))
    columns = ["task", "method", "finished", "trials", "leader", plan.rule.metric, "epoch", *cost.HOURS]
    return pd.DataFrame(rows, columns=columns).astype({"epoch": "Int64"})


def _leader(plan: Plan, outcomes: Mapping[str, Outcome]) -> tuple[str, float, int | None]:
    """Of one method. Until a trial is complete, halving has one at the latest rung that any has reached."""
    epoch, rungs = plan.goal.epochs, plan.search.rungs if plan.search else []
    if not any(outcomes[trial.id].status == "complete" for trial in plan.trials):
        if not (reached := [rung for rung in rungs if any(outcomes[trial.id].has(rung) for trial in plan.trials)]):
            return "", math.nan, None
        plan, outcomes = halving.at_rung(plan, outcomes, epoch := reached[-1])
    setting, score = halving.ranked(plan, outcomes)[0]
    sign = 1 if plan.goal.columns[plan.rule.metric].metric.higher_is_better else -1
    return ("", math.nan, None) if math.isnan(score) else (" ".join(setting.assignments), sign * score, epoch)
