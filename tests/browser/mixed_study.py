"""A study with all that the UI must explain: two tasks, groups, a search, and diverged, failed and running trials."""

import contextlib
import json
from dataclasses import replace

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits

import study
from study.store.lease import DRIVER, Lease
from tests import faulty, in_process


@contextlib.contextmanager
def under_way(folder):
    """Yields the study, with its report written. Its driver lives, and has one trial of `softad` still running."""
    x, y = load_digits(return_X_y=True)
    np.savez(folder / "digits.npz", x=x, y=y, g=np.where(x.sum(axis=1) > 310, "bold", "thin"))
    x, y = load_breast_cancer(return_X_y=True)
    np.savez(folder / "tumours.npz", x=x, y=y, g=np.where(x[:, 0] > 13, "large", "small"))
    (folder / "raise-0").write_text("3")
    file = {
        "name": "mixed",
        "tasks": [{"dataset": {"path": f"./{name}.npz"}} for name in ("digits", "tumours")],
        "model": {"hidden": 16},
        "optimizer": "sgd",
        "normalize": True,
        "seeds": 2,
        "epochs": 6,
        "metrics": ["worst_group_acc"],
        "select": {"metric": "val_worst_group_acc", "epoch": "last"},
        "methods": {
            "mean": {},
            "cvar": {"beta": {"uniform": [0.1, 0.9]}},
            "softad": {"theta": {"loguniform": [0.01, 1]}},
            "steep": {"criterion": "mean", "optimizer.lr": 1e12},
            "broken": {"criterion": f"{faulty.__file__}:Faulty", "faults": str(folder), "optimizer.lr": 0.1},
        },
        "search": {"space": {"optimizer.lr": {"loguniform": [0.01, 0.3]}}, "draws": 2},
    }
    (folder / "study.yaml").write_text(json.dumps(file, indent=1))
    store = in_process.train(folder / "study.yaml", folder / "my studies" / "mixed")
    training = next(trial.training for trial in store.plan().trials if trial.setting.method == "softad")
    [record] = store.records(training)
    early = {name: values[:3] for name, values in record.history.items()}
    with Lease(store, DRIVER) as driver:
        store.save_record(
            training,
            replace(
                record, status="running", launch=driver.token, history=early, checkpoints=(), weights=(), outputs=()
            ),
        )
        (done := study.load(store.location)).report()
        yield done
