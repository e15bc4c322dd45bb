"""Simulated searches, put through the product's own selection and statistics.

    python -m tests.analysis.null_study    # prints the rates of the verdicts in several cases

Two methods have one criterion with three axes, and independent draws. A setting's true quality falls with its squared
distance from the best one. A trial adds the noise of its seed, which all settings share; noise of its own, which its
validation and test results share; and noise in each of those. The unit is the deviation of a trial's test result
about its seed's.

Under halving, a third of the draws go on from a rung. The score there has noise of its own, and favours other settings
than the final one does.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from study.analysis import crossed, draws, selection
from study.analysis.verdicts import Contrast, judged
from study.core.plan import Goal, Plan, Rule, Setting, Trial
from study.core.records import Outcome
from study.core.search import CONFIRM, DRAW, Axis, Search
from tests.reporting.stores import SPECIFICATION

METHODS, SEEDS, METRIC = ("mean", "other"), (0, 1, 2), "test_acc"
AXES = {name: Axis(kind="uniform", values=[0, 1], is_shared=False) for name in "xyz"}


def verdicts(studies, steepness, count=8, confirm=5, gain=0.0, halved=False):
    """A row for each of many studies, each a task of one plan. The method `other` is truly better by `gain`."""
    random, outcomes, fresh = np.random.default_rng(0), {}, list(range(100, 100 + confirm))
    of_seeds = random.normal(0, 2, (studies, 100 + confirm))

    def train(setting, seeds):
        quality = gain * (setting.method == "other") - steepness * sum((x - 0.4) ** 2 for x in setting.values.values())
        for seed in seeds:
            own, val, test = random.normal(0, 0.5**0.5, 3)
            level = quality + of_seeds[int(setting.task), seed] + own
            name = f"t{len(outcomes)}"
            outcomes[name] = Outcome(
                status="complete", history={"epoch": [1], "val_acc": [level + val], METRIC: [level + test]}
            )
            yield Trial(id=name, training=name, seed=seed, setting=setting)

    trials = []
    for study, method, draw in np.ndindex(studies, len(METHODS), count):
        values = dict(zip(AXES, random.random(len(AXES)).tolist(), strict=True))
        labels = {"task": str(study), "method": METHODS[method], "stage": DRAW, "draw": draw}
        trials += train(Setting(**labels, values=values, edge=False, specification=SPECIFICATION), SEEDS)
    for start in range(0, len(trials), count * len(SEEDS)) if halved else ():
        own = trials[start : start + count * len(SEEDS)]
        early = {
            trial.setting: random.normal(0, 0.5)
            - steepness * sum((x - 0.6) ** 2 for x in trial.setting.values.values())
            for trial in own
        }
        for trial in (trial for trial in own if trial.setting in sorted(early, key=early.get)[: count * 2 // 3]):
            outcomes[trial.id] = Outcome(status="stopped")
    search = Search(draws=count, confirmation_seeds=fresh, axes=dict.fromkeys(METHODS, AXES))
    plan = Plan(name="null", goal=Goal(epochs=1), trials=tuple(trials), rule=Rule(per="mean"), search=search)
    choices = selection._winners(plan, selection.candidates(plan, outcomes, plan.rule), plan.rule)
    if confirm:
        won = set(choices.drop_duplicates(["task", "method"])["trial_id"])
        winners = [replace(trial.setting, stage=CONFIRM) for trial in trials if trial.id in won]
        confirmation = replace(plan, trials=tuple(trial for winner in winners for trial in train(winner, fresh)))
        choices = selection.candidates(confirmation, outcomes, plan.rule)
    values = choices.pivot(index=["task", "seed"], columns="method", values=METRIC)
    luck = {(d.task, d.method): draws.luck(plan, d, [METRIC])[METRIC] for d in draws.finished(plan, outcomes)}
    contrasts = [
        Contrast(task=task, column=plan.goal.columns[METRIC], estimate=crossed.estimate(list(gaps), [()] * len(gaps)))
        for task, gaps in (values["other"] - values["mean"]).groupby("task")
    ]
    lucky = [replace(each, luck=np.hypot(*(luck[each.task, method] for method in METHODS))) for each in contrasts]
    return pd.DataFrame({"seeds": judged(contrasts)["verdict"], "report": judged(lucky)["verdict"]})


if __name__ == "__main__":
    CASES = [(30, 8, 5, 0), (0, 8, 5, 0), (30, 8, 30, 0), (30, 8, 0, 0), (30, 32, 5, 0), (30, 8, 5, 4), (30, 32, 5, 4)]
    for case in [*((*each, False) for each in CASES), (30, 12, 5, 0, True), (30, 36, 5, 0, True)]:
        found = verdicts(200, *case)
        rates = {name: [round(float((found[name] == v).mean()), 4) for v in ("better", "worse")] for name in found}
        print("steepness {}, {} draws, {} fresh seeds, gain {}, halved {}:".format(*case), rates, flush=True)
