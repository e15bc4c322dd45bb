"""All that crowds a report: two tasks, groups, folds, a search, an estimator, and methods that go wrong."""

import numpy as np
import pandas as pd
import yaml

from tests import faulty


def _people(rows, seed):
    """The first feature mostly follows the sex, and so misleads about the two small groups."""
    random = np.random.default_rng(seed)
    rich = random.random(rows) < 0.5
    male = np.where(random.random(rows) < 0.88, rich, ~rich)
    features = {"a": 2.0 * male + random.normal(0, 0.3, rows), "b": 1.6 * rich + random.normal(size=rows)}
    return (
        pd.DataFrame(features)
        .round(3)
        .assign(sex=np.where(male, "male", "female"), income=np.where(rich, ">50K", "<=50K"))
    )


def write(folder):
    """Returns the study file's path."""
    tasks = []
    for seed, (name, rows) in enumerate({"census": 1500, "household survey": 400}.items()):
        _people(rows, seed).to_csv(path := folder / f"{seed}.csv", index=False)
        data = {"path": str(path), "label": "income", "group": ["sex", "income"], "ignore": ["sex"], "folds": 2}
        tasks.append({"name": name, "dataset": data})
    (folder / "faults").mkdir()
    (folder / "faults" / "raise-0").write_text("3")
    file = {
        "name": "crowded",
        "tasks": tasks,
        "model": "linear",
        "optimizer": {"name": "sgd", "momentum": 0.5},
        "seeds": 2,
        "epochs": 3,
        "batch_size": 128,
        "methods": {
            "mean": {},
            "group_dro": {"step": {"loguniform": [0.001, 0.1]}, "balance": "groups"},
            "cvar": {"beta": {"uniform": [0, 0.9]}},
            "decision_tree": {"estimator": "sklearn.tree:DecisionTreeClassifier", "max_depth": [2, 4]},
            "tilted": {"gamma": 1, "optimizer.lr": 1e38},
            "unfinished_idea": {
                "criterion": f"{faulty.__file__}:Faulty",
                "faults": str(folder / "faults"),
                "optimizer.lr": 0.1,
            },
        },
        "search": {"space": {"optimizer.lr": {"loguniform": [0.3, 2]}}, "draws": 4, "confirm": 4},
        "metrics": ["worst_group_acc"],
        "select": {"metric": "val_worst_group_acc", "epoch": "best"},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(file, sort_keys=False))
    return folder / "study.yaml"
