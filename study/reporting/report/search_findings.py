"""What a search did and where its winners lie, in sentences."""

import math
from collections import Counter

import pandas as pd

from study.core.search import Axis
from study.reporting.report import names
from study.reporting.report.results import Results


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


def at_edges(results: Results, task: str) -> list[tuple[str, str]]:
    """For each method with a winner at the edge of an axis, its title and where."""
    methods = [method for method in results.chosen(task) if results.is_drawn]
    found = {results.titles[method]: " ".join(edges(results, task, method)) for method in methods}
    return [(title, words) for title, words in found.items() if words]


def edges(results: Results, task: str, method: str) -> list[str]:
    winners = [results.trials[trial_id].setting for trial_id in winning_trials(results, task, method)["trial_id"]]
    sentences = []
    for name, axis in axes(results, method).items():
        for value, count in Counter(s.values[name] for s in winners if axis.is_edge(s.values[name])).items():
            numbers = [each for each in axis.values if type(each) in (int, float)]
            low, high = min(numbers), max(numbers)
            middle = math.sqrt(low * high) if axis.kind == "loguniform" else (low + high) / 2
            seeds = "" if count == len(winners) else f" on {count} of {len(winners)} seeds"
            sentences.append(
                f"The winner{seeds} has {names.parameter(name, winners[0])} = {names.value(value)}, at the "
                f"{'lower' if value < middle else 'upper'} edge of {names.value(low)} to {names.value(high)}."
            )
    return sentences
