"""Measures a seed's selected models, one for each fold, on all their examples together.

What takes a user's code is stored, so that a table or a report need not run it.
"""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from study.analysis.crossed import Sampling
from study.analysis.evidence import Quantity
from study.core import history
from study.core.columns import MetricColumn
from study.core.errors import StoreError
from study.core.specification import Data, digest
from study.core.splits import GROUPS, ROWS
from study.measuring import outputs, questions, resampling
from study.measuring.kept import Kept, Wanted
from study.measuring.outputs import Outputs
from study.measuring.resampling import Resampled
from study.store.files import DAMAGED

Inputs = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Pooled:
    """`models` have their epochs. `read` gives as much of what is wanted of one of them as is at hand."""

    models: Sequence[tuple[Kept, int]]
    data: Data
    read: Callable[[Kept, int, Wanted], Outputs] = lambda kept, epoch, _: kept.stored_outputs(epoch)
    is_trusted: bool = False

    def outputs(self, wanted: Wanted) -> Outputs:
        """The folds' examples in the order of their rows, with the inputs that every fold has."""
        first, *others = each = [self.read(kept, epoch, wanted) for kept, epoch in self.models]
        if not others:
            return first
        return {s: joined([own[s] for own in each]) for s in wanted if all(ROWS in own.get(s, ()) for own in each)}

    def values(self, columns: Sequence[MetricColumn]) -> dict[str, float]:
        """By name, for those that are at hand."""

        def value(quantity: Quantity, inputs: Inputs, _: Resampled) -> dict[str, Any]:
            from study.measuring.scorer import Scorer, finite

            scores = Scorer([quantity.column]).score(outputs.as_tensors({str(quantity.column.split): inputs}))
            return {"value": next((finite(score.item()) for score in scores.values()), None)}

        found = zip(columns, self._measured([Quantity(column) for column in columns], "pooled", value), strict=True)
        return {column.name: math.nan if own["value"] is None else own["value"] for column, own in found if own}

    def samplings(self, wanted: Sequence[Quantity]) -> list[Sampling | None]:
        """None for those that are not at hand."""

        def sampling(quantity: Quantity, _: Inputs, results: Resampled) -> dict[str, Any]:
            return results.sampling(quantity.column.metric, quantity.group)._asdict()

        return [
            Sampling(**own)._replace(deviations=np.asarray(own["deviations"], float)) if own else None
            for own in self._measured(wanted, "resampled", sampling)
        ]

    def _measured(
        self, wanted: Sequence[Quantity], kind: str, measure: Callable[[Quantity, Inputs, Resampled], dict[str, Any]]
    ) -> list[dict[str, Any] | None]:
        (kept, _), *_ = self.models
        named = [each._replace(column=self._with_values(each.column)) for each in wanted]
        found = [self._stored(each, kind) if each.column.metric.plugins else None for each in named]
        by_split: dict[str, dict[int, set[str]]] = defaultdict(dict)
        for place, quantity in enumerate(named):
            if found[place] is None and (self.is_trusted or not quantity.column.metric.plugins):
                by_split[str(quantity.column.split)][place] = set(self._inputs(quantity))
        needed = {split: set().union(*own.values()) for split, own in by_split.items()}
        for split, inputs in (self.outputs(needed) if needed else {}).items():
            places = [place for place, names in by_split.get(split, {}).items() if names <= inputs.keys()]
            results = Resampled(inputs, split) if places else None
            for place in places:
                assert results is not None
                found[place] = own = measure(named[place], inputs, results)
                if named[place].column.metric.plugins and kept.store is not None:
                    content = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in own.items()}
                    with contextlib.suppress(StoreError, ValueError):  # a study that can only be read still answers
                        kept.store.files.write_json(self._name(named[place], kind), content)
        return found

    def _with_values(self, column: MetricColumn) -> MetricColumn:
        by = self.data.by.get(column.metric.by)
        return replace(column, metric=replace(column.metric, values=tuple(by.values))) if by else column

    def _inputs(self, quantity: Quantity) -> Iterator[str]:
        column, goal = quantity.column, self.models[0][0].goal
        yield from questions.inputs_of(column.metric, str(column.split), goal, self.data.regression)
        yield from [GROUPS] * (quantity.group is not None)
        # Results that have their rows also have any units. Older ones have neither.
        yield from [ROWS] * bool(self.data.parameters.get("keep_together"))

    def _stored(self, quantity: Quantity, kind: str) -> dict[str, Any] | None:
        with contextlib.suppress(*DAMAGED):  # it is computed again
            if (store := self.models[0][0].store) is not None:
                stored: dict[str, Any] | None = store.files.read_json(self._name(quantity, kind))
                return stored
        return None

    def _name(self, quantity: Quantity, kind: str) -> str:
        """The witnesses identify the weights."""
        split, metric, (first, epoch) = str(quantity.column.split), quantity.column.metric, self.models[0]
        models = (
            (history.row_at(kept.outcome.history, at).get(history.WITNESS), split, outputs.stamp(kept.goal, split))
            for kept, at in self.models
        )
        key = digest([resampling.VERSION, *itertools.chain(*models), metric.key, metric.better])
        return f"trainings/{first.training}/{epoch}.{key}.{kind}.json"


def joined(folds: Sequence[Inputs]) -> Inputs:
    order = np.argsort(np.concatenate([each[ROWS] for each in folds]), kind="stable")
    found = {name: [each[name] for each in folds] for name in folds[0] if all(name in each for each in folds)}
    return {name: max(own) if isinstance(own[0], int) else np.concatenate(own)[order] for name, own in found.items()}
