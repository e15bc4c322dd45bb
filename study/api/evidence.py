"""Gives the statistics a selected trial's results on each example, from what the study kept."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from study.analysis.crossed import Sampling
from study.analysis.evidence import Quantity, measurements
from study.analysis.folds import Models
from study.analysis.results import Results
from study.analysis.tables import Outcomes
from study.api.lookup import Lookup
from study.core.by_group import GroupValues
from study.core.columns import MetricColumn
from study.core.errors import InputError
from study.core.plan import Plan, Sizes, Trial
from study.core.records import by_trial
from study.core.splits import GROUPS, ROWS, TEST, TRAIN
from study.measuring import outputs, resampling
from study.measuring.kept import Kept, Wanted
from study.measuring.outputs import Outputs
from study.measuring.pooled import Pooled


class KeptEvidence:
    """An `analysis.evidence.Evidence`. With `retrain`, what the store lacks is computed or trained again, and kept."""

    def __init__(self, lookup: Lookup, plan: Plan, outcomes: Outcomes, retrain: bool = False) -> None:
        self._lookup, self._plan, self._outcomes, self._retrain = lookup, plan, outcomes, retrain
        self._tails: dict[tuple[str, int, int], float] = {}

    def losses(self, models: Models) -> NDArray[Any] | None:
        losses: NDArray[Any] | None = self._pooled(models).outputs({TEST: ["losses"]}).get(TEST, {}).get("losses")
        return losses

    def groups(self, trial: Trial, epoch: int) -> GroupValues:
        """From the history, and else from the outputs. Nothing is trained again for the training split alone."""
        goal = self._plan.goal_of(trial)
        stored = self._lookup.source.groups(trial, goal, epoch)
        lacking = goal.grouped_splits.keys() - {key.split for key in stored}
        wanted = dict.fromkeys(lacking - {TRAIN} if len(goal.grouped_splits) > 1 else lacking, ("losses", GROUPS))
        found = self._outputs(self._kept(trial), epoch, wanted) if wanted else {}
        if self._retrain and TRAIN in lacking - found.keys():
            with contextlib.suppress(InputError):  # the weights or the data are gone
                found |= replace(self._kept(trial), retrain=None).outputs(epoch, {TRAIN: [GROUPS]})
        if not (found := {split: found[split] for split in lacking if GROUPS in found.get(split, ())}):
            return stored
        from study.measuring.scorer import group_values

        return stored | group_values(outputs.as_tensors(found))

    def pooled(self, models: Models, columns: Sequence[MetricColumn]) -> dict[str, float]:
        return self._pooled(models).values(columns)

    def samplings(self, models: Models, wanted: Sequence[Quantity]) -> list[Sampling | None]:
        return self._pooled(models).samplings(wanted) if wanted else []

    def examples(self, trials: Sequence[Trial], quantity: Quantity) -> float:
        metric, by_fold = quantity.column.metric, [self._sizes(each, str(quantity.column.split)) for each in trials]
        sizes = resampling.added([each for each in by_fold if each]) if all(by_fold) else None
        if sizes is None or metric.by:
            return math.inf
        if quantity.group is not None:
            return sizes.groups[quantity.group]
        if metric.risk is None or (metric.plugins and not self._lookup.is_trusted):
            return resampling.behind(metric, sizes)
        from study.measuring.scorer import computable

        if (key := (metric.key, sizes.rows, sizes.examples)) not in self._tails:
            self._tails[key] = resampling.in_tail(computable(metric), sizes)
        return self._tails[key]

    def overlaps(self, trial: Trial, split: str) -> bool:
        """An earlier release did not look for that, so there any data of a seed's own may overlap."""
        sizes = self._sizes(trial, split)
        return sizes.overlaps if sizes else trial.data is not None

    def _sizes(self, trial: Trial, split: str) -> Sizes | None:
        return self._plan.sizes.get(trial.specification.data.key, {}).get(split)

    def _pooled(self, models: Models) -> Pooled:
        kept, data = [(self._kept(trial), epoch) for trial, epoch in models], models[0][0].specification.data
        return Pooled(models=kept, data=data, read=self._outputs, is_trusted=self._lookup.is_trusted)

    def _kept(self, trial: Trial) -> Kept:
        return self._lookup.kept(trial, self._plan.goal_of(trial), self._outcomes[trial.id], self._retrain)

    def _outputs(self, kept: Kept, epoch: int, wanted: Wanted) -> Outputs:
        """As much of what is wanted as is at hand."""
        if self._retrain:
            return kept.outputs(epoch, wanted)
        stored = kept.stored_outputs(epoch)
        too_large = [split for split, inputs in stored.items() if ROWS in inputs and "outputs" not in inputs]
        if any("outputs" in wanted.get(split, ()) for split in too_large):
            with contextlib.suppress(InputError):  # the weights or the data are gone, or the code is not trusted
                return kept.outputs(epoch, wanted, keep=False)
        return stored


def store_own_samplings(lookup: Lookup, plan: Plan, by_training: Outcomes) -> None:
    """Resamples the user's own metrics while their code is trusted, so that a report need not run it."""
    if not plan.goal.plugins:
        return
    outcomes = by_trial(plan, by_training)
    results = Results(plan, outcomes, KeptEvidence(lookup, plan, outcomes))
    own = [column for column in results.compared if column.metric.plugins]
    for row in results.testable(results.choices).to_dict("records"):
        trial = results.as_stored(row["trial_id"])
        values = [(Quantity(column), row[column.name]) for column in own if pd.notna(row[column.name])]
        measurements(results.evidence, results.models(row["trial_id"]), plan.goal_of(trial), values)
