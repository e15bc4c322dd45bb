"""Users' code that passes the trial step on a CPU, and would or would not fail on a GPU."""

import re

import pytest

RIGHT = """
import torch, criteria
from torch import nn

class Careful(criteria.Criterion):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(1))
        self.level, self.plain, self.half = nn.Parameter(torch.zeros(())), torch.ones(1), torch.tensor(0.5)

    def forward(self, losses):
        ranks = torch.arange(len(losses), device=losses.device) + self.plain.to(losses.device) + self.plain.to(losses)
        picked = losses[torch.arange(3)] + losses[[0, 1, 2]] + losses.new_tensor([1, 2, 3])  # an index may be a CPU's
        on_host = (losses.detach().cpu() * torch.ones(len(losses))).mean()  # and so may a scalar
        chosen = torch.where(losses > self.half, losses, torch.tensor(0.0)).maximum(torch.tensor(0.1))
        return (chosen * ranks * self.scale - self.level).mean() * self.half + picked.mean() * on_host

class Reads(criteria.Criterion):
    def forward(self, losses):
        return losses.mean() * losses.max().item()

SHARED = nn.Linear(64, 8)

def model(num_classes, level=1):
    assert level > 0 and type(SHARED.weight) is nn.Parameter
    return nn.Sequential(SHARED, nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, num_classes))
"""
WRONG = """
import torch, criteria

class Ranked(criteria.Criterion):
    def forward(self, losses):
        return (losses.sort().values * torch.linspace(0, 1, len(losses))).mean()

class Shifted(torch.nn.Linear):
    def __init__(self):
        super().__init__(64, 10)
        self.shift = torch.ones(64)

    def forward(self, x):
        return super().forward(x - self.shift)

def loss(outputs, labels):
    return (outputs - torch.eye(10)[labels]).square().sum(1)
"""
UNUSUAL = """
import torch
from torch import nn

class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(64, 10) / 100), nn.Parameter(torch.zeros(10))
        self.weights, bias = [self.weight], self.bias
        self.shifted = lambda x: x + bias + torch.zeros(10, device=bias.device)

    def forward(self, x):
        return self.shifted(x @ self.weights[0])

class Applies(nn.Linear):
    def __init__(self):
        super().__init__(64, 10)
        self.shift = torch.ones(64)

    def _apply(self, fn, recurse=True):
        self.shift = fn(self.shift)
        return super()._apply(fn, recurse)

    def forward(self, x):
        return super().forward(x - self.shift)

class Moves(Applies):
    _apply = nn.Linear._apply

    def to(self, device):
        self.shift = self.shift.to(device)
        return super().to(device)

class Stale(Listed):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.ones(10))
        self.shifts = [self.shift]  # a buffer is replaced when it is moved

    def forward(self, x):
        return super().forward(x) + self.shifts[0]
"""
STREAMED = """
import torch

class Reader(torch.nn.Embedding):
    def __init__(self):
        super().__init__(9, 2)

    def forward(self, x):
        words = super().forward(x["ids"])
        return (words * torch.arange(3).unsqueeze(1)).mean(1)

class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return {"ids": torch.tensor([index % 9, index // 9, 2])}, index % 2

def data():
    return Items()
"""
RANKED = "methods={mine: {criterion: ./mine.py:Ranked}}"


@pytest.fixture
def plan(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def planned(source, *changes):
        (tmp_path / "mine.py").write_text(source)
        changes = ("seeds=1", "methods={mean: {}}", *changes)
        return command("plan", "demo", *(word for change in changes for word in ("--set", change)))

    return planned


@pytest.mark.parametrize(
    ("change", "line"),
    [
        (RANKED, 6),
        ("risks={mine: {criterion: ./mine.py:Ranked}}", 6),
        ("model=./mine.py:Shifted", 14),
        ("loss=./mine.py:loss", 17),
    ],
)
def test_a_tensor_on_the_cpu_is_refused_with_its_line(plan, change, line):
    ended = plan(WRONG, change, "resources.gpu=1")
    assert ended.code == 2 and "would fail on a GPU" in ended.err and f"mine.py, line {line}: return" in ended.err


@pytest.mark.parametrize(("gpu", "is_said"), [("auto", True), (0, False)])
def test_it_is_only_warned_of_where_a_gpu_may_be_used(plan, gpu, is_said):
    ended = plan(WRONG, RANKED, f"resources.gpu={gpu}")
    assert (ended.code, "would fail on a GPU" in ended.err) == (0, is_said)


def test_what_a_gpu_allows_passes(plan):
    methods = "methods={a: {criterion: ./mine.py:Careful}, b: {criterion: ./mine.py:Reads}}"
    ended = plan(RIGHT, methods, "model=./mine.py:model", "resources.gpu=1")
    assert ended.code == 0, ended.err
    assert plan(RIGHT, "model=./mine.py:model").code == 0  # its shared layer is real again


@pytest.mark.parametrize(("model", "code"), [("Listed", 0), ("Applies", 0), ("Moves", 0), ("Stale", 2)])
def test_a_model_is_judged_by_what_moving_it_really_does(plan, model, code):
    ended = plan(UNUSUAL, f"model=./mine.py:{model}", "resources.gpu=1")
    assert (ended.code, "self.shifts[0]" in ended.err) == (code, bool(code)), ended.err


def test_the_criterion_is_still_checked_after_a_model_that_moves_itself(plan):
    ended = plan(WRONG + UNUSUAL, "model=./mine.py:Applies", RANKED, "resources.gpu=1")
    assert ended.code == 2 and "mine.py, line 6" in ended.err


@pytest.mark.parametrize("gpu", [1, 0])
def test_methods_that_no_stack_or_graph_can_hold_are_named_with_the_reason(plan, gpu):
    methods = "mean: {}, mixup: {}, arl: {}, bayes: {estimator: 'sklearn.naive_bayes:GaussianNB'}"
    ended = plan(
        "", f"methods={{{methods}, smooth: {{criterion: mean, average: {{ema: 0.9}}}}}}", f"resources.gpu={gpu}"
    )
    said = re.findall(r"trials of (.*) train one at a time on a GPU.*: (\w+ \w+)", ended.err)
    expected = [("mixup, arl", "an algorithm"), ("bayes", "an estimator"), ("smooth", "those take")]
    assert (ended.code, said) == (0, expected if gpu else []), ended.err


def test_a_setting_that_cannot_be_built_is_left_to_its_worker(plan):
    ended = plan(RIGHT, "model={name: ./mine.py:model}", "methods={mean: {model.level: [0, 1]}}")
    assert ended.code == 0, ended.err


def test_a_model_of_streamed_dicts_is_checked_and_its_line_is_named_once(plan):
    changes = "dataset=./mine.py:data", "model=./mine.py:Reader", "methods={mean: {}, tilted: {gamma: 1}}"
    ended = plan(STREAMED, *changes)
    assert (ended.code, ended.err.count("would fail on a GPU"), "mine.py, line 10" in ended.err) == (0, 1, True), ended


def test_code_that_chooses_its_own_device_is_not_judged(plan):
    source = WRONG.replace("len(losses))", "len(losses), device='cuda' if torch.cuda.is_available() else 'cpu')")
    assert plan(source, RANKED, "resources.gpu=1").code == 0
