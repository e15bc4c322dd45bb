"""The tables of what the study found. A table that would have no rows is None."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from study.analysis import headline, loss_definitions, searches
from study.core.columns import HEADLINE, MetricColumn
from study.core.metrics import Metric
from study.core.splits import TEST
from study.reporting.report import caveats, columns, findings, names, numerals
from study.reporting.report.results import Results
from study.reporting.report.table import Column, Table, words

_SPREAD = "Mean ± sample standard deviation over seeds."
_LUCK = " “Search p” also covers the random choice of settings in the search. It has Holm's correction too."
_SETTING = (
    " “Better setting” and “worse setting” hold for the two selected settings. They may not hold for the methods, as "
    "one had more settings or luckier draws."
)
_TAILS = {
    "mean": "Mean",
    "quantile95": "95th pct.",
    "cvar90": "Worst 10%",
    "cvar95": "Worst 5%",
    "cvar99": "Worst 1%",
    "max": "Maximum",
}
_SHARES = {"mean": 1.0, "quantile95": 0.05, "cvar90": 0.1, "cvar95": 0.05, "cvar99": 0.01, "max": 0.0}  # of the losses


def headline_of(results: Results) -> Table:
    """The summary as the terminal shows it, which says in notes what is lacking."""
    data = results.selection.summary
    where = " on the test split" if all(column.split in (None, TEST) for column in results.headline) else ""
    caption = f"Each method's selected models{where}, {_epoch(results)}. {_SPREAD} {columns.BOLD}"
    table = _by_method(results, "summary", caption, data, results.headline)
    return replace(table, data=data, columns=[*table.columns, *_honest(results)])


def summary(results: Results) -> Table:
    table = headline_of(results)
    tasks = [f"{task}: {text}." for task, text in findings.conditions(results)]
    table = replace(
        table,
        caption=" ".join([table.caption, *caveats.uses(results)]),
        warnings=caveats.of_results(results),
        in_paper=caveats.of_results(results, in_paper=True),
        footnotes=[*filter(None, [searches.halving_rule(results.plan)]), *caveats.uses(results), *tasks],
    )
    # The table goes into a paper without the page, so it must say itself which trials are lacking.
    counts = [results.counts[key] for key in zip(table.data["task"], table.data["method"], strict=True)]
    if all(own["complete"] + own["stopped"] == own.total() for own in counts):
        return table
    shares = [f"{own['complete']} of {own.total()}" for own in counts]
    return replace(table, columns=[*table.columns, words("Trials complete", shares, numeric=True)])


def narrow_summary(results: Results, whole: Table) -> Table:
    """For one column of a paper: the metric that was selected on, and one more of the headline."""
    data, primary = whole.data, headline.counterparts(results.plan, results.plan.rule)
    others = sorted((c for c in results.headline if c.split is not None), key=lambda c: c.metric.name != "acc")
    metrics = [*{c.name: c for c in (*primary, *others) if data[f"{c.name}_mean"].notna().any()}.values()][:2]
    table = _by_method(results, "summary_narrow", whole.caption, data, metrics, is_brief=True)
    kept = ["task", "method", "n", *(f"{each.name}_{part}" for each in metrics for part in ("mean", "std"))]
    return replace(
        table,
        caption=whole.caption,  # which has the sentence on fresh seeds already
        data=data[kept],
        in_paper=whole.in_paper,
        footnotes=caveats.uses(results),
        is_narrow=True,
    )


def _honest(results: Results) -> list[Column]:
    """Under `select.oracle`, the results of selecting on validation."""
    data = results.selection.summary.filter(regex="^(task|method|n|honest_.*)$")
    data = data.rename(columns=lambda name: name.removeprefix("honest_"))
    return [
        shown
        for each in headline.counterparts(results.plan, results.plan.rule)
        if f"{each.name}_mean" in data
        for shown in columns.estimates(data, each, f"{names.brief_heading(each)}, selected on validation")
    ]


def test_metrics(results: Results) -> Table | None:
    choices = results.choices
    above = results.plan.headline or HEADLINE
    others = [each for each in results.main if each.name not in above and choices[each.name].notna().any()]
    if not others:
        return None
    groups = choices.groupby(["task", "method"], sort=False)
    spread = {f"{each.name}_{part}": groups[each.name].agg(part) for each in others for part in ("mean", "std")}
    data = pd.DataFrame({"n": groups.size()} | spread).reset_index()
    return _by_method(results, "test_metrics", f"The other test metrics of the same models. {_SPREAD}", data, others)


def folds(results: Results) -> Table | None:
    if (data := results.selection.folds).empty:
        return None
    shown = [
        *columns.tasks(results, data),
        columns.methods(results, data),
        words("Fold", list(data["fold"]), True, "key"),
    ]
    shown += [each for column in results.headline for each in columns.estimates(data, column, names.heading(column))]
    groups, warnings = list(zip(data["task"], data["method"], strict=True)), caveats.test_losses(results)
    caption = f"The selected models on each fold's own test rows. {_SPREAD}"
    return Table(name="folds", caption=caption, data=data, columns=shown, groups=groups, warnings=warnings)


def tail_risks(results: Results) -> Table | None:
    caption = (
        f"Risks of the selected models' per-example test losses, {_epoch(results)}. “Worst 5%” is the mean of the "
        f"worst 5% of them, which is CVaR at 0.95. {_SPREAD} {columns.BOLD}"
    )
    data = results.tail_risks
    tails = [
        MetricColumn(Metric(name=n, title=title, better="lower", inputs=("losses",))) for n, title in _TAILS.items()
    ]
    return None if data.empty else _by_method(results, "tail_risks", caption, data, tails)


def comparison(results: Results) -> Table | None:
    data = results.tests.main
    if data.empty:
        return None
    groups = list(zip(data["task"], data["metric"], strict=True))
    metrics = [results.columns[metric] for metric in data["metric"]]
    return Table(
        name="comparison",
        caption=(
            f"Each method minus {results.baseline}, paired by seed. The 95% interval and p allow for new seeds and new "
            "test examples. Holm's correction is applied separately to two sets of tests: those of the selection "
            f"metric, and all the task's other tests. The intervals are not corrected.{_fresh(results)}"
            f"{_LUCK * results.is_drawn}{_SETTING * any(claim.of_setting for claim in data['claim'])}"
        ),
        data=data.drop(columns="claim"),
        columns=[
            *columns.tasks(results, data),
            columns.metrics(metrics),
            *columns.tests(results, data, metrics, groups),
        ],
        groups=groups,
        warnings=caveats.of_tests(results, data),
        in_paper=caveats.of_tests(results, data, in_paper=True),
    )


def intervals(results: Results) -> Table | None:
    data = results.tests.intervals
    if data.empty:
        return None
    groups = list(zip(data["task"], data["metric"], strict=True))
    metrics = [results.columns[metric] for metric in data["metric"]]
    means, ends = [], []
    for numbers, metric in zip(data[["mean", "lower", "upper"]].to_numpy(), metrics, strict=True):
        mean, lower, upper = numbers * names.scale(metric)
        places = columns.decimals(metric, [mean], [upper - mean, mean - lower])
        means.append(numerals.fixed(mean, places))
        ends.append("–" if pd.isna(lower) else f"[{numerals.fixed(lower, places)}, {numerals.fixed(upper, places)}]")
    return Table(
        name="intervals",
        caption=(
            "Each method's own results. To compare two methods, use their difference: its interval is often much "
            f"narrower, as both were measured on the same examples.{_fresh(results)}"
        ),
        data=data,
        columns=[
            *columns.tasks(results, data),
            columns.metrics(metrics),
            columns.methods(results, data),
            columns.seeds(data),
            words("Mean", means, numeric=True),
            words("95% interval", ends, numeric=True),
            words("Allows for", list(data["basis"])),
            *([words("Note", list(data["note"]))] if any(data["note"]) else []),
        ],
        groups=groups,
    )


def settings(results: Results) -> Table:
    data = results.settings.copy()
    data.insert(2, "setting", [names.as_written(setting.values) for setting in results.plan.settings])
    if results.is_drawn:
        data.insert(2, "stage", [setting.stage for setting in results.plan.settings])
        data.insert(3, "draw", [setting.draw for setting in results.plan.settings])
    shown = [results.selected_on, *(column for column in results.headline if column != results.selected_on)]
    # A loss on the validation split differs wherever it does on the test split, and under other labels too.
    losses = results.setting_losses(next((str(c.split) for c in shown if loss_definitions.depends_on_loss(c)), TEST))
    has_several = bool((losses.groupby(data["task"]).nunique() > 1).any())
    warning = "The rows have different losses, which cannot be compared. Each test loss has a Pareto front of its own."
    data = data.assign(loss=losses) if has_several else data
    return Table(
        name="settings",
        caption=f"Every setting, {_epoch(results)}. {_SPREAD} Only complete seeds are counted."
        + " A seed's folds are averaged here, and not pooled." * bool(len(results.selection.folds))
        + " These are the search's seeds, and not the fresh ones." * bool(results.fresh_seeds),
        data=data,
        warnings=[warning] if has_several else [],
        columns=[
            *columns.tasks(results, data),
            columns.methods(results, data),
            *([words("Stage", list(data["stage"]))] if results.is_drawn else []),
            words("Setting", [names.setting(setting) for setting in results.plan.settings], role="key"),
            *([words("Loss", list(losses))] if has_several else []),
            columns.seeds(data),
            *(each for c in shown for each in columns.estimates(data, c, names.brief_heading(c))),
            words("Notes", [_setting_notes(row) for row in data.to_dict("records")]),
        ],
        groups=list(zip(data["task"], data["method"], strict=True)),
    )


def _by_method(
    results: Results,
    name: str,
    caption: str,
    data: pd.DataFrame,
    metrics: Sequence[MetricColumn],
    is_brief: bool = False,
) -> Table:
    """Where a task's methods have different losses, each row names its own, and no loss is marked as the best."""
    shown = [*columns.tasks(results, data), columns.methods(results, data)]
    warnings = caveats.test_losses(results) if any(map(loss_definitions.depends_on_loss, metrics)) else []
    if warnings:
        rows = zip(data["task"], data["method"], strict=True)
        data = data.assign(loss=[loss_definitions.listed(results.selected_losses(t, TEST, [m])) for t, m in rows])
        shown.append(words("Loss", list(data["loss"])))
    shown += [] if is_brief else [columns.seeds(data), *columns.epochs(results, data)]
    for metric in metrics:
        tail = None if metric.split else _SHARES.get(metric.name)
        ranked = columns.rankable(results, metric, data.assign(split=metric.split or TEST), tail)
        shown += columns.estimates(data, metric, names.heading(metric), ranked)
    caption += _fresh(results)
    return Table(name=name, caption=caption, data=data, columns=shown, warnings=warnings)


def _fresh(results: Results) -> str:
    return " If a method has fresh seeds, its numbers come from those seeds only." if results.fresh_seeds else ""


def _epoch(results: Results) -> str:
    epoch = results.plan.goal.epochs if results.plan.rule.epoch == "last" else results.plan.rule.epoch
    return "each at its best epoch on validation" if epoch == "best" else f"at epoch {epoch}"


def _setting_notes(row: dict[Any, Any]) -> str:
    notes = [f"selected ×{row['selected']}"] if row["selected"] else []
    notes += [f"only in fold {row['only_in_folds']}"] if row.get("only_in_folds") else []
    notes += ["Pareto"] if row["pareto"] else []
    return ", ".join(
        notes + [f"{row[status]} {status}" for status in ("diverged", "failed", "stopped") if row.get(status)]
    )
