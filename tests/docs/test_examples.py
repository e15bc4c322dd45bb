import math
import runpy
from pathlib import Path

import pytest
import torch
import torchvision
from PIL import Image

import criteria

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path):
    def example(name):
        findings = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](tmp_path / "picture.png")
        with Image.open(tmp_path / "picture.png") as picture:
            assert picture.width > 500
        return findings

    return example


def test_the_worse_classifier_wins_beyond_the_switch_points(run):
    assert run("three_points") == {
        "tilted": pytest.approx([-12.744243, 0.591777], abs=1e-6),
        "cvar": pytest.approx([0.610878], abs=1e-6),
        "dro": pytest.approx([0.308068], abs=1e-6),
    }


def test_monotone_rho_collapses_and_restraining_rho_does_not(run):
    assert run("variantile_and_rho") == {
        "variantile": ["extreme"] * 3,
        "oce": ["same", "same", "included", "same"],
        "inner": ["none"] * 4,
    }


def test_only_tilted_erm_ends_at_the_error_minimiser(run):
    tilted, inner, outer = run("margin_losses").values()
    assert tilted == [0] * 4
    assert min(inner + outer) >= 0.4


def test_the_worst_tail_trades_the_mean_for_losses_near_log_two(run):
    mean, tail = run("logistic_regression")
    assert mean.mean() < 0.3
    assert mean.max() > 4
    assert (tail - math.log(2)).abs().max() < 0.1


def test_the_imagenet_table_has_a_column_for_each_model(tmp_path, monkeypatch):
    for name in ("0", "1"):
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.new("RGB", (30, 30)).save(tmp_path / "images" / name / "image.png")
    # In place of each download, a network that gives the two classes 3/4 and 1/4 whatever it sees.
    head = torch.nn.Linear(3, 2)
    head.load_state_dict({"weight": torch.zeros(2, 3), "bias": torch.tensor([0.75, 0.25]).log()})
    network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), head)
    monkeypatch.setattr(torchvision.models, "get_model", lambda name, weights: network)

    script = runpy.run_path(str(EXAMPLES / "imagenet_table.py"))
    table = script["main"](tmp_path / "images", tmp_path, script["MODELS"])
    assert table["accuracy (%)"] == [50] * 5
    assert table["mean"] == pytest.approx([-math.log(0.75 * 0.25) / 2] * 5)
    assert table["mean of the worst 5%"] == pytest.approx([math.log(4)] * 5)
    assert list(criteria.read_losses(tmp_path / "losses.npz")) == script["MODELS"]
