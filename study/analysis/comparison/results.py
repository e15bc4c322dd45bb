"""Studies' selected results side by side, and each one's minus the first one's."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from study.analysis import evidence, headline, loss_definitions, recipes, searches, verdicts
from study.analysis.comparison.sides import Chosen, Side, matched_tasks, places
from study.analysis.evidence import Measurement, Quantity
from study.analysis.verdicts import Contrast
from study.core.columns import MetricColumn
from study.core.plan import Plan, Trial
from study.core.splits import GROUPS

_ROW = ["task", "method", "study", "metric"]
COLUMNS = ("task", "method", "key")  # and then one for each study
_ALL, _ABSENT, _OFF = "", "absent", "off"


def summary(sides: Sequence[Side]) -> pd.DataFrame:
    rows, columns = [], _columns(sides)
    for shown, method, having in places(sides):
        for side, task in having:
            chosen = pd.DataFrame([row for _, row in side.chosen(task, method).values()])
            numbers = chosen.reindex(columns=list(columns)).astype(float)
            spread = {f"{name}_{part}": numbers[name].agg(part) for name in columns for part in ("mean", "std")}
            notes = [side.selection.summary.set_index(["task", "method"]).at[(task, method), "note"]]
            if side is not having[0][0]:
                notes += _Pair(*having[0], method, side, task, method).mismatches(columns)
            note = "; ".join(filter(None, map(str, notes)))
            rows.append(
                {"task": shown, "method": method, "study": side.label, "n": len(chosen), **spread, "note": note}
            )
    return pd.DataFrame(rows)


def differences(sides: Sequence[Side], baseline: str | None) -> pd.DataFrame:
    """With a `baseline`, every method is paired with that method of the first study, and not with its namesake."""
    tasks, columns = matched_tasks(sides), _columns(sides)
    first, labels, contrasts = sides[0], [], []
    for shown, method, having in places(sides):
        for side, task in (each for each in having if each[0] is not first):
            pair = _Pair(first, tasks[shown].get(first.label), baseline or method, side, task, method)
            for name, contrast in pair.contrasts(shown, {n: c for n, c in columns.items() if pair.is_measured(n)}):
                labels.append((shown, method, side.label, name))
                contrasts.append(contrast)
    table = pd.DataFrame(labels, columns=_ROW).join(verdicts.judged(contrasts))
    return table[[*_ROW, *verdicts.NUMBERS, "verdict", "note", *verdicts.REASONS[:-1]]]


def _columns(sides: Sequence[Side]) -> dict[str, MetricColumn]:
    """Every study's headline."""
    return {column.name: column for side in sides for column in headline.shown(side.plan, side.selection.rule)}


@dataclass(frozen=True)
class _Pair:
    """One method on one task of a later study, and what it is compared with in the first."""

    first: Side
    first_task: str | None
    first_method: str
    side: Side
    task: str
    method: str

    @cached_property
    def _chosen(self) -> tuple[Chosen, Chosen]:
        return self.first.chosen(self.first_task or "", self.first_method), self.side.chosen(self.task, self.method)

    @property
    def _seeds(self) -> list[int]:
        return [seed for seed in self._chosen[0] if seed in self._chosen[1]]

    @property
    def is_drawn(self) -> bool:
        return any(side.plan.search and side.plan.search.draws for side in (self.first, self.side))

    def is_measured(self, name: str) -> bool:
        """Whether the column is worth a row. Regression has no accuracy on either side."""
        rows = [row for chosen in self._chosen for _, row in chosen.values()]
        return not rows or any(pd.notna(row.get(name)) for row in rows)

    def differences(self, name: str) -> list[float]:
        before, after = self._chosen
        gaps = (after[seed][1][name] - before[seed][1][name] for seed in self._seeds)
        return [gap for gap in gaps if not math.isnan(gap)]

    def contrasts(self, shown: str, columns: Mapping[str, MetricColumn]) -> Iterator[tuple[str, Contrast]]:
        """`shown` is the task's name in the table."""
        obstacles = {name: self.obstacle(name) for name in columns}
        names = [name for name, obstacle in obstacles.items() if not obstacle]
        theirs, ours = (
            {seed: _measured(side, *chosen[seed], names) for seed in self._seeds}
            for side, chosen in zip((self.first, self.side), self._chosen, strict=True)
        )
        primary = [each.name for each in headline.counterparts(self.first.plan, self.first.selection.rule)]
        for name, column in columns.items():
            if obstacles[name]:
                yield name, Contrast(task=shown, column=column, estimate=None, remarks=[obstacles[name]])
                continue
            seeds = [seed for seed in self._seeds if name in ours[seed] and name in theirs[seed]]
            gaps = [evidence.difference(ours[seed][name], theirs[seed][name]) for seed in seeds]
            sides = (self.side, self.task, self.method), (self.first, str(self.first_task), self.first_method)
            yield (
                name,
                Contrast(
                    task=shown,
                    column=column,
                    estimate=evidence.over_seeds(gaps),
                    is_primary=name in primary,
                    flattered=_flattered(*sides[0], name, self._chosen[0]),
                    baseline_flattered=_flattered(*sides[1], name, self._chosen[1]),
                    settings=self._settings,
                    luck=math.nan if self.is_drawn else None,
                    margin=(self.side.plan.margins | self.first.plan.margins).get(name),
                    remarks=list(self.cautions(len(gaps))),
                ),
            )

    @cached_property
    def _settings(self) -> tuple[int, int]:
        """How many the method had, and how many the first study's."""
        theirs = searches.budgets(self.first.plan)[str(self.first_task), self.first_method]
        return searches.budgets(self.side.plan)[self.task, self.method], theirs

    def obstacle(self, name: str) -> str:
        """Why there is no difference to give. Nothing, if there is one."""
        sides = self.first, self.side
        if self.first_task is None:
            return f"{self.first.label} has no such task"
        if self.first_method not in self.first.methods[self.first_task]:
            return f"{self.first.label} has no method {self.first_method}"
        if empty := [side.label for side, chosen in zip(sides, self._chosen, strict=True) if not chosen]:
            return f"nothing is selected in {' or '.join(empty)}"
        if lacking := [side.label for side in sides if name not in side.plan.goal.columns]:
            return f"not measured in {' or '.join(lacking)}"
        if not self._seeds:
            return "no seed in common"
        return self._mismatch(name) or ("" if self.differences(name) else "undefined on one side")

    def mismatches(self, names: Iterable[str]) -> list[str]:
        """The columns that both sides have, but with different meanings, by the reason."""
        found: dict[str, list[str]] = {}
        for name in filter(self.is_measured, names):
            if all(name in side.plan.goal.columns for side in (self.first, self.side)):
                found.setdefault(self._mismatch(name), []).append(name)
        label = self.first.label
        return [f"{', '.join(own)} cannot be compared with {label}'s ({why})" for why, own in found.items() if why]

    def _mismatch(self, name: str) -> str:
        before, after = self._chosen
        for one, other in [(seed, seed) for seed in self._seeds] or zip(before, after, strict=False):
            ours = _meaning(self.first.plan, before[one][0], name)
            theirs = _meaning(self.side.plan, after[other][0], name)
            if what := next((what for what in ours | theirs if ours.get(what) != theirs.get(what)), None):
                return f"different {what}"
        return ""

    def cautions(self, count: int) -> Iterator[str]:
        if count < (seeds := len({*self._chosen[0], *self._chosen[1]})):
            yield f"paired on {count} of {seeds} seeds"
        if self.first.selection.rule != self.side.selection.rule:
            yield "selected by different rules"
        ours, theirs = self._settings
        if ours != theirs:
            yield f"the best of {ours} setting{'s' * (ours > 1)} against {theirs}"
        yield from (f"in {self.first.label}, {d}" for d in self.first.doubts(str(self.first_task), self.first_method))
        yield from (f"in {self.side.label}, {d}" for d in self.side.doubts(self.task, self.method))


def _measured(side: Side, trial: Trial, row: Mapping[str, Any], names: Sequence[str]) -> dict[str, Measurement]:
    """The trial's values in those of the columns that it has a number for."""
    values = {name: (Quantity(side.plan.goal.columns[name]), row[name]) for name in names if pd.notna(row[name])}
    found = evidence.measurements(side.evidence, side.models[trial.id], side.plan.goal_of(trial), [*values.values()])
    return dict(zip(values, found, strict=True))


def _flattered(side: Side, task: str, method: str, name: str, other: Chosen) -> str:
    """Why a side's numbers may look better than they are, beside the other side's."""
    if side.selection.rule.oracle:
        return f"{side.label} is selected on test"
    if side.is_unconfirmed(task, method):
        return f"in {side.label}, the winner is not confirmed"
    undefined = {seed for seed, (_, row) in side.chosen(task, method).items() if pd.isna(row[name])}
    lost = (side.lost_seeds(task, method) | undefined) & {s for s, (_, row) in other.items() if pd.notna(row[name])}
    return f"{side.label} has no result on {len(lost)} of the other's seeds" if lost else ""


def _meaning(plan: Plan, trial: Trial, name: str) -> dict[str, Any]:
    """All that two trials must share for their values in a column to be compared, each under its name in a note."""
    column, specification = plan.goal.columns[name], trial.specification
    metric, split = column.metric, str(column.split)
    meaning: dict[str, Any] = {"data": specification.data.fingerprint}
    if column.split is None:
        model = specification.model
        plugin = specification.plugins.get(model.name)
        return meaning | {"models": replace(model, name=plugin.revision + plugin.attribute) if plugin else model}
    meaning[f"examples in {split}"] = loss_definitions.examples(specification, split)
    meaning["definitions of the metric"] = metric.key, metric.better
    if loss_definitions.depends_on_loss(column):
        meaning["losses"] = loss_definitions.definition(specification, split)
    if GROUPS in metric.inputs:
        meaning["groups"] = plan.goal_of(trial).grouped_splits.get(split)
    return meaning


def file_differences(sides: Sequence[Side]) -> pd.DataFrame:
    labels, tasks = [side.label for side in sides], matched_tasks(sides)
    whole = {side.label: recipes.of_study(side.plan) for side in sides}
    if len(tasks) > 1:
        whole = {s.label: whole[s.label] | {"tasks": f"[{', '.join(sorted(s.methods))}]"} for s in sides}
    for side in sides:
        whole[side.label]["methods"] = f"[{', '.join(sorted({m for each in side.methods.values() for m in each}))}]"
    rows = [(_ALL, _ALL, *row) for row in _differing(whole, labels)]
    found: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    shared = [place for place in places(sides) if len(place[2]) > 1]
    for shown, method, having in shared:
        for row in _differing({s.label: recipes.of_method(s.plan, task, method) for s, task in having}, labels):
            found.setdefault(row, []).append((shown, method))
    for shown, names in tasks.items():
        if len(names) > 1 and not any(place[0] == shown and len(place[2]) == len(names) for place in shared):
            own = {s.label: recipes.of_task(s.plan, names[s.label]) for s in sides if s.label in names}
            rows += [(shown, _ALL, *row) for row in _differing(own, labels)]  # as no method is in all the studies
    for row, where in found.items():
        rows += [(*place, *row) for place in _briefly(where, [place[:2] for place in shared])]
    return pd.DataFrame(rows, columns=[*COLUMNS, *labels])


def _differing(keys: Mapping[str, recipes.Keys], labels: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Each key that differs, with its value in each study."""
    for key in dict.fromkeys(key for each in keys.values() for key in each):
        if len({each.get(key) for each in keys.values()}) > 1:
            yield key, *(keys[label].get(key, _OFF) if label in keys else _ABSENT for label in labels)


def _briefly(where: Sequence[tuple[str, str]], every: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Tasks and methods, with a blank for all the methods of a task, or for all the tasks of a method."""
    if len(where) == len(every) and len({method for _, method in every}) > 1:
        return [(_ALL, _ALL)]
    brief = []
    for task, method in where:
        of_task, of_method = ({p for p in every if p[part] == name} for part, name in enumerate((task, method)))
        if len(of_task) > 1 and of_task <= set(where):
            brief.append((task, _ALL))
        else:
            brief.append((_ALL if of_method <= set(where) else task, method))
    return list(dict.fromkeys(brief))
