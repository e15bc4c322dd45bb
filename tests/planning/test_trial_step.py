"""Users' models and criteria that would train, and give wrong numbers."""

import contextlib

import pytest

import search_spaces
from study.core.errors import InputError
from study.planning.planner import prepare

CODE = """
import random, numpy as np, torch, criteria
from torch import nn
from torch.nn import functional as F

def data(white=0.0):
    y = torch.arange(60) % 3
    x = torch.rand(60, 3, 2, 2)
    return (x * white if white else x.flatten(1)[:, :4] + y[:, None]), y

def smoothed(outputs, labels):
    return F.cross_entropy(outputs, labels, reduction="none", label_smoothing=0.1)

def log_loss(outputs, labels):
    return F.nll_loss(outputs.log(), labels, reduction="none")

class Meter:
    total = 0.0

calls = [0]

class Net(nn.Module):
    def __init__(self, width: int = 3, last: bool = True):
        super().__init__()
        self.layer, self.last = nn.Linear(4, width), last
        {init}
    def forward(self, x):
        x = self.layer(x)
        if self.last:
            {step}
        return x

class Risk(criteria.Criterion):
    def __init__(self):
        super().__init__()
        {init}
    def forward(self, losses):
        x = losses
        {step}
        return x.mean(-1)
"""
OWN = {"model": {"model": "./own.py:Net"}, "criterion": {"methods": {"own": {"criterion": "./own.py:Risk"}}}}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(step="pass", init="pass", **keys):
        (tmp_path / "own.py").write_text(CODE.format(init=init, step=step))
        file = {"name": "n", "dataset": "./own.py:data", "model": "linear", "seeds": 1, "methods": {"mean": {}}}
        return prepare(search_spaces.load(file | keys)).plan

    return plan


@pytest.mark.parametrize(
    ("step", "keys", "message"),
    [
        ("x = x.softmax(1)", {}, "ends in a softmax, and the loss"),
        ("x = x.exp() / x.exp().sum(1, keepdim=True)", {}, "ends in a softmax"),
        ("x = x.softmax(0)", {}, "ends in a softmax"),
        ("x = x.sigmoid().view(-1, 3)", {}, "ends in a sigmoid"),
        ("x = F.dropout(x.sigmoid(), 0.2, self.training)", {}, "ends in a sigmoid"),
        ("x = x if self.training else x.softmax(1)", {}, "softmax in evaluation mode"),
        ("x = x.softmax(1)", {"loss": "./own.py:smoothed"}, "ends in a softmax"),
        ("x = x.softmax(1)", {"methods": {"mean": {"model.last": [False, True]}}}, "ends in a softmax"),
        ("pass", {"model": {"name": "./own.py:Net", "width": 10}}, "10 outputs, and the data has 3 classes"),
        ("pass", {"model": {"name": "./own.py:Net", "width": 2}}, "2 outputs, and the data has 3 classes"),
    ],
)
def test_outputs_that_are_not_a_score_for_each_class_are_refused(plan, step, keys, message):
    with pytest.raises(InputError, match=message):
        plan(step, **OWN["model"] | keys)


@pytest.mark.parametrize(
    ("step", "keys"),
    [
        ("x = x.log_softmax(1)", {}),
        ("x = x * x.softmax(1)", {}),
        ("x = x.softmax(1)", {"loss": "./own.py:log_loss"}),
        ("x = 30 * x.sigmoid()", {}),
        ("x = x if self.training else torch.tensor(x.numpy())", {}),
    ],
)
def test_a_softmax_in_its_right_place_is_accepted(plan, step, keys):
    assert plan(step, **OWN["model"] | keys).trials


@pytest.mark.parametrize(
    ("ending", "is_standardised", "message"),
    [
        ("x.sigmoid()", True, "a sigmoid, so its outputs run from 0 to 1, .* remove the sigmoid$"),
        ("F.dropout(x.sigmoid(), 0.2, self.training)", True, "ends in a sigmoid"),
        ("x.sigmoid()", False, "of the labels lie outside"),
        ("x.tanh()", True, "from -1 to 1"),
        ("x.relu()", True, "normalize_labels: false"),
        ("F.softplus(x)", True, "normalize_labels: false"),
        ("2 * x.sigmoid()", True, "from 0 to 2, .*normalize_labels: false"),
        ("2 * x.sigmoid()", False, None),
        ("x.relu()", False, None),
        ("6 * x.sigmoid() - 3", True, None),
        ("x * x.sigmoid()", True, None),
        ("x", True, None),
    ],
)
def test_a_regression_model_must_be_able_to_give_its_labels(plan, ending, is_standardised, message):
    keys = {"dataset": {"name": "./own.py:data", "regression": True}, "normalize_labels": is_standardised}
    with pytest.raises(InputError, match=message) if message else contextlib.nullcontext():
        plan(f"x = x[:, :1]; x = {ending}", **OWN["model"] | keys)


@pytest.mark.parametrize("part", OWN)
@pytest.mark.parametrize(
    ("init", "step", "message"),
    [
        ("self.steps = 0", "self.steps += 1; x = x * (1 + (self.steps > 500))", ".steps changes"),
        ("self.level = torch.zeros(())", "self.level.lerp_(x.detach().mean(), 0.1); x = x - self.level", ".level ch"),
        ("self.seen = []", "self.seen.append(x.mean().item()); x = x / max(1e3, *self.seen)", ".seen changes"),
        ("self.meter = Meter()", "self.meter.total += x.sum().item()", ".meter changes"),
        ("self.first = None", "self.first = self.first or x.std().item(); x = x / self.first", ".first changes"),
        ("pass", "self.n = getattr(self, 'n', 0) + 1; x = x * self.n", ".n changes"),
        ("self.rng = np.random.default_rng(0)", "x = x * self.rng.random()", ".rng changes"),
        ("self.register_buffer('n', torch.ones(()), False)", "x = x * self.n.add_(1)", ".n changes"),
        ("self.register_buffer('q', torch.ones(0))", "self.q = x.detach().flatten()", "a step makes or resizes"),
        ("pass", "calls[0] += 1; x = x * calls[0]", "a global variable"),
    ],
)
def test_state_that_a_checkpoint_would_lose_is_refused(plan, part, init, step, message):
    with pytest.raises(InputError, match=message):
        plan(step, init, **OWN[part])


@pytest.mark.parametrize("part", OWN)
@pytest.mark.parametrize(
    ("init", "step"),
    [
        ("self.register_buffer('n', torch.ones(()))", "x = x * self.n.add_(1)"),
        ("pass", "self.kept = x.tanh(); x = x + self.kept"),
        ("self.calls, self.log = 0, []", "self.calls += 1; self.log.append(x.mean().item())"),
        ("self.ones = None", "self.ones = torch.ones(1) if self.ones is None else self.ones; x = x * self.ones"),
        ("pass", "x = F.dropout(x) * torch.rand(())"),
        ("self.more = nn.utils.spectral_norm(nn.Linear(1, 1))", "x = self.more(x[..., None])[..., 0]"),
        ("self.more = nn.GRU(1, 1)", "x = x + self.more(x.reshape(-1, 1))[0].view(x.shape)"),
    ],
)
def test_buffers_caches_and_logs_are_accepted(plan, part, init, step):
    assert plan(step, init, **OWN[part]).trials


@pytest.mark.parametrize("keys", [{"normalize": "imagenet"}, {"methods": {"mean": {"normalize": [True, "imagenet"]}}}])
def test_imagenets_moments_are_only_for_pixels_up_to_255(plan, keys):
    with pytest.raises(InputError, match=r"is for pixels from 0 to 255, and these run from .* to 0.99"):
        plan(dataset={"name": "./own.py:data", "white": 0.995}, **keys)
    assert plan(dataset={"name": "./own.py:data", "white": 255}, **keys).trials
