"""Whether the search was enough: winners at the end of a range, ties, and what more draws might buy."""

import math
from collections import Counter

from study.reporting.report import names, numerals, searches, verdict_words
from study.reporting.report.results import Results


def conclusion(results: Results, task: str) -> str:
    if not results.chosen(task):
        return "No method has a winner to judge that by."
    doubts, comforts = [], []
    tried = Counter(setting.method for setting in results.plan.settings if setting.task == task)
    if max(tried.values()) == 1:
        return "No. Each method had one setting, so the answer holds for those settings."
    if fixed := [results.titles[method] for method in results.chosen(task) if tried[method] < 2]:
        doubts.append(f"Only one setting was tried for {names.some(fixed, 'method')}.")
    if ends := at_ends(results, task):
        doubts.append(ends)
    else:
        comforts.append("No winner is at an end of its range.")
    if results.is_drawn:
        is_flat, text = _more_draws(results, task)
        (comforts if is_flat else doubts).append(text)
    if any(results.counts[task, method]["stopped"] for method in results.methods(task)):
        doubts.append("Halving may have stopped a setting that would have won in the end.")
    return " ".join(["Perhaps not." if doubts else "Probably.", *doubts, *comforts])


def at_ends(results: Results, task: str) -> str:
    """Of two values, both are ends, so that the winner says nothing about the range."""
    of_range: list[str] = []
    of_two: list[str] = []
    for method in results.chosen(task):
        won = searches.winning_trials(results, task, method)
        winners = [results.trials[trial_id].setting for trial_id in won.loc[won["edge"], "trial_id"]]
        ends = {name: names.parameter(name, s) for s in winners for name in searches.at_an_end(results, s)}
        tried = [s.values for s in results.plan.settings if (s.task, s.method) == (task, method)]
        pairs = {name for name in ends if len({repr(each[name]) for each in tried if name in each}) == 2}
        for found, is_pair in ((of_range, False), (of_two, True)):
            if own := [title for name, title in ends.items() if (name in pairs) == is_pair]:
                found.append(f"{results.titles[method]} ({', '.join(own)})")
    endings = (
        (of_range, "a winner lies at an end of its range, so a wider range may do better"),
        (of_two, "only two values were tried, so another value may do better"),
    )
    return " ".join(f"For {names.some(found, 'method')}, {ending}." for found, ending in endings if found)


def ties(results: Results, task: str) -> str:
    tied = [results.titles[m] for m in results.chosen(task) if searches.winning_trials(results, task, m)["tied"].any()]
    text = f"For {names.some(tied, 'method')}, several settings had the best score, so the first of them was selected."
    return text * bool(tied)


def _more_draws(results: Results, task: str) -> tuple[bool, str]:
    """The gain from the second half of the draws, beside the margin of error of the comparisons."""
    (_, column, *_), curves = searches.curves(results, task)
    sign = names.scale(column) * (1 if column.metric.higher_is_better else -1)
    gains: dict[str, float] = {}
    for method, curve in curves.items():
        if len(curve) > 1 and not searches.has_drawn_all(results, method, len(curve)):
            gain = sign * (curve[column.name].iloc[-1] - curve[column.name].iloc[len(curve) // 2 - 1])
            gains |= {} if math.isnan(gain) else {method: gain}
    tests = results.main_tests(task).query("primary")
    margin = ((tests["upper"] - tests["lower"]) / 2).median() * names.scale(column) if len(tests) else math.nan
    if not gains or math.isnan(margin):
        return False, "There are too few results to tell whether more draws would help."
    method, what = max(gains, key=lambda each: gains[each]), names.as_object(column)
    size, error = (f"{numerals.short(each, 2)}{verdict_words.unit(column)}" for each in (gains[method], margin))
    if gains[method] <= margin:
        return True, (
            f"The later draws helped little: the second half improved {what} by less than the margin of "
            f"error ({error})."
        )
    return False, (
        f"More draws may help {results.titles[method]}: the second half improved {what} by {size}, and the "
        f"comparisons' margin of error is {error}."
    )
