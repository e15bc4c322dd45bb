"""How far each optimizer is from the optimum that the method `exact` found for the same convex problem."""

import pandas as pd

from study.analysis import tables
from study.core.metrics import OBJECTIVE
from study.core.plan import Plan, Trial
from study.core.specification import digest

GAP = "gap"


def gaps(plan: Plan, history: pd.DataFrame, outcomes: tables.Outcomes) -> pd.DataFrame:
    """The rows of `history` that have an optimum, with (F − F*) / (F at epoch 0 − F*) as their `gap`."""
    if not plan.goal.objective:
        return history[:0].assign(**{GAP: 0.0})
    optima = {
        _problem(trial): outcomes[trial.id].history[OBJECTIVE.name][-1]
        for trial in plan.trials
        if _is_exact(trial) and outcomes[trial.id].status == "complete" and OBJECTIVE.name in outcomes[trial.id].history
    }
    best = history["trial_id"].map({t.id: optima.get(_problem(t)) for t in plan.trials if not _is_exact(t)})
    excess = history[OBJECTIVE.name] - best.astype(float)
    return history.assign(**{GAP: excess / excess.groupby(history["trial_id"]).transform("first")}).dropna(subset=GAP)


def _is_exact(trial: Trial) -> bool:
    algorithm = trial.specification.algorithm
    return algorithm is not None and algorithm.name == "exact"


def _problem(trial: Trial) -> str:
    """All that decides the objective. How a threshold is found does not."""
    own = trial.specification
    risk = {name: value for name, value in own.criterion.parameters.items() if name != "threshold"}
    parts = [
        [
            own.data.fingerprint,
            own.data.treatment,
            trial.replicate,
            own.options.normalize,
            own.options.normalize_labels,
        ],
        [vars(own.loss), own.model.parameters.get("bias", True), own.optimizer.parameters.get("weight_decay", 0.0)],
        "mean" if trial.setting.is_mean else [own.criterion.name, risk],
    ]
    return digest(parts)
