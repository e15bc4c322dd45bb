"""A Dataset is read and evaluated part by part, and the results are joined on the way."""

import torch

import search_spaces
from study.data import joining
from study.learners import evaluation
from study.planning.planner import prepare

SOURCE = """
import torch


class Counted(torch.utils.data.Dataset):
    def __len__(self):
        return 700

    def __getitem__(self, index):
        return torch.tensor([index / 700, 1.0]), index % 3, index % 7


def data():
    return Counted()
"""


def test_joining_the_parts_early_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "counted.py").write_text(SOURCE)
    found = set()
    for parts in (1, 2, 4, 1000):
        monkeypatch.setattr(joining, "_AT_ONCE", parts)
        file = search_spaces.load({"dataset": "./counted.py:data", "seeds": 1, "methods": {"mean": {}}})
        [examples] = prepare(file).examples.values()
        found.add(examples.fingerprint())
        assert all((split.y == split.x.items % 3).all() for split in examples.splits.values())
    assert len(found) == 1


def test_outputs_keep_their_order_over_many_chunks():
    inputs = torch.arange(402.0).view(-1, 2)
    assert torch.equal(evaluation.outputs(torch.neg, inputs.split(2)), -inputs)
