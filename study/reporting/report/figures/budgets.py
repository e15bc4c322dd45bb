"""What the best of k draws is expected to score, against k."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from study.core.columns import MetricColumn
from study.reporting.report import caveats, names, searches
from study.reporting.report.figures import canvas
from study.reporting.report.figures.looks import Looks
from study.reporting.report.results import Results

_MARKERS = 16  # on one line
_LEAST_ZOOM = 3  # the first draws are cut off only if that enlarges the rest by this factor


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    metrics, curves = searches.curves(results, task)
    if all(len(curve) < 2 for curve in curves.values()):
        return
    metrics = [metric for metric in metrics if any(curve[metric.name].notna().any() for curve in curves.values())]
    figure, panels = canvas.panels(len(metrics), len(metrics), height=2.2)
    cropped = [_panel(axes, metric, curves, looks) for axes, metric in zip(panels, metrics, strict=True)]
    canvas.legend(figure, [looks[method].entry() for method in curves])
    caption = (
        "A draw is a setting that the search picked at random. For each subset of k finished draws, validation selects "
        "one. The curve is the mean over all such subsets, on the search's seeds. Adaptive settings are left out. "
        "Selection makes the validation score too optimistic, so judge by the test result. At the right end there are "
        "few subsets, so a curve is as noisy as one setting."
    ) + searches.at_rung(results)
    if any(curve["no_winner"].any() for curve in curves.values()):
        caption += " Subsets in which every draw diverged are left out."
    if any(cropped):
        caption += " The smallest k lie outside the axes, and are in the table."
    trials = (trial.id for trial in results.plan.trials if trial.setting.task == task)
    yield canvas.picture(figure, "budget", "The best of k draws", caption, caveats.on_figure(results, trials, metrics))


def _panel(axes: Axes, metric: MetricColumn, curves: dict[str, pd.DataFrame], looks: Looks) -> bool:
    """Returns whether it cut off the first draws."""
    lines = {method: curve[metric.name] * names.scale(metric) for method, curve in curves.items()}
    for method, line in lines.items():
        look, every = looks[method], max(1, len(line) // _MARKERS)
        axes.plot(curves[method]["draws"], line, color=look.colour, marker=look.marker, markevery=every)
    axes.set(xlabel="Draws, k", title=canvas.wrapped(names.heading(metric), 40))
    axes.xaxis.set_major_locator(MaxNLocator(nbins=8, integer=True))
    whole = canvas.padded([value for line in lines.values() for value in line])
    later = canvas.finite([value for line in lines.values() for value in line[(len(line) - 1) // 3 :]])
    low, high = canvas.padded(list(later), 0.25) if len(later) else whole
    if is_cropped := whole[1] - whole[0] > _LEAST_ZOOM * (high - low):
        axes.set_ylim(low, high)
    return is_cropped
