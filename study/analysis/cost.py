"""What a study's trainings cost: the hours for which they held their CPUs and GPUs."""

import math
from collections.abc import Iterable

import pandas as pd

from study.analysis.tables import Outcomes
from study.core.plan import Plan, Trial
from study.core.records import Spent

HOURS = ["cpu_hours", "gpu_hours"]


def by_method(plan: Plan, outcomes: Outcomes) -> pd.DataFrame:
    """A row for each task and method, with the `trainings` that have begun, their `epochs`, and the `HOURS`.

    A training that two methods share counts for both. A method's hours include those of its first trainings.
    """
    rows = []
    for labels, trials in plan.by_method.items():
        epochs = {t.training: history["epoch"][-1] for t in trials if (history := outcomes[t.id].history).get("epoch")}
        rows.append((*labels, len(epochs), sum(epochs.values()), *hours(trials, outcomes)))
    return pd.DataFrame(rows, columns=["task", "method", "trainings", "epochs", *HOURS])


def hours(trials: Iterable[Trial], outcomes: Outcomes) -> tuple[float, float]:
    """On CPUs and on GPUs, with each training counted once. NaN if a trial has results and no record of its time."""
    spent: dict[str, Spent] = {}
    for outcome in (outcomes[trial.id] for trial in trials):
        own = outcome.record.spent if outcome.record else {}
        if outcome.history and not own:
            return math.nan, math.nan
        spent |= {training: max(each, spent.get(training, each)) for training, each in own.items()}
    return sum(each.cpu for each in spent.values()) / 3600, sum(each.gpu for each in spent.values()) / 3600
