"""Each metric against the severity of each corruption, and on the other further test splits."""

import math
from collections.abc import Iterator, Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from study.core.columns import MetricColumn
from study.core.splits import TEST
from study.reporting import formats
from study.reporting.report import by_split, caveats, names, numerals
from study.reporting.report.figures import canvas, intervals
from study.reporting.report.figures.intervals import Panel
from study.reporting.report.figures.looks import Looks
from study.reporting.report.results import Results

_ACROSS = 4
_MOST_TICKS = 7


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    means, further = by_split.means(results, task), by_split.further_tests(results, task)
    scales: dict[str, dict[str, float]] = {}  # by corruption, each split's severity
    for split, (corruption, severity) in results.corruptions(task).items():
        if split in further and severity is not None:
            scales.setdefault(corruption, {})[split] = severity
    others = [split for split in further if not any(split in each for each in scales.values())]
    trials = results.choices.loc[results.choices["task"] == task, "trial_id"]
    for metric in by_split.metrics(results, task):
        column, file = MetricColumn(metric), names.file(metric.name)
        panels = [
            Panel.of_means(means, "split", column),
            Panel.of_tests(by_split.tests(results, task, metric), "split", column, results.baseline),
        ]
        warning = caveats.on_figure(results, trials, [MetricColumn(metric, split) for split in (TEST, *further)])
        if panels[0].points["at"].isin([split for each in scales.values() for split in each]).any():
            title = f"{names.metric(column)} against the severity of each corruption"
            figure = _severities(scales, [panel for panel in panels if len(panel.points)], looks)
            yield canvas.picture(figure, f"severity-{file}", title, intervals.CAPTION, warning)
        if panels[0].points["at"].isin(others).any():
            labels = {split: canvas.shortened(split) for split in [TEST, *others][: intervals.MOST_ROWS]}
            more = f" The table has {left} more splits." if (left := len(others) + 1 - len(labels)) else ""
            figure, title = intervals.figure(labels, panels, looks), f"{names.metric(column)} on each test split"
            yield canvas.picture(figure, f"splits-{file}", title, intervals.CAPTION + more, warning)


def _severities(scales: Mapping[str, dict[str, float]], kinds: list[Panel], looks: Looks) -> Figure:
    """A corruption's differences stand below its values, or beside them if it is the only one."""
    across = math.ceil(len(scales) / math.ceil(len(scales) / _ACROSS))
    count = math.ceil(len(scales) / across) * across * len(kinds)
    width = canvas.PAGE if count > 1 else canvas.COLUMN
    figure, panels = canvas.panels(count, across if across > 1 else count, width, 1.7 if across > 2 else 2.1)
    methods, corruptions = list(kinds[0].points["method"].unique()), list(scales)
    for place, axes in enumerate(panels):
        block, row = divmod(place // across, len(kinds))
        if (index := block * across + place % across) >= len(corruptions):
            axes.remove()
            continue
        if place >= across * len(kinds) or place % across:
            axes.sharey(panels[row * across])
        _lines(axes, scales[corruptions[index]], kinds[row], methods, looks)
        if row == 0 or across == 1:
            axes.set_title(canvas.wrapped(formats.printable(corruptions[index]), 24))
        axes.set(xlabel="Severity" * (row == len(kinds) - 1 or across == 1))
        axes.set_ylabel(kinds[row].title * (place % across == 0))
    canvas.legend(figure, [looks[method].entry() for method in methods])
    return figure


def _lines(axes: Axes, severities: dict[str, float], panel: Panel, methods: list[str], looks: Looks) -> None:
    """The clean split stands at 0, unless a severity does."""
    is_clean_at_0 = min(severities.values()) > 0
    positions = ({TEST: 0.0} if is_clean_at_0 else {}) | severities
    ticks = sorted(set(positions.values()))
    step = 0.015 * (ticks[-1] - ticks[0]) * panel.is_difference  # so that the methods' intervals do not hide each other
    if panel.is_difference:
        axes.axhline(0, color="black", linewidth=0.7)
    points = panel.points.assign(x=panel.points["at"].map(positions)).dropna(subset="x").sort_values("x")
    for method, rows in points.groupby("method", sort=False):
        look, x = looks[str(method)], rows["x"] + step * (methods.index(str(method)) - (len(methods) - 1) / 2)
        axes.plot(x, rows["centre"], color=look.colour, linewidth=0.9)
        axes.vlines(x, rows["lower"], rows["upper"], color=look.colour, linewidth=0.7, alpha=0.7)
        fills = [look.fill(claim) for claim in rows["claim"]]
        axes.scatter(x, rows["centre"], 10, fills, marker=look.marker, edgecolors=look.colour, lw=0.7, zorder=3)
    ticks = ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
    axes.set_xticks(ticks, ["clean" if is_clean_at_0 and not tick else numerals.short(tick) for tick in ticks])
