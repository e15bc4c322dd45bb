"""`evaluate`: a study file's metrics on all its splits, from the outputs and weights in its store."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from study.analysis import selection, tables
from study.api.questions import NewQuestions
from study.core import history
from study.core.errors import InputError
from study.core.metrics import OF_TRAINING
from study.core.plan import Plan, Rule, Trial
from study.core.records import Outcome, by_trial
from study.measuring.questions import Questions
from study.planning import missing
from study.planning.study_file import Overrides, StudyFile, open_study
from study.store.store import Store
from study.store.watcher import Watcher

if TYPE_CHECKING:
    from study.planning.planned import Planned

_RETRAIN = "add --retrain (in Python, retrain=True), which trains them again in this process and keeps their weights"
_OTHER_RULE = "Or choose a rule with --set select.metric=… and select.epoch=…, or measure every trial with --all"
_MOST_NAMED = 4
_NO_RESULT = {"diverged": "diverged", "stopped": "waiting at a rung of halving"}
log = logging.getLogger(__name__)


def evaluate(
    file: StudyFile,
    dir: str | os.PathLike[str] | None = None,
    *,
    all: bool = False,
    set: Overrides = (),
    retrain: bool = False,
) -> pd.DataFrame:
    """Measures the file's metrics on all its splits, from stored outputs and weights. No table of the study changes.

    The file may have gained metrics, splits or groups since it ran. Each selected trial gets a row like that of
    `Study.trials`, at its selected epoch. What neither its outputs nor its weights give is empty, with a warning.

    Args:
        file: The path of a study file, the name of a preset, or a dict with a file's keys.
        dir: The study's folder. The default is `studies/NAME`.
        all: Whether to measure every complete trial instead, at its last epoch.
        set: Changes to the file, as for `run`.
        retrain: Whether to train a trial again where that is needed. Its weights and outputs are then kept.
    """
    space, store = open_study(file, dir, set)
    if not store.exists():
        raise InputError(f"{store.location} holds no study: run the file first, or give its folder with --dir")

    from study.planning.planner import prepare

    prepared = prepare(space, store)
    trained = _Trained(prepared, store, retrain)
    prepared = _with_later_stages(prepared, store, trained)
    # Stored curves may lack epochs that the file now evaluates.
    whole = prepared.plan.needing("stored")
    plan = whole.only(_complete(prepared, store, trained))
    if all:
        epochs = dict.fromkeys((trial.id for trial in plan.trials), plan.goal.epochs)
    else:
        epochs = _chosen(whole, _scored(plan, trained), store)
    trials = {trial.id: trial for trial in plan.trials}
    wanted = [trials[trial_id] for trial_id in epochs]
    outcomes = {trial.id: trained.at(trial, epochs[trial.id]) for trial in wanted}
    _say_what_is_lacking(plan, wanted, outcomes)
    return tables.trials(prepared.plan, outcomes, wanted)


class _Trained:
    """What a store holds of a plan's trainings, whichever metrics, splits and groups they were measured on."""

    def __init__(self, prepared: Planned, store: Store, retrain: bool) -> None:
        # Under this plan a training counts if it reached the last epoch, whatever it lacks.
        plan = prepared.plan
        self._plan = replace(
            plan, rule=Rule(), goal=replace(plan.goal, gradient_norm=False, objective=False, needs="stored")
        )
        self._goal, self._questions, self._retrain = plan.goal, NewQuestions(prepared, store), retrain
        self._asked: dict[tuple[str, int | None], Questions | None] = {}
        self._rows: dict[tuple[str, int], dict[str, Any]] = {}

    def stored(self, trial: Trial) -> Outcome:
        """Its history has those columns that are stored."""
        if (asked := self._of(trial)) is None:
            return Outcome()
        outcome = Outcome.of([asked.record], self._goal.on(trial.specification.data))
        status = asked.kept.outcome.status
        return replace(outcome, status=status if status in ("diverged", "stopped") else "complete")

    def at(self, trial: Trial, epoch: int) -> Outcome:
        """A complete trial with one row of history, which has only the columns that could be had."""
        from study.execution import again

        outcome, asked = self.stored(trial), self._of(trial)
        assert asked is not None
        if (key := (trial.training, epoch)) not in self._rows:
            unmeasured, row = asked.record.unmeasured(asked.kept.goal, epoch), history.row_at(outcome.history, epoch)
            with again.explained(trial, asked.kept.goal), again.configured(trial.specification, outcome.environment):
                measured = asked.row(epoch, self._retrain) if row else {}
            self._rows[key] = {name: value for name, value in row.items() if name not in unmeasured} | measured
        row = self._rows[key] | {"epoch": epoch}
        return replace(outcome, history={name: [value] for name, value in row.items()}, with_gaps=frozenset())

    def _of(self, trial: Trial) -> Questions | None:
        if (key := (trial.training, trial.until)) not in self._asked:
            self._asked[key] = self._questions.of(trial, self._plan, Outcome(), self._retrain)
        return self._asked[key]


def _with_later_stages(prepared: Planned, store: Store, trained: _Trained) -> Planned:
    """Follows a search under the rule that it ran with, since another would propose settings that were not trained."""
    if prepared.stages is None:
        return prepared
    plan, rule = prepared.plan, replace(store.plan().rule, per="mean")
    if _columns_of(rule) <= plan.goal.columns.keys():
        plan = replace(plan, rule=rule)
    before = None
    while plan is not before:
        stored = {training: trained.stored(trial) for training, trial in plan.furthest.items()}
        before, plan = plan, prepared.stages.advance(plan, stored)
    return replace(prepared, plan=replace(plan, rule=prepared.plan.rule))


def _complete(prepared: Planned, store: Store, trained: _Trained) -> list[Trial]:
    plan = prepared.plan.only(trial for trial in prepared.plan.trials if not trial.is_stopped)
    statuses = {trial.id: trained.stored(trial).status for trial in plan.trials}
    if others := [trial for trial in plan.trials if statuses[trial.id] != "complete"]:
        reasons = missing.reasons(replace(prepared, plan=plan), store, Watcher(store, plan).outcomes())
        counts = Counter(
            _NO_RESULT.get(statuses[trial.id]) or f"not trained ({reasons[trial.id].text})" for trial in others
        )
        why = ", ".join(f"{count} {state}" for state, count in counts.items())
        if len(others) == len(plan.trials):
            cure = "give the file and the --set that it was run with, or train them with 'study run'"
            raise InputError(f"{store.location} has no complete trial of this file, but {why}: {cure}")
        log.warning("%d of %d trials are left out, and cannot be selected: %s.", len(others), len(plan.trials), why)
    return [trial for trial in plan.trials if statuses[trial.id] == "complete"]


def _scored(plan: Plan, trained: _Trained) -> dict[str, Outcome]:
    """By trial id. Where the store lacks the rule's scores, they are measured."""
    rule, outcomes = plan.rule, {trial.id: trained.stored(trial) for trial in plan.trials}
    if rule.oracle:
        log.warning("These trials are %s, by %s.", selection.ON_TEST, rule.metric)
    columns = _columns_of(rule)
    scores = " and ".join(sorted(columns))
    if rule.epoch == "best" and any(
        rule.metric in each.with_gaps or history.missing_epochs(each.history, plan.goal, plan.goal.epochs)
        for each in outcomes.values()
    ):
        raise InputError(
            f"the rule looks for the best epoch by {rule.metric}, which was not measured in every epoch that the file "
            f"evaluates. 'study run' trains again to measure it. {_OTHER_RULE}"
        )
    if unscored := [trial for trial in plan.trials if columns & outcomes[trial.id].with_gaps]:
        log.info("The store lacks %s, so %d trials are measured to select.", scores, len(unscored))
        for trial in unscored:
            epoch = history.selected_epoch(outcomes[trial.id].history, plan.goal)
            outcomes[trial.id] = trained.at(trial, plan.goal.epochs if epoch is None else epoch)
        if lacking := [trial for trial in unscored if not columns <= outcomes[trial.id].history.keys()]:
            raise InputError(
                f"the rule needs {scores}, and {len(lacking)} of {len(plan.trials)} trials have neither that nor the "
                f"outputs or weights to measure it on: {_RETRAIN}. {_OTHER_RULE}"
            )
    return outcomes


def _chosen(plan: Plan, scored: dict[str, Outcome], store: Store) -> dict[str, int]:
    """The selected epoch by trial id. As in the tables, the stored study's unfinished trials limit other methods."""
    known = {*scored, *(trial.id for trial in store.plan().trials)}
    plan = plan.only(trial for trial in plan.trials if trial.id in known)
    others = plan.only(trial for trial in plan.trials if trial.id not in scored)
    # A trial that has just ended in a running study has no score here, so it still counts as unfinished.
    latest = by_trial(others, Watcher(store, others).outcomes())
    outcomes = scored | {key: Outcome() if each.status == "complete" else each for key, each in latest.items()}
    choices = selection.select(plan, outcomes, plan.rule).choices
    if choices.empty:
        scores = " and ".join(sorted(_columns_of(plan.rule)))
        raise InputError(f"nothing is selected, as no setting has {scores} on every seed. {_OTHER_RULE}")
    return {trial_id: int(at) for trial_id, at in zip(choices["trial_id"], choices["epoch"], strict=True)}


def _columns_of(rule: Rule) -> set[str]:
    return {rule.metric, rule.prefer or rule.metric}


def _say_what_is_lacking(plan: Plan, wanted: Sequence[Trial], outcomes: dict[str, Outcome]) -> None:
    rows = {trial.id: (plan.goal_of(trial).optional_columns, outcomes[trial.id].history) for trial in wanted}
    lacking = {trial_id: [name for name in columns if name not in row] for trial_id, (columns, row) in rows.items()}
    for name in {*OF_TRAINING}.intersection(name for names in lacking.values() for name in names):
        log.warning("%s is empty where it is not stored, as only training measures it.", name)
    lacking = {key: rest for key, names in lacking.items() if (rest := [n for n in names if n not in OF_TRAINING])}
    if lacking:
        log.warning(
            "%s cannot be measured for %d of %d trials (%s), as that takes the data and their weights at that epoch. "
            "If the weights are not stored, %s.",
            *(_some(name for each in lacking.values() for name in each), len(lacking), len(wanted), _some(lacking)),
            _RETRAIN,
        )


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMED} more" if len(distinct) > _MOST_NAMED else ""
    return ", ".join(distinct[:_MOST_NAMED]) + more
