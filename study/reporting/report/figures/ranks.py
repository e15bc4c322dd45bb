"""The methods' mean ranks over the tasks, with the critical difference."""

from collections.abc import Iterator

from study.analysis import across_tasks
from study.analysis.crossed import ALPHA
from study.reporting.report import names, numerals
from study.reporting.report.figures import canvas
from study.reporting.report.figures.looks import Looks
from study.reporting.report.results import Results


def draw(results: Results, looks: Looks) -> Iterator[canvas.Picture]:
    for scores in across_tasks.scores(results):
        if len(scores.ranks) >= across_tasks.FEWEST_TASKS and scores.ranks.shape[1] > 1:
            yield _picture(scores, looks)


def _picture(scores: across_tasks.Scores, looks: Looks) -> canvas.Picture:
    ranks, critical, p = scores.ranks.mean().sort_values(kind="stable"), scores.critical_difference(), scores.friedman()
    figure, [axes] = canvas.panels(1, 1, canvas.COLUMN, 0.8 + 0.22 * len(ranks))
    for row, (method, rank) in enumerate(ranks.items()):
        look = looks[str(method)]
        axes.plot([rank - critical / 2, rank + critical / 2], [row, row], color=look.colour, solid_capstyle="butt")
        axes.plot(rank, row, look.marker, color=look.colour, markersize=4.6)
    axes.set_yticks(range(len(ranks)), [canvas.shortened(looks[str(method)].title) for method in ranks.index])
    axes.set(ylim=(len(ranks) - 0.4, -0.6), xlabel=f"Mean rank over {len(scores.ranks)} tasks (1 is best)")
    axes.set_title(canvas.wrapped(names.metric(scores.column), 40))
    axes.grid(False, axis="y")
    caption = (
        f"Each bar is as long as the critical difference, {critical:.2f}. By Nemenyi's test, two methods differ if "
        f"their bars do not overlap. Friedman's p that all methods rank alike is {numerals.probability(p)}"
        f"{'' if p < ALPHA else ', so no difference in rank is shown'}."
    )
    return canvas.picture(figure, f"ranks-{names.file(scores.column.name)}", "The critical difference", caption)
