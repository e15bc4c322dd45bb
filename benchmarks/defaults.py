"""Plain ERM with nothing but the data named, against scikit-learn's standardised linear model and default forest.

    python -m benchmarks.defaults [--uci FOLDER] [--adult FOLDER] [--seeds 3] [--methods]

The folder --uci has yacht.txt and concrete.txt: numbers with spaces between them, the label last. The folder --adult
has UCI's adult.data and adult.test. It trains in this process, and fails if a table misses its bound.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn import datasets, ensemble, linear_model, pipeline, preprocessing

import search_spaces
import study
from study.planning.planner import prepare
from tests.in_process import train

MOST_ERROR_RATIO, MOST_POINTS_LOST = 1.5, 3
BUNDLED = {
    "wine": lambda: datasets.load_wine(as_frame=True).frame,
    "breast cancer": lambda: datasets.load_breast_cancer(as_frame=True).frame,
    "diabetes": lambda: datasets.load_diabetes(as_frame=True, scaled=False).frame,
}


def bundled(name, folder):
    """The `dataset` section of one of scikit-learn's tables, which is written as a CSV file."""
    BUNDLED[name]().to_csv(path := folder / f"{name}.csv", index=False)
    return {"path": str(path), "label": "target", "regression": name == "diabetes"}


def from_uci(path, folder):
    table = pd.DataFrame(np.loadtxt(path)).add_prefix("x")
    table.to_csv(written := folder / f"{path.stem}.csv", index=False)
    return {"path": str(written), "label": table.columns[-1], "regression": True}


def compare(dataset, seeds, folder):
    """Our mean over the seeds, and the two references', which train on the validation rows too."""
    file = {"dataset": dataset, "seeds": seeds, "methods": {"mean": {}}}
    [examples] = prepare(search_spaces.load(file)).examples.values()
    fit, test = examples.splits["train"], examples.splits["test"]
    summary = study.load(train(file, folder).location).select().summary.iloc[0]
    if examples.classes:
        linear, forest = linear_model.LogisticRegression(max_iter=1000), ensemble.RandomForestClassifier(random_state=0)
    else:
        linear, forest = linear_model.LinearRegression(), ensemble.RandomForestRegressor(random_state=0)

    def score(model):
        predicted, labels = model.fit(fit.x, fit.y.ravel()).predict(test.x), test.y.ravel()
        return 100 * np.mean(predicted == labels) if examples.classes else np.sqrt(np.mean((predicted - labels) ** 2))

    theirs = {"linear": score(pipeline.make_pipeline(preprocessing.StandardScaler(), linear)), "forest": score(forest)}
    if examples.classes:
        ours = 100 * summary["test_acc_mean"]
        return {"metric": "accuracy", "ours": ours, **theirs, "met": ours >= max(theirs.values()) - MOST_POINTS_LOST}
    ours = summary["test_rmse_mean"]
    return {"metric": "RMSE", "ours": ours, **theirs, "met": ours <= MOST_ERROR_RATIO * min(theirs.values())}


def diverged(dataset, folder, **keys):
    """How many trials of the five main methods, with their default grids, diverge on one seed."""
    statuses = study.load(train({"dataset": dataset, "seeds": 1, **keys}, folder).location).trials()["status"]
    return int((statuses != "complete").sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--uci", type=Path)
    parser.add_argument("--adult", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", action="store_true", help="also train the five main methods' 50 settings")
    given, rows = parser.parse_args(), {}
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tables = {name: bundled(name, folder) for name in BUNDLED}
        if given.uci:
            tables |= {name: from_uci(given.uci / f"{name}.txt", folder) for name in ("yacht", "concrete")}
        if given.adult:
            tables["Adult"] = {"name": "adult", "root": str(given.adult)}
        for name, dataset in tables.items():
            rows[name] = compare(dataset, given.seeds, folder / name)
            if given.methods:
                rows[name]["diverged"] = diverged(dataset, folder / f"{name} methods")
    print(pd.DataFrame(rows).T.infer_objects().round(2).to_string())
    sys.exit(not all(row["met"] and not row.get("diverged") for row in rows.values()))


if __name__ == "__main__":
    main()
