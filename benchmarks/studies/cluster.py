"""What bounds a study on a large cluster: keeping its slots busy, and MLflow's rate."""

import contextlib
import functools
import sqlite3
import time
from pathlib import Path

from benchmarks.studies import synthetic
from benchmarks.studies.waiting import wait_pack
from study.core.records import Outcome
from study.data.examples import Examples
from study.execution.packs import Prepared
from study.reporting.progress import Progress
from study.scheduling import cluster, private_ray, tuner
from study.scheduling.dispatcher import Dispatcher
from study.store.lease import DRIVER, Lease
from study.store.store import Store
from study.store.watcher import Watcher
from study.tracking.mirror import Mirror
from study.tracking.writer import Writer

SLOTS = 64
_SECONDS_A_TRIAL = 90


def slots(folder: Path) -> None:
    """The real driver, packing, Tune and MLflow writer, on logical GPUs."""
    plan, store = synthetic.plan(), Store(folder)
    store.create()
    store.save_plan(plan)
    no_data = Examples(splits={}, classes=())
    costs = {(setting.task, setting.method): 1.0 for setting in plan.settings}
    prepared = Prepared(plan=plan, examples={"none": no_data}, costs=costs, folder=folder)
    with (
        private_ray.started(num_cpus=SLOTS, num_gpus=SLOTS),
        Lease(store, DRIVER) as lease,
        Writer(store, f"sqlite:///{folder}/mlflow.db", "study sync"),
    ):
        began = time.time()
        wait, capacity = functools.partial(wait_pack, seconds=_SECONDS_A_TRIAL), cluster.capacity(plan.resources)
        Dispatcher(prepared, Watcher(store, plan), lease, Progress(shown=False)).run(tuner.TuneWorkers(capacity, wait))
        trained = time.time()
    lag, wall = time.time() - trained, trained - began
    synthetic.require_complete(store)
    done = len(plan.trials)
    share = done * _SECONDS_A_TRIAL / (SLOTS * wall)
    print(f"{done} trials of {_SECONDS_A_TRIAL} s on {SLOTS} slots took {wall:.0f} s: {share:.1%} busy")
    with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as database:
        points = database.execute("SELECT count(*) FROM metrics").fetchone()[0]
    print(f"  MLflow was in step {lag:.0f} s after the end, with {points:,} points")


def mlflow(folder: Path) -> None:
    """The writer's passes over 64 running trials. It falls behind only until its batches are large enough."""
    plan, store = synthetic.plan(), Store(folder)
    store.create()
    store.save_plan(plan)
    mirror = Mirror(store, f"sqlite:///{folder}/mlflow.db", plan)
    outcomes = {trial.training: Outcome() for trial in plan.trials}
    epoch = 0
    for step in (0, 1, 5, 25, 100):
        epoch += step
        for trial in plan.trials[:SLOTS]:
            outcomes[trial.training] = Outcome.of([synthetic.record(trial.training, epoch)], plan.goal, "")
        began = time.perf_counter()
        mirror.copy(outcomes)
        seconds = time.perf_counter() - began
        if step:
            rate = SLOTS * step * len(synthetic.METRICS) / seconds
            print(f"{step:3} new epochs in each of {SLOTS} runs: {seconds:4.1f} s, {rate:5.0f} points a second")
