"""A study as it stood at a rung of successive halving, and which settings go on from there."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from study.analysis import selection
from study.analysis.tables import Outcomes
from study.core.plan import Plan, Setting
from study.core.records import Outcome


def at_rung(plan: Plan, outcomes: Outcomes, epoch: int) -> tuple[Plan, dict[str, Outcome]]:
    """As if the study ended at this epoch: a trial that got there is complete, whatever became of it later."""
    rule = replace(plan.rule, epoch=min(plan.rule.epoch, epoch)) if isinstance(plan.rule.epoch, int) else plan.rule
    ended = {}
    for trial in plan.trials:
        outcome = outcomes[trial.id]
        ended[trial.id] = replace(outcome, status="complete") if outcome.has(epoch) else outcome
    return replace(plan, rule=rule, goal=replace(plan.goal, epochs=epoch)), ended


def ranked(plan: Plan, outcomes: Outcomes) -> list[tuple[Setting, float]]:
    """One method's settings with their mean scores, the best first. Ties are found and decided as in a selection.

    A setting that has no score on some seed, as after a divergence, comes after all that have more seeds.
    """
    rule, columns, by_setting = plan.rule, plan.goal.columns, defaultdict(list)
    rows, settings = selection.candidates(plan, outcomes, rule), {trial.id: trial.setting for trial in plan.trials}
    scores = selection.score(rows, columns[rule.metric])
    preferences = selection.score(rows, columns[rule.prefer]) if rule.prefer else [0.0] * len(rows)
    for trial_id, *numbers in zip(rows["trial_id"], scores, preferences, strict=True):
        by_setting[settings[trial_id]].append(numbers)
    means = {s: [_mean(each) for each in zip(*own, strict=True)] for s, own in by_setting.items()}
    most = max(map(len, by_setting.values()), default=0)
    best = max((means[s][0] for s in means if len(by_setting[s]) == most), default=0.0)

    def merit(setting: Setting) -> tuple[int, float, float]:
        score, preference = means.get(setting, (0.0, 0.0))
        return len(by_setting[setting]), round(min(score, best - rule.within), 11), round(preference, 11)

    order = sorted(plan.settings, key=merit, reverse=True)
    return [(setting, means.get(setting, [math.nan])[0]) for setting in order]


def _mean(values: Iterable[float]) -> float:
    """Over the seeds that have a value. A gap between groups has none where a seed's validation rows lack a group."""
    known = [value for value in values if not math.isnan(value)]
    return math.fsum(known) / len(known) if known else -math.inf
