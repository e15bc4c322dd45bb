"""`load`, and the handle on a study."""

from __future__ import annotations

import contextlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from study.analysis import (
    across_tasks,
    by_group,
    domains,
    epochs,
    filters,
    loss_definitions,
    rules,
    selection,
    tables,
)
from study.analysis.against_baseline import AgainstBaseline
from study.analysis.by_group import ByGroup
from study.analysis.results import Results
from study.analysis.status import StudyStatus, study_status
from study.api import predictions, pruning
from study.api.evidence import KeptEvidence
from study.api.export import Export, export
from study.api.lookup import Lookup, Selected, StoreReader, StudyReader
from study.api.predictions import ByClass, by_class
from study.core.errors import DiskFull, InputError, choices
from study.core.plan import Plan, Rule
from study.core.records import Outcome
from study.core.splits import TEST, TRAIN
from study.measuring.pooled import joined
from study.reporting import notebook, terminal
from study.store import lease
from study.store.lease import DRIVER, Lease
from study.store.store import Store
from study.tracking import address, destination, sync

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import nn

    from study.execution.rerun import Rerun
    from study.tracking.views import Links

PathLike = str | os.PathLike[str]
Names = str | Iterable[str] | None
Seeds = int | Iterable[int] | None
Values = Mapping[str, Any] | None
log = logging.getLogger(__name__)


def load(dir: PathLike | None = None, *, tracking_uri: str | None = None, experiment: str | None = None) -> Study:
    """Opens the study in a folder, or with `tracking_uri` and `experiment` the one in an MLflow alone."""
    if dir is not None and experiment is None:
        store, uri = Store.open(dir), tracking_uri and address.checked(tracking_uri)
        sync.close_abandoned_runs(store, uri)
        return Study(StoreReader(store), uri)
    if dir is not None or tracking_uri is None or experiment is None:
        raise InputError("give either the study's folder, or both --tracking-uri and --experiment")
    from study.tracking.reader import MlflowReader

    return Study(MlflowReader(address.checked(tracking_uri), experiment), tracking_uri)


class Study:
    """A study's results, from `run` or `load`. Each call reads them afresh, so it can follow a running study."""

    def __init__(self, source: StudyReader, tracking_uri: str | None = None, trusted: bool = False) -> None:
        self._source, self._tracking_uri, self._trusted = source, tracking_uri, trusted

    def __repr__(self) -> str:
        return f"<Study in {self._source.location}>"

    def _repr_html_(self) -> str:
        return self.status()._repr_html_() + self.select()._repr_html_()

    @property
    def name(self) -> str:
        """The study's name, which by default is also that of its MLflow experiment."""
        return self._source.plan().name

    @property
    def dir(self) -> str:
        """The study's folder, or its address in a bucket."""
        return self._store.location

    def status(self) -> StudyStatus:
        """How many trials are in each state, why any failed, each method's leader and cost, and the time left."""
        store = self._source.store
        driver = store and lease.holder(store, lease.DRIVER)  # read first, so that an ended run's results are whole
        plan = self._source.plan()
        found = study_status(plan, self._source.outcomes(plan, selection.needs_history(plan.rule)))
        return replace(found, is_running=True, seconds_left=driver.seconds_left) if driver else found

    def trials(
        self, *, task: Names = None, method: Names = None, seed: Seeds = None, setting: Values = None
    ) -> pd.DataFrame:
        """A row for each trial, at its last epoch.

        Each filter takes a value or a list, as in `trials(method=["cvar", "dro"])` or `trials(setting={"beta": 0.5})`.
        """
        plan = self._source.plan()
        only = tuple(filters.matching(plan, task, method, seed, setting))
        return tables.trials(plan, self._source.outcomes(replace(plan, trials=only), full_history=False), only)

    def history(
        self, *, task: Names = None, method: Names = None, seed: Seeds = None, setting: Values = None
    ) -> pd.DataFrame:
        """A row for each trial and evaluated epoch. The filters are those of `trials`."""
        plan = self._source.plan()
        only = tuple(filters.matching(plan, task, method, seed, setting))
        outcomes = self._source.outcomes(replace(plan, trials=only), full_history=True)
        for (task, method), note in epochs.gaps(replace(plan, trials=only), outcomes, Rule(epoch="best")).items():
            log.warning("%s, %s: %s.", task, method, note)
        return tables.history(plan, outcomes, only)

    def select(
        self,
        metric: str | None = None,
        epoch: str | int | None = None,
        per: str | None = None,
        *,
        within: float | None = None,
        prefer: str | None = None,
    ) -> selection.Selection:
        """Each method's best setting on validation. What is left out is taken from the study file's `select`.

        Args:
            metric: Any column of a validation split, such as `val_acc` or `val_worst_group_acc`.
            epoch: "last", "best" or an epoch's number.
            per: "seed" chooses a setting for each seed, and "mean" one for all seeds by its mean score.
            within: Settings this close to the best score count as tied with it.
            prefer: What decides a tie before the grid's order does: `norm`, or a validation metric.
        """
        return self._select(metric=metric, epoch=epoch, per=per, within=within, prefer=prefer)[2]

    def answer(
        self,
        metric: str | None = None,
        epoch: str | int | None = None,
        per: str | None = None,
        *,
        within: float | None = None,
        prefer: str | None = None,
        width: int = terminal.WIDTH,
    ) -> str:
        """What `study select` prints: the results in `width` columns, their notes, and each task's answer in words.

        The rule is as for `select`.
        """
        from study.reporting import digest
        from study.reporting.report.results import Results

        plan = self._source.plan()
        rule = rules.changed(plan, metric=metric, epoch=epoch, per=per, within=within, prefer=prefer)
        outcomes = self._source.outcomes(plan, selection.needs_history(rule))
        return digest.of(Results(plan, outcomes, KeptEvidence(self._lookup(None, False), plan, outcomes), rule), width)

    def verdicts(
        self,
        *,
        baseline: str | None = None,
        retrain: bool = False,
        data: PathLike | None = None,
        trust_code: bool = False,
    ) -> pd.DataFrame:
        """The report's `comparison`: each method minus the baseline, for new seeds and new test examples together.

        A row has the `difference`, the `lower` and `upper` end of its 95% interval, `p`, the corrected `p_holm`, the
        `verdict` and a `note` that explains it. `primary` marks the metric that was selected on, `basis` is what the
        test allows for, and `needs` says whether more `seeds`, more `examples` or `both` would settle an unclear one.

        Args:
            baseline: The method to compare with. The default is the file's `report.baseline`, or else plain ERM.
            retrain: As for `report`.
            data: Where the data set is now, if it has moved and is needed.
            trust_code: Allows the plugins stored with the study to run. They can do all that you can.
        """
        return AgainstBaseline(ByGroup(self._results(baseline, retrain, data, trust_code))).main.drop(columns="claim")

    def intervals(
        self, *, retrain: bool = False, data: PathLike | None = None, trust_code: bool = False
    ) -> pd.DataFrame:
        """Each method's own `mean` in every metric, with the `lower` and `upper` end of its 95% interval."""
        return AgainstBaseline(ByGroup(self._results(None, retrain, data, trust_code))).intervals

    def across_tasks(self, *, baseline: str | None = None) -> pd.DataFrame:
        """Each method over all tasks, with a row for each test metric of the headline. `baseline` is as for `verdicts`.

        A row has the method's `mean_rank`, and against the baseline its `wins`, `ties` and `losses`, its mean
        `difference` with the `lower` and `upper` end of a 95% interval, `p`, `p_holm` and a `verdict`. Of the `tasks`,
        those that share test rows count as one `independent` task.
        """
        results = self._results(baseline)
        if len(results.tasks) < 2:
            raise InputError(f"{self._source.location} has one task: list several under tasks, or use leave_out")
        return across_tasks.table(results)

    def domains(self) -> pd.DataFrame:
        """Under `leave_out`, a row for each test metric and method, with each domain, their `mean` and their `worst`.

        These are means over seeds, and `mean_std` is the sample deviation of the mean. Without `leave_out` it is empty.
        """
        if not any(setting.specification.data.domain for setting in self._source.plan().settings):
            return pd.DataFrame()
        return domains.table(self._results(compares=False))

    def predictions(
        self,
        *,
        task: Names = None,
        method: Names = None,
        seed: Seeds = None,
        split: Names = None,
        data: PathLike | None = None,
        trust_code: bool = False,
    ) -> pd.DataFrame:
        """The selected trials at their selected epochs, with a row for each example of each validation and test split.

        The columns are `task, method, seed, fold, split, row, group, label, prediction, loss`, and `probability_CLASS`
        for each class. `row` counts the examples of its file or array from 0. Each filter takes a value or a list.
        """
        plan, selected = self._selected(data, trust_code)
        wanted = {trial.id for trial in filters.matching(plan, task, method, seed, None)}
        return predictions.table(plan, [each for each in selected if each.trial.id in wanted], split)

    def rerun(self, trial_id: str, *, data: PathLike | None = None, trust_code: bool = False) -> Rerun:
        """Trains a trial again in this process, and compares it with the stored curve. The study is not changed.

        Args:
            trial_id: The trial's id, or the id of its MLflow run.
            data: Where the data set is now, if it has moved.
            trust_code: Allows the plugins stored with the study to run. They can do all that you can.
        """
        lookup = self._lookup(data, trust_code)
        goal, trial, outcome = lookup.find(trial_id)
        lookup.require_trust(trial, goal)
        from study.execution.rerun import rerun

        return rerun(trial, goal, outcome, lookup.data_of(trial.specification.data))

    def test_losses(self, *, data: PathLike | None = None, trust_code: bool = False) -> dict[str, NDArray[Any]]:
        """Each selected trial's per-example losses on the test split, at the selected epoch, by `task/method/seed`."""
        plan, selected = self._selected(data, trust_code)
        names = loss_definitions.by_trial(plan, TEST)
        for task in dict.fromkeys(each.trial.setting.task for each in selected):
            kinds = {(e.trial.setting.method, names[e.trial.id]) for e in selected if e.trial.setting.task == task}
            if len({name for _, name in kinds}) > 1:
                listed = "; ".join(f"{method} has {name}" for method, name in sorted(kinds))
                log.warning("%s: these are different losses, which cannot be compared: %s.", task, listed)
        by_seed = defaultdict(list)
        for trial, epoch, kept in selected:
            outputs = kept.outputs(epoch, {TEST: ["losses"]})[TEST]
            by_seed[f"{trial.setting.task}/{trial.setting.method}/{trial.seed}"].append(outputs)
        return {name: (joined(own) if own[1:] else own[0])["losses"] for name, own in by_seed.items()}

    def classes(self, *, data: PathLike | None = None, trust_code: bool = False) -> ByClass:
        """The selected trials' test accuracy on each class, with balanced and worst-class accuracy and calibration."""
        return by_class(*self._selected(data, trust_code))

    def groups(
        self,
        metric: str | None = None,
        epoch: str | int | None = None,
        per: str | None = None,
        *,
        within: float | None = None,
        prefer: str | None = None,
        data: PathLike | None = None,
        trust_code: bool = False,
    ) -> pd.DataFrame:
        """The selected trials by group, at the selected epoch, on every split that has groups.

        The columns are `task, method, seed, split, group, examples, loss, acc`, and the rule is as for `select`. What
        the store lacks is measured on the weights, or trained again as by `rerun`. Only that needs the data.
        """
        plan, outcomes, chosen = self._select(metric=metric, epoch=epoch, per=per, within=within, prefer=prefer)
        _warn_of_oracle(chosen)
        if not plan.groups:
            cure = "name them with the dataset's key group, and run the file again. Groups alone train nothing again"
            raise InputError(f"{self._source.location} has no groups: {cure}")
        lookup = self._lookup(data, trust_code)
        evidence = KeptEvidence(lookup, plan, outcomes, retrain=True)
        selected = [each for each in lookup.selected(plan, outcomes, chosen.choices) if each.kept.goal.grouped_splits]
        measured = [(trial, evidence.groups(trial, at)) for trial, at, _ in selected]
        table = by_group.table(plan, measured)
        if any(TRAIN in plan.goal_of(t).grouped_splits.keys() - {key.split for key in own} for t, own in measured):
            log.warning("Some trials have no rows for the training split, which needs their weights and the data.")
        if without := sorted({*chosen.choices["task"]} - {*table["task"]}):
            log.warning("These tasks have no groups, and so no rows: %s.", ", ".join(without))
        if small := by_group.too_small(table):
            log.warning("%s", small)
        return table

    def model(
        self, trial_id: str, *, epoch: int | None = None, data: PathLike | None = None, trust_code: bool = False
    ) -> nn.Module:
        """A trial's model, on the CPU and in evaluation mode. It takes raw float32 inputs.

        By default it is of the epoch that the study's rule selects, as in the tables. Weights that are not stored are
        trained again, as by `rerun`, and are then kept.
        """
        lookup = self._lookup(data, trust_code)
        goal, trial, outcome = lookup.find(trial_id)
        kept = lookup.kept(trial, goal, outcome)
        return lookup.model(trial, kept, kept.selected_epoch if epoch is None else int(epoch))

    def export(
        self,
        trial_id: str,
        out: PathLike,
        *,
        register: str | None = None,
        epoch: int | None = None,
        typed: bool = False,
        data: PathLike | None = None,
        trust_code: bool = False,
    ) -> Export:
        """Writes a trial as an MLflow model, which takes raw rows or images and loads without risksweep.

        Args:
            trial_id: The trial's id, or the id of its MLflow run.
            out: A new or empty folder.
            register: Its name in MLflow's model registry, where it becomes a version that is linked to its run.
            epoch: By default the one that selection reports. Weights that are not stored are trained again.
            typed: Whether the signature gives a table's columns types, which CSV requests and Spark need.
            data: Where the data set is now, if it has moved and is needed.
            trust_code: Allows the plugins stored with the study to run. They can do all that you can.
        """
        return export(self._lookup(data, trust_code), trial_id, out, register, epoch, typed)

    def pack(
        self,
        out: PathLike,
        *,
        anonymous: bool = False,
        with_data: bool = False,
        allow: Names = None,
        trust_code: bool = False,
    ) -> Path:
        """Writes one zip file for `reproduce`, with the study file, its code, pinned requirements and the results.

        Args:
            out: A new file, or an earlier pack. Its path is returned.
            anonymous: Leaves out every local path, user name and host name. One in code or in data is refused.
            with_data: Adds the data, and the selected trials' results on each example.
            allow: Words that an anonymous pack may have, such as a user name that is also an ordinary word.
            trust_code: Allows a data function to run, which `with_data` needs to find its files.
        """
        from study.api.packing import pack

        store, chosen = self._store, self.select()
        tables = {name: getattr(chosen, name) for name in ("summary", "hyperparameters", "by_seed", "choices")}
        tables |= {"trials": self.trials()} | ({"verdicts": self.verdicts()} if len(chosen.choices) else {})
        allowed = ([allow] if isinstance(allow, str) else list(allow or ())) if anonymous else None
        return pack(store, tables, out, with_data, allowed, trust_code or self._trusted)

    def report(
        self,
        out: PathLike | None = None,
        *,
        retrain: bool = False,
        data: PathLike | None = None,
        trust_code: bool = False,
    ) -> Path:
        """Writes the report with its figures and tables, by default to `DIR/report`, and returns the page's path.

        Verdicts and tail risks need the selected trials' results on each example. The store lacks them if an earlier
        release wrote it, or if the rule has changed since. With `retrain` they are then computed from the weights, or
        trained again as by `rerun`, and are kept.
        """
        from study.api.report import write_report

        return notebook.shown(write_report(self._lookup(data, trust_code), out, retrain))

    def sync(self, tracking_uri: str | None = None, *, experiment: str | None = None) -> None:
        """Brings an MLflow up to date with the study's folder. It may be a new one. `experiment` is as for `run`."""
        destination.mention_variable(given := tracking_uri or self._tracking_uri)
        sync.sync(self._store, address.of_store(self._store, given), experiment=experiment)

    def prune(self, keep: str, *, all_studies: bool = False) -> int:
        """Deletes weights, and returns the bytes freed. Histories and outputs stay, and so do tables and verdicts.

        Args:
            keep: Whose weights stay: "all" that any stored plan names, only the "selected" ones, or "none".
            all_studies: Whether to delete the weights of other studies too, if any were run in the same folder.
        """
        with contextlib.ExitStack() as held:
            with contextlib.suppress(DiskFull):  # a living driver is refused before anything is written
                held.enter_context(Lease(self._store, DRIVER))
            return pruning.prune(self._store, keep, beyond_plan=True, all_studies=all_studies)

    @contextlib.contextmanager
    def ui(self, port: int | None = None) -> Iterator[Links]:
        """Serves MLflow's UI on loopback for the length of a `with` block, and gives the link to the table of runs.

        That text has more links as attributes: `curves`, with one for each task, and `summary`.
        """
        from study.tracking import ui

        destination.mention_variable(self._tracking_uri)
        with ui.opened(self._store, address.of_store(self._store, self._tracking_uri), port) as link:
            yield link

    @property
    def _store(self) -> Store:
        if self._source.store is None:
            raise InputError(f"this needs the study's folder, and only {self._source.location} was given")
        return self._source.store

    def _select(self, **changes: Any) -> tuple[Plan, dict[str, Outcome], selection.Selection]:
        plan = self._source.plan()
        rule = rules.changed(plan, **changes)
        outcomes = self._source.outcomes(plan, selection.needs_history(rule))
        evidence = KeptEvidence(self._lookup(None, False), plan, outcomes)
        return plan, outcomes, selection.select(plan, outcomes, rule, evidence.pooled)

    def _selected(self, data: PathLike | None, trust_code: bool) -> tuple[Plan, list[Selected]]:
        plan, outcomes, chosen = self._select()
        _warn_of_oracle(chosen)
        return plan, self._lookup(data, trust_code).selected(plan, outcomes, chosen.choices)

    def _results(
        self,
        baseline: str | None = None,
        retrain: bool = False,
        data: PathLike | None = None,
        trust_code: bool = False,
        compares: bool = True,
    ) -> Results:
        plan = self._source.plan()
        methods = dict.fromkeys(setting.method for setting in plan.settings)
        if baseline is not None and baseline not in methods:
            raise InputError(f"the study has no method {baseline!r}: {choices(baseline, methods)}")
        plan = replace(plan, baseline=baseline or plan.baseline)
        outcomes = self._source.outcomes(plan, selection.needs_history(plan.rule))
        results = Results(plan, outcomes, KeptEvidence(self._lookup(data, trust_code), plan, outcomes, retrain))
        for line in results.untested() if compares else ():
            log.warning("%s", line)
        return results

    def _lookup(self, data: PathLike | None, trust_code: bool) -> Lookup:
        is_trusted = trust_code or self._trusted
        return Lookup(source=self._source, tracking_uri=self._tracking_uri, moved_data=data, is_trusted=is_trusted)


def _warn_of_oracle(chosen: selection.Selection) -> None:
    """For the outputs that have no note."""
    if chosen.rule.oracle:
        log.warning("These trials are %s, by %s.", selection.ON_TEST, chosen.rule.metric)
