"""Each fairness gap against the accuracy."""

from collections.abc import Iterator

import pandas as pd

from study.core.splits import TEST
from study.reporting.report import names
from study.reporting.report.figures import canvas, groups, tradeoff
from study.reporting.report.figures.looks import Looks
from study.reporting.report.results import Results

_ACROSS = 3


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    gaps = results.measured(task, (c for c in results.columns.values() if c.split == TEST and c.metric.compares))
    if not gaps:
        return
    accuracy, seeds = results.columns[f"{TEST}_acc"], results.choices[results.choices["task"] == task]
    by_method = seeds.groupby("method", sort=False)
    spread = {f"{c.name}_{part}": by_method[c.name].agg(part) for c in (accuracy, *gaps) for part in ("mean", "std")}
    means = pd.DataFrame({"n": by_method.size()} | spread).reset_index()
    figure, panels = canvas.panels(len(gaps), min(len(gaps), _ACROSS), canvas.PAGE if gaps[1:] else canvas.COLUMN, 2.4)
    for axes, gap in zip(panels, gaps, strict=True):
        groups.single_seeds(axes, seeds, accuracy, gap, looks)
        tradeoff.selected_models(axes, means, accuracy, gap, looks, results.baselines.get(task))
        axes.set(xlabel=names.heading(accuracy), ylabel=canvas.wrapped(names.heading(gap), 34))
        axes.margins(0.08)
        axes.set_ylim(bottom=0)
    canvas.legend(figure, [looks[method].entry("none", 5) for method in means["method"]])
    caption = (
        "Lower right is best. Large markers are means over seeds, with one standard deviation, and small ones are "
        "single seeds. A model that always predicts one class has no gap, so read each gap with its accuracy."
    )
    yield canvas.picture(figure, "gaps", "Fairness gaps against accuracy", caption)
