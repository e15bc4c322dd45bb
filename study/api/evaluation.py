"""`evaluate`: a study file's metrics on all its splits, from the weights in its store."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from study.analysis import selection, tables
from study.core.errors import InputError
from study.core.history import missing_epochs
from study.core.metrics import GRADIENT_NORM
from study.core.plan import Plan, Trial
from study.core.records import Outcome
from study.planning import missing
from study.planning.study_file import Overrides, StudyFile, open_study
from study.store.store import Store
from study.store.watcher import Watcher

if TYPE_CHECKING:
    from study.api.trained import Trained
    from study.execution.packs import Prepared

_RETRAIN = "add --retrain (in Python, retrain=True), which trains them again in this process and stores nothing"
_MOST_NAMED = 4
log = logging.getLogger(__name__)


def evaluate(
    file: StudyFile,
    dir: str | os.PathLike[str] | None = None,
    *,
    all: bool = False,
    set: Overrides = (),
    retrain: bool = False,
) -> pd.DataFrame:
    """Measures the file's metrics on all its splits, from stored weights. It changes nothing.

    The file may have gained metrics, splits or groups since it ran. Each selected trial gets a row like that of
    `Study.trials`, at its selected epoch. A trial without weights for that epoch keeps its stored values, with a
    warning that names the empty ones.

    Args:
        file: The path of a study file, the name of a preset, or a dict with a file's keys.
        dir: The study's folder. The default is `studies/NAME`.
        all: Whether to measure every complete trial instead, at its last epoch.
        set: Changes to the file, as for `run`.
        retrain: Whether to train a trial again where its weights are not stored. Nothing is trained otherwise.
    """
    space, store = open_study(file, dir, set)
    if not store.exists():
        raise InputError(f"{store.location} holds no study: run the file first, or give its folder with --dir")

    from study.api.trained import Trained
    from study.planning.planner import prepare

    # Without the store, which would leave out the splits that it cannot afford to train for.
    prepared = prepare(space, draws_from=store)
    trained = Trained(prepared, store, retrain)
    prepared = _with_later_stages(prepared, store, trained)
    # Stored curves may lack epochs that the file now evaluates.
    plan = replace(prepared.plan, goal=replace(prepared.plan.goal, allows_gaps=True))
    plan = replace(plan, trials=_complete(prepared, store, trained))
    epochs = dict.fromkeys((trial.id for trial in plan.trials), plan.goal.epochs) if all else _selected(plan, trained)
    trials = {trial.id: trial for trial in plan.trials}
    wanted = [trials[trial_id] for trial_id in epochs]
    outcomes = {trial.id: trained.at(trial, epochs[trial.id]) for trial in wanted}
    _say_what_is_lacking(plan, wanted, outcomes)
    if trained.differing:
        log.warning(
            "The weights of %s do not give their stored values bit for bit here, by up to %.3g. The table has the new "
            "ones. Another kind of machine or a model that draws random numbers in evaluation does that.",
            *(_some(trained.differing), max(trained.differing.values())),
        )
    return tables.trials(prepared.plan, outcomes, wanted)


def _with_later_stages(prepared: Prepared, store: Store, trained: Trained) -> Prepared:
    """Follows a search under the rule that it ran with, since another would propose settings that were not trained."""
    if prepared.advance is None:
        return prepared
    plan, rule = prepared.plan, replace(store.plan().rule, per="mean")
    if {rule.metric, rule.prefer or rule.metric} <= plan.goal.columns.keys():
        plan = replace(plan, rule=rule)
    while (grown := prepared.advance(plan, {t.training: trained.stored(t) for t in plan.trials})) is not plan:
        plan = grown
    return replace(prepared, plan=replace(plan, rule=prepared.plan.rule))


def _complete(prepared: Prepared, store: Store, trained: Trained) -> tuple[Trial, ...]:
    plan = prepared.plan
    others = [trial for trial in plan.trials if trained.stored(trial).status != "complete"]
    if not others:
        return plan.trials
    reasons = missing.reasons(prepared, store, Watcher(store, plan).outcomes())
    counts = Counter(
        "diverged"
        if trained.stored(trial).status == "diverged"
        else f"not trained ({reasons[trial.id].removesuffix(missing.FROM_THE_START)})"
        for trial in others
    )
    why = ", ".join(f"{count} {state}" for state, count in counts.items())
    if len(others) == len(plan.trials):
        cure = "give the file and the --set that it was run with, or train them with 'study run'"
        raise InputError(f"{store.location} has no complete trial of this file, but {why}: {cure}")
    log.warning("%d of %d trials are left out, and cannot be selected: %s.", len(others), len(plan.trials), why)
    return tuple(trial for trial in plan.trials if trained.stored(trial).status == "complete")


def _selected(plan: Plan, trained: Trained) -> dict[str, int]:
    """The selected epoch by trial id. Where the store lacks the rule's scores, the weights give them."""
    rule, outcomes = plan.rule, {trial.id: trained.stored(trial) for trial in plan.trials}
    columns = {name for name in (rule.metric, rule.prefer) if name}
    epoch = rule.epoch if isinstance(rule.epoch, int) else plan.goal.epochs
    scores = " and ".join(sorted(columns))
    unscored = [
        trial
        for trial in plan.trials
        if not columns <= (history := outcomes[trial.id].history).keys() or epoch not in history["epoch"]
    ]
    other_rule = "Or choose a rule with --set select.metric=… and select.epoch=…, or measure every trial with --all"
    if rule.epoch == "best":
        if unscored or any(missing_epochs(each.history, plan.goal, epoch) for each in outcomes.values()):
            raise InputError(
                f"the rule looks for the best epoch by {scores}, which was not measured in every epoch that the file "
                f"evaluates, and only the last epoch's weights are stored. 'study run' measures it. {other_rule}"
            )
    elif unscored:
        if lacking := [trial for trial in unscored if not trained.can_measure(trial, epoch)]:
            raise InputError(
                f"the rule needs {scores} at epoch {epoch}, and {len(lacking)} of {len(plan.trials)} trials have "
                f"neither that nor weights for that epoch: {_RETRAIN}. {other_rule}"
            )
        log.info("The store lacks %s at epoch %d, so %d trials are measured to select.", scores, epoch, len(unscored))
        outcomes |= {trial.id: trained.at(trial, epoch) for trial in unscored}
    choices = selection.select(plan, outcomes, rule).choices
    if choices.empty:
        raise InputError(f"nothing is selected, as no setting has {scores} on every seed. {other_rule}")
    return {trial_id: int(at) for trial_id, at in zip(choices["trial_id"], choices["epoch"], strict=True)}


def _say_what_is_lacking(plan: Plan, wanted: Sequence[Trial], outcomes: dict[str, Outcome]) -> None:
    from study.api import trained

    lacking = {trial.id: trained.lacking(plan.goal_of(trial), outcomes[trial.id].history) for trial in wanted}
    if any(GRADIENT_NORM.name in names for names in lacking.values()):
        log.warning("%s is empty where it is not stored, as only training measures it.", GRADIENT_NORM.name)
    lacking = {key: rest for key, names in lacking.items() if (rest := [n for n in names if n != GRADIENT_NORM.name])}
    if not lacking:
        return
    earlier = sorted({outcomes[trial_id].history["epoch"][0] for trial_id in lacking} - {plan.goal.epochs})
    why = f"their weights at epoch {plan.goal.epochs} were pruned, or replaced by those of a longer run"
    cure = _RETRAIN
    if earlier:
        why = f"they are selected at epoch {_some(map(str, earlier))}, and only the last epoch's weights are stored"
        cure += ". Or select at the last epoch, with --set select.epoch=last"
    names = _some(name for each in lacking.values() for name in each)
    text = f"{names} cannot be measured for {len(lacking)} of {len(wanted)} trials, as {why}: {cure}"
    if len(lacking) == len(wanted):
        raise InputError(text)
    log.warning("%s. They are empty for %s.", text, _some(lacking))


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMED} more" if len(distinct) > _MOST_NAMED else ""
    return ", ".join(distinct[:_MOST_NAMED]) + more
