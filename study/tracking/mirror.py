"""Brings an MLflow experiment up to date with a store. It can be cut off at any point and started again."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from study.analysis import headline, selection
from study.analysis.folds import Models
from study.core.columns import MetricColumn
from study.core.history import INDEX, WITNESS
from study.core.metrics import NORM
from study.core.plan import Plan, Trial
from study.core.records import Outcome, Status, by_trial
from study.measuring.kept import Kept
from study.measuring.pooled import Pooled
from study.store.store import Store
from study.tracking import address, database, destination, edits, labels, layout, services, state, summary
from study.tracking.experiment import Experiment
from study.tracking.runs import KnownRun
from study.tracking.sqlite_experiment import SqliteExperiment

_RUNS_TOGETHER = 16  # few enough that the UI never waits long for the database
log = logging.getLogger(__name__)


class Mirror:
    """It remembers what MLflow holds. After any error that memory may be wrong: make a new one."""

    def __init__(self, store: Store, uri: str, plan: Plan, experiment: str | None = None) -> None:
        self._store, self._uri, self._service = store, uri, services.of(uri)
        self._name = destination.experiment(store, uri, plan.name, experiment)
        self._experiment = _opened(store, uri, self._name)
        self._runs: dict[str, KnownRun] = {}
        self._deleted: dict[str, KnownRun] = {}
        self._copied: dict[str, tuple[Outcome, Status]] = {}
        self._has_warned = False
        self._summary = summary.Summary(self._read_runs(), store, uri)
        self.follow(plan)

    def follow(self, plan: Plan) -> None:
        """Stores the study's plan, which a search may extend, and marks the runs that it no longer covers."""
        self._plan = plan.without_secrets()  # an earlier release may have stored one
        self._labeller = labels.Labeller(self._store, self._uri, self._name, self._plan)
        self._essential = [
            WITNESS,
            NORM.name,
            plan.rule.metric,
            *(each.name for each in headline.summarized(plan, plan.rule)),
        ]
        self._summary.store_plan(self._plan)
        for trial_id in self._runs.keys() - {trial.id for trial in plan.trials}:
            run = self._runs[trial_id]
            stopped = {"status": "pending"} if run.status == "RUNNING" else {}
            run.send({"in_plan": "false", "selected": "false"} | stopped)
            run.set_status("KILLED" if stopped else run.status)

    def copy(self, outcomes: Mapping[str, Outcome], go_on: Callable[[], bool] = lambda: True) -> bool:
        """Copies the outcomes, by training, that changed. Returns False if `go_on`, asked before each, said no."""
        changed = [
            (trial, outcome)
            for trial in self._plan.trials
            if not self._has_copied(trial, outcome := outcomes[trial.training])
            and (outcome.record or trial.id in self._runs)
        ]
        for start in range(0, len(changed), _RUNS_TOGETHER):
            with self._experiment.together():
                for trial, outcome in changed[start : start + _RUNS_TOGETHER]:
                    if not go_on():
                        return False
                    self._copy(trial, outcome)
                    self._copied[trial.id] = outcome, outcome.status_of(trial)
        return True

    def _has_copied(self, trial: Trial, outcome: Outcome) -> bool:
        known, status = self._copied.get(trial.id, (None, None))
        return known is outcome and status == outcome.status_of(trial)

    def close_open_runs(self, outcomes: Mapping[str, Outcome]) -> None:
        """Updates only the runs that MLflow shows as RUNNING, which is quicker than `copy`."""
        for trial in self._plan.trials:
            if trial.id in self._runs and self._runs[trial.id].status == "RUNNING":
                self._copy(trial, outcomes[trial.training])

    def conclude(self, outcomes: Mapping[str, Outcome], report: Mapping[str, bytes] | None = None) -> None:
        """After a whole `copy`, tags the selected runs, and gives the summary run the tables and the report's files."""
        own = by_trial(self._plan, outcomes)

        def pool(models: Models, columns: Sequence[MetricColumn]) -> dict[str, float]:
            kept = [
                (
                    Kept(
                        store=self._store, training=t.training, goal=self._plan.goal_of(t), outcome=outcomes[t.training]
                    ),
                    at,
                )
                for t, at in models
            ]
            return Pooled(models=kept, data=models[0][0].specification.data).values(columns)

        chosen = selection.select(self._plan, own, self._plan.rule, pool)
        selected = set(chosen.choices["trial_id"])
        with self._experiment.together():
            for trial_id, run in self._runs.items():
                run.send({"selected": json.dumps(trial_id in selected)})
        self._label_earlier_runs(self._runs.keys() - own.keys())
        fingerprint = state.fingerprint(self._store, self._plan, outcomes)
        self._summary.conclude(self._plan, own, chosen, pool, report, fingerprint)

    def _read_runs(self) -> KnownRun:
        """Returns the summary run. One that was deleted is restored, with its notes and its report."""
        summaries: dict[bool, KnownRun] = {}
        for found in self._experiment.runs():
            run, is_active = KnownRun.of(self._experiment, self._service, found), found.is_active
            if run.tags.get(layout.KIND) == "summary" and layout.FORMAT in run.tags:
                summaries[is_active] = self._one_of(summaries.get(is_active), run, is_active)
            elif (trial_id := run.tags.get(layout.TRIAL_ID)) and run.tags.get(layout.KIND) == "trial":
                runs = self._runs if is_active else self._deleted
                runs[trial_id] = self._one_of(runs.get(trial_id), run, is_active)
        if not summaries:
            tags = {layout.NAME: summary.NAME, layout.KIND: "summary", layout.FORMAT: "1"}
            return KnownRun.create(self._experiment, self._service, None, tags)
        if True not in summaries:
            self._experiment.set_active(summaries[False].id, True)
        return summaries.get(True) or summaries[False]

    def _one_of(self, first: KnownRun | None, second: KnownRun, is_active: bool) -> KnownRun:
        """A request that timed out may still have made a run. Of two, this keeps the one with more tags."""
        if first is None:
            return second
        spare, kept = sorted([second, first], key=lambda run: len(run.tags))
        if is_active:
            self._experiment.set_active(spare.id, False)
        return kept

    def _copy(self, trial: Trial, outcome: Outcome) -> None:
        outcome = outcome.of_trial(trial, is_whole=True)  # MLflow cannot take back an epoch
        tags = layout.tags(self._plan, trial, outcome, self._service)
        progress = layout.progress_tags(outcome, self._plan.goal_of(trial), self._service)
        run = self._runs.get(trial.id)
        behind = run is None or any(run.tags.get(name) != value for name, value in progress.items())
        if run is not None and behind and run.contradicts(outcome.history, progress, outcome.is_finished):
            run.refresh()
            self._experiment.set_active(run.id, False)  # MLflow cannot delete single metrics
            self._deleted[trial.id], run = run, None
        if run is None:
            first = tags | {name: progress[name] for name in (layout.DEFINITIONS, layout.GAPS) if name in progress}
            run = self._runs[trial.id] = self._create(trial, outcome, first)
        for name in layout.optional_tags(run.tags) - {*tags, *progress}:
            run.remove_tag(name)
        if behind:
            parameters = layout.parameters(trial, self._service)
            run.log(outcome.history, self._metric_names(outcome), parameters, tags | progress)
        run.send(tags)
        run.label(self._labeller.of(trial, outcome))
        status = "FINISHED" if outcome.is_waiting else layout.RUN_STATUS[outcome.status]
        run.set_status(status, outcome.record.updated if outcome.record else None)

    def _create(self, trial: Trial, outcome: Outcome, tags: dict[str, str]) -> KnownRun:
        """It takes over users' notes and tags from a deleted run of the trial."""
        assert outcome.record is not None
        start = min([outcome.record.started, *outcome.history.get("time", [])[:1]])
        kept = layout.lasting_tags(self._deleted[trial.id].tags) if trial.id in self._deleted else {}
        shown = edits.merged(self._labeller.of(trial, outcome), kept, self._service.longest_tag)
        first = kept | tags | shown | {"status": "running", "selected": "false"}
        return KnownRun.create(self._experiment, self._service, start, first)

    def _metric_names(self, outcome: Outcome) -> list[str]:
        names = layout.metric_names(outcome.history, self._essential, self._service)
        if not self._has_warned and (left_out := sorted(outcome.history.keys() - {*names, *INDEX})):
            self._has_warned = True
            log.warning(
                "%s takes %d metrics for a run, so it lacks %d, such as %s. The study's folder has them all.",
                *(self._service.title, self._service.most_metric_names, len(left_out), left_out[0]),
            )
        return names

    def _label_earlier_runs(self, trial_ids: set[str]) -> None:
        """Those that only an earlier plan has. They keep the status that MLflow has for them."""
        for plan in self._store.plans() if trial_ids else ():
            for trial in (trial for trial in plan.without_secrets().trials if trial.id in trial_ids):
                run, outcome = self._runs[trial.id], Outcome()
                if (status := layout.status(run.tags)) in ("diverged", "failed"):
                    outcome = Outcome.of(self._store.records(trial.training), plan.goal_of(trial))
                outcome = replace(outcome, status=status, cause=run.tags.get("cause"))
                run.label(self._labeller.of(trial, outcome))
                trial_ids.remove(trial.id)
            if not trial_ids:
                return


def _opened(store: Store, uri: str, name: str) -> Experiment:
    path = address.own_database(store) if address.is_own(store, uri) else None
    if path is not None:
        database.make_writable(path, is_own=True)
        if direct := SqliteExperiment.opened(path, name):
            return direct
    from study.tracking.client_experiment import ClientExperiment

    return ClientExperiment(store, uri, name)
