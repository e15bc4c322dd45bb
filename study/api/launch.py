"""`run` and `plan`: the calls that start from a study file."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import time
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from study.analysis import searches, selection
from study.api import early_start, evidence, other_studies, pruning
from study.api.handle import Study
from study.api.questions import NewQuestions
from study.api.readers import StoreReader
from study.core.errors import InputError
from study.core.plan import Plan
from study.core.records import Outcome
from study.measuring.kept import Kept
from study.planning import missing
from study.planning.study_file import Overrides, StudyFile, open_study, with_its_data
from study.redaction import redacted
from study.store.lease import DRIVER, Lease
from study.store.store import Store
from study.store.watcher import Watcher
from study.tracking import address as tracking_address
from study.tracking import destination, state
from study.tracking.writer import Process, Writer, started_early

if TYPE_CHECKING:
    from search_spaces.loader import SearchSpace
    from study.execution.packs import Prepared
    from study.planning.preview import Preview
    from study.scheduling.local import LocalRay

log = logging.getLogger(__name__)


def run(
    file: StudyFile,
    dir: str | os.PathLike[str] | None = None,
    *,
    set: Overrides = (),
    address: str | None = None,
    tracking_uri: str | None = None,
    experiment: str | None = None,
    curves: bool = False,
    take_over: bool = False,
    progress: bool = True,
) -> Study:
    """Trains what a study is missing, and returns it. Failed trials raise nothing: see `Study.status`.

    Args:
        file: The path of a study file, the name of a preset, or a dict with a file's keys. In a dict, a function or
            a class may stand for a plugin, and arrays or a DataFrame for the data.
        dir: The study's folder. The default is `studies/NAME`.
        set: Changes to the file, as `{"optimizer.lr": 0.01}` or `["optimizer.lr=0.01"]`.
        address: A Ray cluster to train on. The default is the Ray that this process has started, or a private one.
        tracking_uri: The MLflow to copy the runs to. The default is `mlflow.db` in the study's folder.
        experiment: The experiment there. The default is the last one given for this MLflow, or else the study's name.
        curves: Whether to train again what lacks epochs of a metric that was added later. Otherwise such a metric is
            measured at the last and the selected epoch, from what is stored.
        take_over: Whether to go on with the study in `dir` although another study file wrote it.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: The input is wrong. Nothing was changed.
        KeyboardInterrupt: The study was interrupted, and has saved its work. The same call goes on with it.
    """
    space, store = open_study(file, dir, set)
    is_new = not store.exists()  # which refuses a wrong folder before anything starts
    destination.check(store, tracking_uri, space.name, experiment)
    with with_its_data(space, store), contextlib.ExitStack() as early:
        # Only a new study is known to have work before it is planned.
        writer = early.enter_context(started_early(store, tracking_uri)) if is_new else None
        ray = early.enter_context(early_start.ray_for(space)) if is_new and address is None else None
        return _run(
            *_prepare(space, store, curves, take_over), address, tracking_uri, experiment, progress, writer, ray
        )


def _run(
    prepared: Prepared,
    watcher: Watcher,
    address: str | None,
    tracking_uri: str | None,
    experiment: str | None,
    progress: bool,
    writer: Process | None,
    ray: LocalRay | None,
) -> Study:
    from study.reporting.progress import Progress

    store = watcher.store
    uri = tracking_address.of_store(store, tracking_uri)
    prepared = _measured(prepared, watcher)
    reasons = _reasons(prepared, watcher)
    if reasons:
        from study.scheduling import cluster, driver, local, nodes

        cluster.check(address, prepared.plan.resources, ray)
    _announce(prepared.plan, store, reasons, cluster.place(address, prepared.plan.resources, ray) if reasons else "")
    _warn_of_divergence(prepared, reasons)
    sync = ["study", "sync", store.location, *(["--tracking-uri", redacted(uri)] if tracking_uri else [])]
    with contextlib.ExitStack() as held, contextlib.ExitStack() as training:
        held.enter_context(store.created())
        lease = held.enter_context(Lease(store, DRIVER))
        if reasons:
            shown = training.enter_context(Progress(progress))
            needs = local.Needs(
                resources=prepared.plan.resources,
                trainings=len(reasons),
                data_bytes=sum(each.nbytes for each in prepared.examples.values()),
            )
            training.enter_context(cluster.connected(address, store.location, needs, ray))
            capacity = cluster.capacity(prepared.plan.resources)
            if address is not None and (devices := cluster.devices(capacity.request)):
                log.info("The cluster has %s for it.", devices)
            if "GPU" in capacity.request:
                _check_for_a_gpu(prepared, reasons, is_certain=True)
            nodes.check_all(capacity.nodes, store.location, lease.token)
        store.save_plan(prepared.plan)
        destination.remember(store, uri, prepared.plan.name, experiment)
        if reasons or not state.is_up_to_date(store, uri, prepared.plan, watcher.outcomes()):
            held.enter_context(Writer(store, uri, shlex.join(sync), writer))
        if reasons:
            prepared = driver.train(prepared, watcher, lease, capacity, shown)
        done = Study(StoreReader(store), tracking_uri, trusted=True)
        evidence.store_own_samplings(done._lookup(None, True), prepared.plan, watcher.outcomes())
        if prepared.plan.keep != "all":
            pruning.prune(store, prepared.plan.keep, beyond_plan=False)
    _warn_of_results(prepared.plan, store, watcher.outcomes())
    return done


def plan(
    file: StudyFile,
    dir: str | os.PathLike[str] | None = None,
    *,
    set: Overrides = (),
    curves: bool = False,
    take_over: bool = False,
    estimate: bool = False,
) -> Preview:
    """What `run` would do with the same arguments, and why. It stores nothing.

    With `estimate`, a few steps are timed, and the result has the time, memory and disk that the study will take.
    """
    began = time.perf_counter()
    prepared, watcher = _prepare(*open_study(file, dir, set), curves, take_over)
    store, planning = watcher.store, time.perf_counter() - began
    to_measure = NewQuestions(prepared, store).answerable(prepared.plan, watcher.outcomes()).keys()
    reasons = _reasons(prepared, watcher, to_measure)
    _warn_of_divergence(prepared, reasons)
    if reasons and prepared.plan.resources.gpu != 0:
        _check_for_a_gpu(prepared, reasons, is_certain=prepared.plan.resources.gpu is not None)

    from study.checks.estimate import estimate as measure
    from study.planning.preview import preview

    needs = measure(prepared, reasons, planning) if estimate else None
    return preview(prepared.plan, store.location, reasons, to_measure, needs)


def _prepare(space: SearchSpace, store: Store, curves: bool, take_over: bool) -> tuple[Prepared, Watcher]:
    store.exists()  # refuses a wrong folder before torch is imported

    from study.planning.planner import prepare

    prepared = missing.with_stored_rules(prepare(space, store), store)
    prepared = replace(prepared, plan=other_studies.claimed(prepared.plan, space.document, store, take_over))
    # A search goes on by its rule's scores, whatever else is still to be measured.
    plan = prepared.caught_up(Watcher(store, prepared.plan.needing("selection"))).plan
    prepared = replace(prepared, plan=plan.needing("curves" if curves else "tables"))
    return prepared, Watcher(store, prepared.plan)


def _measured(prepared: Prepared, watcher: Watcher) -> Prepared:
    """Answers the file's new questions about finished trainings. It only adds to their records."""
    questions = NewQuestions(prepared, watcher.store)
    if not (due := questions.answerable(prepared.plan, watcher.outcomes())):
        return prepared
    _reasons(prepared, watcher, due.keys())  # refuses a study that needs data which is gone, before it is changed
    log.info("Measuring what is new on %d finished trainings. Only its curves will have gaps.", len(due))
    with Lease(watcher.store, DRIVER):
        return questions.answer(prepared, watcher)


def _reasons(prepared: Prepared, watcher: Watcher, measured: Container[str] = ()) -> dict[str, str]:
    """Why each missing trial has to be trained. The trainings that can be `measured` do not."""
    plan = prepared.plan.only(trial for trial in prepared.plan.trials if trial.training not in measured)
    reasons = missing.reasons(replace(prepared, plan=plan), watcher.store, watcher.outcomes())
    if reasons and prepared.missing_data:
        why = "; ".join(dict.fromkeys(reasons.values()))
        raise InputError(
            f"{len(reasons)} trials have to be trained ({why}), and {prepared.missing_data} does not exist"
        )
    return reasons


def _warn_of_results(plan: Plan, store: Store, by_training: Mapping[str, Outcome]) -> None:
    outcomes = {trial.id: by_training[trial.training] for trial in plan.trials}
    candidates = selection.candidates(plan, outcomes, plan.rule)
    for notes in (selection.unreached_thresholds(plan, outcomes, candidates), searches.unfinished(plan, outcomes)):
        for (task, method), note in notes.items():
            log.warning("%s, %s: %s.", task, method, note)
    epochs = dict(selection.select(plan, outcomes, plan.rule).choices[["trial_id", "epoch"]].to_numpy())
    chosen = (trial for trial in plan.trials if trial.id in epochs)
    kept = {t.id: Kept(store=store, training=t.training, goal=plan.goal_of(t), outcome=outcomes[t.id]) for t in chosen}
    if count := sum(not each.has_outputs(epochs[trial_id]) for trial_id, each in kept.items()):
        log.warning(
            "%d selected trials have no results on each example at their selected epoch, so their verdicts allow for "
            "the seeds alone. This trains them to that epoch again: %s",
            *(
                count,
                shlex.join(["study", "verdicts", store.location, "--retrain", *["--trust-code"] * bool(plan.plugins)]),
            ),
        )


def _warn_of_divergence(prepared: Prepared, reasons: Mapping[str, str]) -> None:
    from study.checks import divergence

    for text in divergence.advice(prepared, reasons) if reasons else ():
        log.warning("%s", text)


def _check_for_a_gpu(prepared: Prepared, reasons: Mapping[str, str], is_certain: bool) -> None:
    """Code that would fail on a GPU is refused if the study is certain to train on one, and is else warned of."""
    from study.checks import gpu_check

    for fault in gpu_check.faults(prepared, reasons):
        if is_certain:
            raise InputError(fault)
        log.warning("%s", fault)


def _announce(plan: Plan, store: Store, reasons: Mapping[str, str], place: str) -> None:
    trainings = len({trial.training for trial in plan.trials if trial.id in reasons})
    later = sum(plan.unplanned.values())
    count, trials = len(reasons) + later, len(plan.trials) + later
    todo = f"{count} missing, which take {trainings + later} trainings" if count else "none missing"
    todo += f" on {place}" if place else ""
    log.info("%s: %d trials of %d epochs in %s; %s", plan.name, trials, plan.goal.epochs, store.location, todo)
    for reason, count in Counter(reasons.values()).items():
        if reason.endswith(missing.FROM_THE_START):
            log.warning("%d trials are trained again: %s", count, reason)
