"""The selected trials' results on each example, and on each class of the test split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from study.api.lookup import Selected
from study.core import metrics
from study.core.columns import FOLD, on_splits
from study.core.errors import InputError, choices
from study.core.plan import Plan, Trial
from study.core.splits import GROUPS, ROWS, TEST, TRAIN
from study.measuring.outputs import as_tensors

_STORED = ("labels", "predicted", "confidence")  # every store has these, however large its outputs are


def table(plan: Plan, selected: Iterable[Selected], splits: str | Iterable[str] | None) -> pd.DataFrame:
    valid = [split for split in plan.goal.splits if split != TRAIN]
    wanted = valid if splits is None else [splits] if isinstance(splits, str) else list(splits)
    for split in (each for each in wanted if each not in valid):
        raise InputError(f"there are no predictions for a split {split!r}: {choices(split, valid)}")
    parts = []
    for trial, epoch, kept in selected:
        own = [split for split in kept.goal.splits if split in wanted]
        needed = {split: ["outputs", ROWS, *[GROUPS] * (split in kept.goal.grouped_splits)] for split in own}
        found = kept.outputs(epoch, needed)
        parts += [_of_split(plan, trial, split, found[split]) for split in own]
    if not parts:
        raise InputError("no selected trial meets all the conditions: 'study select --table choices' lists them")
    return pd.concat(parts, ignore_index=True)


def _of_split(plan: Plan, trial: Trial, split: str, results: dict[str, Any]) -> pd.DataFrame:
    key, labels, outputs = trial.specification.data.key, results["labels"], results["outputs"]
    columns = {"task": trial.setting.task, "method": trial.setting.method, "seed": trial.seed, "fold": trial.fold}
    group = _named(results[GROUPS], plan.groups[key]) if GROUPS in results else None
    if group is not None and group.ndim > 1:
        group = list(map(", ".join, group))
    columns |= {"split": split, "row": results[ROWS], "group": group}
    if trial.specification.data.regression:
        columns |= _quantities("label", labels) | _quantities("prediction", outputs) | {"loss": results["losses"]}
    else:
        # A model of an earlier release may have more outputs than there are classes.
        classes = [*plan.classes.get(key, ()), *map(str, range(len(plan.classes.get(key, ())), outputs.shape[1]))]
        columns |= {"label": _named(labels, classes), "prediction": _named(results["predicted"], classes)}
        names = [f"probability_{name}" for name in classes]
        columns |= {"loss": results["losses"], **dict(zip(names, _probabilities(outputs).T, strict=False))}
    rows = pd.DataFrame(columns).sort_values("row", kind="stable")
    return rows.astype(dict.fromkeys(rows.select_dtypes(np.float32), float))


def _probabilities(outputs: Any) -> Any:
    """A model that is trained with a loss of the user's may give probabilities itself."""
    exact = outputs.astype(float)
    are_probabilities = (exact >= 0).all() and np.allclose(exact.sum(1), 1, atol=1e-4)
    return exact if are_probabilities else scipy.special.softmax(exact, axis=1)


def _named(positions: Any, names: Sequence[str]) -> Any:
    return np.array(names, dtype=object)[positions]


def _quantities(name: str, values: Any) -> dict[str, Any]:
    """With several quantities, each has a column, numbered from 0."""
    columns = values.reshape(len(values), -1).T
    return {name: columns[0]} if len(columns) == 1 else {f"{name}_{at}": each for at, each in enumerate(columns)}


@dataclass(frozen=True, kw_only=True)
class ByClass:
    """The selected trials on the test split, each at the epoch that it was selected at.

    Attributes:
        classes: A row for each trial and `class`, with its number of `examples` and its `test_acc`.
        trials: A row for each trial, with `test_balanced_acc`, `test_worst_class_acc`, `test_calibration_error`
            and `test_f1`.
    """

    classes: pd.DataFrame
    trials: pd.DataFrame


def by_class(plan: Plan, selected: Iterable[Selected]) -> ByClass:
    from study.measuring.scorer import Scorer

    computable = [m for m in metrics.on_request().values() if set(m.inputs) <= {*_STORED, "num_classes"}]
    columns = on_splits((metric for metric in computable if metric.applies_to(regression=False)), [TEST])
    classes, trials = [], []
    for trial, epoch, kept in selected:
        setting = trial.setting
        if setting.specification.data.regression:
            continue
        inputs = as_tensors(kept.outputs(epoch, {TEST: _STORED}))[TEST]
        names = plan.classes.get(trial.specification.data.key) or range(inputs["labels"].max() + 1)
        keys = {"trial_id": trial.id, "task": setting.task, "method": setting.method, "seed": trial.seed}
        keys |= ({FOLD: trial.fold} if plan.has_folds else {}) | {"epoch": epoch}
        counts, accuracies = metrics.accuracy_by_class(inputs["predicted"], inputs["labels"], len(names))
        classes += [
            keys | {"class": str(name), "examples": int(count), "test_acc": accuracy}
            for name, count, accuracy in zip(names, counts.tolist(), accuracies.tolist(), strict=True)
        ]
        scores = Scorer(columns).score({TEST: inputs | {"num_classes": len(names)}})
        trials.append(keys | {name: float(score) for name, score in scores.items()})
    if not trials:
        raise InputError("this study has no classes: its tasks are all regression")
    return ByClass(classes=pd.DataFrame(classes), trials=pd.DataFrame(trials))
