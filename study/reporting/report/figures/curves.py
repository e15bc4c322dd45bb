"""The selected models over epochs: Holland's Figures 2 and 5, and the same for each risk."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from study.analysis import averages
from study.core.columns import HEADLINE, MetricColumn
from study.core.metrics import GRADIENT_NORM, NORM
from study.core.specification import Risk
from study.core.splits import TEST, TRAIN, VAL
from study.reporting.report import by_split, caveats, names
from study.reporting.report.figures import canvas
from study.reporting.report.figures.looks import Look, Looks
from study.reporting.report.results import Results

_METHODS_IN_A_PANEL = 6
_SPLITS_ACROSS, _MOST_SPLITS = 4, 8
_DOTTED, _DASHED = (0, (1, 1.3)), (0, (4, 1.6))
_LINES = "Test is solid, validation dashed and training dotted."
_TITLES = {"loss": "Mean loss"}  # beside the risks, which are other summaries of the same losses
_BANDS = "Lines are means over seeds, and bands around the solid ones are one sample standard deviation."


@dataclass(frozen=True)
class _Quantity:
    title: str
    solid: MetricColumn
    dotted: MetricColumn | None = None
    dashed: MetricColumn | None = None
    heading: str = ""


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    quantities = [_quantity(column) for column in results.measured(task, (results.columns[n] for n in HEADLINE))]
    first = _first_fitted(results)
    fitted = f" Values before epoch {first} may lie outside the axes." if first else ""
    splits = f"{_LINES} {_BANDS}{fitted}"
    figure, warning = _figure(results, task, looks, quantities), _warning(results, task, quantities)
    yield canvas.picture(figure, "curves", "Selected models over epochs", splits, warning)
    for column in results.measured(task, (c for c in results.main if c.split == TEST and c.name not in HEADLINE)):
        quantity = _quantity(column)
        figure, title = _figure(results, task, looks, [quantity]), f"{quantity.title} over epochs"
        name = names.file(column.metric.name)
        caption = f"{_definition(column.metric.risk)}{_LINES}"
        yield canvas.picture(figure, f"risk-{name}", title, caption, _warning(results, task, [quantity]))
    yield from _further_splits(results, task, looks)
    if results.plan.goal.gradient_norm and results.measured(task, [column := MetricColumn(GRADIENT_NORM)]):
        figure = _figure(results, task, looks, [_quantity(column)])
        yield canvas.picture(figure, "gradient-norm", "Gradient norm over epochs", _BANDS)


def _further_splits(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    """One metric, with a panel for each split. Of a corruption only the most severe copy is drawn."""
    for metric in by_split.metrics(results, task)[:1]:
        columns = results.measured(task, (MetricColumn(metric, split) for split in by_split.most_severe(results, task)))
        quantities = [_Quantity(names.metric(MetricColumn(metric)), c, heading=str(c.split)) for c in columns]
        for place, start in enumerate(range(0, min(len(quantities), _MOST_SPLITS), _SPLITS_ACROSS), 1):
            shown = quantities[start : start + _SPLITS_ACROSS]
            left = len(by_split.further_tests(results, task)) - min(len(quantities), _MOST_SPLITS)
            caption = _BANDS + (f" 'study history' has the other {names.counted(left, 'split')}." if left else "")
            figure, title = _figure(results, task, looks, shown), f"{shown[0].title} on further splits over epochs"
            yield canvas.picture(figure, f"curves-splits-{place}", title, caption, _warning(results, task, shown))


def _warning(results: Results, task: str, quantities: list[_Quantity]) -> str:
    columns = [
        column for quantity in quantities for column in (quantity.solid, quantity.dotted, quantity.dashed) if column
    ]
    return caveats.on_figure(results, results.choices.loc[results.choices["task"] == task, "trial_id"], columns)


def _quantity(column: MetricColumn) -> _Quantity:
    """A test column is drawn with the same metric on the training and validation splits."""
    metric = column.metric
    if column.split != TEST:
        title = names.metric(column)
    else:
        title = metric.name if metric.risk else _TITLES.get(metric.name, names.capitalized(metric.title))
    if column.split is None:
        return _Quantity(title, column)
    return _Quantity(title, column, MetricColumn(metric, TRAIN), MetricColumn(metric, VAL))


def _definition(risk: Risk | None) -> str:
    if risk is None:
        return ""
    given = [f"{key} = {names.value(value)}" for key, value in risk.criterion.parameters.items() if key != "threshold"]
    return f"The criterion {', '.join([risk.criterion.name, *given])}, of the losses. "


def _first_fitted(results: Results) -> int:
    """The first epoch that the axes show whole. Untrained weights' loss would flatten all that follows."""
    epochs = results.plan.goal.epochs
    return min(max(1, epochs // 10), 5) if epochs > 2 else 0


def _figure(results: Results, task: str, looks: Looks, quantities: list[_Quantity]) -> Figure:
    history = results.history[results.history["task"] == task]
    methods = {str(method): rows for method, rows in history.groupby("method", sort=False)}
    groups = canvas.evenly(methods, _METHODS_IN_A_PANEL, results.baselines.get(task))
    width = canvas.PAGE if len(quantities) > 1 else canvas.COLUMN
    figure, panels = canvas.panels(len(groups) * len(quantities), len(quantities), width, height=2.1)
    for column, quantity in enumerate(quantities):
        stack, extent = panels[column :: len(quantities)], []
        for axes, group in zip(stack, groups, strict=True):
            for place, (method, rows) in enumerate(group.items()):
                for curve in _method(axes, rows, quantity, looks[method], place / len(group)):
                    late = curve if quantity.solid.metric == NORM else curve[curve.index >= _first_fitted(results)]
                    # The band's usual width, as one seed's bad epoch would squeeze the rest.
                    usual = late["std"].fillna(0).clip(upper=late["std"].fillna(0).median())
                    extent += [
                        *(late["mean"] - usual).clip(late["lower"]),
                        *(late["mean"] + usual).clip(None, late["upper"]),
                    ]
        label = canvas.wrapped(quantity.title + names.unit(quantity.solid), 32)
        for axes in stack:
            axes.set_title(canvas.wrapped(quantity.heading, 24))
            axes.set(xlabel="Epoch", ylabel=label, xlim=(0, max(1, results.plan.goal.epochs)))
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
            if len(canvas.finite(extent)):
                axes.set_ylim(canvas.padded(extent, 0.03))
    entries = [looks[method].entry() for method in methods]
    if any(quantity.dotted for quantity in quantities):
        styles: dict[str, Any] = {"Test": "-", "Validation": _DASHED, "Training": _DOTTED}
        entries += [(split, canvas.key(linestyle=style)) for split, style in styles.items()]
    canvas.legend(figure, entries)
    return figure


def _method(axes: Axes, rows: pd.DataFrame, quantity: _Quantity, look: Look, phase: float) -> Iterator[pd.DataFrame]:
    """Markers start at each method's own `phase`, so that methods whose curves coincide can all be seen."""
    for column in filter(None, (quantity.dotted, quantity.dashed, quantity.solid)):
        curve = averages.curve(rows, column.name) * names.scale(column)
        epochs, solid = curve.index.to_numpy(dtype=float), column is quantity.solid
        floor, ceiling = 0 if rows[column.name].min() >= 0 else None, 100 if column.metric.percent else None
        curve["lower"] = (curve["mean"] - curve["std"].fillna(0)).clip(lower=floor)
        curve["upper"] = (curve["mean"] + curve["std"].fillna(0)).clip(upper=ceiling)
        if solid:
            axes.fill_between(epochs, curve["lower"], curve["upper"], color=look.colour, alpha=0.13, linewidth=0)
            step = max(1, math.ceil(len(curve) / 4))
            marks = {"marker": look.marker, "markevery": slice(int(phase * step), None, step), "markersize": 3}
            axes.plot(epochs, curve["mean"], color=look.colour, zorder=3)[0].set(**marks)
        else:
            style = _DOTTED if column is quantity.dotted else _DASHED
            axes.plot(epochs, curve["mean"], color=look.colour, linestyle=style, linewidth=0.8)
        yield curve
