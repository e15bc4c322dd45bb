"""Says which defaults have changed since a study was stored, and which lines keep its trials."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from search_spaces import schema
from search_spaces.expansion import Point
from search_spaces.loader import SearchSpace
from study.core.errors import InputError
from study.core.plan import Plan
from study.core.specification import Specification
from study.learners.gradient import depends_on_length
from study.planning import identity
from study.planning.defaults import as_lines
from study.planning.settings import Bound
from study.store.store import Store

_VERSION = "0.2.0"
_TOP = "the study file"
log = logging.getLogger(__name__)


def reasons(plan: Plan, store: Store | None, space: SearchSpace, bound: Sequence[Bound]) -> dict[str, str]:
    """By trial id, for the trials that a new default has made another training. It warns with the lines to add."""
    stored = None
    with contextlib.suppress(InputError):  # there is none, or a damaged one that is about to be replaced
        stored = store.plan() if store else None
    if stored is None:
        return {}
    before = {trial.place: trial for trial in stored.trials}
    points = {(each.point.task, each.point.method): each.point for each in bound}
    of_the_study = _of_the_study(stored, plan, space)
    lines: dict[str, dict[str, Any]] = defaultdict(dict, {_TOP: dict(of_the_study)})
    found = {}
    for trial in plan.trials:
        if (old := before.get(trial.place)) is None or old.training == trial.training:
            continue
        point = points[trial.setting.task, trial.setting.method]
        keys = _of_a_training(old.specification, trial.specification, point)
        for key, value in keys.items():
            lines[_where(key, point, space)][key] = value
        names = [key.removesuffix(".name") for key in keys]
        if not keys and _are_alike(old.specification, trial.specification):
            if "epochs" in of_the_study and depends_on_length(trial.specification):
                names = ["epochs"]
            elif point.criterion in trial.specification.plugins and identity.threshold_of(trial.specification):
                names = [f"threshold, which {point.criterion} leaves out,"]
        if names:
            found[trial.id] = f"the default of {' and '.join(names)} changed in {_VERSION}"
    if any(lines.values()):
        parts = (_paste(place, keys, space) for place, keys in lines.items() if keys)
        problem = f"This study was stored with values that were the defaults before {_VERSION}"
        log.warning("%s. To keep its trials and tables, %s", problem, "\nand ".join(parts))
    return found


def _are_alike(old: Specification, new: Specification) -> bool:
    def outline(each: Specification) -> tuple[Any, ...]:
        revisions = {reference: plugin.revision for reference, plugin in each.plugins.items()}
        return replace(each, data=new.data, plugins={}), each.data.fingerprint, each.data.treatment, revisions

    return outline(old) == outline(new)


def _of_the_study(stored: Plan, plan: Plan, space: SearchSpace) -> dict[str, Any]:
    written, paper = space.document.data, schema.StudyFile()
    keys: dict[str, Any] = {}
    if "epochs" not in written and stored.goal.epochs == paper.epochs != plan.goal.epochs:
        keys["epochs"] = paper.epochs
    if "epoch" not in written.get("select", {}) and stored.rule.epoch == paper.select.epoch != plan.rule.epoch:
        keys["select.epoch"] = paper.select.epoch
    if (
        "metrics" not in written
        and stored.regression
        and plan.goal.columns.keys() - stored.goal.columns >= {"val_rmse"}
    ):
        keys["metrics"] = []
    return keys


def _of_a_training(old: Specification, new: Specification, point: Point) -> dict[str, Any]:
    """The keys that the file leaves out, and that had their earlier default in the stored training."""
    if not (old.is_default and new.is_default):
        return {}
    optimizer = schema.OPTIMIZERS[old.optimizer.name].model_fields
    earlier = {
        "dataset.keep_together": False,
        "normalize": False,
        "normalize_labels": False,
        "model.name": "mlp",
        "optimizer.name": "sgd",
        "threshold": "learned",
    }
    if old.optimizer.name == new.optimizer.name or "optimizer.name" not in point.recipe.layers.values:
        earlier["optimizer.lr"] = optimizer["lr"].default
    written, was, now = point.recipe.layers.values | point.parameters, _values(old), _values(new)
    if old.model != new.model and "model.hidden" not in written and old.model.parameters == {"hidden": [1000]}:
        now["model.name"] = None  # naming the MLP brings back its width too
    return {key: value for key, value in earlier.items() if key not in written and was[key] == value != now[key]}


def _values(specification: Specification) -> dict[str, Any]:
    data = specification.data
    return {
        "dataset.keep_together": (data.parameters | data.treatment).get("keep_together") or False,
        "normalize": specification.options.normalize,
        "normalize_labels": specification.options.normalize_labels,
        "model.name": specification.model.name,
        "optimizer.name": specification.optimizer.name,
        "optimizer.lr": specification.optimizer.parameters.get("lr"),
        "threshold": specification.criterion.parameters.get("threshold"),
    }


def _where(key: str, point: Point, space: SearchSpace) -> str:
    """A method that names a whole section replaces the file's, so the key must go there."""
    if key == "threshold":
        return f"the method {point.method}" if schema.is_reference(point.criterion) else _TOP
    if key.partition(".")[0] in point.keys:
        return f"the method {point.method}"
    return f"the task {point.task}" if space.file.tasks else _TOP


def _paste(place: str, keys: dict[str, Any], space: SearchSpace) -> str:
    if place != _TOP:
        return "\n    ".join([f"add to {place}:", *(f"{key}: {str(value).lower()}" for key, value in keys.items())])
    # The top of a file takes no dotted keys, so each section is written out with the keys that it has.
    whole: dict[str, Any] = {}
    for section in dict.fromkeys(key.partition(".")[0] for key in keys if "." in key):
        written = space.document.data.get(section) or {}
        whole[section] = written if isinstance(written, dict) else {"name": written}
    return "\n    ".join([f"put these in {place}, in place of any keys with the same names:", *as_lines(whole | keys)])
