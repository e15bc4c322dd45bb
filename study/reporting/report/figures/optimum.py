"""Each optimizer's distance from the exact optimum, over the epochs."""

from collections.abc import Iterator

from study.analysis import optimum
from study.reporting.report.figures import canvas
from study.reporting.report.figures.looks import Looks
from study.reporting.report.results import Results

_FLOOR = 1e-12  # the float32 weights of a trial come no closer


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    plan = results.plan.only(results.trials.values())
    rows = optimum.gaps(plan, results.history[results.history["task"] == task], results.outcomes)
    if rows.empty:
        return
    figure, [axes] = canvas.panels(1, 1, canvas.COLUMN, 2.2)
    curves = rows[optimum.GAP].clip(lower=_FLOOR).groupby([rows["method"], rows["epoch"]], sort=False).median()
    methods = list(rows["method"].unique())
    for method in methods:
        look, curve = looks[method], curves[method]
        axes.plot(curve.index, curve, color=look.colour, marker=look.marker, markevery=max(1, len(curve) // 8))
    axes.set(xlabel="Epoch", ylabel="Share of the first distance")
    canvas.logarithmic(axes.yaxis, canvas.decades(curves))
    canvas.legend(figure, [looks[method].entry() for method in methods])
    caption = (
        "How far the training objective of each selected setting is from its exact optimum, as a share of that "
        "distance at epoch 0. Each line is the median over seeds. Where a line levels off, the optimizer stalls, and "
        "the method's results may understate its criterion."
    )
    yield canvas.picture(figure, "optimum", "Distance from the optimum", caption)
