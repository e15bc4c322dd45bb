"""What each section of the report comes to, in a sentence or two. Where there is nothing to say, that is empty."""

import pandas as pd

from study.analysis import across_tasks, optimum
from study.analysis.by_group import column as in_group
from study.analysis.verdicts import BETTER
from study.core.by_group import EXAMPLES
from study.core.columns import MetricColumn
from study.core.records import STATUSES
from study.core.splits import TEST
from study.reporting.report import findings, names, numerals, verdict_words
from study.reporting.report.results import Results

_STALLED = 0.01  # of the first distance from the optimum


def value(column: MetricColumn, number: float) -> str:
    return f"{numerals.fixed(100 * number, 1)}%" if column.metric.percent else numerals.short(number)


def means(results: Results, task: str, column: MetricColumn) -> dict[str, float]:
    """Of the methods that have every seed, with the best first."""
    whole = results.with_every_seed(task, column.name)
    found = {
        method: float(rows[column.name].mean()) for method, rows in results.chosen(task).items() if method in whole
    }
    return dict(sorted(found.items(), key=lambda pair: pair[1], reverse=column.metric.higher_is_better))


def _best(results: Results, task: str, column: MetricColumn, found: dict[str, float], what: str) -> str:
    """`found` has the best first."""
    split, baseline = str(column.split), results.baselines.get(task)
    if "losses" in column.metric.inputs and len(results.selected_losses(task, split)) > 1:
        return f"The methods have different losses, so {what} cannot be compared between them."
    if not found:
        return ""
    best = next(iter(found))
    text = f"Averaged over seeds, {what} is best with {results.titles[best]}: {value(column, found[best])}"
    if baseline in found and baseline != best:
        text += f", against {value(column, found[str(baseline)])} with {results.baseline}"
    return f"{text}."


def of_results(results: Results, task: str) -> str:
    column = results.primary(task)
    return _best(results, task, column, means(results, task, column), names.as_object(column))


def of_tasks(results: Results, table: pd.DataFrame) -> str:
    rows = table[table["metric"] == table["metric"].iloc[0]]
    best, column = rows.sort_values("mean_rank", kind="stable").iloc[0], results.columns[rows["metric"].iloc[0]]
    text = f"In {names.as_object(column)}, {results.titles[best['method']]} has the best mean rank over the tasks."
    if pd.notna(best["wins"]):
        text += f" It has a better mean than {results.baseline} on {best['wins']} of the {best['tasks']} tasks."
    if best["independent"] < across_tasks.FEWEST_TASKS:
        return f"{text} A test across tasks needs at least {across_tasks.FEWEST_TASKS} tasks that share no test rows."
    better = [results.titles[method] for method in rows.loc[rows["verdict"] == BETTER, "method"]]
    who = f"{names.some(better, 'method')} {'is' if len(better) == 1 else 'are'}" if better else "no method is clearly"
    return f"{text} Across tasks, {who} better than {results.baseline}."


def of_comparison(results: Results, task: str) -> str:
    tests = results.main_tests(task)
    tests = tests[[results.columns[metric].role == TEST for metric in tests["metric"]]] if len(tests) else tests
    if tests.empty:
        return f"Nothing could be compared with {results.baseline}."
    labels = [names.as_object(results.columns[metric]) for metric in tests["metric"]]
    return " ".join(verdict_words.by_method(results, tests.assign(label=labels), "metric"))


def of_groups(results: Results, task: str) -> str:
    """Which group is the worst, for the baseline and for the method that does best by its own worst group."""
    by_group = results.by_group
    if not (splits := by_group.shown_splits(task)):
        return ""
    column = in_group(by_group.metric(task), splits[0])
    score = f"{column.metric.name}_mean"
    rows = by_group.means[(by_group.means["task"] == task) & (by_group.means["split"] == splits[0])].dropna(
        subset=score
    )
    worst = rows.sort_values(score, ascending=column.metric.higher_is_better, kind="stable").drop_duplicates("method")
    first = worst[worst["method"] == results.baselines.get(task)]
    sentences, seen = [], None
    for row in pd.concat([first, worst.tail(1)]).drop_duplicates("method").to_dict("records"):
        where = (
            "the same group" if row["group"] == seen else f"“{names.group(row['group'])}” ({row[EXAMPLES]:,} examples)"
        )
        sentences.append(
            f"{results.titles[row['method']]} does worst on {where}, where its {column.metric.title} is "
            f"{value(column, row[score])}."
        )
        seen = row["group"]
    return " ".join(sentences)


def of_gaps(results: Results, task: str) -> str:
    gaps = results.measured(task, (c for c in results.columns.values() if c.split == TEST and c.metric.compares))
    return " ".join(_best(results, task, gap, means(results, task, gap), names.as_object(gap)) for gap in gaps[:2])


def of_splits(results: Results, task: str) -> str:
    return next((f"{metric}: {words}" for metric, words in findings.of_splits(results, task)), "")


def of_hyperparameters(results: Results, task: str) -> str:
    chosen = results.selection.search_choices
    winners: dict[str, set[object]] = {}
    for method, trial_id in chosen.loc[chosen["task"] == task, ["method", "trial_id"]].itertuples(index=False):
        winners.setdefault(method, set()).add(results.trials[trial_id].setting)
    among = "seeds or folds" if len(results.selection.folds) else "seeds"
    if varied := [results.titles[method] for method, own in winners.items() if len(own) > 1]:
        return f"For {names.some(varied, 'method')}, the selected setting differs between {among}."
    return "Each method has one selected setting for all seeds." if winners else ""


def of_curves(results: Results, task: str) -> str:
    """Whether the training was long enough."""
    column, history = results.selected_on, results.history[results.history["task"] == task]
    rising, peaked = [], []
    for method, rows in history.groupby("method", sort=False):
        curve = rows.pivot(index="epoch", columns="trial_id", values=column.name).dropna().mean(axis="columns")
        if len(curve) > 2 and not results.trials[rows["trial_id"].iloc[0]].specification.estimator:
            best = curve.index[int(curve.argmax() if column.metric.higher_is_better else curve.argmin())]
            if best == curve.index[-1]:
                rising.append(results.titles[str(method)])
            else:
                peaked.append(best)
    what = f"The {names.in_sentence(column)}"
    if rising:
        return f"{what} is best in the last epoch for {names.some(rising, 'method')}, so more epochs may help."
    if not peaked:
        return "The figures show the selected models in each epoch that was evaluated."
    return f"{what} of every method peaks by epoch {max(peaked)} of {results.plan.goal.epochs}."


def of_optimum(results: Results, task: str) -> str:
    plan = results.plan.only(results.trials.values())
    rows = optimum.gaps(plan, results.history[results.history["task"] == task], results.outcomes)
    last = rows[rows["epoch"] == rows["epoch"].max()].groupby("method", sort=False)[optimum.GAP].median()
    if far := [results.titles[str(method)] for method in last.index[last > _STALLED]]:
        return (
            f"For {names.some(far, 'method')}, over {_STALLED:.0%} of the way to the exact optimum is left at the end."
        )
    return f"Every method goes at least {1 - _STALLED:.0%} of the way to its exact optimum." * bool(len(last))


def of_tradeoff(results: Results, task: str) -> str:
    settings, metrics = results.contenders(task, results.settings), results.measured(task, results.tradeoff)
    if len(metrics) < 2 or (front := settings[settings["pareto"]]).empty:
        return ""
    titles = names.some([results.titles[method] for method in front["method"].unique()], "method")
    count = f"{len(front)} of {names.counted(len(settings), 'setting')} {'is' if len(front) == 1 else 'are'}"
    listed = names.listed([names.in_sentence(each) for each in metrics])
    return f"{count} on the Pareto front: no other setting beats them in {listed} at once. They belong to {titles}."


def of_losses(results: Results, task: str) -> str:
    risks = results.tail_risks
    whole = [(row["task"], row["method"], row["cvar95_mean"]) for row in risks.to_dict("records")]
    found = {
        m: risk
        for own, m, risk in sorted(whole, key=lambda row: row[2])
        if own == task and m in results.with_every_seed(task)
    }
    return _best(results, task, results.columns["test_loss"], found, "the mean of the worst 5% of the test losses")


def of_trials(results: Results) -> str:
    totals = results.totals
    states = [f"{totals[status]:,} {status}" for status in STATUSES if totals[status]]
    if totals["complete"] < totals.total():
        return f"The study has {names.counted(totals.total(), 'trial')}: {names.listed(states)}."
    return "Every trial is complete."
