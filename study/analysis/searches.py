"""What is said about a search: unequal budgets, stages that have not run, and whether a winner was confirmed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import pandas as pd

from study.analysis import baseline, folds
from study.core.columns import FLAGS, FOLD
from study.core.plan import Plan, Trial
from study.core.records import Outcome
from study.core.search import CONFIRM

Method = tuple[str, str]  # a task and a method
_MOST_NAMED = 6


def budgets(plan: Plan) -> dict[Method, int]:
    """How many settings each method has once the search is over. Each fold of an adaptive search has its own."""
    tried = dict.fromkeys((trial.setting, trial.tested_fold) for trial in plan.searched.trials)
    counts = Counter[Method]()
    for (task, method, _), count in Counter((setting.task, setting.method, fold) for setting, fold in tried).items():
        counts[task, method] = min(count, counts[task, method] or count)
    counts.update({(each.task, each.method): each.settings for each in plan.search.unplanned} if plan.search else {})
    return dict(counts)


def unequal_budgets(plan: Plan, title: Callable[[str], str] = str, only: str | None = None) -> str:
    """One sentence, or nothing if the methods of each task, or of `only` one, have equally many settings.

    Plain ERM counts where it is only a setting in a grid, since the report compares every method with that one.
    """
    by_task: dict[str, dict[str, int]] = defaultdict(dict)
    for (task, method), count in budgets(plan).items():
        if only in (None, task):
            by_task[task][method] = count
    for task, counts in by_task.items():
        if baseline.reference(plan, task):
            counts["plain ERM"] = 1
        methods: dict[int, list[str]] = defaultdict(list)
        for method, count in counts.items():
            methods[count].append(title(method))
        if len(methods) > 1:
            (most, first), *others = sorted(methods.items(), reverse=True)
            parts = [f"{most} settings for {_some(first)}", *(f"{count} for {_some(each)}" for count, each in others)]
            return f"The tuning is unequal, which favours the methods with more settings: {'; '.join(parts)}."
    return ""


def halving_rule(plan: Plan) -> str:
    """One sentence, or nothing without halving."""
    if not (plan.search and plan.search.rungs):
        return ""
    *earlier, last = map(str, plan.search.rungs)
    epochs = f"epochs {', '.join(earlier)} and {last}" if earlier else f"epoch {last}"
    return (
        f"At {epochs}, halving keeps the best 1 in {plan.search.factor} of each method's settings, and stops the rest."
    )


def unfinished(plan: Plan, outcomes: Mapping[str, Outcome]) -> dict[Method, str]:
    """A note for each task and method whose search has stages still to come. `outcomes` are by trial id."""
    if plan.search is None:
        return {}
    failed = {(t.setting.task, t.setting.method) for t in plan.trials if outcomes[t.id].status == "failed"}
    notes = {}
    for each in plan.search.unplanned:
        settings = [f"{each.settings} adaptive setting{'s' * (each.settings > 1)}"] if each.settings else []
        later = ["the rest of its halving"] * bool(each.epochs) + ["the fresh seeds"] * bool(
            plan.search.confirmation_seeds
        )
        lacking = " and ".join(settings + later)
        why = each.problem or ("a trial failed" if (each.task, each.method) in failed else "")
        state = f"stopped because {why}" if why else "is unfinished"
        notes[each.task, each.method] = f"the search {state}. Still to train: {lacking}"
    return notes


def confirmed(
    plan: Plan, outcomes: Mapping[str, Outcome], candidates: pd.DataFrame, winners: pd.DataFrame
) -> tuple[pd.DataFrame, dict[Method, str]]:
    """Replaces the `winners` of each confirmed method with its `candidates` on the fresh seeds, and notes which it did.

    A method is confirmed if one setting won on all its seeds, and that setting has been trained on fresh ones.
    """
    trials = {trial.id: trial for trial in plan.trials}
    fresh: dict[Method, list[Trial]] = defaultdict(list)
    for trial in (trial for trial in plan.trials if trial.setting.stage == CONFIRM):
        fresh[trial.setting.task, trial.setting.method].append(trial)
    parts, notes = [winners[:0]], {}
    for (task, method), won in winners.groupby(["task", "method"], sort=False):
        labels = str(task), str(method)
        own = fresh[labels]
        values = {trial.fold: trial.setting.values for trial in own}
        is_same = bool(own) and all(
            trials[each].setting.values == values.get(trials[each].fold) for each in won["trial_id"]
        )
        if is_same and any(outcomes[trial.id].is_finished for trial in own):
            rows = folds.whole_seeds(plan, candidates[candidates["trial_id"].isin([trial.id for trial in own])])
            rows = rows.sort_values(["seed", FOLD]) if plan.has_folds else rows
            parts.append(rows.assign(**{flag: bool(won[flag].any()) for flag in FLAGS}))
            done, seeds = rows["seed"].nunique(), len({trial.seed for trial in own})
            count = f"{seeds}" if done == seeds else f"{done} of {seeds}"
            notes[labels] = f"on {count} fresh seed{'s' * (seeds > 1)}"
        else:
            parts.append(won)
            why = "the study file's rule chose another setting, so " if own and not is_same else ""
            notes[labels] = f"not confirmed: {why}these numbers are from the seeds that chose it"
    return pd.concat(parts, ignore_index=True), notes


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
