"""Brings an MLflow experiment up to date with a store. It can be cut off at any point and started again."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

from study.analysis import groups, selection, tables
from study.core.history import groups_at
from study.core.plan import Plan, Trial
from study.core.records import Outcome
from study.core.splits import GROUPS
from study.reporting import formats
from study.tracking import client, layout
from study.tracking.runs import KnownRun


class Mirror:
    """It remembers what MLflow holds. After any error that memory may be wrong: make a new one."""

    def __init__(self, uri: str, plan: Plan, is_own: bool) -> None:
        self._plan = plan.without_secrets()  # an earlier release may have stored one
        self._client = client.connect(uri, create=True, is_own=is_own)
        self.experiment_id: str = client.experiment(self._client, uri, plan.name, create=True).experiment_id
        self._runs: dict[str, KnownRun] = {}
        self._copied: dict[str, Outcome] = {}
        summary = None
        for found in list(client.all_runs(self._client, self.experiment_id)):
            run = KnownRun.of(self._client, found)
            if run.tags.get(layout.KIND) == "summary" and layout.FORMAT in run.tags:
                summary = self._one_of(summary, run)
            elif (trial_id := run.tags.get(layout.TRIAL_ID)) and run.tags.get(layout.KIND) == "trial":
                self._runs[trial_id] = self._one_of(self._runs.get(trial_id), run)
        self._summary = summary or self._create("summary", None, {layout.KIND: "summary", layout.FORMAT: "1"})
        self._store_plan()

    def follow(self, plan: Plan) -> None:
        """Takes the same study's plan, which a search has extended."""
        self._plan = plan.without_secrets()
        self._store_plan()

    def copy(self, outcomes: Mapping[str, Outcome], go_on: Callable[[], bool] = lambda: True) -> bool:
        """Copies the outcomes, by training, that changed. Returns False if `go_on`, asked before each, said no."""
        for trial in self._plan.trials:
            outcome = outcomes[trial.training]
            if self._copied.get(trial.id) is not outcome and (outcome.record or trial.id in self._runs):
                if not go_on():
                    return False
                self._copy(trial, outcome)
                self._copied[trial.id] = outcome
        return True

    def close_open_runs(self, outcomes: Mapping[str, Outcome]) -> None:
        """Updates only the runs that MLflow shows as RUNNING, which is quicker than `copy`."""
        for trial in self._plan.trials:
            if trial.id in self._runs and self._runs[trial.id].status == "RUNNING":
                self._copy(trial, outcomes[trial.training])

    def conclude(self, outcomes: Mapping[str, Outcome]) -> None:
        """Tags the selected runs, and gives the summary run the tables."""
        by_trial = {trial.id: outcomes[trial.training] for trial in self._plan.trials}
        chosen = selection.select(self._plan, by_trial, self._plan.rule)
        selected = set(chosen.choices["trial_id"])
        for trial_id, run in self._runs.items():
            run.send({"selected": json.dumps(trial_id in selected)})
        frames = {name: getattr(chosen, name) for name in ("summary", "hyperparameters", "choices")}
        if len(by_group := self._groups(dict(chosen.choices[["trial_id", "epoch"]].to_numpy()), by_trial)):
            frames[GROUPS] = by_group
        files = {f"{name}.csv": formats.render(frame, "csv") for name, frame in frames.items()}
        files["trials.csv"] = formats.render(tables.trials(self._plan, by_trial), "csv")
        files |= {"study.yaml": self._plan.text, "plan.json": json.dumps(self._plan.to_json(), indent=1)}
        page = formats.render(chosen.headline, "markdown") + "\n" + formats.render(chosen.hyperparameters, "markdown")
        self._summary.send({"mlflow.note.content": page[:5000], "rule": json.dumps(vars(self._plan.rule))})
        with tempfile.TemporaryDirectory() as folder:
            for name, text in files.items():
                (Path(folder) / name).write_text(text, encoding="utf-8")
            self.attach(Path(folder))

    def attach(self, folder: Path, under: str | None = None) -> None:
        """Adds a folder's files to the summary run."""
        client.log_folder(self._client, self._summary.id, folder, under)

    def _groups(self, epochs: Mapping[str, int], outcomes: Mapping[str, Outcome]) -> pd.DataFrame:
        """No rows unless all the selected trials have theirs stored, as a part would be a biased sample."""
        goals = [(trial, self._plan.goal_of(trial)) for trial in self._plan.trials if trial.id in epochs]
        found = [(t, groups_at(outcomes[t.id].history, g, epochs[t.id])) for t, g in goals if g.grouped_splits]
        return groups.table(self._plan, found if all(values for _, values in found) else [])

    def _store_plan(self) -> None:
        """Stores the plan, and marks the runs that it no longer covers."""
        tags = layout.plan_tags(self._plan)
        self._summary.send(tags)
        for name in [name for name in self._summary.tags if layout.is_plan_tag(name) and name not in tags]:
            self._summary.remove_tag(name)
        self._summary.set_status("FINISHED")
        planned = {trial.id for trial in self._plan.trials}
        for trial_id, run in self._runs.items():
            if trial_id not in planned:
                stopped = {"status": "pending"} if run.status == "RUNNING" else {}
                run.send({"in_plan": "false", "selected": "false"} | stopped)
                run.set_status("KILLED" if stopped else run.status)

    def _copy(self, trial: Trial, outcome: Outcome) -> None:
        tags = layout.tags(trial, outcome, is_search=self._plan.search is not None)
        progress = layout.progress_tags(outcome, self._plan.goal_of(trial))
        tags |= layout.group_tags(self._plan, trial)
        run = self._runs.get(trial.id)
        behind = run is None or any(run.tags.get(name) != value for name, value in progress.items())
        definitions = progress.get(layout.DEFINITIONS, "")
        if run is not None and behind and run.contradicts(outcome.history, definitions, outcome.is_finished):
            self._client.delete_run(run.id)  # MLflow cannot delete single metrics
            run = None
        if run is None:
            assert outcome.record is not None
            start = min([outcome.record.started, *outcome.history.get("time", [])[:1]])
            first = (
                tags
                | {"status": "running", "selected": "false"}
                | ({layout.DEFINITIONS: definitions} if definitions else {})
            )
            run = self._runs[trial.id] = self._create(layout.run_name(trial), start, first)
        if behind:
            run.log(outcome.history, layout.parameters(trial), tags | progress)
        run.send(tags)
        for name in {"cause", GROUPS, *layout.SEARCH, layout.DEFINITIONS} - {*tags, *progress}:
            run.remove_tag(name)
        run.set_status(layout.RUN_STATUS[outcome.status], outcome.record.updated if outcome.record else None)

    def _create(self, name: str, start: int | None, tags: dict[str, str]) -> KnownRun:
        return KnownRun.create(self._client, self.experiment_id, name, start, tags)

    def _one_of(self, first: KnownRun | None, second: KnownRun) -> KnownRun:
        """A request that timed out may still have made a run. Of two, this deletes the one with fewer tags."""
        if first is None:
            return second
        spare, kept = sorted([second, first], key=lambda run: len(run.tags))
        self._client.delete_run(spare.id)
        return kept
