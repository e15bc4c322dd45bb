"""What the numbers say and what they cannot, in sentences."""

import shlex
from collections.abc import Iterator, Sequence

import pandas as pd

from study.analysis import recipes
from study.analysis.by_group import WORST, column
from study.analysis.searches import halving_rule
from study.core.columns import MetricColumn
from study.core.splits import TEST
from study.reporting import formats
from study.reporting.report import by_split, caveats, names, searches, verdict_words
from study.reporting.report.results import Results


def ranking(results: Results, verb: str = "is") -> str:
    """Which setting wins. A paper says it with the `verb` "was"."""
    given, column = results.plan.rule, results.selected_on
    best = f"the {'highest' if column.metric.higher_is_better else 'lowest'} {names.in_sentence(column)}"
    epochs: dict[str | int, str] = {"last": "at the last epoch", "best": "at each trial's best epoch"}
    epoch = epochs.get(given.epoch, f"at epoch {given.epoch}")
    if given.per == "seed":
        text = f"For each method and seed, the setting with {best} {epoch} {verb} selected."
    else:
        text = f"For each method, the setting with {best} {epoch}, averaged over seeds, {verb} selected."
    if given.within:
        text += f" A setting within {given.within:g} of the best {verb} counted as tied with it."
    if given.prefer:
        text += f" A tie {verb} decided by the {names.in_sentence(results.columns[given.prefer])}."
    return text


def choice(results: Results) -> str:
    """How settings are selected, without what is rarely needed."""
    fresh = names.counted(len(results.fresh_seeds), "fresh seed")
    confirmed = f"That winner is then trained on {fresh}, which took no part in choosing it." * bool(
        results.fresh_seeds
    )
    return " ".join(filter(None, [halving_rule(results.plan), ranking(results), confirmed]))


def rule(results: Results) -> str:
    text = choice(results)
    if len(results.selection.folds):
        text += " Each fold selects on its own validation rows, and a seed's test metrics are pooled over its folds."
    if any(trial.only_selects for trial in results.plan.trials):
        text += " A setting's validation result is its mean over the training domains, each held out in turn."
    first = "was tried first" if results.is_drawn else "comes first in the grid"
    text += f" If settings are still tied, the one that {first} is selected."
    return f"{text} {caveats.ORACLE if results.plan.rule.oracle else 'No test result takes part.'}"


def conditions(results: Results) -> list[tuple[str, str]]:
    """Each task's name, and its data's conditions with all else that sets it apart. Nothing for one plain task."""
    tasks = recipes.conditions(results.plan)
    if sum(map(len, tasks.values())) == 1:
        return []
    lines = {task: ", ".join(f"{key} = {text}" for key, text in keys.items()) for task, keys in tasks.items()}
    return [(formats.printable(task), formats.printable(line)) for task, line in lines.items() if line]


def baseline(results: Results, task: str) -> str:
    if results.baselines.get(task) != results.plain.get(task):
        lacks = "" if results.baselines[task] in results.chosen(task) else " It has no selected trial to compare with."
        return f"The baseline is the method “{formats.printable(results.baselines[task])}”.{lacks}"
    if task not in results.baselines:
        return (
            "No setting trains on the mean loss with the task's model, optimizer and other options unchanged, so "
            "there is no plain ERM to compare with. Add “mean: {}” to the methods, and run the study again."
        )
    if setting := results.reference_settings.get(task):
        text = f"Plain ERM is {results.titles[setting.method]}"
        text += f" at {names.setting(setting)}, which trains the mean loss." if setting.values else "."
    else:
        text = f"Plain ERM is the method “{results.baselines[task]}”."
    own = (t for t in results.trials.values() if (t.setting.task, t.setting.method) == (task, results.baselines[task]))
    changed = (pair for trial in own for pair in trial.specification.options.to_json().items())
    options = {f"“{key}: {value}”" for key, value in changed if key in ("balance", "over")}
    if options:
        text += f" Here it trains with {names.listed(sorted(options))}, so its examples do not count equally."
    if results.baselines[task] not in results.chosen(task):
        text += " It has no selected trial, so nothing is compared with it."
    elif results.fresh_seeds and results.testable(results.chosen(task)[results.baselines[task]]).empty:
        text += " It has no results on the fresh seeds, so nothing is compared with it."
        text += " Add “mean: {}” to the methods, and run the study again." if setting else ""
    return text


def cautions(results: Results, task: str) -> Iterator[tuple[str, str]]:
    """For each method whose selection needs care, its label and why."""
    chosen = results.chosen(task)
    settings = results.settings[results.settings["task"] == task]
    for method, grid in settings.groupby("method", sort=False):
        counts = results.counts[task, str(method)]
        lacking = [f"{count} {status}" for status, count in sorted(counts.items()) if count and status != "complete"]
        notes = [f"Of its {names.counted(counts.total(), 'trial')}: {', '.join(lacking)}."] if lacking else []
        if method not in chosen:
            unscored = f": no setting has a {names.in_sentence(results.selected_on)} on every seed"
            notes.append(f"Nothing is selected{unscored if counts['complete'] else ''}.")
        else:
            won = searches.winning_trials(results, task, str(method))
            if ties := int(won["tied"].sum()):
                notes.append(f"The best score is tied on {ties} of {names.counted(len(won), results.contest)}.")
            drawn = searches.edges(results, task, str(method))
            notes += drawn if results.is_drawn else _edges(results, won, list(grid.index))
        if notes:
            yield str(method), " ".join(notes)


def _edges(results: Results, chosen: pd.DataFrame, positions: list[int]) -> Iterator[str]:
    grid = [results.plan.settings[position] for position in positions]
    winners = [results.trials[trial_id].setting for trial_id in chosen.loc[chosen["edge"], "trial_id"]]
    for name in grid[0].values:
        axis = {setting.values[name] for setting in grid if type(setting.values.get(name)) in (int, float)}
        for end, pick in (("least", min), ("greatest", max)) if len(axis) > 1 else ():
            value = pick(axis)
            if count := sum(setting.values.get(name) == value for setting in winners):
                yield (
                    f"{names.parameter(name, grid[0])} = {names.value(value)}, the {end} in the grid, wins on {count} "
                    f"of {names.counted(len(chosen), results.contest)}."
                )


def missing_losses(results: Results, task: str, study: Sequence[str], has_store: bool) -> str | None:
    """`study` is the arguments that name the study to a command."""
    present = results.distributions(task)
    lacking = {method: rows for method, rows in results.chosen(task).items() if method not in present}
    if not lacking:
        return None
    titles = names.listed([results.titles[method] for method in lacking])
    return f"No per-example losses for {titles}. {_how_to_get_outputs(results, study, has_store)}"


def seeds_alone(results: Results, study: Sequence[str], has_store: bool) -> str | None:
    """Why some verdicts hold only for this test set, and the cure."""
    if not caveats.seeds_alone(results.tests.main):
        return None
    return _how_to_get_outputs(results, study, has_store)


def _how_to_get_outputs(results: Results, study: Sequence[str], has_store: bool) -> str:
    if not has_store:
        return "MLflow does not hold the results on each example: write the report from the study's folder."
    trust = ["--trust-code"] if results.whole_plan.plugins else []
    return (
        "The store lacks results on each example at the selected epochs, as it does if an earlier release wrote it or "
        "the rule has changed since. This computes them, and trains again where no weights are stored: "
        f"{shlex.join(['study', 'report', *study, '--retrain', *trust])}"
    )


def of_groups(results: Results, task: str) -> Iterator[tuple[str, str]]:
    """For each shown split, a heading and sentences on its worst group, and the same on its single groups."""
    by_group = results.by_group
    for split in by_group.shown_splits(task):
        tests, metric = results.tests.by_group, by_group.metric(task)
        tests = tests[(tests["task"] == task) & (tests["split"] == split)]
        if len(worst := tests[tests["metric"] == WORST[metric]]):
            shown = column(WORST[metric], split)
            yield names.metric(shown), " ".join(verdict_words.sentences(results, shown, worst))
        if len(each := tests[tests["metric"] == metric]):
            labelled = each.assign(label=[f"“{names.group(group)}”" for group in each["group"]])
            yield (
                f"{names.metric(column(metric, split))} by group",
                " ".join(verdict_words.by_method(results, labelled, "group")),
            )


def of_splits(results: Results, task: str) -> Iterator[tuple[str, str]]:
    """For each metric its name, and what the tests on the further test splits show."""
    for metric in by_split.metrics(results, task):
        tests = by_split.tests(results, task, metric)
        if len(tests := tests[tests["split"] != TEST]):
            sentences = verdict_words.by_method(results, tests.assign(label=tests["split"]), "split")
            yield names.metric(MetricColumn(metric)), " ".join(sentences)


def missing_groups(results: Results, task: str, study: Sequence[str]) -> str | None:
    """`study` is the arguments that name the study to a command."""
    if task not in (lacking := results.by_group.lacking):
        return None
    trust = ["--trust-code"] if any(trial.specification.plugins for trial in results.trials.values()) else []
    command = shlex.join(["study", "report", *study, "--retrain", *trust])
    return (
        f"No results by group for {names.listed([results.titles[method] for method in lacking[task]])}: the store has "
        f"neither them nor the outputs of the selected epoch. This computes them, and trains again where no weights "
        f"are stored: {command}"
    )
