"""Each method's mean with a bar, for each of several groups or splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
from matplotlib.figure import Figure

from study.core.columns import MetricColumn
from study.reporting.report import names
from study.reporting.report.figures import canvas
from study.reporting.report.figures.looks import FILLS, Looks

MOST_ROWS = 24
_LETTERS_IN_A_TITLE = 23  # on one line
CAPTION = (
    "Markers are means over seeds, and their bars one sample standard deviation. Arrows point to what is better. A "
    f"difference has its 95% interval. {FILLS}"
)


@dataclass(frozen=True)
class Panel:
    """`points` has the columns `at`, `method`, `centre`, `lower`, `upper` and `claim`, in the units that are shown."""

    title: str
    points: pd.DataFrame
    is_difference: bool = False

    @classmethod
    def of_means(cls, means: pd.DataFrame, at: str, column: MetricColumn) -> Self:
        centre, spread = (means[f"{column.name}_{part}"] * names.scale(column) for part in ("mean", "std"))
        numbers = {"centre": centre, "lower": centre - spread, "upper": centre + spread, "claim": None}
        points = pd.DataFrame({"at": means[at], "method": means["method"]} | numbers)
        return cls(_title(names.heading(column), column), points.dropna(subset="centre"))

    @classmethod
    def of_tests(cls, tests: pd.DataFrame, at: str, column: MetricColumn, baseline: str) -> Self:
        points = (tests[["difference", "lower", "upper"]] * names.scale(column)).rename(
            columns={"difference": "centre"}
        )
        points = points.assign(at=tests[at], method=tests["method"], claim=tests["claim"])
        title = _title(f"{names.metric(column)} minus {canvas.shortened(baseline)}'s", column)
        return cls(title, points.dropna(subset="centre"), is_difference=True)


def figure(labels: Mapping[str, str], panels: Sequence[Panel], looks: Looks) -> Figure:
    """`labels` has the text of each row, by its value of `at`. A panel without points is left out."""
    panels = [panel for panel in panels if len(panel.points)]
    methods = list(dict.fromkeys(method for panel in panels for method in panel.points["method"]))
    rows = {key: place for place, key in enumerate(labels)}
    lines = max(len(label.splitlines()) for label in labels.values())
    row_height = max(0.3, 0.22 * lines, 0.1 + 0.075 * len(methods))
    height = 0.5 + 0.18 * max(panel.title.count("\n") for panel in panels) + len(rows) * row_height
    drawn, all_axes = canvas.panels(len(panels), len(panels), height=height)
    for place, (axes, panel) in enumerate(zip(all_axes, panels, strict=True)):
        for row in range(0, len(rows), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f5f6f8", linewidth=0, zorder=0)
        if panel.is_difference:
            axes.axvline(0, color="black", linewidth=0.7)
            if (panel.points[["centre", "lower", "upper"]].abs().fillna(0) < 1e-12).all(axis=None):
                axes.set_xlim(-1, 1)  # or the axis would show the rounding errors
        for method, points in panel.points[panel.points["at"].isin(rows)].groupby("method", sort=False):
            look = looks[str(method)]
            y = points["at"].map(rows) + 0.8 * ((methods.index(method) + 0.5) / len(methods) - 0.5)
            axes.hlines(y, points["lower"], points["upper"], color=look.colour, linewidth=1)
            fills = [look.fill(claim) for claim in points["claim"]]
            axes.scatter(points["centre"], y, 14, fills, marker=look.marker, edgecolors=look.colour, lw=0.8, zorder=3)
        axes.set_yticks(range(len(rows)), list(labels.values()) if place == 0 else [""] * len(rows), fontsize=8)
        axes.set(title=panel.title, ylim=(len(rows) - 0.5, -0.5))
        axes.locator_params(axis="x", nbins=5)
        axes.grid(False, axis="y")
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    canvas.legend(drawn, [looks[method].entry("none", 4) for method in methods])
    return drawn


def _title(words: str, column: MetricColumn) -> str:
    return f"{canvas.wrapped(words, _LETTERS_IN_A_TITLE)} {'↑' if column.metric.higher_is_better else '↓'}"
