"""Picks each method's best setting on validation, and reports what that cost on the test split."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd

from study.analysis import epochs, folds, headline, inline, level, loss_definitions, rules, searches, tables, thresholds
from study.core.columns import FLAGS, FOLD, MetricColumn
from study.core.errors import InputError
from study.core.plan import Plan, Rule, Setting
from study.core.records import STATUSES
from study.core.search import CONFIRM, GRID
from study.core.specification import VALIDATION
from study.core.splits import TEST

_METHOD = ["task", "method"]
ON_TEST = "selected on test"
_NOT_POOLED = (
    "empty, as pooling the folds takes the results on each example. 'study run' stores them in the study's folder, "
    "for the file's rule"
)
ROUNDING = 1e-12  # two means of accuracies that are equal as fractions may differ by this much as floats


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The outcome of one rule.

    Attributes:
        rule: The rule, with its defaults filled in.
        summary: For each task and method, the mean and sample deviation over seeds of the selected trials' test
            loss, test accuracy and norm, then of the test counterpart of the rule's metric and of the rest of the
            headline. Its `note` says what is lacking or undefined, counts ties and winners on an edge, and warns of
            different losses and of a learned threshold that never reached its quantile. If any method trains on
            groups or on validation rows, or follows a first training, `uses` says so. Under `select.oracle`, columns
            such as `honest_test_acc_mean` have the result of selecting on validation.
        headline: The part of the summary that the commands show: the study file's `report.columns`, if it has any.
        hyperparameters: The mean and sample deviation of each selected numeric hyperparameter.
        choices: The selected trials, each at the epoch that the rule chose. Under `search.confirm` they are the
            winners' trials on the fresh seeds, so every table above is of those, unless its `note` says otherwise.
        search_choices: The winners' trials on the seeds that chose them. Under `search.confirm` the summary has their
            numbers too, as `search_test_acc_mean` and so on.
        by_seed: A row for each task, method and seed, which the summary averages. Under `folds`, its test metrics are
            pooled over the seed's `choices`, its other numbers are their means, and its labels are those of the first.
        notes: By task and method, the parts of the summary's `note`, without those on ties and edges.
        folds: Under `folds`, each fold's own mean and sample deviation over seeds.
    """

    rule: Rule
    summary: pd.DataFrame
    headline: pd.DataFrame
    hyperparameters: pd.DataFrame
    choices: pd.DataFrame
    search_choices: pd.DataFrame
    by_seed: pd.DataFrame
    notes: dict[tuple[str, str], list[str]]
    folds: pd.DataFrame

    def _repr_html_(self) -> str:
        return inline.shown(
            f"Selected {'on test, ' * self.rule.oracle}by {self.rule.metric}.", self.headline, self.hyperparameters
        )


def needs_history(rule: Rule) -> bool:
    return rule.epoch != "last"


def select(
    plan: Plan, outcomes: tables.Outcomes, rule: Rule, pool: folds.Pool | None = None, is_level: bool = True
) -> Selection:
    """Unless it `is_level`, a method of an unfinished study also chooses among the trials by which it is ahead."""
    trials, rows = tables.trials(plan, outcomes), candidates(plan, outcomes, rule)
    rows, ahead = level.levelled(plan, outcomes, rows) if is_level else (rows, {})
    choices = searched = folds.whole_seeds(plan, _winners(plan.searched, rows, rule))
    confirmations: dict[tuple[str, str], str] = {}
    if plan.search and plan.search.confirmation_seeds:
        # A method that is ahead chose its winner among more settings than count now.
        valid = plan.only(
            t for t in plan.trials if t.setting.stage != CONFIRM or (t.setting.task, t.setting.method) not in ahead
        )
        choices, confirmations = searches.confirmed(valid, outcomes, rows, searched)
    by_seed, not_pooled = folds.by_seed(plan, choices, pool)
    late, late_notes = epochs.added_later(outcomes, choices if rule != plan.rule else choices[:0])
    warnings = [
        {(each.task, each.method): ON_TEST for each in plan.settings if rule.oracle},
        ahead,
        confirmations,
        searches.unfinished(plan, outcomes),
        epochs.gaps(plan, outcomes, rule),
        loss_definitions.selected_among(plan, rule),
        dict(_different_test_losses(plan, choices)),
        unreached_thresholds(plan, outcomes, rows),
        late_notes,
        {method: f"{', '.join(sorted(names))}: {_NOT_POOLED}" for method, names in not_pooled.items()},
        headline.undefined(plan, rule, by_seed.fillna(dict.fromkeys(late.union(*not_pooled.values()), 0))),
    ]
    summary, notes = _summary(plan, trials, choices, by_seed, headline.summarized(plan, rule), warnings)
    shown = [f"{column.name}_{part}" for column in headline.shown(plan, rule) for part in ("mean", "std")]
    if plan.search and plan.search.confirmation_seeds:
        _beside(summary, plan, rule, by_seed, folds.by_seed(plan, searched, pool)[0])
        shown += [f"search_{column.name}_mean" for column in headline.counterparts(plan, rule)]
    if rule.oracle:
        shown += _add_honest(summary, plan, outcomes, rule, pool)
        choices, by_seed = choices.assign(oracle=True), by_seed.assign(oracle=True)
    if any((uses := _uses(plan)).values()):
        summary.insert(
            len(summary.columns) - 1, "uses", [uses[task, method] for task, method in summary[_METHOD].to_numpy()]
        )
        shown.append("uses")
    return Selection(
        rule=rule,
        summary=summary,
        headline=summary[[*_METHOD, "n", *shown, "note"]],
        hyperparameters=_hyperparameters(plan, choices),
        choices=choices,
        search_choices=searched,
        by_seed=by_seed,
        notes=notes,
        folds=folds.each(plan, choices, headline.shown(plan, rule)),
    )


def winner(plan: Plan, outcomes: tables.Outcomes) -> Setting | None:
    """Of a plan with one task and method, whose rule chooses one setting for all seeds."""
    won = set(_winners(plan, candidates(plan, outcomes, plan.rule), plan.rule)["trial_id"])
    return next((trial.setting for trial in plan.trials if trial.id in won), None)


def scores(plan: Plan, outcomes: tables.Outcomes) -> dict[str, float]:
    """By trial id, for the trials that have one under the plan's rule. Higher is better."""
    rows = candidates(plan, outcomes, plan.rule)
    return dict(zip(rows["trial_id"], score(rows, plan.goal.columns[plan.rule.metric]), strict=True))


def _winners(plan: Plan, rows: pd.DataFrame, rule: Rule) -> pd.DataFrame:
    """The `candidates` that win among the plan's trials."""
    columns, grid = plan.goal.columns, tables.grid(plan)
    rows = rows[rows["trial_id"].isin(grid.index)]
    grid = grid.loc[rows["trial_id"]].set_axis(rows.index)
    # The winners are found from these columns alone: no test metric takes part, and no hyperparameter's name collides.
    scores = rows[[*_METHOD, "seed"]].assign(
        fold=folds.of_rows(rows, plan),
        position=grid["position"],
        score=score(rows, columns[rule.metric]),
        preference=score(rows, columns[rule.prefer]) if rule.prefer else 0.0,
    )
    tied = _per_seed(scores, rule) if rule.per == "seed" else _per_mean(scores, rule)
    won = scores.loc[tied.index]
    seeds = {seed: index for index, seed in enumerate(dict.fromkeys(trial.seed for trial in plan.trials))}
    keys = pd.DataFrame({"method": won.groupby(_METHOD)["position"].transform("min"), "seed": won["seed"].map(seeds)})
    order = keys.assign(fold=won[FOLD]).sort_values(["method", "seed", FOLD]).index
    choices = rows.assign(tied=tied, edge=grid["edge"]).loc[order]
    return choices.astype(dict.fromkeys(FLAGS, bool)).reset_index(drop=True)


def _beside(summary: pd.DataFrame, plan: Plan, rule: Rule, choices: pd.DataFrame, searched: pd.DataFrame) -> None:
    """Adds the rule's own metric to the summary, and then the same numbers from the seeds that chose each winner."""
    names = list(dict.fromkeys([rule.metric, *(column.name for column in headline.summarized(plan, rule))]))
    methods = pd.MultiIndex.from_frame(summary[_METHOD])
    for prefix, rows, wanted in (("", choices, names[:1]), ("search_", searched, names)):
        for name, part in itertools.product(wanted, ("mean", "std")):
            if (column := f"{prefix}{name}_{part}") not in summary:
                values = rows.groupby(_METHOD)[name].agg(part).reindex(methods)
                summary.insert(len(summary.columns) - 1, column, values.to_numpy())


def _add_honest(
    summary: pd.DataFrame, plan: Plan, outcomes: tables.Outcomes, rule: Rule, pool: folds.Pool | None
) -> list[str]:
    """Adds the test results of selecting on validation, on the same seeds. Returns the columns to show."""
    fair, methods = rules.honest(rule, plan.goal), pd.MultiIndex.from_frame(summary[_METHOD])
    try:
        rows = level.levelled(plan, outcomes, candidates(plan, outcomes, fair))[0]
        won = folds.whole_seeds(plan, _winners(plan.searched, rows, fair))
    except InputError:  # the validation metric was added later, and lacks epochs
        return []
    pooled, lacking = folds.by_seed(plan, won, pool)
    chosen = pooled.groupby(_METHOD)
    notes = [f"honest_{', '.join(sorted(lacking[each]))}: {_NOT_POOLED}" if each in lacking else "" for each in methods]
    summary["note"] = ["; ".join(filter(None, pair)) for pair in zip(summary["note"], notes, strict=True)]
    for column, part in itertools.product(headline.summarized(plan, rule), ("mean", "std")):
        values = chosen[column.name].agg(part).reindex(methods)
        summary.insert(len(summary.columns) - 1, f"honest_{column.name}_{part}", values.to_numpy())
    return [f"honest_{column.name}_mean" for column in headline.counterparts(plan, rule)]


def _uses(plan: Plan) -> dict[tuple[str, str], str]:
    """By task and method, what its training gets that plain training does not."""
    found: dict[tuple[str, str], dict[str, None]] = {}
    for setting in plan.settings:
        own = setting.specification
        given = {
            "groups": own.uses_groups,
            "validation rows": VALIDATION in own.options.uses,
            "a first training": own.parent,
        }
        found.setdefault((setting.task, setting.method), {}).update({name: None for name in given if given[name]})
    return {method: ", ".join(names) for method, names in found.items()}


def score(rows: pd.DataFrame, column: MetricColumn) -> "pd.Series[float]":
    """The metric, with its sign chosen so that higher is better."""
    return rows[column.name] if column.metric.higher_is_better else -rows[column.name]


def candidates(plan: Plan, outcomes: tables.Outcomes, rule: Rule) -> pd.DataFrame:
    """One row for each complete trial that has a score, at the rule's epoch. Of equally good ones the first counts."""
    if isinstance(rule.epoch, int):
        epochs.require_evaluated(plan, outcomes, rule.epoch)
    epochs.require_measured(plan, outcomes, rule)
    rows = tables.evaluated_history(plan, outcomes) if needs_history(rule) else tables.trials(plan, outcomes)
    rows = rows[rows["status"] == "complete"]
    if rule.epoch == "best":
        rows = rows.dropna(subset=rule.metric)
        scores = score(rows, plan.goal.columns[rule.metric])
        if rule.prefer_epoch:
            rows = rows[scores == scores.groupby(rows["trial_id"]).transform("max")]
            scores = score(rows, plan.goal.columns[rule.prefer_epoch]).fillna(float("-inf"))
        rows = rows.loc[scores.groupby(rows["trial_id"], sort=False).idxmax()]
    elif rule.epoch != "last":
        rows = rows[rows["epoch"] == rule.epoch]
    return folds.scored_on_domains(plan, rows).dropna(subset=rule.metric)


def unreached_thresholds(plan: Plan, outcomes: tables.Outcomes, rows: pd.DataFrame) -> dict[tuple[str, str], str]:
    """A note for each task and method that has any among the `candidates`."""
    return thresholds.notes(plan, outcomes, dict(zip(rows["trial_id"], rows["epoch"], strict=True)))


def _best(scores: pd.DataFrame, keys: list[str], rule: Rule) -> pd.DataFrame:
    """One row of each group, and whether it won only by coming first in the grid."""
    near = scores[scores["score"] >= scores.groupby(keys)["score"].transform("max") - rule.within - ROUNDING]
    near = near.fillna({"preference": float("-inf")})
    equal = near[near["preference"] >= near.groupby(keys)["preference"].transform("max") - ROUNDING]
    equal = equal.assign(tied=equal.groupby(keys)["position"].transform("size") > 1)
    return equal.sort_values("position", kind="stable").drop_duplicates(keys)


def _per_seed(scores: pd.DataFrame, rule: Rule) -> "pd.Series[bool]":
    return _best(scores, [*_METHOD, "seed", FOLD], rule)["tied"]


def _per_mean(scores: pd.DataFrame, rule: Rule) -> "pd.Series[bool]":
    """A setting competes only if it is complete on all the seeds that any setting of its method is complete on."""
    contest, setting = [*_METHOD, FOLD], [FOLD, "position"]
    seeds = scores.groupby(contest)["seed"].transform("nunique")
    whole = scores[scores.groupby(setting)["seed"].transform("size") == seeds]
    means = whole.groupby([*contest, "position"], as_index=False)[["score", "preference"]].mean()
    tied = _best(means, contest, rule).set_index(setting)["tied"]
    return whole.join(tied, on=setting, how="inner")["tied"]


def _different_test_losses(plan: Plan, choices: pd.DataFrame) -> Iterator[tuple[tuple[str, str], str]]:
    names = loss_definitions.by_trial(plan, TEST)
    tasks: dict[str, dict[str, set[str]]] = {}
    for task, method, trial_id in choices[[*_METHOD, "trial_id"]].itertuples(index=False):
        tasks.setdefault(task, {}).setdefault(method, set()).add(names[trial_id])
    for task, methods in tasks.items():
        for method, losses in methods.items():
            listed = loss_definitions.listed(losses)
            if len(losses) > 1:
                yield (task, method), f"test_loss averages different losses ({listed}), and cannot be compared"
            elif others := ", ".join(other for other, theirs in methods.items() if theirs != losses):
                yield (
                    (task, method),
                    f"test_loss is {listed}, and cannot be compared with the different loss of {others}",
                )


def _summary(
    plan: Plan,
    trials: pd.DataFrame,
    choices: pd.DataFrame,
    by_seed: pd.DataFrame,
    columns: Sequence[MetricColumn],
    warnings: Sequence[Mapping[Any, str]],
) -> tuple[pd.DataFrame, dict[Any, list[str]]]:
    chosen_by_method, seeds_by_method = (dict(iter(each.groupby(_METHOD))) for each in (choices, by_seed))
    rows, notes = [], {}
    for labels, planned in trials.groupby(_METHOD, sort=False):
        chosen, seeds = chosen_by_method.get(labels, choices[:0]), seeds_by_method.get(labels, by_seed[:0])
        row: dict[str, object] = dict(zip(_METHOD, labels, strict=True), n=len(seeds))
        for metric in (column.name for column in columns):
            row |= {f"{metric}_mean": seeds[metric].mean(), f"{metric}_std": seeds[metric].std()}
        lacking = _lacking(planned, chosen, plan.unplanned.get((str(labels[0]), str(labels[1])), 0))
        others = [each[labels] for each in warnings if labels in each]
        flags = _flags(chosen, set(chosen["stage"] if plan.search else ()))
        notes[labels] = [*lacking, *others]
        rows.append(row | {"note": "; ".join([*lacking, *flags, *others])})
    return pd.DataFrame(rows), notes


def _lacking(planned: pd.DataFrame, chosen: pd.DataFrame, unplanned: int) -> list[str]:
    counts = Counter(planned["status"]) + Counter(pending=unplanned)
    notes = [f"{counts[s]} of {counts.total()} trials {s}" for s in STATUSES if s != "complete" and s in counts]
    if chosen.empty and "complete" in counts:
        notes.append(f"no setting has a score on every {'fold' if FOLD in planned else 'seed'}")
    return notes


def _flags(chosen: pd.DataFrame, stages: set[str]) -> list[str]:
    flags = {
        "tied": "tied with another setting",
        "edge": f"at an end of {'a range' if stages - {GRID} else 'the grid'}",
    }
    if CONFIRM in stages:  # one setting won, so there is nothing to count
        return [f"the winner is {words}" for flag, words in flags.items() if chosen[flag].any()]
    counts = {words: int(chosen[flag].sum()) for flag, words in flags.items()}
    return [f"{n} of {len(chosen)} winners {'is' if n == 1 else 'are'} {words}" for words, n in counts.items() if n]


def _hyperparameters(plan: Plan, choices: pd.DataFrame) -> pd.DataFrame:
    axes: dict[tuple[str, str, str], list[object]] = {}
    for setting in plan.settings:
        for name, value in setting.values.items():
            axes.setdefault((setting.task, setting.method, name), []).append(value)
    rows = []
    for (task, method, name), values in axes.items():
        if _are_numbers(values):
            chosen = choices.loc[(choices["task"] == task) & (choices["method"] == method), name].astype(float)
            # Equal values deviate by exactly 0, where a float's mean would leave 1e-17.
            spread = 0.0 if len(chosen) > 1 and chosen.nunique() == 1 else chosen.std()
            rows.append((task, method, name, float(f"{chosen.mean():.14g}"), spread, len(chosen)))
    return pd.DataFrame(rows, columns=[*_METHOD, "parameter", "mean", "std", "n"])


def _are_numbers(values: Sequence[object]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
