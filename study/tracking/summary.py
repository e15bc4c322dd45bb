"""The summary run, which holds the plan, the tables and the report."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from study.analysis import baseline, by_group, folds, selection, tables
from study.core.history import groups_at
from study.core.plan import Plan
from study.core.splits import GROUPS
from study.reporting import formats
from study.reporting.report import folder as report_folder
from study.store.store import Store
from study.tracking import address, edits, labels, layout, services
from study.tracking.runs import KnownRun

NAME = "summary"
_REPORT = "report"
_PLAIN = "plain ERM"


class Summary:
    def __init__(self, run: KnownRun, store: Store, uri: str) -> None:
        self._run, self._store, self._uri = run, store, uri
        self._experiment = run.experiment

    def store_plan(self, plan: Plan) -> None:
        tags = layout.plan_tags(plan, services.of(self._uri))
        if len(tags) == 1:  # it is too large for tags
            self._experiment.attach(self._run.id, {layout.PLAN_FILE: json.dumps(plan.to_json()).encode()})
        self._run.send(tags | self._state("incomplete"))
        for name in [name for name in self._run.tags if layout.is_plan_tag(name) and name not in tags]:
            self._run.remove_tag(name)
        self._run.set_status("FINISHED")

    def conclude(
        self,
        plan: Plan,
        outcomes: tables.Outcomes,
        chosen: selection.Selection,
        pool: folds.Pool,
        report: Mapping[str, bytes] | None,
        state: str,
    ) -> None:
        frames = {name: getattr(chosen, name) for name in ("summary", "hyperparameters", "choices")}
        frames |= {"folds": chosen.folds} if len(chosen.folds) else {}
        if len(by_group := _groups(plan, outcomes, chosen)):
            frames[GROUPS] = by_group
        frames["trials"] = tables.trials(plan, outcomes)
        files = {f"{name}.csv": formats.render(frame, "csv") for name, frame in frames.items()}
        files |= {"study.yaml": plan.text, layout.PLAN_FILE: json.dumps(plan.to_json(), indent=1)}
        had_report = self._experiment.has_artifacts(self._run.id, _REPORT)
        report = report or ({} if had_report else self._written_report())
        contents = {name: text.encode() for name, text in files.items()}
        self._experiment.attach(self._run.id, contents | {f"{_REPORT}/{name}": page for name, page in report.items()})
        note = "\n\n".join([*self._pointers(had_report or bool(report)), *_results(plan, outcomes, chosen, pool)])
        self._run.label(edits.Labels(NAME, labels.GREY, note))
        self._run.send({"rule": json.dumps(vars(plan.rule))} | self._state(state))

    def _state(self, state: str) -> dict[str, str]:
        return {layout.STATE: state} if address.is_own(self._store, self._uri) else {}

    def _written_report(self) -> dict[str, bytes]:
        """The one in the study's folder, for a summary run that is newer than it."""
        if self._store.files.folder is None:
            return {}
        folder = self._store.files.folder / _REPORT
        return {
            name: (folder / name).read_bytes() for name in report_folder.listed(folder) if (folder / name).is_file()
        }

    def _pointers(self, has_report: bool) -> list[str]:
        command = labels.block(shlex.join(["study", "report", self._store.location]))
        if not has_report:
            return ["The **report** has the comparisons and the figures. This writes it:", command]
        if services.of(self._uri) != services.Service():  # its UI has addresses of its own
            return ["The **report**, as it was last written, is the artifact `report/index.html`."]
        page = f"#/experiments/{self._experiment.id}/runs/{self._run.id}/artifacts/{_REPORT}/index.html"
        link = f"**[Open the report]({page}{layout.UI_QUERY})**"
        return [f"{link}, as it was last written, for the comparisons and the figures."]


def _results(plan: Plan, outcomes: tables.Outcomes, chosen: selection.Selection, pool: folds.Pool) -> list[str]:
    """As aligned text, because the UI leaves no space between the cells of a Markdown table."""
    rows = pd.concat([*_plain_rows(plan, outcomes, pool), chosen.headline], ignore_index=True)
    tasks = list(dict.fromkeys(setting.task for setting in plan.settings))
    rows = rows.sort_values("task", key=lambda column: column.map(tasks.index), kind="stable")
    table = rows[["task", "method", "n"]].copy()
    for name in (name.removesuffix("_mean") for name in chosen.headline.columns if name.endswith("_mean")):
        spreads = rows.get(f"{name}_std", [None] * len(rows))
        table[name] = [_with_spread(*pair) for pair in zip(rows[f"{name}_mean"], spreads, strict=True)]
    parts = [
        f"Each method's best setting by `{plan.rule.metric}`, as the mean ± the standard deviation over `n` seeds:",
        labels.block(formats.render(table, "table")),
    ]
    if notes := [f"{row.task!s}, {row.method!s}: {row.note!s}" for row in rows.itertuples() if row.note]:
        parts += ["Notes:", labels.wrapped(notes)]
    if len(chosen.hyperparameters):
        parts += ["The selected hyperparameters:", labels.block(formats.render(chosen.hyperparameters, "table"))]
    return parts


def _plain_rows(plan: Plan, outcomes: tables.Outcomes, pool: folds.Pool) -> list[pd.DataFrame]:
    """For the tasks in which plain ERM is only a setting of another method, as CVaR at level 0 is."""
    trials = []
    for task in dict.fromkeys(setting.task for setting in plan.settings):
        if found := baseline.reference(plan, task):
            setting = replace(found, method=_PLAIN, values={}, edge=False)
            trials += [replace(trial, setting=setting) for trial in plan.trials if trial.setting == found]
    if not trials:
        return []
    return [selection.select(replace(plan, trials=tuple(trials), search=None), outcomes, plan.rule, pool).headline]


def _with_spread(mean: float, spread: float | None) -> str:
    return "" if pd.isna(mean) else f"{mean:.4g}" if pd.isna(spread) else f"{mean:.4g} ± {spread:.2g}"


def _groups(plan: Plan, outcomes: tables.Outcomes, chosen: selection.Selection) -> pd.DataFrame:
    """No rows unless all the selected trials have theirs stored, as a part would be a biased sample."""
    epochs = dict(chosen.choices[["trial_id", "epoch"]].to_numpy())
    goals = [(trial, plan.goal_of(trial)) for trial in plan.trials if trial.id in epochs]
    found = [(t, groups_at(outcomes[t.id].history, g, epochs[t.id])) for t, g in goals if g.grouped_splits]
    return by_group.table(plan, found if all(by_group.are_whole(own, plan.goal_of(t)) for t, own in found) else [])
