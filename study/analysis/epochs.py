"""Says which settings lack an epoch: one that a rule asks for, or one that was never measured."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from study.analysis.tables import Outcomes
from study.core.errors import InputError
from study.core.history import missing_epochs, row_at
from study.core.plan import Plan, Rule, Trial

_MOST_NAMED = 6


def require_evaluated(plan: Plan, outcomes: Outcomes, epoch: int) -> None:
    """Refuses an epoch that the plan does not evaluate, even if an earlier version of the study file did."""
    goal = plan.goal
    if goal.evaluates(epoch):
        return
    complete = [trial for trial in plan.trials if outcomes[trial.id].status == "complete"]
    lacking = [trial for trial in complete if epoch not in outcomes[trial.id].history["epoch"]]
    nearest = min(goal.evaluated_epochs, key=lambda each: abs(each - epoch))
    cure = f"the nearest epoch that was is {nearest}. Or run the study with an evaluate_every that includes {epoch}"
    if len(lacking) == len(complete):
        raise InputError(f"no trial was evaluated at epoch {epoch}: {cure}")
    which = f"It is lacking for {_settings(plan, lacking)}, and the other settings" if lacking else "The settings"
    raise InputError(
        f"epoch {epoch} was not evaluated for this study file, which has evaluate_every: {goal.every}; {cure}. {which} "
        "have it only from an earlier version of the file"
    )


def require_measured(plan: Plan, outcomes: Outcomes, rule: Rule) -> None:
    """Refuses to select by a metric that was added later, at epochs in which it was never measured."""
    if rule.epoch == "last" or (rule.metric, rule.prefer, rule.epoch) == (
        plan.rule.metric,
        plan.rule.prefer,
        plan.rule.epoch,
    ):
        return
    complete = (outcomes[trial.id] for trial in plan.trials if outcomes[trial.id].status == "complete")
    for name, outcome in ((name, each) for each in complete for name in each.with_gaps & {rule.metric, rule.prefer}):
        if rule.epoch == "best" or row_at(outcome.history, int(rule.epoch)).get(name) is None:
            raise InputError(
                f"{name} was added after training, so it was not measured in every epoch: fill its curve with "
                "'study run FILE --curves', which trains again, or select at the last epoch"
            )


def added_later(outcomes: Outcomes, chosen: pd.DataFrame) -> tuple[set[str], dict[tuple[str, str], str]]:
    """The columns that chosen trials lack at their epoch as they were added after training, and a note by method."""
    found: dict[tuple[str, str], set[str]] = defaultdict(set)
    for row in chosen.to_dict("records"):
        found[row["task"], row["method"]] |= {n for n in outcomes[row["trial_id"]].with_gaps if pd.isna(row[n])}
    why = "added after training, and not measured at these epochs: 'study run FILE --curves' does that"
    notes = {method: f"{_some(sorted(names))}: {why}" for method, names in found.items() if names}
    return set().union(*found.values()), notes


def gaps(plan: Plan, outcomes: Outcomes, rule: Rule) -> dict[tuple[str, str], str]:
    """A note for each task and method with complete trials that lack an epoch that the rule looks at."""
    if plan.goal.needs != "stored" or rule.epoch == "last":
        return {}
    found: dict[tuple[str, str], list[tuple[Trial, list[int]]]] = defaultdict(list)
    for trial in (trial for trial in plan.trials if outcomes[trial.id].status == "complete"):
        missing = missing_epochs(outcomes[trial.id].history, plan.goal, plan.goal.epochs)
        if missing := [epoch for epoch in missing if rule.epoch in ("best", epoch)]:
            found[trial.setting.task, trial.setting.method].append((trial, missing))
    notes = {}
    for method, pairs in found.items():
        epochs = _some(map(str, sorted({epoch for _, missing in pairs for epoch in missing})))
        notes[method] = (
            f"{len(pairs)} trials ({_settings(plan, [trial for trial, _ in pairs])}) lack epoch {epochs}, as an "
            "earlier version stored them: run the study again to measure every epoch"
        )
    return notes


def _settings(plan: Plan, trials: Iterable[Trial]) -> str:
    has_tasks = len({setting.task for setting in plan.settings}) > 1
    return _some(
        " ".join([*([s.task] if has_tasks else []), s.method, *(f"{name}={value}" for name, value in s.values.items())])
        for s in (trial.setting for trial in trials)
    )


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMED} more" if len(distinct) > _MOST_NAMED else ""
    return ", ".join(distinct[:_MOST_NAMED]) + more
