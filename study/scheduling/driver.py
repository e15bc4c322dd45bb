"""The driver: it cuts what a plan is missing into packs, and runs them as the trials of a Tuner."""

import contextlib
import functools
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.logger import JsonLoggerCallback

from study.core.errors import StoreError, StudyError
from study.core.records import Outcome
from study.execution import packs, provenance, worker
from study.execution.attempt import give_up
from study.host import environment
from study.reporting.progress import Progress
from study.scheduling import incidents, nodes, private_ray
from study.scheduling.cluster import Capacity
from study.scheduling.feeder import Feeder, Workers
from study.scheduling.monitor import Monitor
from study.scheduling.trainable import TrainPack, search_trainable, trainable
from study.store.lease import Lease
from study.store.store import Store
from study.store.watcher import Watcher

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's own handler ends every trial unsaved, and reports success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # a study resumes from the store, not from Tune's state
    "RAY_AIR_NEW_OUTPUT": "0",
}
log = logging.getLogger(__name__)


def train(
    prepared: packs.Prepared,
    watcher: Watcher,
    lease: Lease,
    capacity: Capacity,
    progress: Progress,
    train_pack: TrainPack = worker.train_pack,
) -> packs.Prepared:
    """Ray must be connected. Raises KeyboardInterrupt once an interrupted launch has saved its work.

    A search's plan grows meanwhile. Each new stage is stored before it is trained, and the last plan is returned.
    """
    plan, store, outcomes = prepared.plan, watcher.store, watcher.outcomes()
    items = packs.missing(plan, outcomes, prepared.costs)
    if not items and not plan.unplanned:
        return prepared
    launch = packs.Launch(
        store=store.location,
        token=lease.token,
        goal=plan.goal,
        threads=plan.resources.threads,
        loader_workers=plan.resources.loader_workers,
        checkpoint_seconds=plan.checkpoint_seconds,
        commit=provenance.commit(prepared.folder),
    )
    # Ray sends each array to a node once, and the node's workers read it from shared memory.
    data = functools.cache(lambda key: ray.put(prepared.examples[key]))
    gpus = capacity.request.get("GPU", 0.0)
    shared = {"train_pack": train_pack, "launch": launch, "gpus": gpus, "versions": nodes.versions()}
    monitor = Monitor(plan, items, watcher, lease, progress)
    monitor.follow(prepared, items)
    cut = functools.partial(packs.cut, goal=plan.goal, slots=capacity.slots, gpu=gpus > 0)

    def go_on() -> bool:
        return not monitor.stopping

    def grow() -> tuple[packs.Prepared, list[packs.WorkItem]]:
        """The latest plan, and what this launch has still to train for it."""
        nonlocal prepared, outcomes
        with monitor.lock:
            if go_on() and (grown := prepared.caught_up(watcher, go_on)) is not prepared:
                monitor.follow(prepared := grown, [])
                if not lease.lost.is_set():
                    Store(store.location, go_on).extend_plan(prepared.plan)
            outcomes = watcher.outcomes(go_on)
            left = packs.missing(prepared.plan, outcomes, prepared.costs)
            monitor.follow(prepared, left)
        return prepared, [item for item in left if monitor.status(outcomes[item.training]) != "failed"]

    if not items:  # another launch finished them before this one had the lease
        items = grow()[1]
    with monitor.handling_signals(), incidents.watching_own_node(monitor.abort):
        # Tune abandons a whole pack after three failures, and counts lost nodes among them. So a new Tuner takes what
        # is left, for as long as the last one started any attempt. The workers limit each training's attempts.
        while items and not monitor.stopping:
            before = _attempts(outcomes)
            with monitor.watching():
                if prepared.plan.unplanned:
                    error = _search(Feeder(prepared, monitor, grow, cut, data), items, shared, capacity, monitor)
                else:
                    error = _list(cut(items), data, shared, capacity, monitor)
            try:
                items = grow()[1]
            except StoreError as failure:
                monitor.error = monitor.error or (None if monitor.interrupted else str(failure))
                break
            if _attempts(outcomes) == before and not monitor.stopping:
                for item in items:
                    give_up(store, launch, item, f"no worker could start on it: {error}")
                break
    with contextlib.suppress(StoreError):
        monitor.show(watcher.outcomes())
    if monitor.error is not None:
        raise StoreError(monitor.error)
    if monitor.interrupted:
        raise KeyboardInterrupt
    if lease.lost.is_set():
        raise StudyError(
            f"another driver took {store.location} over while this one was stalled, and goes on with the study"
        )
    return prepared


def _list(
    work: list[list[packs.WorkItem]],
    data: Callable[[str], Any],
    shared: dict[str, Any],
    capacity: Capacity,
    monitor: Monitor,
) -> str:
    """Runs packs that are all known."""
    needed = {key: data(key) for key in {pack[0].specification.data.key for pack in work}}
    function = tune.with_parameters(trainable, packs=[ray.put(pack) for pack in work], data=needed, **shared)
    space = {"pack": tune.grid_search(list(range(len(work))))}
    return _fit(function, space, tune.TuneConfig(reuse_actors=True), packs.ATTEMPTS, capacity, monitor)


def _search(
    feeder: Feeder, items: list[packs.WorkItem], shared: dict[str, Any], capacity: Capacity, monitor: Monitor
) -> str:
    """Runs `items`, and then the stages that follow from them. The queue retries packs, so Tune does not."""
    function = tune.with_parameters(search_trainable, queue=feeder.queue, **shared)
    config = tune.TuneConfig(reuse_actors=True, search_alg=Workers(feeder), num_samples=-1)
    # With a searcher, Tune would otherwise start one worker at a time.
    with feeder.feeding(items), environment.changed({"TUNE_MAX_PENDING_TRIALS_PG": str(capacity.slots)}):
        return _fit(function, {}, config, 0, capacity, monitor)


def _fit(
    function: Callable[..., Any],
    space: dict[str, Any],
    config: tune.TuneConfig,
    retries: int,
    capacity: Capacity,
    monitor: Monitor,
) -> str:
    """Returns the cause of the last failure. What was trained must be read from the store."""
    failures = incidents.Incidents(capacity.request)
    with (
        tempfile.TemporaryDirectory(prefix="tune-", ignore_cleanup_errors=True) as folder,
        _quiet(),
        contextlib.suppress(_Aborted),
    ):
        tune.Tuner(
            tune.with_resources(function, dict(capacity.request)),
            param_space=space,
            tune_config=config,
            run_config=tune.RunConfig(
                name=Path(folder).name,
                storage_path=folder,
                stop=_Stopper(monitor),
                failure_config=tune.FailureConfig(max_failures=retries),
                callbacks=[failures, JsonLoggerCallback()],  # with no logger at all, Tune warns for every trial
                verbose=0,
                progress_reporter=tune.CLIReporter(),  # the one for notebooks erases the cell's warnings and progress
            ),
        ).fit()
    return failures.cause or "Ray gave no reason"


def _attempts(outcomes: Mapping[str, Outcome]) -> set[str]:
    return {outcome.record.attempt for outcome in outcomes.values() if outcome.record}


class _Aborted(BaseException):
    """Not an `Exception`, after which Tune would wait for its dead workers until Ray ends this process."""


class _Stopper(tune.Stopper):
    """Passes each `PackResult` to the monitor, and the monitor's decision to stop to Tune."""

    def __init__(self, monitor: Monitor | None) -> None:
        self._monitor = monitor

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if self._monitor is not None and not result.get("done"):
            self._monitor.error = self._monitor.error or result.get("problem") or None
            for warning in dict.fromkeys(result.get("warnings", ())):
                log.warning("%s", warning)
        return False

    def stop_all(self) -> bool:
        if self._monitor is not None and self._monitor.aborted:
            raise _Aborted
        return self._monitor is not None and self._monitor.should_end()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stopper, (None,)  # Tune pickles its configuration, though we never restore it


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment.changed(_TUNE_SETTINGS))
        stack.enter_context(private_ray.quiet_tune())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.train")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
