"""What a user's code meets before any study runs."""

import json

import jsonschema
import numpy as np
import pytest
import torch
from scipy import special
from sklearn import metrics

import search_spaces
from search_spaces.parser import parse
from study.core.specification import Component, Data, Specification
from study.learners import losses

FAULTY = """import torch, criteria

class Typo(criteria.Criterion):
    def forward(self, losses):
        return losses.maen()

def narrow(input_shape):
    return torch.nn.Linear(input_shape[0], 3)

def unfinished(width):
    return torch.nn.Linear(64, widht)

def reduced(scores, truth):
    return torch.nn.functional.cross_entropy(scores, truth)

def lonely(outputs):
    return outputs

class Moved(criteria.Criterion):
    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.zeros(())).to(torch.float64)

    def forward(self, losses):
        return (losses - self.level).abs().mean()

class Root(criteria.Criterion):
    def forward(self, losses):
        return (losses - losses.min()).sqrt().mean()
"""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("methods={mine: {criterion: ./mine.py:Typo}}", "mine.py, line 5: return losses.maen()"),
        ("model={name: ./mine.py:unfinished, width: 3}", "mine.py, line 11: return torch.nn.Linear(64, widht)"),
        ("methods={mine: {criterion: ./mine.py:Moved}}", "level needs a gradient but is not registered"),
        ("methods={mine: {criterion: ./mine.py:Root}}", "the gradient of the model's 1.weight is not finite"),
        ("model=./mine.py:narrow", "3 outputs, and the data has 10 classes"),
        ("loss=./mine.py:reduced", "one number for each of the 200 examples, but gave shape ()"),
        ("loss=./mine.py:lonely", "def loss(outputs, labels)"),
        ("loss=torch.nn:CrossEntropyLoss", "must be a Python function"),
        ("loss={name: ./mine.py:reduced, truth: 1}", "truth is not for the file to give"),
    ],
)
def test_a_fault_is_reported_before_launch(command, tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(FAULTY)
    ended = command("run", "demo", "--set", change)
    assert ended.code == 2 and message in ended.err
    assert not (tmp_path / "studies").exists()


def regression_loss(name, **parameters):
    parts = dict.fromkeys(("model", "optimizer", "criterion"), Component(""))
    return losses.build(Specification(data=Data(name="", fingerprint=""), loss=Component(name, parameters), **parts))


def test_regression_losses_agree_with_scikit_learn_and_scipy():
    outputs, targets = torch.randn(2, 50, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    by_example = {"y_true": targets.T, "y_pred": outputs.T, "multioutput": "raw_values"}
    assert np.allclose(regression_loss("squared_error")(outputs, targets), metrics.mean_squared_error(**by_example))
    assert np.allclose(regression_loss("absolute_error")(outputs, targets), metrics.mean_absolute_error(**by_example))
    huber = special.huber(0.5, (outputs - targets).numpy()).mean(1)
    assert np.allclose(regression_loss("huber", delta=0.5)(outputs, targets), huber)


def test_regression_never_broadcasts():
    loss = regression_loss("squared_error")
    assert loss(torch.tensor([1.0, 2.0]), torch.tensor([[0.0], [5.0]])).tolist() == [1, 9]
    with pytest.raises(ValueError, match=r"must have \(2, 1\)"):
        loss(torch.zeros(2, 3), torch.zeros(2, 1))


def test_init_writes_a_study_that_plans_and_overwrites_nothing(command, tmp_path):
    assert command("init", tmp_path).code == 0
    text = (file := tmp_path / "study.yaml").read_text()
    jsonschema.validate(parse(text, "")[0], json.loads((tmp_path / text.split("\n")[0].split("=")[1]).read_text()))
    assert json.loads(command("plan", file, "--format", "json").out)["trials"] == 30
    # What its comments offer works too.
    for key in ("model", "loss", "risks", "metrics"):
        text = text.replace(f"\n{key}:", "\n# was:").replace(f"\n# {key}:", f"\n{key}:")
    file.write_text(text)
    assert command("plan", file).code == 0

    (tmp_path / "mine.py").unlink()
    ended = command("init", tmp_path)
    assert ended.code == 2 and "would overwrite" in ended.err
    assert file.read_text() == text and not (tmp_path / "mine.py").exists()


def test_the_schema_takes_the_presets_and_marks_mistakes(command):
    schema = json.loads(command("schema").out)
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    for preset in search_spaces.presets():
        validator.validate(search_spaces.load(preset).document.data)
    right = [
        {"dataset": {"path": "a.csv", "ignore": "id"}, "seeds": 3, "resources": {"gpu": "auto"}},
        {"dataset": {"name": "./a.py:load", "rows": 5}, "model": {"hidden": 8}, "loss": "./a.py:loss"},
        {"tasks": [{"dataset": "./photos", "dataset.subset": 0.5}], "methods": {"mean": None}},
    ]
    wrong = [
        {"epoch": 3},
        {"dataset": "cifar"},
        {"dataset": {"name": "digits", "label_noise": 2}},
        {"optimizer": {"name": "sgd", "beta1": 0.9}},
        {"methods": {"cvar": {"beta": {"linspace": [0, 1]}}}},
    ]
    assert [validator.is_valid(each) for each in right + wrong] == [True] * len(right) + [False] * len(wrong)
