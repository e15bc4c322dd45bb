"""The file's `report.columns`, or test loss, test accuracy and norm, against each other, with the Pareto front."""

import itertools
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from study.analysis import averages, loss_definitions
from study.core.columns import MetricColumn
from study.reporting.report import caveats, names
from study.reporting.report.figures import canvas
from study.reporting.report.figures.looks import Looks
from study.reporting.report.results import Results

_FRONT: dict[str, Any] = {"color": "#8c8c8c", "linewidth": 0.8}
_ACROSS, _MOST_PANELS = 3, 6
_OUTLIER = 4  # a setting is an outlier if it is this many median absolute deviations worse than the median
_LEAST_ZOOM = 2  # outliers are cut off only if that enlarges the other settings by this factor


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    metrics = results.measured(task, results.tradeoff)
    if not (pairs := _pairs(metrics)):
        return
    settings = results.contenders(task, results.settings)
    summary = results.selection.summary
    selected = summary[(summary["task"] == task) & (summary["n"] > 0)]
    limits = {metric.name: _limits(settings[metric.name], selected, metric) for metric in metrics}
    figure, panels = canvas.panels(
        len(pairs), min(len(pairs), _ACROSS), canvas.PAGE if len(pairs) > 1 else canvas.COLUMN, 2.3
    )
    warning = caveats.on_figure(results, (t.id for t in results.trials.values() if t.setting.task == task), metrics)
    fronts = [pair for pair in pairs if not (warning and any(map(loss_definitions.depends_on_loss, pair)))]
    for axes, (x, y) in zip(panels, pairs, strict=True):
        _settings(axes, settings, x, y, looks)
        selected_models(axes, selected, x, y, looks, results.baselines.get(task))
        across, up = (canvas.wrapped(names.heading(each), 34) for each in (x, y))
        axes.set(xlabel=across, ylabel=up, xlim=limits[x.name], ylim=limits[y.name])
        if (x, y) in fronts:
            _front(axes, settings, x, y)
    entries = [looks[method].entry("none", 5) for method in selected["method"]]
    canvas.legend(figure, [*entries, *([("Pareto front", canvas.key(**_FRONT))] if fronts else [])])
    shown = [(settings[metric.name] * names.scale(metric)).between(*limits[metric.name]) for metric in metrics]
    hidden = int((~pd.concat(shown, axis="columns").all(axis="columns")).sum())
    caption = (
        "Large markers are the selected models, whose setting may vary by seed, with one standard deviation. Small "
        "markers are the means of all settings. A small marker is filled if no other setting beats it "
        "in all the metrics at once. "
        "The line joins the settings that no other setting beats in both of the panel's metrics. "
        "Do not select by these test results."
    )
    if results.fresh_seeds:
        caption += " A large marker uses the fresh seeds, if the method has any. All others use the search's seeds."
    if warning:
        caption += " Markers are filled by the front of their own loss, and a panel with losses has no line."
    if hidden:
        caption += f" Outside the axes of at least one panel: {hidden} of {names.counted(len(settings), 'setting')}."
    yield canvas.picture(figure, "tradeoff", "The trade-off", caption, warning)


def _pairs(metrics: list[MetricColumn]) -> list[tuple[MetricColumn, MetricColumn]]:
    """Each panel's x and y: every pair, or if those are too many, the first metric against each other one."""
    pairs = list(itertools.combinations(metrics, 2))
    pairs = pairs if len(pairs) <= _MOST_PANELS else pairs[: len(metrics) - 1]
    return [(y, x) if y.split is None else (x, y) for x, y in pairs]  # a norm is a cause, so it runs across


def _limits(means: "pd.Series[float]", selected: pd.DataFrame, column: MetricColumn) -> tuple[float, float]:
    """An axis's range. It leaves out bad outliers, which would squeeze the other settings into a corner."""
    offsets = (means - means.median()) * (-1 if column.metric.higher_is_better else 1)
    usual = means[offsets <= _OUTLIER * offsets.abs().median()]  # an outlier on the good side is always shown
    centre, spread = selected[f"{column.name}_mean"], selected[f"{column.name}_std"].fillna(0)
    cropped, whole = (
        canvas.padded([value * names.scale(column) for value in (*shown, *(centre - spread), *(centre + spread))])
        for shown in (usual, means)
    )
    return cropped if whole[1] - whole[0] > _LEAST_ZOOM * (cropped[1] - cropped[0]) else whole


def _front(axes: Axes, settings: pd.DataFrame, x: MetricColumn, y: MetricColumn) -> None:
    """Draws the Pareto front as a staircase that runs to the panel's edges."""
    front = settings[averages.on_pareto_front(settings, [x, y])].sort_values(
        x.name, ascending=not x.metric.higher_is_better
    )
    if not front.empty:
        across, up = list(front[x.name] * names.scale(x)), list(front[y.name] * names.scale(y))
        worst = (min if y.metric.higher_is_better else max)(*axes.get_ylim(), *up)
        end = (min if x.metric.higher_is_better else max)(*axes.get_xlim(), *across)
        axes.step([across[0], *across, end], [worst, *up, up[-1]], where="post", zorder=1, **_FRONT)


def _settings(axes: Axes, settings: pd.DataFrame, x: MetricColumn, y: MetricColumn, looks: Looks) -> None:
    across, up = names.scale(x), names.scale(y)
    for (method, is_on_front), rows in settings.groupby(["method", "pareto"], sort=False):
        look = looks[str(method)]
        line = axes.plot(rows[x.name] * across, rows[y.name] * up, look.marker, color=look.colour, markersize=2.9)[0]
        line.set(markeredgewidth=0.55, markerfacecolor=look.colour if is_on_front else "none", alpha=0.7)


def selected_models(
    axes: Axes, selected: pd.DataFrame, x: MetricColumn, y: MetricColumn, looks: Looks, baseline: str | None
) -> None:
    for row in selected.to_dict("records"):
        look, is_baseline = looks[row["method"]], row["method"] == baseline
        (across, x_error), (up, y_error) = (
            [row[f"{m.name}_{part}"] * names.scale(m) for part in ("mean", "std")] for m in (x, y)
        )
        if row["n"] > 1:
            axes.errorbar(
                across, up, y_error, x_error, "none", ecolor=look.colour, elinewidth=0.7, alpha=0.75, zorder=3
            )
        # The baseline's marker is larger and drawn below, so that it stays visible if a method has the same result.
        line = axes.plot(across, up, look.marker, color=look.colour, zorder=4 if is_baseline else 5)[0]
        line.set(
            markersize=9.5 if is_baseline else 5.2 if look.marker == "D" else 6.2,
            markeredgecolor="white",
            markeredgewidth=0.6,
        )
