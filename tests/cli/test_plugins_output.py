"""What a plugin prints, or how it crashes, while a command works."""

import json

import pytest

PLUGINS = """
import os, signal
import torch

print("loaded")

class Items(torch.utils.data.Dataset):
    def __init__(self, end):
        self.end = end

    def __len__(self):
        return 60

    def __getitem__(self, index):
        if self.end == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        print("item", index)
        return torch.tensor([float(index), index % 2]), index % 2

def items(end="never"):
    print("unended", end="")
    return Items(end)
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PLUGINS)
    (tmp_path / "s.yaml").write_text(
        "dataset: {name: ./mine.py:items}\nmodel: linear\nepochs: 1\nmethods: {mean: {}}\n"
    )
    return "s.yaml"


@pytest.mark.parametrize("verb", ["plan", "debug"])
def test_prints_go_to_standard_error(file, command, verb):
    ended = command(verb, file, "--format", "json")
    assert ended.code == 0 and json.loads(ended.out)
    assert all(word in ended.err for word in ("loaded\n", "unended", "item 7\n"))


def test_a_loader_worker_that_dies_in_planning_is_one_line(file, command):
    ended = command("plan", file, "--set", "dataset.end=killed", "--set", "resources={cpu: 2, loader_workers: 2}")
    assert (ended.code, "Traceback" in ended.err) == (1, False), ended.err
    assert "error: a loader worker died while it read the data" in ended.err.splitlines()[-1]
