"""Trains what a plan is missing."""

import contextlib
from collections.abc import Mapping

import ray

from study.core.errors import StoreError, StudyError
from study.core.records import Outcome
from study.planning import provenance
from study.planning.planner import Prepared
from study.reporting.progress import Progress
from study.scheduling import cluster, tuning, work
from study.scheduling.monitor import Monitor
from study.scheduling.trainable import give_up, train_pack
from study.store.lease import Lease
from study.store.store import Store
from study.store.watching import Watcher


def train(
    prepared: Prepared,
    store: Store,
    driver: Lease,
    capacity: cluster.Capacity,
    progress: Progress,
    trainable: tuning.Trainable = train_pack,
) -> None:
    """Ray must be connected. Raises KeyboardInterrupt once an interrupted launch has saved its work."""
    plan = prepared.plan
    watcher = Watcher(store, plan)
    outcomes = watcher.outcomes()
    jobs = work.missing(plan, outcomes, prepared.costs)
    if not jobs:
        return
    launch = work.Launch(
        store=store.location,
        token=driver.token,
        goal=plan.goal,
        threads=plan.resources.threads,
        checkpoint_seconds=plan.checkpoint_seconds,
        commit=provenance.commit(prepared.folder),
    )
    # Ray sends each array to a node once, and the node's workers read it from shared memory.
    data = {
        fingerprint: ray.put(prepared.examples[fingerprint])
        for fingerprint in {j.specification.data.fingerprint for j in jobs}
    }
    monitor = Monitor(plan, jobs, watcher, driver, progress)
    # Unlike the monitor's, this one waits out an outage.
    patient = Watcher(Store(store.location, patient=lambda: not monitor.stopping), plan)
    with monitor.watching():
        # Tune counts lost nodes against a pack, and gives its innocent trainings up with the guilty one. So whatever
        # is left gets a fresh Tuner, for as long as the workers get anywhere. They bound each training's attempts.
        while jobs and not monitor.stopping:
            packs = work.pack(jobs, plan.goal, capacity.slots, gpu="GPU" in capacity.request)
            error = tuning.fit(trainable, packs, launch, data, capacity, monitor)
            try:
                before, outcomes = _attempts(outcomes), patient.outcomes()
            except StoreError as failure:
                monitor.error = monitor.error or (None if monitor.interrupted else str(failure))
                break
            jobs = [
                j
                for j in work.missing(plan, outcomes, prepared.costs)
                if monitor.status(outcomes[j.training]) != "failed"
            ]
            if _attempts(outcomes) == before and not monitor.stopping:
                for job in jobs:
                    give_up(store, launch, job, f"no worker could start on it: {error}")
                break
    with contextlib.suppress(StoreError):
        monitor.show(watcher.outcomes())
    if monitor.error is not None:
        raise StoreError(monitor.error)
    if monitor.interrupted:
        raise KeyboardInterrupt
    if driver.lost.is_set():
        raise StudyError(
            f"another driver took {store.location} over while this one was stalled, and goes on with the study"
        )


def _attempts(outcomes: Mapping[str, Outcome]) -> set[str]:
    return {outcome.record.attempt for outcome in outcomes.values() if outcome.record}
