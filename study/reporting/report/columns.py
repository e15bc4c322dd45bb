"""The columns that several tables have."""

import math
from collections.abc import Container, Hashable, Iterable, Sequence

import pandas as pd

from study.analysis.loss_definitions import depends_on_loss
from study.core.by_group import FEWEST_TO_MEASURE
from study.core.columns import MetricColumn
from study.core.metrics import GRADIENT_NORM, NORM, REGISTRY
from study.core.splits import GROUPS, TEST
from study.reporting.report import names, numerals, verdict_words
from study.reporting.report.results import Results
from study.reporting.report.table import Cell, Column, estimate, section, words

BOLD = "Among the methods that have every seed, the best mean is in bold. It may not be significantly better."


def tasks(results: Results, data: pd.DataFrame) -> list[Column]:
    """No column, if the study has one task."""
    return [section(list(data["task"]))] if len(results.tasks) > 1 else []


def splits(data: pd.DataFrame) -> list[Column]:
    """No column, if all rows are of the split `test`."""
    return [section([f"split {split}" for split in data["split"]])] if set(data["split"]) != {TEST} else []


def metrics(columns: Iterable[MetricColumn]) -> Column:
    return section([names.heading(column) for column in columns])


def methods(results: Results, data: pd.DataFrame) -> Column:
    return Column("Method", [Cell(results.titles[method], method=method) for method in data["method"]], role="key")


def seeds(data: pd.DataFrame) -> Column:
    return words("Seeds", list(data["n"]), numeric=True)


def epochs(results: Results, data: pd.DataFrame) -> list[Column]:
    """The range of each method's selected epochs. No column, if the rule selects the last."""
    if results.plan.rule.epoch == "last":
        return []
    ranges = results.selection.choices.groupby(["task", "method"])["epoch"].agg(["min", "max"]).to_dict("index")
    ends = [ranges.get(key, {}).values() for key in zip(data["task"], data["method"], strict=True)]
    return [words("Epoch", ["–".join(map(str, dict.fromkeys(pair))) for pair in ends], numeric=True)]


def rankable(results: Results, column: MetricColumn, data: pd.DataFrame, tail: float | None = None) -> set[Hashable]:
    """The rows whose means may be marked as the best. Each has a `split`, and may have a `group`.

    A metric must mean the same for every method and rest on enough examples, and a method must have every seed. A norm
    is no merit. `tail` is the share of the losses that a risk of the report's own rests on.
    """
    metric, places = column.metric, set(zip(data["task"], data["split"], strict=True))
    unlike = {
        task
        for task, split in places
        if ("losses" in metric.inputs and len(results.selected_losses(task, split)) > 1)
        or (GROUPS in metric.inputs and results.has_different_groups(task, split))
    }
    tasks = [task for task in results.tasks if task not in unlike and metric not in (NORM, GRADIENT_NORM)]
    whole = {(task, method) for task in tasks for method in results.with_every_seed(task, column.name)}
    counted, share = (metric, 1.0) if tail is None else (REGISTRY["loss"], tail)
    return {
        at
        for at, row in data.to_dict("index").items()
        if (row["task"], row["method"]) in whole
        and share * results.examples(row["task"], MetricColumn(counted, row["split"]), row.get("group", ""))
        >= FEWEST_TO_MEASURE
    }


def decimals(column: MetricColumn, means: Iterable[float], spreads: Iterable[float]) -> int:
    """Whole per cents would hide the differences that selection goes by, however wide the spread is."""
    return max(numerals.decimals(means, spreads), int(column.metric.percent))


def estimates(
    data: pd.DataFrame,
    column: MetricColumn,
    heading: str,
    ranked: Container[Hashable] = (),
    among: Sequence[str] = (),
) -> list[Column]:
    """From a metric's `_mean` and `_std`. No column, if it has no numbers.

    Of the `ranked` rows, the best mean is bold among those that agree in the columns `among`.
    """
    means, spreads = (data[f"{column.name}_{part}"].astype(float) * names.scale(column) for part in ("mean", "std"))
    cells = {}
    # Different losses may have very different scales, so each is rounded by itself.
    losses = data["loss"] if "loss" in data and depends_on_loss(column) else ""
    for _, group in data.assign(loss=losses).groupby(["task", "loss"]):
        rows = group.index
        competes = pd.Series([row in ranked for row in rows], rows)
        places = decimals(column, means[rows], spreads[rows])
        rivals = means[rows].where(competes).groupby([group[key] for key in ("task", *among)])
        top, counts = rivals.transform("max" if column.metric.higher_is_better else "min"), rivals.transform("count")
        for row in rows:
            marked = competes[row] and counts[row] > 1
            is_best = marked and numerals.fixed(means[row], places) == numerals.fixed(top[row], places)  # as printed
            cells[row] = estimate(means[row], spreads[row], places, is_best)
    shown = Column(heading, [cells[row] for row in data.index], numeric=True)
    return [shown] if means.notna().any() else []


def tests(
    results: Results, data: pd.DataFrame, tested: Sequence[MetricColumn], keys: Sequence[Hashable]
) -> list[Column]:
    """For a table of verdicts. Each row has its metric, and rows with one key are rounded alike."""
    shown = data[["difference", "lower", "upper"]].mul([names.scale(metric) for metric in tested], axis="index")
    places = {}
    for key, rows in shown.groupby(pd.Series(list(keys), index=shown.index)):
        margins = rows["upper"] - rows["difference"]
        # Enough for the narrowest interval to have two different ends.
        places[key] = max(numerals.decimals(rows["difference"], margins), numerals.decimals([], [10 * margins.min()]))
    differences, intervals, verdicts = [], [], []
    for row, numbers, metric, key in zip(data.to_dict("records"), shown.to_numpy(), tested, keys, strict=True):
        mean, lower, upper = (numerals.fixed(number, places[key], signed=True) for number in numbers)
        is_clear, text = verdict_words.is_clear(row["claim"]), verdict_words.in_table(row["claim"])
        if text == "incomparable":
            text = f"different {results.mismatch(row['task'], row['method'], metric)}"
        missed = " (threshold missed)" if (row["task"], row["method"]) in results.unreached_thresholds else ""
        differences.append(Cell(mean, strong=is_clear))
        intervals.append("–" if math.isnan(numbers[1]) else f"[{lower}, {upper}]")
        verdicts.append(Cell(text + missed, strong=is_clear))
    return [
        methods(results, data),
        seeds(data),
        Column("Difference", differences, numeric=True),
        words("95% interval", intervals, numeric=True),
        words("p", [numerals.probability(p) for p in data["p"]], numeric=True),
        words("Holm p", [numerals.probability(p) for p in data["p_holm"]], numeric=True),
        *(words("Search p", [numerals.probability(p) for p in data[name]], True) for name in data.filter(["p_search"])),
        Column("Verdict", verdicts),
    ]
