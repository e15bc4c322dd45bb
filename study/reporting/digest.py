"""What `run` and `select` end with: tables that fit the terminal, their notes, and the answer."""

from study.core.columns import MetricColumn
from study.reporting import formats, terminal, text_table
from study.reporting.report import (
    answer,
    by_split,
    caveats,
    columns,
    findings,
    hyperparameters,
    names,
    result_tables,
    task_tables,
    tuning,
)
from study.reporting.report.results import Results
from study.reporting.report.table import Table


def of(results: Results, width: int) -> str:
    """Tables may fill the `width`. Sentences are wrapped earlier on a wide terminal."""

    def wrapped(text: str, hanging: str = "") -> str:
        return terminal.wrapped(text, min(width, terminal.WIDTH), hanging)

    tables = [
        ("The selected hyperparameters", hyperparameters.table(results, is_brief=True)),
        ("Results, as the mean ± the standard deviation over seeds", result_tables.headline_of(results)),
        (f"{names.heading(MetricColumn(results.selected_on.metric))} on further splits", _further_splits(results)),
        *(("Each domain as the test split, their mean and their worst", each) for each in task_tables.domains(results)),
    ]
    parts = [wrapped(findings.choice(results))]
    parts += [f"{wrapped(f'{title}:')}\n\n{text_table.of(table, width)}" for title, table in tables if table]
    if notes := _notes(results):
        parts.append("\n".join(wrapped(f"- {note}", "  ") for note in notes))
    for task in results.tasks:
        parts.append(wrapped(caveats.of_task(results, task) + " ".join(answer.of(results, task))))
    return "\n\n".join(parts) + "\n"


def _further_splits(results: Results) -> Table | None:
    """In the metric that was selected on. Of a corruption, only the most severe copy is shown."""
    rows, metric = results.choices, results.selected_on.metric
    splits = dict.fromkeys(split for task in results.tasks for split in by_split.most_severe(results, task))
    shown = [column for split in splits if (column := MetricColumn(metric, split)).name in rows]
    if not shown or rows.empty:
        return None
    groups = rows.groupby(["task", "method"], sort=False)
    data = groups[[column.name for column in shown]].agg(["mean", "std"])
    data = data.set_axis(["_".join(pair) for pair in data.columns], axis="columns").reset_index()
    if not (values := [each for column in shown for each in columns.estimates(data, column, str(column.split))]):
        return None
    labels = [*columns.tasks(results, data), columns.methods(results, data)]
    return Table(name="splits", caption="", data=data, columns=[*labels, *values])


def _plain_erm(results: Results, task: str) -> str:
    """Where it is a row of the table and no method of the study file."""
    if not (setting := results.reference_settings.get(task)):
        return ""
    return f"Plain ERM is {results.titles[setting.method]}{f' at {names.setting(setting)}' * bool(setting.values)}."


def _notes(results: Results) -> list[str]:
    by_method = ((method, note) for method, notes in results.selection.notes.items() for note in notes)
    notes = [
        *[caveats.ORACLE] * results.plan.rule.oracle,
        *caveats.by_task(results, _plain_erm),
        *caveats.remarks(results),
        *caveats.merged(results, by_method),
        *caveats.uses(results),
        *caveats.by_task(results, tuning.at_ends),
        *caveats.by_task(results, tuning.ties),
        *caveats.budgets(results),
        *caveats.seeds_alone(results.tests.main),
        *answer.limits(results),
    ]
    return [formats.printable(note) for note in notes]
