"""An estimator equals its own `fit` on the same rows, and is stored without a pickle."""

import importlib
import pickle
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

import study
from tests.algorithms.studies import QUANTITY, REGRESSION, G, X, Y, built, file, finish
from tests.algorithms.test_own import served
from tests.in_process import train

TREES = {"estimator": "sklearn.ensemble:HistGradientBoostingClassifier", "max_iter": 5}
OWN = """
import numpy as np
import threadpoolctl
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures


def curved(degree: int = 2):
    return make_pipeline(PolynomialFeatures(degree), LogisticRegression())


class Closed:
    def fit(self, x, y):
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
        direction = x[y == 1].mean(0) - x[y == 0].mean(0)
        self.rule = lambda x: (x @ direction > 0).astype(int)

    def predict(self, x):
        return self.rule(x)
"""


def trained(method, **keys):
    return study.load(train(file(method, **keys), "out").location)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("sklearn.ensemble:HistGradientBoostingClassifier", {"max_iter": 5, "max_depth": 3}),
        # Deeper down, splits tie, and the last bit of a weight decides between them.
        ("sklearn.ensemble.RandomForestClassifier", {"n_estimators": 3, "max_features": 1, "max_depth": 3}),
        ("xgboost:XGBClassifier", {"n_estimators": 5, "subsample": 0.5}),
        ("lightgbm:LGBMClassifier", {"n_estimators": 5}),
    ],
)
def test_it_equals_its_own_fit_and_is_stored_without_a_pickle(name, keys, caplog):
    module, _, kind = name.replace(":", ".").rpartition(".")
    pytest.importorskip(module)
    own = getattr(importlib.import_module(module), kind)(**keys, random_state=1)
    expected = own.fit(X[:240], Y[:240], sample_weight=compute_sample_weight("balanced", G[:240])).predict_proba(
        X[360:]
    )
    done = trained({"estimator": name, **keys, "balance": "groups"})
    np.testing.assert_allclose(done.predictions(split="test")["probability_1"], expected[:, 1], atol=1e-6)
    [row] = done.trials().to_dict("records")
    assert np.isnan(row["norm"]) and np.isfinite(row["test_loss"]) and "cannot be stored" not in caplog.text
    assert done.select().summary["note"][0] == ""
    outputs = done.model(row["trial_id"], trust_code=True)(torch.from_numpy(X[360:]))
    np.testing.assert_allclose(outputs.exp(), expected, atol=1e-6)
    assert done.rerun(row["trial_id"], trust_code=True).identical
    stored = (safetensors.numpy.load_file(each) for each in Path("out").rglob("*.safetensors"))
    archive = zipfile.ZipFile(BytesIO(next(each["model.content"] for each in stored if "model.content" in each)))
    assert "schema.json" in archive.namelist()  # the format of skops
    assert not any(archive.read(member).startswith(pickle.PROTO) for member in archive.namelist())


def test_it_has_the_networks_rows_and_standard_units():
    data = {"path": "./all.npz", "regression": True}
    np.savez("all.npz", x_train=X[:360], y_train=QUANTITY[:360], x_test=X[360:], y_test=QUANTITY[360:])
    methods = {
        "mean": {},
        "forest": {"estimator": "sklearn.ensemble:RandomForestRegressor", "n_estimators": 4, "max_depth": 3},
    }
    done = trained({}, dataset=data, methods=methods, normalize=True)
    networks, trees = (list(done.predictions(method=method, split="val")["row"]) for method in methods)
    rows = np.setdiff1d(np.arange(360), networks)
    own = RandomForestRegressor(4, max_depth=3, random_state=1).fit(X[rows], QUANTITY[rows])
    assert networks == trees
    np.testing.assert_allclose(
        done.predictions(method="forest", split="test")["prediction"], own.predict(X[360:]), atol=1e-4
    )
    trial = done.trials(method="forest")["trial_id"][0]
    outputs = done.model(trial, trust_code=True)(torch.from_numpy(X[360:]))
    np.testing.assert_allclose(outputs[:, 0], own.predict(X[360:]), atol=1e-4)


@pytest.mark.slow
def test_its_export_loads_without_risksweep():
    done = trained(TREES, normalize=True)
    done.export(done.trials()["trial_id"][0], "model", trust_code=True)
    assert "skops==" in Path("model/requirements.txt").read_text()
    np.testing.assert_allclose(served("model"), done.predictions(split="test")["probability_1"], atol=1e-6)


def test_a_function_may_build_a_pipeline_and_a_decision_function_gives_scores():
    Path("own.py").write_text(OWN)
    finish(learner := built({"estimator": "./own.py:curved", "degree": 3, "balance": "classes"}))
    own = make_pipeline(PolynomialFeatures(3), LogisticRegression(class_weight="balanced")).fit(X[:240], Y[:240])
    np.testing.assert_allclose(learner.predict(torch.from_numpy(X)).exp(), own.predict_proba(X), atol=5e-3)
    scores = built({"estimator": "sklearn.svm:LinearSVC"}).predict(torch.from_numpy(X)).diff()[:, 0]
    np.testing.assert_allclose(scores, LinearSVC(random_state=1).fit(X[:240], Y[:240]).decision_function(X), atol=1e-5)


def test_class_weights_go_by_position():
    ours = built({"estimator": "sklearn.linear_model:LogisticRegression", "class_weight": [{0: 1, 1: 5}]})
    own = LogisticRegression(class_weight={0: 1, 1: 5}).fit(X[:240], Y[:240])
    np.testing.assert_allclose(ours.predict(torch.from_numpy(X)).exp(), own.predict_proba(X), atol=1e-5)


def test_one_that_cannot_be_stored_keeps_its_outputs_and_says_so(caplog):
    Path("own.py").write_text(OWN)
    train(file({"estimator": "./own.py:Closed"}, epochs=1), "out")
    done = trained({"estimator": "./own.py:Closed"}, metrics=["auc"])
    assert "cannot be stored safely" in caplog.text
    expected = X[360:] @ (X[:240][Y[:240] == 1].mean(0) - X[:240][Y[:240] == 0].mean(0)) > 0
    assert list(done.predictions(split="test")["prediction"].astype(int)) == list(expected)
    with pytest.raises(study.InputError, match="keep only their outputs"):
        done.model(done.trials()["trial_id"][0], trust_code=True)


def test_the_keys_of_networks_neither_change_it_nor_add_to_its_search():
    search = {"space": {"optimizer.lr": [0.1, 0.2]}}
    keys = {"methods": {"mean": {}, "trees": TREES}, "search": search, "seeds": [1, 2]}
    done = trained({}, **keys, report={"baseline": "trees"})
    assert done.trials()["method"].value_counts().to_dict() == {"mean": 4, "trees": 2}
    assert "norm" not in set(done.verdicts().dropna(subset="difference")["metric"])
    assert "trees" in done.report().read_text()
    missing = study.plan(file({}, **keys, model="linear", batch_size=20), "out").methods["missing"]
    assert list(missing) == [4, 0]


@pytest.mark.parametrize(
    ("method", "keys", "message"),
    [
        (TREES | {"max_dept": 3}, {}, "did you mean 'max_depth'"),
        ({"estimator": "xgboost:XGBClassifier", "max_dept": 3}, {}, "no argument 'max_dept'.*max_depth"),
        (TREES | {"max_depth": -3}, {}, "max_depth"),
        (TREES | {"random_state": 3}, {}, "each trial's seed"),
        (TREES | {"criterion": "gini"}, {}, "write estimator.criterion"),
        (TREES | {"optimizer.lr": 0.1}, {}, "optimizer does not apply to an estimator"),
        (TREES | {"after": {"epochs": 1}}, {}, "after does not apply"),
        (TREES | {"loss": "log_loss"}, {}, "write estimator.loss"),
        (TREES, REGRESSION, "is a classifier, and these labels need a regressor"),
        ({"estimator": "sklearn.neighbors:KNeighborsClassifier", "balance": "classes"}, {}, "takes no sample_weight"),
        ({"estimator": "sklearn.preprocessing:StandardScaler"}, {}, "fit and predict"),
        ({"estimator": "forest"}, {}, "name a class"),
    ],
)
def test_a_mistake_is_refused_before_training(method, keys, message):
    with pytest.raises(study.InputError, match=message):
        study.plan(file(method, **keys), "out")
