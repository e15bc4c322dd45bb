"""A study read back from MLflow alone."""

import contextlib
import functools
import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from study.analysis import thresholds
from study.core.by_group import EXAMPLES, GroupKey, GroupValues, is_group
from study.core.errors import InputError
from study.core.history import WITNESS, History, groups_at, row_at
from study.core.plan import Goal, Plan, Setting, Trial
from study.core.records import Outcome
from study.core.specification import sources_of
from study.redaction import redacted
from study.store import migrations
from study.tracking import address, client, layout


class MlflowReader:
    store = None

    def __init__(self, uri: str, experiment: str) -> None:
        self.location = f"the experiment {experiment!r} at {redacted(uri)}"
        self.arguments = address.arguments(uri, experiment)
        self._uri, self.experiment = uri, experiment
        with client.explained(uri):
            self._client = client.connect(uri)
            self._experiment_id = client.experiment(self._client, uri, experiment).experiment_id

    def plan(self) -> Plan:
        with client.explained(self._uri):
            for run in self._runs(f"tags.{layout.KIND} = 'summary'"):
                with contextlib.suppress(KeyError):  # a piece was deleted by hand
                    if plan := layout.plan_from(run.data.tags, functools.partial(self._artifact, run)):
                        return plan
        raise InputError(f"{self.location} has no summary run with a plan: run 'study sync' on the study's folder")

    def outcomes(self, plan: Plan, full_history: bool) -> dict[str, Outcome]:
        """By trial id. Without `full_history`, a history may be its last row alone, which saves many requests."""
        with client.explained(self._uri):
            runs = {run.data.tags.get(layout.TRIAL_ID): run for run in self._runs(f"tags.{layout.KIND} = 'trial'")}
            return {
                t.id: self._outcome(runs[t.id], t, plan.goal.up_to(t.until), full_history)
                if t.id in runs
                else Outcome()
                for t in plan.trials
            }

    def find(self, trial_id: str) -> tuple[Goal, Trial, Outcome] | None:
        """A trial of the latest plan, or one that only its own run still describes."""
        plan = self.plan()
        with client.explained(self._uri):
            runs = list(self._runs(f"tags.{layout.TRIAL_ID} = '{trial_id}'")) if trial_id.isalnum() else []
            trial = next((trial for trial in plan.trials if trial.id == trial_id), None)
            if trial is not None:
                goal = plan.goal_of(trial)
                return goal, trial, self._outcome(runs[0], trial, goal, full_history=True) if runs else Outcome()
            if not runs:
                return None
            tags = runs[0].data.tags
            try:
                stored = json.loads(tags["specification"])
            except ValueError:
                raise InputError(
                    f"the specification of {trial_id} was too long for its run: give the study's folder"
                ) from None
            seed = stored.pop("seed")
            specification = migrations.specification(stored, sources_of(plan.plugins))
            setting = Setting(
                task=tags["task"], method=tags["method"], values={}, edge=False, specification=specification
            )
            goal = Goal(epochs=int(tags.get("epoch") or 0)).on(specification.data)
            trial = Trial(id=trial_id, training="", seed=seed, setting=setting)
            return goal, trial, self._outcome(runs[0], trial, goal, full_history=True)

    def groups(self, trial: Trial, goal: Goal, epoch: int) -> GroupValues:
        with client.explained(self._uri):
            run = next(self._runs(f"tags.{layout.TRIAL_ID} = '{trial.id}'"), None) if trial.id.isalnum() else None
            if run is None or not (splits := layout.grouped_splits(run.data.tags, goal)):
                return {}
            keys = [key for name in run.data.metrics if (key := GroupKey.parse(name)) and key.split in splits]
            history = {"epoch": [epoch]} | {key.name: [run.data.metrics[key.name]] for key in keys}
            if run.data.tags.get(layout.GROUPS_EPOCH) != str(epoch):
                curves = self._history(run, [WITNESS, *(key.name for key in keys if key.quantity != EXAMPLES)])
                history |= {name: [value] for name, value in row_at(curves, epoch).items()}
            return groups_at(history, goal, epoch)

    def trial_of_run(self, run_id: str) -> str | None:
        with client.explained(self._uri):
            runs = self._runs(f"attributes.run_id = '{run_id}'") if run_id.isalnum() else []
            return next((run.data.tags.get(layout.TRIAL_ID) for run in runs), None)

    def _artifact(self, run: client.Run, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return Path(self._client.download_artifacts(run.info.run_id, name, folder)).read_bytes()

    def _runs(self, condition: str) -> Iterator[client.Run]:
        return client.all_runs(self._client, self._experiment_id, condition)

    def _outcome(self, run: client.Run, trial: Trial, goal: Goal, full_history: bool) -> Outcome:
        tags, latest = run.data.tags, {name: value for name, value in run.data.metrics.items() if not is_group(name)}
        epoch = int(tags.get("epoch") or -1)
        status = layout.status(tags)
        if status == "complete" and epoch < goal.epochs:  # the plan has grown, and the writer has not got here yet
            status = "pending"
        history: History = {}
        latest_misleads = tags.get(layout.ENDS_IN_GAP) == "true" or (
            epoch >= 0 and (epoch > goal.last or epoch not in goal.evaluated_epochs)
        )
        if full_history or latest_misleads:
            history = self._history(run, latest)
        elif epoch >= 0 and thresholds.is_far(trial, latest):  # its curves show whether it was ever near
            history = self._history(run, [WITNESS, *(name for name in thresholds.SERIES if name in latest)])
            gaps = [None] * (len(history["epoch"]) - 1)
            history = {name: [*gaps, value] for name, value in latest.items()} | history
        elif epoch >= 0:
            history = {"epoch": [epoch]} | {name: [value] for name, value in latest.items()}
        environment: dict[str, Any] = {
            name.removeprefix(layout.ENVIRONMENT): value
            for name, value in tags.items()
            if name.startswith(layout.ENVIRONMENT)
        }
        cause, with_gaps = tags.get("cause"), layout.with_gaps(tags)
        return Outcome(
            status=status, history=history, environment=environment, cause=cause, with_gaps=with_gaps
        ).of_trial(trial)

    def _history(self, run: client.Run, names: Iterable[str]) -> History:
        curves = {
            name: {point.step: point.value for point in self._client.get_metric_history(run.info.run_id, name)}
            for name in names
        }
        epochs = sorted(curves.get(WITNESS, ()))
        return {"epoch": epochs} | {name: [curve.get(epoch) for epoch in epochs] for name, curve in curves.items()}
