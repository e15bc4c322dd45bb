"""While a study is unfinished, a task's methods are compared on equally many settings."""

import math
from collections import defaultdict

import pandas as pd

from study.analysis.baseline import TWIN
from study.analysis.searches import Method
from study.analysis.tables import Outcomes
from study.core.plan import Plan, Replicate, Trial

_TO_COME = ("pending", "running")


def levelled(plan: Plan, outcomes: Outcomes, candidates: pd.DataFrame) -> tuple[pd.DataFrame, dict[Method, str]]:
    """Without the trials by which a method is ahead of another, and a note for each method that loses any.

    On each seed, a method keeps as many settings as every unfinished method has. One without a complete trial sets
    no limit, since it is in no comparison. Nor does a failed trial, which may never be mended, or a stage of a search
    that waits for one. What halving has left behind does not count, even if it diverged.
    """
    done: dict[tuple[Method, Replicate], list[Trial]] = defaultdict(list)
    unfinished = set[tuple[Method, Replicate]]()
    failed = {_method(trial) for trial in plan.trials if outcomes[trial.id].status == "failed"}
    later = plan.search.unplanned if plan.search else ()
    proposing = {(each.task, each.method) for each in later if each.settings and not each.problem} - failed
    for trial in (trial for trial in plan.searched.trials if not trial.is_stopped):
        key, status = (_method(trial), trial.replicate), outcomes[trial.id].status
        if status not in _TO_COME:
            done[key].append(trial)
        is_stuck = trial.until and key[0] in failed
        if (status in _TO_COME or key[0] in proposing) and not is_stuck and not trial.id.endswith(TWIN):
            unfinished.add(key)
    begun = {_method(trial) for trial in plan.trials if outcomes[trial.id].status == "complete"}
    limits: dict[tuple[str, Replicate], int] = {}
    for method, replicate in (key for key in unfinished if key[0] in begun):
        count = len(done.get((method, replicate), ()))
        limits[method[0], replicate] = min(count, limits.get((method[0], replicate), count))
    ahead: dict[Method, list[str]] = defaultdict(list)
    for (method, replicate), trials in done.items():
        if (limit := limits.get((method[0], replicate), math.inf)) < len(trials):
            ahead[method] += [trial.id for trial in trials[int(limit) :]]
    notes = {
        method: f"{len(ids)} trial{'s' * (len(ids) > 1)} left out until the other methods have as many"
        for method, ids in ahead.items()
    }
    return candidates[~candidates["trial_id"].isin([each for ids in ahead.values() for each in ids])], notes


def _method(trial: Trial) -> Method:
    return trial.setting.task, trial.setting.method
