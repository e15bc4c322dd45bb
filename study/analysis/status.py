"""How many of a study's trials are in each state, and why any failed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from study.analysis import searches
from study.core.plan import Plan
from study.core.records import STATUSES, Outcome, exception_line


@dataclass(frozen=True, kw_only=True)
class StudyStatus:
    """The state of a study's trials.

    Attributes:
        name: The study's name.
        trials: The number of its trials, with those of a search's later stages.
        counts: The number of trials with each status. Those that a search has yet to propose are pending.
        failures: A row for each failed trial, with its `cause` and `traceback`.
        unfinished: A line for each task and method whose search has stages still to come.
    """

    name: str
    trials: int
    counts: dict[str, int]
    failures: pd.DataFrame
    unfinished: tuple[str, ...] = ()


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
        unfinished=tuple(f"{task}, {method}: {note}" for (task, method), note in notes),
    )
