"""Each method minus the baseline: every seed's difference, their mean and its interval."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from study.reporting.report import caveats, names, verdict_words
from study.reporting.report.figures import canvas
from study.reporting.report.figures.looks import Look, Looks
from study.reporting.report.results import Results

_ACROSS = 4
_LABEL: dict[str, Any] = {"color": canvas.GREY, "fontsize": 7.5, "backgroundcolor": "white"}


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    tests = results.main_tests(task)
    if tests.empty:
        return
    seeds = results.tests.by_seed[results.tests.by_seed["task"] == task].groupby(["method", "metric"])["difference"]
    methods, metrics = list(tests["method"].unique()), list(tests["metric"].unique())
    across = math.ceil(len(metrics) / math.ceil(len(metrics) / _ACROSS))
    titles = {metric: canvas.wrapped(names.heading(results.columns[metric]), 24) for metric in metrics}
    breaks = max(title.count("\n") for title in titles.values())
    figure, panels = canvas.panels(len(metrics), across, height=0.66 + 0.18 * breaks + 0.24 * len(methods))
    for place, (axes, metric) in enumerate(zip(panels, metrics, strict=True)):
        column = results.columns[metric]
        axes.axvline(0, color="black", linewidth=0.7)
        for test in tests[tests["metric"] == metric].to_dict("records"):
            if test["verdict"] == "incomparable":
                centred = {"ha": "center", "va": "center", "transform": axes.get_yaxis_transform()}
                label = f"different {results.mismatch(task, test['method'], column)}"
                axes.text(0.5, methods.index(test["method"]), label, centred, **_LABEL)
                continue
            numbers = [test[name] * names.scale(column) for name in ("difference", "lower", "upper")]
            gaps = seeds.get_group((test["method"], metric)) * names.scale(column)
            _row(
                axes,
                methods.index(test["method"]),
                gaps,
                numbers,
                verdict_words.is_clear(test["claim"]),
                looks[test["method"]],
            )
        labels = [canvas.shortened(looks[method].title) if place % across == 0 else "" for method in methods]
        axes.set_yticks(range(len(methods)), labels, fontsize=8.5)
        title = titles[metric] + ("" if column.split is None else " ↑" if column.metric.higher_is_better else " ↓")
        axes.set(title=title, xlabel=f"Minus {canvas.shortened(results.baseline)}", ylim=(len(methods) - 0.4, -0.6))
        axes.locator_params(axis="x", nbins=4)
        axes.grid(False, axis="y")
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    caption = (
        "Markers are mean differences, filled where the verdict is better or worse. Bars are 95% intervals, and the "
        "ticks beneath them are single seeds. Arrows point to what is better."
    )
    short = [looks[method].title for method in methods if (task, method) in results.unreached_thresholds]
    warning = (
        f"This is no finding about {names.listed(short, 'or')}, whose learned threshold missed its target."
        if short
        else ""
    )
    warning = " ".join([*caveats.seeds_alone(tests), warning]).strip()
    yield canvas.picture(figure, "comparison", f"Paired differences from {results.baseline}", caption, warning)


def _row(axes: Axes, row: int, gaps: "pd.Series[float]", numbers: list[float], is_clear: bool, look: Look) -> None:
    mean, lower, upper = numbers
    axes.plot(gaps, [row + 0.3] * len(gaps), "|", color=look.colour, markersize=3, markeredgewidth=0.7)
    axes.plot([lower, upper], [row, row], color=look.colour, linewidth=1.3, solid_capstyle="butt")
    fill = look.colour if is_clear else "white"
    axes.plot(mean, row, look.marker, color=look.colour, markerfacecolor=fill, markersize=4.6, markeredgewidth=0.9)
