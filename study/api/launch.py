"""`run` and `plan`: the calls that start from a study file."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import shlex
import time
from collections import Counter
from collections.abc import Callable, Container, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

from study.analysis import searches, selection
from study.api import evidence, on_ray, other_studies, pruning
from study.api.handle import Study
from study.api.lookup import Lookup, StoreReader
from study.api.questions import NewQuestions
from study.core.errors import InputError
from study.core.plan import Plan, Resources
from study.core.records import Outcome, by_trial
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
    from study.planning.missing import Reason
    from study.planning.planned import Planned
    from study.planning.preview import Preview
    from study.scheduling.dispatcher import Workers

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
    hours: float | None = None,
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
        hours: After so long, each trial saves at the end of its epoch, and this returns. The same call goes on.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: The input is wrong. Nothing was changed.
        KeyboardInterrupt: The study was interrupted, and has saved its work. The same call goes on with it.
    """
    ends = time.monotonic() + 3600 * checked_hours(hours)
    space, store = open_study(file, dir, set)
    is_new = not store.exists()  # which refuses a wrong folder before anything starts
    destination.check(store, tracking_uri, space.name, experiment)
    with with_its_data(space, store), contextlib.ExitStack() as early:
        # Only a new study is known to have work before it is planned.
        writer = early.enter_context(started_early(store, tracking_uri)) if is_new else None
        ray = early.enter_context(on_ray.started_early(space)) if is_new and address is None else None
        mirror = partial(_mirrored, store, tracking_uri, experiment, writer)
        planned, watcher = prepare(space, store, curves, take_over)
        launch(planned, watcher, on_ray.OnRay(address, ray), mirror, progress, ends)
    return Study(StoreReader(store), tracking_uri, trusted=True)


def checked_hours(hours: float | None) -> float:
    if hours is not None and not hours > 0:
        raise InputError(f"hours must be above 0, as in 0.5 for half an hour, not {hours}")
    return hours or math.inf


class Machines(Protocol):
    """Where a launch trains."""

    def described(self, resources: Resources) -> str:
        """In words. It refuses what can be known to fail before they are started."""

    def started(
        self, planned: Planned, reasons: Mapping[str, Reason], lease: Lease
    ) -> AbstractContextManager[Workers]: ...


def launch(
    planned: Planned,
    watcher: Watcher,
    machines: Machines,
    mirror: Callable[[Plan, Mapping[str, Outcome], bool], AbstractContextManager[object]],
    progress: bool,
    ends: float = math.inf,
) -> None:
    """Measures what is new, and trains what is missing, at most until the monotonic clock shows `ends`.

    `mirror` gets the plan, its outcomes and whether any trains.
    """
    from study.reporting.progress import Progress
    from study.scheduling.dispatcher import Dispatcher

    store, planned = watcher.store, _measured(planned, watcher)
    reasons = _reasons(planned, watcher)
    _announce(planned.plan, store, reasons, machines.described(planned.plan.resources) if reasons else "")
    _warn_of_divergence(planned, reasons)

    def next_plan(retry_while: Callable[[], bool]) -> Plan:
        nonlocal planned
        planned = planned.caught_up(watcher, retry_while)
        return planned.plan

    with contextlib.ExitStack() as held, contextlib.ExitStack() as training:
        held.enter_context(store.created())
        lease = held.enter_context(Lease(store, DRIVER))
        if reasons:
            shown = training.enter_context(Progress(progress))
            workers = training.enter_context(machines.started(planned, reasons, lease))
        store.save_plan(planned.plan)
        held.enter_context(mirror(planned.plan, watcher.outcomes(), bool(reasons)))
        if reasons:
            Dispatcher(planned, watcher, lease, shown, next_plan, ends).run(workers)
        is_cut_short = time.monotonic() >= ends and _has_more_to_do(planned.plan, watcher.outcomes())
        if is_cut_short:
            log.warning("The time is up, and the study is unfinished. Run the same command again to go on.")
        else:
            _fill_outputs(planned, watcher)
        lookup = Lookup(source=StoreReader(store), tracking_uri=None, moved_data=None, is_trusted=True)
        evidence.store_own_samplings(lookup, planned.plan, watcher.outcomes())
        if planned.plan.keep != "all" and not is_cut_short:  # the winners may yet change
            pruning.prune(store, planned.plan.keep, beyond_plan=False)
    _warn_of_results(planned.plan, watcher.outcomes())


def _has_more_to_do(plan: Plan, by_training: Mapping[str, Outcome]) -> bool:
    statuses = {outcome.status for outcome in by_trial(plan, by_training).values()}
    return bool(plan.unplanned or statuses & {"pending", "running"})


def _mirrored(
    store: Store,
    tracking_uri: str | None,
    experiment: str | None,
    early: Process | None,
    plan: Plan,
    outcomes: Mapping[str, Outcome],
    trains: bool,
) -> AbstractContextManager[object]:
    """Keeps MLflow in step meanwhile, unless it is already and nothing trains."""
    uri = tracking_address.of_store(store, tracking_uri)
    destination.remember(store, uri, plan.name, experiment)
    if not trains and state.is_up_to_date(store, uri, plan, outcomes):
        return contextlib.nullcontext()
    sync = ["study", "sync", store.location, *(["--tracking-uri", redacted(uri)] if tracking_uri else [])]
    return Writer(store, uri, shlex.join(sync), early)


def run_planned(planned: Planned, store: Store, address: str | None, progress: bool) -> Study:
    """As `run`, for a plan that does not come from a study file."""
    mirror = partial(_mirrored, store, None, None, None)
    launch(planned, Watcher(store, planned.plan), on_ray.OnRay(address, None), mirror, progress)
    return Study(StoreReader(store), trusted=True)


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
    planned, watcher = prepare(*open_study(file, dir, set), curves, take_over)
    store, planning = watcher.store, time.perf_counter() - began
    questions = NewQuestions(planned, store)
    to_measure = {*questions.answerable(planned.plan, watcher.outcomes())}
    reasons = _reasons(planned, watcher, to_measure)
    lacking = list(filter(questions.can_fill, questions.without_outputs(planned.plan, watcher.outcomes())))
    to_repeat = {trial.training for trial, epoch, kept in lacking if not kept.has_weights(epoch)}
    to_measure |= {each.trial.training for each in lacking} - to_repeat
    _warn_of_divergence(planned, reasons)
    if reasons and planned.plan.resources.gpu != 0:
        on_ray.check_for_a_gpu(planned, reasons, is_certain=planned.plan.resources.gpu is not None)

    from study.checks.estimate import estimate as measure
    from study.planning.preview import preview

    needs = measure(planned, reasons, planning) if estimate else None
    return replace(preview(planned.plan, store.location, reasons, to_measure, needs), to_repeat=len(to_repeat))


def prepare(space: SearchSpace, store: Store, curves: bool, take_over: bool) -> tuple[Planned, Watcher]:
    store.exists()  # refuses a wrong folder before torch is imported

    from study.planning import planner

    planned = planner.prepare(space, store)
    planned = replace(planned, plan=other_studies.claimed(planned.plan, space.document, store, take_over))
    # A search goes on by its rule's scores, whatever else is still to be measured.
    plan = planned.caught_up(Watcher(store, planned.plan.needing("selection"))).plan
    planned = replace(planned, plan=plan.needing("curves" if curves else "tables"))
    return planned, Watcher(store, planned.plan)


def _measured(planned: Planned, watcher: Watcher) -> Planned:
    """Answers the file's new questions about finished trainings. It only adds to their records."""
    questions = NewQuestions(planned, watcher.store)
    if not (due := questions.answerable(planned.plan, watcher.outcomes())):
        return planned
    _reasons(planned, watcher, due.keys())  # refuses a study that needs data which is gone, before it is changed
    log.info("Measuring what is new on %d finished trainings. Only its curves will have gaps.", len(due))
    with Lease(watcher.store, DRIVER):
        return questions.answer(planned, watcher)


def _reasons(planned: Planned, watcher: Watcher, measured: Container[str] = ()) -> dict[str, Reason]:
    """Why each missing trial has to be trained. The trainings that can be `measured` do not."""
    plan = planned.plan.only(trial for trial in planned.plan.trials if trial.training not in measured)
    reasons = missing.reasons(replace(planned, plan=plan), watcher.store, watcher.outcomes())
    if reasons and planned.missing_data:
        why = "; ".join(dict.fromkeys(map(str, reasons.values())))
        raise InputError(f"{len(reasons)} trials have to be trained ({why}), and {planned.missing_data} does not exist")
    return reasons


def _warn_of_results(plan: Plan, by_training: Mapping[str, Outcome]) -> None:
    outcomes = by_trial(plan, by_training)
    candidates = selection.candidates(plan, outcomes, plan.rule)
    for notes in (selection.unreached_thresholds(plan, outcomes, candidates), searches.unfinished(plan, outcomes)):
        tasks: dict[tuple[str, str], list[str]] = {}
        for (task, method), note in notes.items():
            tasks.setdefault((method, note), []).append(task)
        for (method, note), own in tasks.items():
            log.warning("%s, %s: %s.", " and ".join(own), method, note, extra={"is_a_note": True})


def _fill_outputs(planned: Planned, watcher: Watcher) -> None:
    """Gives the selected trials the outputs that a fresh study of this file would have kept."""
    plan, store, questions = planned.plan, watcher.store, NewQuestions(planned, watcher.store)
    lacking = questions.without_outputs(plan, watcher.outcomes())
    if due := list(filter(questions.can_fill, lacking)):
        log.info("Computing the outputs of %d selected trials, whose selected epoch was not kept.", len(due))
        questions.fill(due)
    if count := len(lacking) - len(due):
        log.warning(
            "%d selected trials have no results on each example at their selected epoch, so their verdicts allow for "
            "the seeds alone. This trains them to that epoch again: %s",
            *(
                count,
                shlex.join(["study", "verdicts", store.location, "--retrain", *["--trust-code"] * bool(plan.plugins)]),
            ),
        )


def _warn_of_divergence(planned: Planned, reasons: Mapping[str, Reason]) -> None:
    from study.checks import divergence

    for text in divergence.advice(planned, reasons) if reasons else ():
        log.warning("%s", text)


def _announce(plan: Plan, store: Store, reasons: Mapping[str, Reason], place: str) -> None:
    trainings = len({trial.training for trial in plan.trials if trial.id in reasons})
    later = sum(plan.unplanned.values())
    count, trials = len(reasons) + later, len(plan.trials) + later
    todo = missing.to_train(count, trainings + later) + f", on {place}" * bool(place)
    size = f"{trials} trial{'s' * (trials != 1)} of {plan.goal.epochs} epoch{'s' * (plan.goal.epochs != 1)}"
    log.info("%s: %s in %s; %s", plan.name, size, store.location, todo)
    if count and (rule := searches.halving_rule(plan)):
        log.info("%s", rule)
    for reason, count in Counter(reasons.values()).items():
        if reason.is_from_the_start:
            log.warning("%d trials are trained again: %s", count, reason)
