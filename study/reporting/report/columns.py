"""The columns that several tables have."""

from collections.abc import Container

import pandas as pd

from study.analysis.loss_definitions import depends_on_loss
from study.core.columns import MetricColumn
from study.reporting.report import names, numerals
from study.reporting.report.results import Results
from study.reporting.report.table import Cell, Column, estimate, words


def tasks(results: Results, data: pd.DataFrame) -> list[Column]:
    """No column, if the study has one task."""
    return [words("Task", once(list(data["task"])))] if len(results.tasks) > 1 else []


def methods(results: Results, data: pd.DataFrame) -> Column:
    return Column("Method", [Cell(results.titles[method], method=method) for method in data["method"]])


def seeds(data: pd.DataFrame) -> Column:
    return words("Seeds", list(data["n"]), numeric=True)


def epochs(results: Results, data: pd.DataFrame) -> list[Column]:
    """The range of each method's selected epochs. No column, if the rule selects the last."""
    if results.plan.rule.epoch == "last":
        return []
    ranges = results.choices.groupby(["task", "method"])["epoch"].agg(["min", "max"]).to_dict("index")
    ends = [ranges.get(key, {}).values() for key in zip(data["task"], data["method"], strict=True)]
    return [words("Epoch", ["–".join(map(str, dict.fromkeys(pair))) for pair in ends], numeric=True)]


def estimates(data: pd.DataFrame, column: MetricColumn, heading: str, bold_in: Container[str] = ()) -> list[Column]:
    """From a metric's `_mean` and `_std`. The best mean is bold in these tasks. No column, if it has no numbers."""
    means, spreads = (data[f"{column.name}_{part}"].astype(float) * names.scale(column) for part in ("mean", "std"))
    cells = {}
    # Different losses may have very different scales, so each is rounded by itself.
    losses = data["loss"] if "loss" in data and depends_on_loss(column) else ""
    for _, group in data.assign(loss=losses).groupby(["task", "loss"]):
        rows, task = group.index, group["task"].iloc[0]
        places = numerals.decimals(means[rows], spreads[rows])
        top = means[rows].max() if column.metric.higher_is_better else means[rows].min()
        marked = task in bold_in and means[rows].count() > 1
        for row in rows:
            is_best = marked and numerals.fixed(means[row], places) == numerals.fixed(top, places)  # as printed
            cells[row] = estimate(means[row], spreads[row], places, is_best)
    shown = Column(heading, [cells[row] for row in data.index], numeric=True)
    return [shown] if means.notna().any() else []


def once(labels: list[str]) -> list[str]:
    """Blanks a label that repeats the one above it."""
    return [label if index == 0 or label != labels[index - 1] else "" for index, label in enumerate(labels)]
