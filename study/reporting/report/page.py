"""Puts the report together: every file's name and content."""

import base64
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import jinja2

from study.core.records import STATUSES
from study.redaction import redacted
from study.reporting import formats
from study.reporting.report import (
    answer,
    by_split,
    caveats,
    compute,
    conclusions,
    findings,
    group_tables,
    hyperparameters,
    latex,
    layout,
    names,
    protocol,
    result_tables,
    searches,
    task_tables,
    trial_tables,
    trust,
    tuning,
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
from study.reporting.report.table import Table

PAGE = "index.html"
_LINKS = "files.css"  # shows the links. MLflow's frame cannot load it, and cannot follow them either
_FIGURES = {
    "answer": differences.of_answer,
    "comparison": differences.draw,
    "splits": shifts.draw,
    "gaps": gaps.draw,
    "curves": curves.draw,
    "optimum": optimum.draw,
    "tradeoff": tradeoff.draw,
    "losses": distributions.draw,
}

_OF_DRAWS = {"budget": budgets.draw, "axes": drawn_axes.draw}
_CONCLUSIONS: dict[str, Callable[[Results, str], str]] = {
    "results": conclusions.of_results,
    "comparison": conclusions.of_comparison,
    "tuning": tuning.conclusion,
    "groups": conclusions.of_groups,
    "gaps": conclusions.of_gaps,
    "splits": conclusions.of_splits,
    "hyperparameters": conclusions.of_hyperparameters,
    "curves": conclusions.of_curves,
    "optimum": conclusions.of_optimum,
    "tradeoff": conclusions.of_tradeoff,
    "losses": conclusions.of_losses,
}
# In ems, as page.css has them. The widest sans-serif type is about 1.2 times as wide as LaTeX's.
_ON_THE_PAGE = layout.Medium(68, 1.3, lambda cell: 1.2 * latex.ems(cell) + (cell.method is not None), True)


@dataclass(frozen=True, kw_only=True)
class _Task:
    name: str
    folder: str
    question: str
    answer: list[str]
    checks: list[trust.Check]
    baseline: str
    verdicts: list[tuple[str, str]]
    cautions: list[tuple[str, str]]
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
    tables, paragraph = _tables(results, study), protocol.paragraph(results)
    contents = {"protocol.tex": f"{formats.latex_text(paragraph)}\n".encode()}
    for name, table in tables.items():
        in_paper = latex.of(replace(table, footnotes=[*on_test, *table.footnotes]))
        contents |= {f"tables/{name}.csv": table.csv().encode(), f"tables/{name}.tex": in_paper.encode()}
    pictures = [(task.folder, picture) for task in tasks for own in task.figures.values() for picture in own]
    for folder, picture in (*pictures, *(("figures", picture) for picture in rankings)):
        contents |= {f"{folder}/{picture.name}.pdf": picture.pdf, f"{folder}/{picture.name}.png": picture.png}
    plan, counts = results.plan, results.totals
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
        cautions=[*on_test, *caveats.beyond_checks(results), *answer.limits(results)],
        unsaid=partial(_unsaid, {*caveats.budgets(results)}),  # the first screen's checks say that
        conclusions={name: _by_task(results, say) for name, say in _CONCLUSIONS.items()},
        across_tasks=conclusions.of_tasks(results, tables["across_tasks"].data) if "across_tasks" in tables else "",
        of_trials=conclusions.of_trials(results),
        compute=compute.in_words(results),
        paragraph=paragraph,
        fitted=lambda table: [[each.column for each in part] for part in layout.parts(table, _ON_THE_PAGE)],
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


def _tables(results: Results, study: Sequence[str]) -> dict[str, Table]:
    built = [
        summary := result_tables.summary(results),
        result_tables.narrow_summary(results, summary),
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
        compute.table(results),
        trial_tables.incomplete(results),
        trial_tables.choices(results, study),
    ]
    return {table.name: table for table in built if table}


def _by_task(results: Results, say: Callable[[Results, str], str]) -> list[tuple[str, str]]:
    """Each conclusion once, after the tasks that it holds for, unless those are all."""
    tasks: dict[str, list[str]] = {}
    for task in results.tasks:
        tasks.setdefault(say(results, task), []).append(task)
    return [("" if own == results.tasks else ", ".join(own), text) for text, own in tasks.items() if text]


def _unsaid(said: set[str], warnings: Iterable[str | None]) -> list[str]:
    """The page gives each warning once, in the first place that it concerns."""
    new = [warning for warning in dict.fromkeys(warnings) if warning and warning not in said]
    said.update(new)
    return new


def _task(results: Results, task: str, method_looks: looks.Looks, study: Sequence[str], has_store: bool) -> _Task:
    drawn = (_FIGURES if results.chosen(task) else {}) | (_OF_DRAWS if results.is_drawn else {"grids": grids.draw})
    return _Task(
        name=task,
        folder=f"figures/{names.file(task)}",
        question=answer.question(results, task),
        answer=answer.of(results, task),
        checks=trust.checks(results, task) if results.chosen(task) else [],
        baseline=findings.baseline(results, task),
        verdicts=verdict_words.of_main_metrics(results, task),
        cautions=list(findings.cautions(results, task)),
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
