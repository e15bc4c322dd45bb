"""The columns of the tables: those that name a trial, and one for each metric on each split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from study.core import splits
from study.core.errors import InputError
from study.core.metrics import GRADIENT_NORM, NORM, Metric

KEYS = ("trial_id", "task", "method", "seed", "status", "epoch")
FOLD = "fold"  # follows the seed, in a study with folds
SEARCH_KEYS = ("stage", "draw")  # only in a study with `search`
FLAGS = ("tied", "edge")
HEADLINE = ("test_loss", "test_acc", NORM.name)  # what every selection reports
LEARNED = "learned_"  # followed by the name of a criterion's scalar parameter

# Whole prefixes are reserved, so that a metric added later cannot collide with anyone's parameter.
_PREFIXES = (*(f"{split}_" for split in splits.SPLITS), LEARNED)


@dataclass(frozen=True)
class MetricColumn:
    """A metric on one split, or a metric of the model, which has none."""

    metric: Metric
    split: str | None = None

    @property
    def name(self) -> str:
        return self.metric.name if self.split is None else f"{self.split}_{self.metric.name}"

    @property
    def role(self) -> str | None:
        return self.split and splits.role(self.split)

    @property
    def is_optional(self) -> bool:
        """Whether only some studies measure it. A value that is not finite is then a gap, and not a divergence."""
        return self.metric.on_request or self.split not in (None, *splits.SPLITS)


def on_splits(metrics: Iterable[Metric], split_names: Sequence[str]) -> list[MetricColumn]:
    return [MetricColumn(metric, split) for metric in metrics for split in split_names]


def by_name(columns: Iterable[MetricColumn]) -> dict[str, MetricColumn]:
    named: dict[str, MetricColumn] = {}
    for column in columns:
        if (first := named.setdefault(column.name, column)) != column:
            both = " and ".join(f"{each.metric.name} on {each.split}" for each in (first, column))
            raise InputError(f"{both} would share the column {column.name}: rename a metric, a risk or a split")
    return named


def is_reserved(name: str) -> bool:
    """Whether a hyperparameter of this name would collide with another column."""
    return name in (*KEYS, *FLAGS, NORM.name, GRADIENT_NORM.name, "rerun") or name.startswith(_PREFIXES)
