"""How the selected models fare on each class of the test split."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from study.api.lookup import Selected
from study.core import metrics
from study.core.columns import on_splits
from study.core.errors import InputError
from study.core.plan import Plan
from study.core.splits import TEST
from study.measuring.outputs import as_tensors

_STORED = ("labels", "predicted", "confidence")  # every store has these, however large its outputs are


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
        keys["epoch"] = epoch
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
