"""Stores with curves written by hand, and looks into stores and MLflow that tests share."""

import collections
import json
from pathlib import Path

import safetensors.numpy

from study.core.plan import Goal, Plan, Setting, Trial
from study.core.records import Record
from study.core.specification import Component, Data, Specification, digest
from study.store.store import Store, next_attempt

METRICS = ("train_loss", "val_loss", "test_loss", "train_acc", "val_acc", "test_acc", "norm")
SPECIFICATION = Specification(
    data=Data(name="digits", fingerprint="0"),
    model=Component("mlp", {"hidden": [8]}),
    optimizer=Component("sgd", {"lr": 0.1, "momentum": 0.9}),
    criterion=Component("mean"),
)


def make_store(folder, methods, epochs=2, name="by-hand", parameter="level"):
    """`methods` maps a label to its settings, a setting maps each seed to its validation accuracies from epoch 1 on.

    A short curve has diverged, and None is pending. Setting k has `level` k, and a test loss of 10k + seed + epoch/10.
    """
    store, trials = Store(folder), []
    store.create()
    for method, settings in methods.items():
        for level, curves in enumerate(settings):
            edge = level in (0, len(settings) - 1)
            setting = Setting(
                task="task", method=method, values={parameter: level}, edge=edge, specification=SPECIFICATION
            )
            for seed, curve in curves.items():
                training = digest([method, level, seed])
                trials.append(Trial(id=f"t{training[:15]}", training=training, seed=seed, setting=setting))
                if curve is not None:
                    diverged = {"status": "diverged", "diverged_in": len(curve) + 1} if len(curve) < epochs else {}
                    add_record(store, training, history([0.0, *curve], 10 * level + seed), **diverged)
    store.save_plan(Plan(name=name, goal=Goal(epochs=epochs), trials=tuple(trials), text="name: by-hand\n"))
    return store


def history(accuracies, offset=0.0, time=1_000):
    epochs = list(range(len(accuracies)))
    columns = {name: [offset + epoch / 10 for epoch in epochs] for name in METRICS}
    # The test split disagrees with validation, so a selection that saw it would choose otherwise.
    accuracy = {"val_acc": accuracies, "val_loss": [1 - a for a in accuracies], "test_acc": [1 - a for a in accuracies]}
    return {"epoch": epochs, "time": [time + epoch for epoch in epochs]} | columns | accuracy


def add_record(store, training, history, status="complete", launch="by-hand", **fields):
    attempt = next_attempt(store.records(training))
    record = Record(
        attempt=attempt, launch=launch, status=status, started=1_000, updated=2_000, history=history, **fields
    )
    store.save_record(training, record)
    return record


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def records(folder):
    """Every attempt's record as JSON, by training."""
    found = collections.defaultdict(list)
    for path in sorted(Path(folder).glob("trainings/*/*.json")):
        found[path.parent.name].append(json.loads(path.read_text()))
    return found


def results(location, outputs=True):
    """By trial id: the whole history without its times, and the bytes of every tensor that it ended with."""
    store, found = Store.open(location), {}
    for trial in store.plan().trials:
        goal = store.plan().goal_of(trial)
        record = [record for record in store.records(trial.training) if record.final_status(goal)][-1]
        files = {"last": record.checkpoints[-1:], "selected": record.weights}
        files |= {f"outputs{saved.epoch}": [saved] for saved in record.outputs if outputs}
        tensors = {
            f"{kind}.{name}": array.tobytes()
            for kind, own in files.items()
            for saved in own
            for name, array in safetensors.numpy.load(store.tensors(trial.training, saved)).items()
        }
        found[trial.id] = {name: values for name, values in record.history.items() if name != "time"}, tensors
    return found


def resumed(location):
    """How many attempts went on from a checkpoint. Training again from the start would give the same bits."""
    store = Store.open(location)
    attempts = [record for training in store.trainings() for record in store.records(training)]
    return sum(record.history["time"][0] < record.started for record in attempts if record.history)


def mlflow_runs(uri, name):
    """The client, and the runs of trials by trial id. No trial may have two."""
    from mlflow import MlflowClient

    client = MlflowClient(uri if "://" in str(uri) else f"sqlite:///{uri}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id], "tags.kind = 'trial'")
    by_trial = {run.data.tags["trial_id"]: run for run in runs}
    assert len(by_trial) == len(runs)
    return client, by_trial


def assert_in_step(location, uri=None, experiment=None):
    """MLflow has each finished trial's run, with every point once and equal to the store's, and no run is open."""
    store = Store.open(location)
    client, runs = mlflow_runs(uri or location, experiment or store.plan().name)
    assert "RUNNING" not in {run.info.status for run in runs.values()}
    for trial_id, (stored, _) in results(location).items():
        assert runs[trial_id].info.status == "FINISHED"
        measured = {name for name, values in stored.items() if set(values) != {None}}  # an estimator has no norm
        assert set(runs[trial_id].data.metrics) == measured - {"epoch"}
        for name in runs[trial_id].data.metrics:
            points = client.get_metric_history(runs[trial_id].info.run_id, name)
            assert sorted((point.step, point.value) for point in points) == list(
                zip(stored["epoch"], stored[name], strict=True)
            )
