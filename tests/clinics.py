"""A made-up clinical table with gaps, hospitals and repeated visits, and study files on it."""

import numpy as np
import pandas as pd

LOGISTIC = {"estimator": "sklearn.linear_model:LogisticRegression"}


def patients(rows=240, seed=0):
    random = np.random.default_rng(seed)
    x, sex = random.normal(size=(rows, 3)).round(3), random.choice(["female", "male"], rows)
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(sex=sex, race=random.choice(["x", "y", "z"], rows))
    frame["hospital"] = random.choice(["north", "south", "west"], rows)
    frame["label"] = np.where(x[:, 0] + 0.7 * (sex == "male") + random.normal(size=rows) > 0.3, "sick", "well")
    return frame


def study_of(frame, folder, dataset, **keys):
    frame.to_csv(folder / "patients.csv", index=False)
    steps = {"model": "linear", "optimizer": {"name": "adam", "lr": 0.05}, "epochs": 3, "batch_size": 32, "seeds": 2}
    data = {"path": str(folder / "patients.csv")} | dataset
    return {"name": "clinics", "dataset": data, "methods": {"mean": {}}} | steps | keys
