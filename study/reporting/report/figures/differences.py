"""Each method minus the baseline: every seed's difference, their mean and its interval."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from study.analysis.verdicts import Verdict
from study.reporting.report import answer, caveats, names
from study.reporting.report.figures import canvas
from study.reporting.report.figures.looks import FILLS, Look, Looks
from study.reporting.report.results import Results

_ACROSS = 4
_LABEL: dict[str, Any] = {"color": canvas.GREY, "fontsize": 7.5, "backgroundcolor": "white"}


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    if len(tests := results.main_tests(task)):
        caption = f"Markers are mean differences, bars are 95% intervals, and ticks are single seeds. {FILLS}"
        figure, title = _figure(results, tests, looks, canvas.PAGE), f"Paired differences from {results.baseline}"
        yield canvas.picture(
            figure, "comparison", title, f"{caption} Arrows point to what is better.", _warning(results, tests)
        )


def of_answer(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    tests = results.main_tests(task)
    tests = tests[tests["method"].isin(results.rivals(task))]
    if len(tests := tests[tests["metric"].isin([column.name for column in answer.shown(results, task)])]):
        figure, title = _figure(results, tests, looks, canvas.COLUMN), f"Each method minus {results.baseline}"
        caption = "Bars are 95% intervals, and ticks are single seeds. A hollow marker means no clear difference."
        yield canvas.picture(figure, "answer", title, caption, _warning(results, tests))


def _figure(results: Results, tests: pd.DataFrame, looks: Looks, width: float) -> Figure:
    task = tests["task"].iloc[0]
    seeds = results.tests.by_seed[results.tests.by_seed["task"] == task].groupby(["method", "metric"])["difference"]
    methods, metrics = list(tests["method"].unique()), list(tests["metric"].unique())
    across = math.ceil(len(metrics) / math.ceil(len(metrics) / _ACROSS))
    letters = 24 if width == canvas.PAGE or across == 1 else 16
    titles = {metric: canvas.wrapped(names.heading(results.columns[metric]), letters) for metric in metrics}
    breaks = max(title.count("\n") for title in titles.values())
    figure, panels = canvas.panels(len(metrics), across, width, 0.66 + 0.18 * breaks + 0.24 * len(methods))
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
            _row(axes, methods.index(test["method"]), gaps, numbers, test["claim"], looks[test["method"]])
        labels = [
            canvas.shortened(looks[method].title, letters + 8 * (width == canvas.PAGE)) if place % across == 0 else ""
            for method in methods
        ]
        axes.set_yticks(range(len(methods)), labels, fontsize=8.5)
        title = titles[metric] + ("" if column.split is None else " ↑" if column.metric.higher_is_better else " ↓")
        axes.set(title=title, xlabel=f"Minus {canvas.shortened(results.baseline)}", ylim=(len(methods) - 0.4, -0.6))
        axes.locator_params(axis="x", nbins=4 if width == canvas.PAGE else 3)
        axes.grid(False, axis="y")
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    return figure


def _warning(results: Results, tests: pd.DataFrame) -> str:
    keys = dict.fromkeys(zip(tests["task"], tests["method"], strict=True))
    short = names.listed([results.titles[key[1]] for key in keys if key in results.unreached_thresholds], "or")
    missed = [f"This is no finding about {short}, whose learned threshold missed its target."] * bool(short)
    return " ".join([*caveats.seeds_alone(tests), *missed])


def _row(axes: Axes, row: int, gaps: "pd.Series[float]", numbers: list[float], claim: Verdict, look: Look) -> None:
    mean, lower, upper = numbers
    axes.plot(gaps, [row + 0.3] * len(gaps), "|", color=look.colour, markersize=3, markeredgewidth=0.7)
    axes.plot([lower, upper], [row, row], color=look.colour, linewidth=1.3, solid_capstyle="butt")
    fill = look.fill(claim)
    axes.plot(mean, row, look.marker, color=look.colour, markerfacecolor=fill, markersize=4.6, markeredgewidth=0.9)
