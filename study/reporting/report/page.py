"""Puts the report together: every file's name and content."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jinja2

from study.core.records import STATUSES
from study.redaction import redacted
from study.reporting.report import (
    by_split,
    caveats,
    findings,
    group_tables,
    hyperparameters,
    names,
    result_tables,
    searches,
    task_tables,
    trial_tables,
    verdict_words,
)
from study.reporting.report.figures import (
    budgets,
    canvas,
    curves,
    differences,
    distributions,
    drawn_axes,
    gaps,
    grids,
    groups,
    looks,
    optimum,
    ranks,
    shifts,
    tradeoff,
)
from study.reporting.report.results import Results

PAGE = "index.html"
_LINKS = "files.css"  # shows the links. MLflow's frame cannot load it, and cannot follow them either
_FIGURES = {
    "comparison": differences.draw,
    "splits": shifts.draw,
    "gaps": gaps.draw,
    "curves": curves.draw,
    "optimum": optimum.draw,
    "tradeoff": tradeoff.draw,
    "losses": distributions.draw,
}

_OF_DRAWS = {"budget": budgets.draw, "axes": drawn_axes.draw}


@dataclass(frozen=True, kw_only=True)
class _Task:
    name: str
    folder: str
    baseline: str
    verdicts: list[tuple[str, str]]
    cautions: list[tuple[str, str]]
    edges: list[tuple[str, str]]
    group_verdicts: list[tuple[str, str]]
    split_verdicts: list[tuple[str, str]]
    missing_losses: str | None
    missing_groups: str | None
    figures: dict[str, list[canvas.Picture]] = field(default_factory=dict)


def files(results: Results, study: Sequence[str], has_store: bool) -> dict[str, bytes]:
    """By name within the report's folder. `study` is the arguments that name the study to a command."""
    method_looks = looks.of_methods(results)
    on_test = [caveats.ORACLE] * results.plan.rule.oracle
    with canvas.styled(*on_test):
        tasks = [_task(results, task, method_looks, study, has_store) for task in results.tasks]
        rankings = list(ranks.draw(results, method_looks))
    built = [
        result_tables.summary(results),
        result_tables.test_metrics(results),
        result_tables.folds(results),
        *task_tables.domains(results),
        task_tables.across(results),
        searches.confirmation(results),
        searches.budget(results),
        hyperparameters.table(results),
        result_tables.comparison(results),
        result_tables.intervals(results),
        group_tables.worst_group(results),
        group_tables.each_group(results),
        group_tables.comparison(results),
        by_split.table(results),
        result_tables.settings(results),
        result_tables.tail_risks(results),
        trial_tables.incomplete(results),
        trial_tables.choices(results, study),
    ]
    tables = {table.name: replace(table, warnings=[*on_test, *table.warnings]) for table in built if table}
    contents: dict[str, bytes] = {}
    for name, table in tables.items():
        contents |= {f"tables/{name}.csv": table.csv().encode(), f"tables/{name}.tex": table.latex().encode()}
    pictures = [(task.folder, picture) for task in tasks for own in task.figures.values() for picture in own]
    for folder, picture in (*pictures, *(("figures", picture) for picture in rankings)):
        contents |= {f"{folder}/{picture.name}.pdf": picture.pdf, f"{folder}/{picture.name}.png": picture.png}
    plan = results.plan
    counts = Counter(results.outcomes[trial.id].status for trial in results.whole_plan.trials)
    counts["pending"] += sum(plan.unplanned.values())
    sizes = {
        "task": len(tasks),
        "method": len({setting.method for setting in plan.settings}),
        "setting": len(plan.settings),
        "seed": len({trial.seed for trial in plan.trials}),
        "fresh seed": len(results.fresh_seeds),
        "fold": results.selection.folds["fold"].nunique(),
        "epoch": plan.goal.epochs,
    }
    templates = _templates()
    page = templates.get_template("page.html").render(
        name=plan.name,
        text=redacted(plan.text),
        sizes=[names.counted(count, noun) for noun, count in sizes.items() if count or noun == "epoch"],
        counts={status: counts[status] for status in STATUSES},
        trials=counts.total(),
        is_drawn=results.is_drawn,
        search=searches.stages(results),
        selected=not results.choices.empty,
        has_other_metrics=any(column not in results.headline for column in results.main),
        rule=findings.rule(results),
        baseline=results.baseline,
        seeds_alone=findings.seeds_alone(results, study, has_store),
        conditions=findings.conditions(results),
        small_groups=group_tables.too_small(results),
        looks=method_looks,
        tasks=tasks,
        all_tasks={"name": "all tasks", "folder": "figures", "figures": {"ranks": rankings}},
        tables=tables,
        page_width=canvas.PAGE,
    )
    return contents | {_LINKS: templates.get_template(_LINKS).render().encode(), PAGE: page.encode()}


def _task(results: Results, task: str, method_looks: looks.Looks, study: Sequence[str], has_store: bool) -> _Task:
    drawn = (_FIGURES if results.chosen(task) else {}) | (_OF_DRAWS if results.is_drawn else {"grids": grids.draw})
    return _Task(
        name=task,
        folder=f"figures/{names.file(task)}",
        baseline=findings.baseline(results, task),
        verdicts=verdict_words.of_main_metrics(results, task),
        cautions=list(findings.cautions(results, task)),
        edges=searches.at_edges(results, task),
        group_verdicts=list(findings.of_groups(results, task)),
        split_verdicts=list(findings.of_splits(results, task)),
        missing_groups=findings.missing_groups(results, task, study),
        missing_losses=findings.missing_losses(results, task, study, has_store),
        figures={kind: [] for kind in (*_FIGURES, *_OF_DRAWS, "grids")}
        | {kind: list(draw(results, task, method_looks)) for kind, draw in drawn.items()}
        | {"groups": list(groups.draw(results, task, method_looks))},
    )


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("study.reporting.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment
