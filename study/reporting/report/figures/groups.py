"""The average against the worst group, and each group's result by method."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes

from study.analysis.by_group import WORST, column
from study.core.by_group import EXAMPLES
from study.core.columns import MetricColumn
from study.core.splits import TEST
from study.reporting import formats
from study.reporting.report import caveats, names
from study.reporting.report.figures import canvas, intervals, tradeoff
from study.reporting.report.figures.intervals import Panel
from study.reporting.report.figures.looks import Looks
from study.reporting.report.results import Results

_MOST_SPLITS = 4  # the tables have the others


def draw(results: Results, task: str, looks: Looks) -> Iterator[canvas.Picture]:
    for split in results.by_group.shown_splits(task)[:_MOST_SPLITS]:
        trials = results.choices.loc[results.choices["task"] == task, "trial_id"]
        warnings = [caveats.on_figure(results, trials, [column("loss", split)]), *caveats.groups(results, task)]
        warning = formats.printable(" ".join(warnings).strip())
        ending = "" if split == TEST else f"-{names.file(split)}"
        yield _worst(results, task, split, looks, f"worst-group{ending}", warning)
        yield _each(results, task, split, looks, f"groups{ending}", warning)


def _of(table: pd.DataFrame, task: str, split: str) -> pd.DataFrame:
    return table[(table["task"] == task) & (table["split"] == split)]


def _worst(results: Results, task: str, split: str, looks: Looks, name: str, warning: str) -> canvas.Picture:
    seeds, means = _of(results.by_group.worst, task, split), _of(results.by_group.worst_means, task, split)
    pairs = [(column(metric), column(worst)) for metric, worst in WORST.items() if seeds[metric].notna().any()]
    figure, panels = canvas.panels(len(pairs), len(pairs), canvas.PAGE if len(pairs) > 1 else canvas.COLUMN, 2.4)
    for axes, (x, y) in zip(panels, pairs, strict=True):
        single_seeds(axes, seeds, x, y, looks)
        tradeoff.selected_models(axes, means, x, y, looks, results.baselines.get(task))
        axes.set(xlabel=f"{names.heading(column(x.name, split))}, all examples", ylabel=names.heading(y))
        axes.margins(0.08)
    canvas.legend(figure, [looks[method].entry("none", 5) for method in means["method"]])
    caption = "Large markers are means over seeds, with one standard deviation, and small ones are single seeds."
    return canvas.picture(figure, name, f"The average against the worst group, on the {split} split", caption, warning)


def single_seeds(axes: Axes, seeds: pd.DataFrame, x: MetricColumn, y: MetricColumn, looks: Looks) -> None:
    for method, rows in seeds.groupby("method", sort=False):
        look, across, up = looks[str(method)], rows[x.name] * names.scale(x), rows[y.name] * names.scale(y)
        axes.plot(across, up, look.marker, color=look.colour, markersize=2.6, markeredgewidth=0, alpha=0.5)


def _each(results: Results, task: str, split: str, looks: Looks, name: str, warning: str) -> canvas.Picture:
    means, tests = _of(results.by_group.means, task, split), _of(results.tests.by_group, task, split)
    main = column(results.by_group.metric(task))
    sizes, caption = (
        means.groupby("group", sort=False)[EXAMPLES].min(),
        f"A group's size is in brackets. {intervals.CAPTION}",
    )
    if len(sizes) > intervals.MOST_ROWS:
        caption += f" These are the {intervals.MOST_ROWS} worst of {len(sizes):,} groups, by the methods' mean."
        scores = means.groupby("group")[f"{main.name}_mean"].mean()
        sizes = sizes[scores.sort_values(ascending=main.metric.higher_is_better).index[: intervals.MOST_ROWS]]
    labels = {str(group): canvas.wrapped(f"{names.group(group)} ({size:,})", 28, 80) for group, size in sizes.items()}
    panels = [
        Panel.of_means(means, "group", main),
        Panel.of_tests(tests[tests["metric"] == main.name], "group", main, results.baseline),
        *([Panel.of_means(means, "group", column("loss"))] if main.name != "loss" else []),
    ]
    return canvas.picture(
        intervals.figure(labels, panels, looks), name, f"Each group, on the {split} split", caption, warning
    )
