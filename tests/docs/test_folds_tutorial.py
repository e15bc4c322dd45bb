"""The tutorial on folds, with made-up patients in files of the real ones' form."""

import numpy as np
import pytest

import study
from tests.clinics import patients
from tests.docs.test_groups_tutorial import followed


@pytest.mark.slow
def test_the_tutorial_on_folds(tmp_path, monkeypatch, command, empty_mlflow, shared_ray):
    monkeypatch.chdir(tmp_path)
    frame = patients().assign(label=lambda rows: (rows["label"] == "sick") * 1)
    names = [f"phon_R01_S{row // 6:02}_{row % 6}" for row in range(240)]
    frame.assign(name=names).rename(columns={"label": "status"}).to_csv("parkinsons.data", index=False)
    heart = frame.assign(b=frame["b"].mask(frame.index % 7 == 0)).rename(
        columns={"label": "num", "hospital": "dataset"}
    )
    heart.to_csv("heart.csv", index=False)
    printed, _ = followed("tutorial-folds.md", ["parkinsons", "heart"], command, empty_mlflow)
    assert all(word in printed["run"] for word in ("north", "south", "west", "worst"))
    done = study.load("studies/parkinsons")
    rows = done.predictions(split="test", method="logistic")
    assert np.all(rows.groupby(rows["row"] // 6)["fold"].nunique() == 1)
    assert done.select().summary["test_auc_mean"].min() > 0.65
