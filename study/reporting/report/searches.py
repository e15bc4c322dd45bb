"""A search in the report: what it did, where its winners lie, their confirmation, and what a budget buys."""

import math
from collections import Counter
from dataclasses import replace

import pandas as pd

from study.analysis import draws, folds, headline
from study.core.columns import MetricColumn
from study.core.plan import Setting
from study.core.search import Axis
from study.reporting.report import caveats, columns, names, numerals
from study.reporting.report.results import Results
from study.reporting.report.table import Table, words

_METHOD = ["task", "method"]


def confirmation(results: Results) -> Table | None:
    fresh = results.testable(results.choices)
    if not results.fresh_seeds or fresh.empty:
        return None
    firsts = fresh.drop_duplicates(_METHOD).reset_index(drop=True)
    winners = [
        dict.fromkeys(trial.setting for trial, _ in results.models(trial_id)) for trial_id in firsts["trial_id"]
    ]  # one for each fold
    data = firsts[_METHOD].assign(setting=["; ".join(names.as_written(s.values) for s in own) for own in winners])
    shown = [*columns.tasks(results, data), columns.methods(results, data)]
    won = results.selection.search_choices
    searched = folds.by_seed(results.whole_plan, won[won["method"] != results.reference], results.evidence.pooled)[0]
    for metric in _metrics(results):
        for prefix, where, rows in (("search_", "search", searched), ("", "fresh", fresh)):
            spread = rows.groupby(_METHOD)[metric.name].agg(["mean", "std"]).add_prefix(f"{metric.name}_")
            heading = f"{names.brief_heading(metric)}, {where}"
            shown += columns.estimates(firsts[_METHOD].join(spread, on=_METHOD), metric, heading)
            data = data.join(spread.add_prefix(prefix), on=_METHOD)
    caption = (
        "Each method's selected setting, on the seeds that were used to select it and on fresh seeds. Mean ± sample "
        "standard deviation. If the validation score drops on the fresh seeds, selection had made it too optimistic. "
        "Part of the drop may be noise."
    )
    warnings = caveats.test_losses(results)
    return Table(
        name="confirmation", caption=caption, data=data, columns=shown, groups=list(data["task"]), warnings=warnings
    )


def budget(results: Results) -> Table | None:
    parts = [curve for task in results.tasks for curve in curves(results, task)[1].values()]
    if not parts:
        return None
    data = pd.concat(parts, ignore_index=True)
    shown = [
        *columns.tasks(results, data),
        columns.methods(results, data),
        words("Draws", list(data["draws"]), True, "key"),
    ]
    for metric in (each for each in _metrics(results) if each.name in data):
        values = data[metric.name] * names.scale(metric)
        places = numerals.decimals(values, []) + 1
        shown.append(words(names.brief_heading(metric), [numerals.fixed(value, places) for value in values], True))
    if data["no_winner"].any():
        shown.append(words("No winner (%)", [numerals.fixed(100 * share, 1) for share in data["no_winner"]], True))
    return Table(
        name="budget",
        caption=(
            "The result of the best of k quasi-random draws, averaged over every subset of k draws, on the "
            "search's seeds. A subset in which every draw diverged has no winner, and is left out of the means."
            + at_rung(results)
        ),
        data=data,
        columns=shown,
        groups=list(zip(data["task"], data["method"], strict=True)),
        warnings=caveats.test_losses(results),
    )


def curves(results: Results, task: str) -> tuple[list[MetricColumn], dict[str, pd.DataFrame]]:
    """The rule's metric and its test counterpart, and each method's budget curve in them."""
    own = replace(results.plan, trials=tuple(trial for trial in results.plan.trials if trial.setting.task == task))
    metrics = [results.selected_on, *headline.counterparts(own, own.rule)]
    found = {}
    for each in (each for each in results.draws if each.task == task and len(each.rows)):
        curve = draws.budget_curve(results.plan, each, [metric.name for metric in metrics])
        found[each.method] = curve.assign(task=task, method=each.method)[[*_METHOD, *curve.columns]]
    return metrics, found


def _metrics(results: Results) -> list[MetricColumn]:
    return [results.selected_on, *headline.counterparts(results.plan, results.plan.rule)]


def at_rung(results: Results) -> str:
    """For the caption of the best of k draws."""
    early = {each.method: each.rung for each in results.draws if each.rung}
    titles = names.some([results.titles[method] for method in early], "method")
    return (
        f" For {titles} it is taken at epoch {min(early.values())}, before halving stopped any draw." if early else ""
    )


def without_stopped(rows: pd.DataFrame) -> str:
    """For the caption of a figure of these rows of the settings."""
    count = int((rows["stopped"] > 0).sum()) if "stopped" in rows else 0
    return f" Halving stopped {names.counted(count, 'setting')}, whose stopped trials are not shown." * bool(count)


def stages(results: Results) -> str:
    if not (search := results.plan.search) or not search.draws:
        return ""
    adaptive = f", and then {names.counted(search.adaptive, 'adaptive setting')}" if search.adaptive else ""
    return f"The search gives each method {names.counted(search.draws, 'quasi-random draw')}{adaptive}."


def axes(results: Results, method: str) -> dict[str, Axis]:
    return results.plan.search.axes.get(method, {}) if results.plan.search else {}


def winning_trials(results: Results, task: str, method: str) -> pd.DataFrame:
    """On the seeds that chose them."""
    rows = results.selection.search_choices
    return rows[(rows["task"] == task) & (rows["method"] == method)]


def has_drawn_all(results: Results, method: str, count: int) -> bool:
    return count >= math.prod(axis.size for axis in axes(results, method).values())


def at_an_end(results: Results, setting: Setting) -> list[str]:
    """The axes on which a setting has, or in a range nearly has, the least or the greatest value."""
    if results.is_drawn:
        return [name for name, axis in axes(results, setting.method).items() if axis.is_edge(setting.values[name])]
    grid = [each.values for each in results.plan.settings if (each.task, each.method) == (setting.task, setting.method)]
    numbers = {name: {own[name] for own in grid if type(own.get(name)) in (int, float)} for name in setting.values}
    return [name for name, own in numbers.items() if len(own) > 1 and setting.values[name] in (min(own), max(own))]


def edges(results: Results, task: str, method: str) -> list[str]:
    winners = [results.trials[trial_id].setting for trial_id in winning_trials(results, task, method)["trial_id"]]
    sentences = []
    for name, axis in axes(results, method).items():
        for value, count in Counter(s.values[name] for s in winners if axis.is_edge(s.values[name])).items():
            numbers = [each for each in axis.values if type(each) in (int, float)]
            low, high = min(numbers), max(numbers)
            middle = math.sqrt(low * high) if axis.kind == "loguniform" else (low + high) / 2
            seeds = "" if count == len(winners) else f" on {count} of {len(winners)} {results.contest}s"
            sentences.append(
                f"The winner{seeds} has {names.parameter(name, winners[0])} = {names.value(value)}, at the "
                f"{'lower' if value < middle else 'upper'} end of the range {names.value(low)} to {names.value(high)}."
            )
    return sentences
