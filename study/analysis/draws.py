"""What the quasi-random draws say about a search: what fewer of them would have found, and what others might have.

Adaptive settings take no part, as they were chosen in the light of earlier ones. Nor does a draw with a trial that has
not finished. One that diverged counts, and never wins. Nor does one that halving stopped. A method that is
still being halved has none, since its worst draws finish first.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from study.analysis import folds, halving, selection, tables
from study.core.plan import Plan, Trial
from study.core.search import DRAW

Floats = NDArray[np.floating[Any]]
_FEWEST = 4  # with fewer draws, their spread says too little about that of the winner
_RARE = 0.01  # a draw that wins more rarely is left out of the luck, or one huge loss would decide it


@dataclass(frozen=True, kw_only=True)
class Draws:
    """One method's finished draws on one task.

    Attributes:
        count: How many there are, with those that diverged.
        rows: Their trials that have a score, at the rule's epoch.
        early: If halving stopped any, all their trials at its first rung.
        rung: That epoch. The budget curve is taken there, since the stopped draws have no later results.
    """

    task: str
    method: str
    count: int
    rows: pd.DataFrame
    early: pd.DataFrame | None = None
    rung: int | None = None

    def means(self, plan: Plan, metrics: Sequence[str]) -> list[pd.DataFrame]:
        """For each fold, a row for each draw that has a score on every seed that any has, in the order of drawing."""
        found = []
        for rows in [rows for _, rows in self.rows.groupby(folds.of_rows(self.rows, plan))] or [self.rows]:
            groups = rows.groupby("draw")
            found.append(groups[list(metrics)].mean()[groups.size() == rows["seed"].nunique()])
        return found


def finished(plan: Plan, outcomes: tables.Outcomes) -> list[Draws]:
    trials: dict[tuple[str, str], dict[int | None, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in (trial for trial in plan.trials if trial.setting.stage == DRAW):
        trials[trial.setting.task, trial.setting.method][trial.setting.draw].append(trial)
    if not trials:
        return []
    rows, found = selection.candidates(plan, outcomes, plan.rule).set_index("trial_id"), []
    rung = plan.search.rungs[0] if plan.search and plan.search.rungs else None
    early = selection.candidates(*(then := halving.at_rung(plan, outcomes, rung)), then[0].rule) if rung else None
    for (task, method), by_draw in trials.items():
        done = [own for own in by_draw.values() if all(outcomes[trial.id].is_finished for trial in own)]
        is_halved = any(trial.until for own in by_draw.values() for trial in own)
        if done and not (is_halved and len(done) < len(by_draw)):
            ids = [trial.id for own in done for trial in own]
            draws = Draws(task=task, method=method, count=len(done), rows=rows.loc[[i for i in ids if i in rows.index]])
            if early is not None and is_halved:
                draws = replace(draws, early=early[early["trial_id"].isin(ids)], rung=rung)
            found.append(draws)
    return found


def budget_curve(plan: Plan, draws: Draws, metrics: Sequence[str]) -> pd.DataFrame:
    """For each number of `draws`, the mean of the winner's metrics over all subsets of that size.

    The winner is the one that the plan's rule selects. `no_winner` is the share of subsets in which everything
    diverged, which are left out of the means. Under `per: seed` all of these are averaged over the seeds.
    """
    draws = draws if draws.early is None else replace(draws, rows=draws.early)
    sizes = np.arange(1, draws.count + 1)
    # The chance that a subset lies within some given draws: C(given, size) / C(count, size).
    given = np.arange(draws.count + 1)[:, None]
    inside = np.cumprod(np.maximum(given - sizes + 1, 0) / (draws.count - sizes + 1), axis=1)
    needed = _needed(plan, metrics)
    replicates = draws.rows.groupby([draws.rows["seed"], folds.of_rows(draws.rows, plan)])
    by_seed = [rows.sort_values("draw")[needed] for _, rows in replicates]
    curves = []
    for contest in by_seed if plan.rule.per == "seed" and by_seed else draws.means(plan, needed):
        chances = _chances(plan, contest, inside)
        values = contest[list(metrics)].to_numpy(dtype=float)
        with np.errstate(invalid="ignore"):
            means = chances.T @ np.nan_to_num(values) / chances.sum(axis=0)[:, None]
        means[chances.T @ np.isnan(values) > 0] = np.nan
        curves.append(np.column_stack([means, inside[draws.count - len(contest)]]))
    curve = pd.DataFrame(np.mean(curves, axis=0), columns=[*metrics, "no_winner"])
    return curve.assign(draws=sizes)[["draws", *curve.columns]]


def luck(plan: Plan, draws: Draws, metrics: Sequence[str]) -> dict[str, float]:
    """By metric, the standard deviation of the winner's mean if the draws were made again. NaN if it is unknown.

    This is the bootstrap, computed exactly: as many draws are taken from these, with replacement.
    """
    axes = plan.search.axes[draws.method].values() if plan.search else ()
    if draws.count >= math.prod(axis.size for axis in axes):  # every setting was drawn, and would be again
        return dict.fromkeys(metrics, 0.0)
    contests = draws.means(plan, _needed(plan, metrics))
    if min(map(len, contests)) < _FEWEST:
        return dict.fromkeys(metrics, math.nan)
    inside, spreads = (np.arange(draws.count + 1)[:, None] / draws.count) ** draws.count, []
    for contest in contests:
        chances = _chances(plan, contest, inside)[:, 0]
        likely = chances >= min(_RARE, chances.max())
        values, weights = contest[list(metrics)].to_numpy(dtype=float)[likely], chances[likely] / chances[likely].sum()
        spreads.append(np.sqrt(weights @ (values - weights @ values) ** 2))
    # All folds have the same draws, so their luck does not average out.
    return dict(zip(metrics, np.mean(spreads, axis=0), strict=True))


def _needed(plan: Plan, metrics: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*metrics, plan.rule.metric, plan.rule.prefer or plan.rule.metric]))


def _chances(plan: Plan, contest: pd.DataFrame, inside: Floats) -> Floats:
    """How often each row of `contest` wins. Row j of `inside` is the chance that a sample lies within j given draws."""
    chances = np.zeros((len(contest), inside.shape[1]))
    diverged = len(inside) - 1 - len(contest)
    for top, winner, harmless in _ways_to_win(plan, contest):
        # The sample must hold `top` and `winner`, and otherwise only harmless draws: inclusion and exclusion.
        needed = len({top, winner})
        chances[winner] += np.diff(inside[diverged + harmless :][: needed + 1], needed, axis=0)[0].clip(min=0)
    return chances


def _ways_to_win(plan: Plan, contest: pd.DataFrame) -> Iterator[tuple[int, int, int]]:
    """A subset's best score, a row that can win beside it, and how many other rows would change neither.

    The two are one row, unless the rule counts them as tied and prefers the second.
    """
    rule, columns = plan.rule, plan.goal.columns
    scores = selection.score(contest, columns[rule.metric]).to_numpy(dtype=float)
    preferences: Floats = np.zeros(len(contest))
    if rule.prefer:
        preferences = selection.score(contest, columns[rule.prefer]).fillna(-math.inf).to_numpy(dtype=float).round(11)
    places = np.argsort(np.argsort(-preferences, kind="stable"))
    ranked = np.lexsort((places, -scores))
    for rank, top in enumerate(ranked):
        tied = ranked[rank:][scores[ranked[rank:]] >= scores[top] - rule.within - selection.ROUNDING]
        rivals = sorted(tied[places[tied] <= places[top]], key=lambda row: places[row])
        for preferred, winner in enumerate(rivals):
            yield top, winner, len(ranked) - rank - preferred - len({top, winner})
