"""The Pareto front."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from study.core.columns import MetricColumn


def on_front(table: pd.DataFrame, columns: Sequence[MetricColumn]) -> "pd.Series[bool]":
    """Whether no other row is at least as good in every metric and better in one. A row with a gap takes no part."""
    signs = [-1 if column.metric.higher_is_better else 1 for column in columns]
    costs = table[[column.name for column in columns]].to_numpy(dtype=float) * signs
    beaten = [np.isnan(row).any() or ((costs <= row).all(1) & (costs < row).any(1)).any() for row in costs]
    return ~pd.Series(beaten, index=table.index, dtype=bool)
