"""A study as it stood at a rung of successive halving, and which settings go on from there."""

import math
from collections import defaultdict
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
    """One method's settings with their mean scores, the best first. Of equal ones the earlier comes first.

    A setting that has no score on some seed, as after a divergence, comes after all that have more seeds.
    """
    scores, by_setting = selection.scores(plan, outcomes), defaultdict(list)
    for trial in (trial for trial in plan.trials if math.isfinite(scores.get(trial.id, math.nan))):
        by_setting[trial.setting].append(scores[trial.id])
    means = {setting: math.fsum(own) / len(own) for setting, own in by_setting.items()}
    order = sorted(plan.settings, key=lambda s: (-len(by_setting[s]), -round(means.get(s, 0.0), 11)))
    return [(setting, means.get(setting, math.nan)) for setting in order]
