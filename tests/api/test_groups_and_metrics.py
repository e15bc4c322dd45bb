"""Criteria that see groups, and any metric, from the study file to the tables."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score, top_k_accuracy_score

import study
from study.analysis import baseline
from tests.in_process import train

OWN = """
import functools, torch, criteria

def top(outputs, labels, k: int = 1):
    hits = (outputs.topk(k).indices == labels[:, None]).any(1)
    labels.zero_()  # it gets copies
    return hits.numpy().mean()

def spread(losses, groups=None):
    return -1 if groups is None else len(groups.unique())

def raises(labels):
    return 1 / (len(labels) - 60)

def vector(losses):
    return losses

def nothing(losses):
    pass

class Weighted(criteria.Criterion):
    def __init__(self, group_sizes, power: float = 1.0):
        super().__init__()
        self.register_buffer("weights", group_sizes.float() ** -power)
    def forward(self, losses, groups):
        return (losses * self.weights[groups]).sum() / self.weights[groups].sum()

class Earlier(criteria.Criterion):
    def __init__(self, balance: float = 1.0, over: int = 1, num_examples: int = 7):
        super().__init__()
        self.scale = balance * over * num_examples
    def forward(self, losses):
        return self.scale * losses.mean(-1)

class FromZero(criteria.Criterion):
    def __init__(self, in_place: bool):
        super().__init__()
        self.in_place = in_place
    def forward(self, losses, labels, epoch):
        if self.in_place:
            epoch -= 1
            labels *= 0
        return losses.mean() * (epoch + self.in_place)

def takes_all(**kwargs):
    return torch.randn(50, 2), torch.arange(50) % 2

def flat(input_shape):
    return torch.nn.Sequential(torch.nn.Linear(*input_shape, 1), torch.nn.Flatten(0))

def distance(outputs, labels, power):
    return (outputs - labels).abs().pow(power).mean()

absolute = functools.partial(distance, power=1)

class Distance:
    def __call__(self, outputs, labels, power: float = 2):
        return distance(outputs, labels, power)

instance = Distance()
"""
TOP2 = {"name": "top2", "function": "./own.py:top", "better": "higher", "k": 2}


def arrays(seed=0):
    generator, found = np.random.default_rng(seed), {}
    for split, size in {"train": 200, "test": 60, "test_far": 40}.items():
        y = generator.integers(3, size=size)
        found |= {f"x_{split}": np.eye(3)[y] + generator.normal(size=(size, 3)), f"y_{split}": y}
    return found | {
        "g_train": generator.choice(["a", "b"], 200, p=[0.8, 0.2]),
        "g_test": generator.choice([*"abc"], 60),
    }


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    np.savez("data.npz", **arrays())
    return {
        "dataset": "./data.npz",
        "model": "linear",
        "normalize": False,
        "optimizer": {"name": "sgd", "lr": 0.1},
        "select": {"epoch": "last"},
        "threshold": "learned",
        "seeds": 1,
        "epochs": 2,
        "batch_size": 40,
        "methods": {"mean": {}},
    }


def done(file, name="out"):
    return study.load(train(file, name).location)


def ids(file):
    import search_spaces
    from study.planning.planner import prepare

    return {trial.setting.method: trial.training for trial in prepare(search_spaces.load(file)).plan.trials}


def test_metrics_are_measured_on_each_split_and_any_of_them_selects(file, caplog):
    spread = {"name": "spread", "function": "./own.py:spread", "better": "lower"}
    file |= {"metrics": ["worst_group_acc", "auc", TOP2, spread], "select": {"metric": "val_worst_group_acc"}}
    file["methods"] = {"own": {"criterion": "./own.py:Weighted", "power": [0, 1, 5], "balance": "classes"}}
    opened, data = done(file), arrays()
    assert "test_far_worst_group_acc will be empty, because test_far has no groups" in caplog.text
    trials = opened.trials()
    for row in trials.itertuples():
        model = opened.model(row.trial_id, epoch=row.epoch, trust_code=True)
        outputs = model(torch.tensor(data["x_test"]).float()).detach().double()
        hits = outputs.argmax(1).numpy() == data["y_test"]
        assert row.test_worst_group_acc == min(hits[data["g_test"] == group].mean() for group in "abc")
        assert row.test_auc == pytest.approx(roc_auc_score(data["y_test"], outputs.softmax(1), multi_class="ovr"))
        assert row.test_top2 == top_k_accuracy_score(data["y_test"], outputs, k=2)
        assert (row.val_spread, row.test_spread, row.test_far_spread) == (2, 3, -1)
    assert trials["test_far_worst_group_acc"].isna().all()
    for metric, best in (("val_worst_group_acc", "idxmax"), ("val_top2", "idxmax"), ("val_spread", "idxmin")):
        chosen = opened.select(metric=metric, epoch="last").choices["trial_id"][0]
        assert chosen == trials["trial_id"][getattr(trials[metric], best)()]
    assert opened.rerun(trials["trial_id"][1], trust_code=True).identical
    plain = done(file | {"metrics": [], "select": {}}, "plain").trials()
    assert plain[["trial_id", "norm"]].equals(trials[["trial_id", "norm"]])


def test_groups_are_in_the_identity_only_of_trainings_that_see_them(file):
    blind = {"mean": {}, "focal": {}, "logit_adjusted": {}, "classes": {"criterion": "mean", "balance": "classes"}}
    seeing = {name: {} for name in ("group_dro", "vrex", "irm")}
    seeing |= {key: {"criterion": "mean", key: "groups"} for key in ("balance", "over")}
    file["methods"] = blind | seeing | {"unshifted": {"criterion": "logit_adjusted", "tau": 0}}
    before = ids(file)
    assert before.pop("unshifted") == before["mean"]
    assert len(set(before.values())) == len(before)
    np.savez("data.npz", **arrays() | {"g_test": arrays(1)["g_test"]})
    assert ids(file).items() >= before.items()
    np.savez("data.npz", **arrays() | {"g_train": arrays(1)["g_train"]})
    assert {method for method, training in before.items() if ids(file)[method] != training} == set(seeing)


def test_a_plugins_argument_with_the_name_of_a_key_is_refused_with_its_cure(file):
    for keys in ({"balance": 0.5, "over": 2}, {"balance": "classes"}):
        with pytest.raises(study.InputError, match="rename it in both places, as in own_balance"):
            study.plan(file | {"methods": {"own": {"criterion": "./own.py:Earlier", **keys}}}, "out")


def test_a_criterion_may_change_its_extras_in_place(file):
    file |= {"model": {"name": "mlp", "hidden": [4]}}
    file["methods"] = {"own": {"criterion": "./own.py:FromZero", "in_place": [False, True]}}
    careful, careless = done(file).trials()["norm"]
    assert careful == careless


def test_any_callable_is_a_metric_and_gets_outputs_in_the_shape_of_the_labels(file):
    file |= {"dataset": {"path": "./data.npz", "regression": True}, "model": "./own.py:flat"}
    file["metrics"] = [
        "mae",
        {"name": "partial", "function": "./own.py:absolute", "better": "lower"},
        {"name": "instance", "function": "./own.py:instance", "better": "lower", "power": 1},
    ]
    [row] = done(file).trials().itertuples()
    assert (row.test_partial, row.test_instance) == pytest.approx((row.test_mae, row.test_mae), rel=1e-5)


@pytest.mark.parametrize("plain", [{"criterion": "mean"}, {"criterion": "focal", "gamma": 0}])
def test_the_baseline_is_found_after_methods_that_see_groups(file, plain):
    import search_spaces
    from study.planning.planner import prepare

    file["methods"] = {key: {"criterion": "mean", key: "groups"} for key in ("balance", "over")}
    file["methods"] |= {"group_dro": {}, "erm": plain}
    plan = prepare(search_spaces.load(file)).plan
    assert (baseline.plain_method(plan, "data") or baseline.reference(plan, "data").method) == "erm"


def test_a_threshold_that_is_learned_over_groups_has_its_column_and_collapse_does_not_apply(file):
    file["methods"] = {"cvar": {"beta": 0.5, "over": "groups"}, "group_dro": {}}
    assert done(file).trials()["learned_theta"].notna().tolist() == [True, False]
    assert study.plan(file, "out").methods["collapse"].str.startswith("does not apply").all()


def own(function):
    return {"metrics": [{"name": "mine", "function": f"./own.py:{function}", "better": "lower"}]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (own("raises"), "in the metric mine on the split test: .*ZeroDivisionError"),
        (own("vector"), "must return one number.* returned 160 numbers"),
        (own("nothing"), "must return one number.* returned None"),
        (own("Weighted"), "must be a Python function that names some of outputs"),
        ({"metrics": [{"name": "mine", "function": "./own.py:top"}]}, "better.*missing"),
        ({"metrics": [TOP2 | {"name": "auc"}]}, "auc is a built-in metric"),
        ({"metrics": [TOP2, TOP2 | {"k": 3}]}, "another metric is called top2"),
        ({"metrics": [TOP2 | {"name": "far_loss"}]}, "loss on test_far and far_loss on test would share the column"),
        ({"metrics": ["rmse"]}, "need regression: true"),
        ({"risks": {"worst": {"criterion": "group_dro"}}}, "a risk sees only losses"),
        ({"methods": {"vrex": {"over": "groups"}}}, "needs each example's groups, not means"),
        ({"methods": {"group_dro": {"num_groups": 2}}}, "not for the file to give"),
        ({"methods": {"logit_adjusted": {"loss": "./own.py:top"}}}, "computes the plain cross-entropy"),
        ({"batch_size": "whole"}, "at least 2, or full"),
        (
            {"dataset": "digits", "methods": {"irm": {}}},
            "needs groups, and on the task digits the training data has no",
        ),
        ({"dataset": "digits", "balance": "groups"}, "balance.*has no groups"),
        ({"dataset": "digits", "metrics": ["worst_group_loss"]}, "needs groups, and the data has none"),
    ],
)
def test_bad_input_is_refused_before_training(file, changes, message):
    with pytest.raises(study.InputError, match=message):
        study.plan(file | changes, "out")


def test_a_rule_whose_metric_would_be_empty_is_refused(file):
    np.savez("data.npz", **{name: values for name, values in arrays().items() if name != "g_train"})
    with pytest.raises(study.InputError, match="selected by val_worst_group_acc, because val has no groups"):
        study.plan(file | {"metrics": ["worst_group_acc"], "select": {"metric": "val_worst_group_acc"}}, "out")
