"""What a plan still has to train, and why."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from study.core.errors import InputError
from study.core.plan import Trial
from study.core.records import Outcome
from study.execution.packs import Prepared
from study.store.store import Store

WEIGHTS_GONE = "weights are gone, so from the start"
NEW_METRICS = "a new metric, so from the start"
_READING_KEYS = ("label", "ignore", "columns", "categorical", "numeric", "missing", "relabel")
NEW_SPLITS = "other splits or groups to measure, so from the start"


def reasons(prepared: Prepared, store: Store, outcomes: Mapping[str, Outcome]) -> dict[str, str]:
    """By trial id, for the missing trials alone. `outcomes` are by training."""
    plan, before = prepared.plan, {}
    with contextlib.suppress(InputError):  # there is no stored plan, or a damaged one that is about to be replaced
        before = {_place(trial): trial for trial in store.plan().trials}
    files = store.files.listing("trainings", recursive=True)
    with_weights = {name.partition("/")[0] for name in files if name.endswith(".checkpoint.safetensors")}
    found = {}
    for trial in plan.trials:
        outcome = outcomes[trial.training]
        if outcome.is_finished:
            continue
        if outcome.record is None:
            found[trial.id] = _change(before.get(_place(trial)), trial, prepared)
        elif outcome.status != "pending":
            found[trial.id] = "failed before" if outcome.status == "failed" else "running now"
        elif outcome.record.history and not outcome.record.has_metrics(plan.goal_of(trial)):
            found[trial.id] = NEW_SPLITS if _is_measured_anew(before.get(_place(trial)), trial) else NEW_METRICS
        elif outcome.record.status != "complete":
            found[trial.id] = "interrupted"
        else:
            found[trial.id] = "more epochs" if trial.training in with_weights else WEIGHTS_GONE
    return found


def _place(trial: Trial) -> tuple[Any, ...]:
    return trial.setting.task, trial.setting.method, json.dumps(trial.setting.values, sort_keys=True), trial.seed


def _is_measured_anew(before: Trial | None, now: Trial) -> bool:
    return before is not None and before.specification.data.variant != now.specification.data.variant


def _change(before: Trial | None, now: Trial, prepared: Prepared) -> str:
    if before is None or before.training == now.training:
        return "new"
    old, new = before.specification, now.specification
    edited = [name for name, plugin in new.plugins.items() if old.plugins.get(name, plugin).revision != plugin.revision]
    if old.data.fingerprint == new.data.fingerprint:  # a data function counts only by what it returns
        edited = [name for name in edited if new.plugins[name] != new.data.plugin]
    if edited:
        return f"{edited[0].rpartition(':')[0]} was edited"
    if old.data.fingerprint != new.data.fingerprint:
        corrections = prepared.examples[new.data.key].corrections
        if old.data.rules < new.data.rules and corrections:
            return f"an earlier version misread the data: {', and '.join(corrections)}"
        was, now_read = old.data.parameters, new.data.parameters
        if keys := [key for key in _READING_KEYS if was.get(key) != now_read.get(key)]:
            return f"the data is read differently: {', '.join(f'dataset.{key}' for key in keys)} changed"
        return "the data changed"
    before_keys, now_keys = old.data.treatment, new.data.treatment
    if keys := [f"dataset.{key}" for key in before_keys | now_keys if before_keys.get(key) != now_keys.get(key)]:
        return f"{' and '.join(keys)} changed"
    parts = [name for name, part in vars(new).items() if name not in ("data", "plugins") and part != vars(old)[name]]
    return f"{' and '.join(parts)} changed" if parts else "this version of risksweep trains it differently"
