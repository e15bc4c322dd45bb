"""The validation score of one method's drawn and proposed settings, against each of its axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from study.core.columns import MetricColumn
from study.core.search import ADAPTIVE, DRAW, Axis
from study.reporting.report import caveats, names, searches
from study.reporting.report.figures import canvas, grids
from study.reporting.report.figures.looks import Look, Looks
from study.reporting.report.results import Results

_ACROSS = 4
_STAGES = {DRAW: "Draw", ADAPTIVE: "Adaptive"}
_LEAST_ZOOM = 4  # the poorest settings are cut off only if that enlarges the rest by this factor
_END: dict[str, Any] = {"color": canvas.GREY, "linewidth": 0.6, "linestyle": (0, (1, 1.5))}


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    for method, rows in results.settings[results.settings["task"] == task].groupby("method", sort=False):
        axes = searches.axes(results, str(method))
        if axes and rows["n"].any():
            yield _method(results, rows, axes, looks[str(method)])


def _method(results: Results, rows: pd.DataFrame, drawn: dict[str, Axis], look: Look) -> canvas.Picture:
    stopped, rows = searches.without_stopped(rows), rows[rows["n"] + rows["diverged"] > 0]
    settings, metric = [results.plan.settings[position] for position in rows.index], results.selected_on
    points = rows.assign(y=rows[f"{metric.name}_mean"] * names.scale(metric), stage=[s.stage for s in settings])
    limits = _limits(points, metric)
    is_outside = points["y"].notna() & ~points["y"].between(*limits)
    poor: dict[str, Any] = {"marker": "v" if metric.metric.higher_is_better else "^", "color": canvas.GREY, "ls": ""}
    styles = {
        stage: {
            "marker": "o",
            "ls": "",
            "color": look.colour,
            "mew": 0.7,
            "mfc": look.colour if stage == DRAW else "none",
        }
        for stage in _STAGES
    }
    layers = [(label, points[(points["stage"] == s) & ~is_outside], styles[s], None) for s, label in _STAGES.items()]
    layers += [("Winner", points[points["selected"] > 0], grids.RING | {"ms": 8.5}, None)]
    worst = 0.02 if metric.metric.higher_is_better else 0.98
    at_border = [
        ("Far worse", points[is_outside], poor, worst),
        ("Diverged", points[points["diverged"] > 0], grids.CROSS, worst),
    ]
    shown = [layer for layer in (*layers, *at_border) if len(layer[1])]

    across = math.ceil(len(drawn) / math.ceil(len(drawn) / _ACROSS))
    figure, panels = canvas.panels(len(drawn), across, canvas.PAGE if across > 2 else canvas.COLUMN, 1.7)
    for place, (axes, (name, axis)) in enumerate(zip(panels, drawn.items(), strict=True)):
        x = pd.Series(_positions(axes, axis, [setting.values[name] for setting in settings]), index=rows.index)
        for _, own, style, height in shown:
            if height is None:
                axes.plot(x[own.index], own["y"], **style)
            else:
                axes.plot(x[own.index], [height] * len(own), transform=axes.get_xaxis_transform(), **style)
        axes.set(xlabel=canvas.shortened(names.parameter(name, settings[0])), ylim=limits)
        if place % across:
            axes.tick_params(labelleft=False)
        else:
            axes.set_ylabel(canvas.wrapped(names.brief_heading(metric), 24))
    canvas.legend(figure, [(label, canvas.key(**style)) for label, _, style, _ in shown])
    caption = (
        "Each point is one setting's mean over its complete seeds. The points may differ in other hyperparameters too. "
        f"Dotted lines mark the ends of a range.{stopped}"
    )
    key = settings[0].task, settings[0].method
    trials = [trial.id for trial in results.plan.trials if (trial.setting.task, trial.setting.method) == key]
    name, warning = f"search-{names.file(key[1])}", caveats.on_figure(results, trials, [metric])
    return canvas.picture(figure, name, f"{look.title} along its axes", caption, warning)


def _limits(points: pd.DataFrame, metric: MetricColumn) -> tuple[float, float]:
    """A wide range has settings that hardly train, which would squeeze those that compete into a line."""
    scores = points["y"].dropna().sort_values(ascending=not metric.metric.higher_is_better)
    whole = canvas.padded(list(scores), 0.12)
    better = [*scores.iloc[: max(3, math.ceil(0.6 * len(scores)))], *points.loc[points["selected"] > 0, "y"]]
    low, high = canvas.padded(better, 0.2)
    return (low, high) if whole[1] - whole[0] > _LEAST_ZOOM * (high - low) else whole


def _positions(axes: Axes, axis: Axis, values: Sequence[Any]) -> list[float]:
    """Sets up the x axis over the whole range, so that an unexplored end shows, and returns each value's position."""
    if axis.kind == "choice":
        return grids.positions(axes, [*axis.values, *values])[len(axis.values) :]
    if axis.kind == "loguniform":
        canvas.logarithmic(axes.xaxis, canvas.decades(axis.values) + 1)
        axes.set_xlim(10 ** np.array(canvas.padded(list(np.log10(axis.values)))))
    else:
        axes.locator_params(axis="x", nbins=4, integer=axis.kind == "integers")
        axes.set_xlim(canvas.padded(axis.values))
    for end in axis.values:
        axes.axvline(end, **_END)
    return [float(value) for value in values]
