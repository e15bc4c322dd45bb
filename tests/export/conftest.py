import sys

import numpy as np
import pandas as pd
import pytest
import yaml

import study
from tests import in_process


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    """MLflow puts a model's code on the path, and leaves it there."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="session")
def trained():
    """Trains one trial on the dataset, and gives the study and the trial's row."""

    def train(folder, dataset, **keys):
        file = {"name": "one", "dataset": dataset, "model": {"name": "mlp", "hidden": [8]}, "seeds": 1, "epochs": 3}
        (folder / "one.yaml").write_text(yaml.safe_dump(file | {"methods": {"mean": {}}, "batch_size": 32} | keys))
        in_process.train(folder / "one.yaml", folder / "out")
        done = study.load(folder / "out")
        return done, done.select().choices.iloc[0]

    return train


@pytest.fixture(scope="session")
def trees(tmp_path_factory, trained):
    """A table with gaps, codes and booleans, which is trained on and exported. Its files are deleted before that."""
    folder, rng = tmp_path_factory.mktemp("trees"), np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.integers(5, 90, 400),
            "girth": rng.normal(900, 200, 400).round(1),
            "zip": rng.choice(["01067", "80331", "20095"], 400),
            "soil": rng.choice(["clay", "sand", "peat", ""], 400),
            "wet": rng.choice(["TRUE", "FALSE"], 400),
        }
    )
    score = table["age"] / 30 + (table["zip"] == "01067") + (table["wet"] == "TRUE") + rng.normal(0, 0.3, 400)
    table["species"] = np.array(["oak", "ash", "elm"])[np.digitize(score, [2, 3])]
    table.loc[::7, "girth"] = np.nan
    table[:300].to_csv(folder / "train.csv", index=False)
    table[300:].to_csv(folder / "test.csv", index=False)
    keys = {"path": "./train.csv", "test": "./test.csv", "label": "species", "categorical": "zip", "missing": "impute"}
    done, row = trained(folder, keys, optimizer={"name": "sgd", "lr": 0.1})
    (folder / "train.csv").unlink()
    (folder / "test.csv").rename(folder / "rows.csv")
    return done, row, done.export(row["trial_id"], folder / "model").folder, folder / "rows.csv"
