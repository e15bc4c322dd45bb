"""The plan of the paper's 1,000 trials of 250 epochs, and made-up curves for it. Nothing here imports torch."""

import random
import time

from study.core.plan import Goal, Plan, Resources, Setting, Trial
from study.core.records import Record
from study.core.specification import Component, Data, Specification, digest
from study.store.store import Store
from study.store.watcher import Watcher

EPOCHS = 250
METRICS = list(Goal(epochs=EPOCHS).columns)


def plan() -> Plan:
    specifications = [
        Specification(
            data=Data(name=f"task{task}", fingerprint="none"),
            model=Component(model),
            optimizer=Component("sgd"),
            criterion=Component("mean"),
        )
        for task, model in enumerate(("resnet34", "resnet34", "resnet18", "mlp"))
    ]
    settings = [
        Setting(
            task=f"task{task}",
            method=f"method{method}",
            values={"level": level},
            edge=False,
            specification=specification,
        )
        for task, specification in enumerate(specifications)
        for method in range(5)
        for level in range(10)
    ]
    trials = [
        Trial(id=f"t{digest([index, seed], 15)}", training=digest([index, seed], 20), seed=seed, setting=setting)
        for index, setting in enumerate(settings)
        for seed in range(5)
    ]
    return Plan(name="synthetic", goal=Goal(epochs=EPOCHS), trials=tuple(trials), resources=Resources(gpu=1))


def record(training: str, epoch: int, launch: str = "", started: int = 0) -> Record:
    """The same training always has the same curve."""
    draws = {name: random.Random(training + name) for name in METRICS}
    history = {name: [draw.random() for _ in range(epoch + 1)] for name, draw in draws.items()}
    return Record(
        attempt="000001-00000000",
        launch=launch,
        status="complete" if epoch == EPOCHS else "running",
        started=started,
        updated=time.time_ns() // 1_000_000,
        history={"epoch": list(range(epoch + 1)), "time": list(range(epoch + 1))} | history,
    )


def require_complete(store: Store) -> None:
    """A store skips a record that it does not know, and the time would then be that of an empty study."""
    if lacking := sum(each.status != "complete" for each in Watcher(store, store.plan()).outcomes().values()):
        raise RuntimeError(f"{lacking} made-up trainings are not complete in the store")
