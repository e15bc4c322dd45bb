"""The selected models' per-example test losses: their distribution function, its tail, and CVaR at every level."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from study.analysis import averages
from study.reporting.report import caveats
from study.reporting.report.figures import canvas
from study.reporting.report.figures.looks import Look, Looks
from study.reporting.report.results import Results

_METHODS_IN_A_PANEL = 6
_POINTS = 300
_LEAST_LOSS = 1e-6  # a smaller cross-entropy in float32 is only rounding error
Seeds = list[NDArray[Any]]  # each seed's sorted losses


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    methods = results.distributions(task)
    if not methods:
        return
    groups = canvas.evenly(methods, _METHODS_IN_A_PANEL, results.baselines.get(task))
    figure, panels = canvas.panels(3 * len(groups), 3, height=1.95)
    models = [losses for seeds in methods.values() for losses in seeds]
    least, greatest = min(losses[0] for losses in models), max(losses[-1] for losses in models)
    examples = min(map(len, models))
    log_start = max(min(float(np.quantile(losses, 0.01)) for losses in models), _LEAST_LOSS * min(1, greatest))
    is_log = least >= 0 and canvas.is_wide([log_start, greatest])
    cdf_points = np.geomspace(log_start, greatest, _POINTS) if is_log else np.linspace(least, greatest, _POINTS)
    # The axis ends at the greatest second-worst loss of any model, so that a single outlier does not stretch it.
    tail_points = np.linspace(min(least, 0), max(losses[-min(2, examples)] for losses in models), _POINTS)
    shares = np.geomspace(min(0.1, max(1 / examples, 0.001)), 1, _POINTS)
    for row, group in enumerate(groups):
        below, above, worst = panels[3 * row : 3 * row + 3]
        for place, (method, seeds) in enumerate(group.items()):
            look, phase = looks[method], (place + 0.5) / len(group)
            _line(below, cdf_points, 100 * _cdf(seeds, cdf_points), look, phase)
            _line(above, tail_points, 100 * (1 - _cdf(seeds, tail_points)), look, phase)
            _line(worst, 100 * shares, np.array([averages.worst_mean(losses, shares) for losses in seeds]), look, phase)
        if is_log:
            canvas.logarithmic(below.xaxis, canvas.decades(cdf_points))
        above.set(xlabel="Test loss", ylabel="Examples above (%)", ylim=(50 / examples, 100))
        canvas.logarithmic(above.yaxis, np.log10(examples))
        canvas.logarithmic(worst.xaxis, canvas.decades(shares) + 1)
        below.set(xlabel="Test loss", ylabel="Examples at or below (%)", ylim=(0, 101))
        worst.set(xlabel="Worst share of examples (%)", ylabel="Their mean loss (CVaR)", xlim=(100, 100 * shares[0]))
        for axes in (below, above):
            axes.margins(x=0)
    canvas.legend(figure, [looks[method].entry() for method in methods])
    caption = (
        f"Over {examples:,} test examples: the distribution function, its tail, and the mean of the worst x% of "
        "the losses. "
        "Lines are means over seeds, and bands run from the lowest to the highest value among the seeds."
    )
    drawn = [trial_id for method in methods for trial_id in results.chosen(task)[method]["trial_id"]]
    warning = caveats.on_figure(results, drawn, [results.columns["test_loss"]])
    yield canvas.picture(figure, "losses", "Test losses of the selected models", caption, warning)


def _cdf(seeds: Seeds, at: NDArray[Any]) -> NDArray[Any]:
    return np.array([np.searchsorted(losses, at, side="right") / len(losses) for losses in seeds])


def _line(axes: Axes, x: NDArray[Any], by_seed: NDArray[Any], look: Look, phase: float) -> None:
    """`phase` shifts the markers, so that methods with the same curve can all be seen."""
    axes.fill_between(x, by_seed.min(0), by_seed.max(0), color=look.colour, alpha=0.11, linewidth=0)
    marked = slice(int(phase * _POINTS / 3), None, _POINTS // 3)
    axes.plot(x, by_seed.mean(0), color=look.colour, marker=look.marker, markevery=marked, markersize=3)
