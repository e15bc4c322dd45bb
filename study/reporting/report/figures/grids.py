"""Each metric across one method's grid."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from study.analysis import loss_definitions
from study.core.columns import MetricColumn
from study.core.plan import Setting
from study.reporting.report import caveats, names, numerals, searches
from study.reporting.report.figures import canvas
from study.reporting.report.figures.looks import Look, Looks
from study.reporting.report.results import Results

_ACROSS = 5
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_SHAPES = ("o", "s", "^", "D", "v", "P")  # a marker for each line; with more lines than these, none is labelled
_WIDEST_GAP = 0.45  # the greatest share of an axis that may lie empty between two values
_LETTERS_ON_AN_AXIS = 24
_LETTERS_IN_A_TITLE = 18
_PLAIN: dict[str, Any] = {"color": "black", "linewidth": 0.7, "linestyle": (0, (4, 2))}
RING: dict[str, Any] = {"marker": "o", "linestyle": "none", "color": "black", "mfc": "none", "ms": 7.5, "mew": 0.6}
CROSS: dict[str, Any] = {"marker": "x", "linestyle": "none", "color": "black", "ms": 4.5, "mew": 1.1}


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    for method, rows in results.settings[results.settings["task"] == task].groupby("method", sort=False):
        if len(rows) > 1 and rows["n"].any():
            yield _method(results, task, rows, looks[str(method)])


def _method(results: Results, task: str, rows: pd.DataFrame, look: Look) -> canvas.Picture:
    settings = [results.plan.settings[position] for position in rows.index]
    values = {name: [setting.values.get(name) for setting in settings] for name in settings[0].values}
    sizes = {name: len(set(map(repr, each))) for name, each in values.items()}
    varied = sorted((name for name in sizes if sizes[name] > 1), key=lambda name: -sizes[name])
    # If the lines are few enough to label, one row of panels shows the whole grid. Otherwise each axis gets a row.
    labelled = len(set(_line_labels(settings, varied[0], varied))) <= len(_SHAPES)
    shown = varied[:1] if labelled else varied
    wanted = [results.selected_on, *(column for column in results.main if column != results.selected_on)]
    metrics = results.measured(task, wanted) or [each for each in wanted if each.metric.only_for is None]
    across = math.ceil(len(metrics) / math.ceil(len(metrics) / _ACROSS))
    panels_per_axis = math.ceil(len(metrics) / across) * across
    has_words = any(isinstance(value, str | list | dict) for name in shown for value in values[name])
    figure, panels = canvas.panels(panels_per_axis * len(shown), across, height=2 if has_words else 1.55)
    baseline = results.baselines.get(task, "")
    plain = None if baseline == settings[0].method else results.chosen(task).get(baseline)
    entries: dict[str, Artist] = {look.title: canvas.key(color=look.colour)}
    for place, axes in enumerate(panels):
        name, column = shown[place // panels_per_axis], place % panels_per_axis
        if column >= len(metrics):
            axes.remove()
            continue
        points = rows.assign(x=positions(axes, values[name]), line=_line_labels(settings, name, varied))
        entries |= _panel(axes, points, metrics[column], look, labelled)
        if plain is not None and _is_comparable(results, rows, plain, metrics[column]):
            axes.axhline(plain[metrics[column].name].mean() * names.scale(metrics[column]), **_PLAIN)
        axes.set_xlabel(canvas.shortened(names.parameter(name, settings[0])))
        axes.set_title(canvas.wrapped(_title(metrics[column]), 22), fontsize=8.5)
    marks = {"Selected": (bool(rows["selected"].any()), RING), "Diverged": (bool(rows["diverged"].any()), CROSS)}
    marks[canvas.shortened(names.capitalized(results.baseline))] = (plain is not None, _PLAIN)
    canvas.legend(figure, [*entries.items(), *((label, canvas.key(**m)) for label, (on, m) in marks.items() if on)])
    caption = "" if labelled else "Each line joins settings that agree on the other axes."
    caption += searches.without_stopped(rows)
    if diverged := [names.setting(s) for s, count in zip(settings, rows["diverged"], strict=True) if count]:
        which = "; ".join(diverged) if len(diverged) <= 4 else f"{len(diverged)} of its {len(rows)} settings"
        caption += f" Diverged on at least one seed: {which}."
    if plain is not None and not all(_is_comparable(results, rows, plain, metric) for metric in metrics):
        caption += " The baseline is left out of the panels where its loss is a different one."
    trials = [t.id for t in results.plan.trials if (t.setting.task, t.setting.method) == (task, settings[0].method)]
    name, warning = f"grid-{names.file(settings[0].method)}", caveats.on_figure(results, trials, metrics)
    return canvas.picture(figure, name, f"{look.title} across its grid", caption, warning)


def _is_comparable(results: Results, rows: pd.DataFrame, plain: pd.DataFrame, column: MetricColumn) -> bool:
    """Whether a grid's settings and the baseline's selected trials all measure the same thing in this column."""
    if not loss_definitions.depends_on_loss(column):
        return True
    of_plain = plain["trial_id"].map(results.loss_names(str(column.split)))
    return len({*results.setting_losses(str(column.split))[rows.index], *of_plain}) == 1


def _title(metric: MetricColumn) -> str:
    title = names.heading(metric).replace("Validation", "Val.")
    return title if len(title) <= _LETTERS_IN_A_TITLE else names.brief_heading(metric)


def _line_labels(settings: Sequence[Setting], along: str, varied: Sequence[str]) -> list[str]:
    """For each setting, the label of the line that it lies on."""
    others = [name for name in varied if name != along]
    return [", ".join(f"{names.parameter(n, s)} = {names.value(s.values.get(n))}" for n in others) for s in settings]


def _panel(axes: Axes, points: pd.DataFrame, metric: MetricColumn, look: Look, labelled: bool) -> dict[str, Artist]:
    points = points.assign(**{part: points[f"{metric.name}_{part}"] * names.scale(metric) for part in ("mean", "std")})
    points = points.sort_values("x")
    entries: dict[str, Artist] = {}
    for place, (label, line) in enumerate(points.groupby("line", sort=False)):
        style: dict[str, Any] = {"color": look.colour, "marker": look.marker, "markersize": 2.8}
        if not labelled:
            style |= {"linewidth": 0.5, "alpha": 0.6, "markersize": 2}
        elif label:
            style |= {"marker": _SHAPES[place], "linestyle": _DASHES[place % len(_DASHES)]}
            style["markerfacecolor"] = "white" if place % 2 else look.colour
        axes.plot(line["x"], line["mean"], **style)
        entries[str(label) if labelled and label else look.title] = canvas.key(**style)
    if labelled:
        lower, upper = points["mean"] - points["std"], points["mean"] + points["std"]
        axes.vlines(points["x"], lower, upper, color=look.colour, linewidth=0.7, alpha=0.6)
    selected, diverged = points[points["selected"] > 0], points[points["diverged"] > 0]
    axes.plot(selected["x"], selected["mean"], **RING)
    top: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False, "in_layout": False}
    axes.plot(diverged["x"], [0.98] * len(diverged), **top, **CROSS)
    axes.margins(y=0.15 if len(diverged) else 0.1)
    if canvas.is_wide(points["mean"]):
        canvas.logarithmic(axes.yaxis, canvas.decades(points["mean"]))
        axes.set_ylim(10 ** np.array(canvas.padded(list(np.log10(points["mean"])), 0.12)))
    elif points["mean"].isna().all():
        axes.set_yticks([])
    return entries


def positions(axes: Axes, values: Sequence[Any]) -> list[float]:
    """Sets up the x axis, and returns each value's position: on a linear or log scale, or else equally spaced."""
    distinct = list({repr(value): value for value in values}.values())
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in distinct):
        distinct.sort()
        linear = _widest_gap(distinct)
        log = _widest_gap(np.log(np.array(distinct, dtype=float))) if distinct[0] > 0 else math.inf
        if len(distinct) > 4 and min(linear, log) < _WIDEST_GAP:
            if log < linear and canvas.is_wide(distinct):
                canvas.logarithmic(axes.xaxis, canvas.decades(distinct) + 1)
                axes.set_xlim(10 ** np.array(canvas.padded(list(np.log10(distinct)), 0.08)))
            else:
                axes.locator_params(axis="x", nbins=4)
                axes.set_xlim(canvas.padded(distinct, 0.08))
            return [float(value) for value in values]
    words = not all(isinstance(value, int | float) for value in distinct)
    labels = [_brief(each) if isinstance(each, float) and len(distinct) > 4 else names.value(each) for each in distinct]
    crowding = len(labels) * (max(map(len, labels)) + 1) / _LETTERS_ON_AN_AXIS
    step = 1 if words and len(labels) <= 10 else math.ceil(crowding)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowding > step else {}
    axes.set_xticks(range(0, len(labels), step), [canvas.shortened(label, 20) for label in labels[::step]], **slant)
    axes.set_xlim(-0.6, len(labels) - 0.4)
    places = {repr(value): place for place, value in enumerate(distinct)}
    return [places[repr(value)] for value in values]


def _brief(number: float) -> str:
    """Rounds to two or three digits, unless that would show a number such as 0.999 as a whole one."""
    digits = 2 if abs(number) < 10 else 3
    is_misleading = float(f"{number:.{digits}g}").is_integer() and not number.is_integer()
    return names.value(number) if is_misleading else numerals.short(number, digits)


def _widest_gap(ascending: Any) -> float:
    """The widest gap between neighbouring values, as a share of their range."""
    numbers = np.asarray(ascending, dtype=float)
    return float(np.diff(numbers).max() / np.ptp(numbers)) if np.ptp(numbers) else 1.0
