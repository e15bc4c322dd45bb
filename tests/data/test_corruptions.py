"""Each built-in corruption against a calculation of its own, and corrupted splits in a study."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import study
from study.data import corruptions
from study.store.store import Store
from tests.in_process import train
from tests.stored import results

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 3, 9, 11), dtype=np.uint8)
UNIT = torch.tensor(IMAGES / 255)
CODE = """
import numpy as np

def fog(images, severity: float = 1):
    images += severity * np.random.rand(*images.shape)
    return images

def first(images):
    return images[0]

def faulty(images):
    return 1 / 0
"""


def blurred(deviation):
    radius = round(4 * deviation)
    weights = torch.exp(-(torch.arange(-radius, radius + 1.0).double() ** 2) / (2 * deviation**2))
    kernel = torch.outer(weights, weights) / weights.sum() ** 2
    return functional.conv2d(functional.pad(UNIT, [radius] * 4, "replicate"), kernel.expand(3, 1, -1, -1), groups=3)


def pixelated(side):
    means = functional.avg_pool2d(UNIT, side, ceil_mode=True)
    return means.repeat_interleave(side, 2).repeat_interleave(side, 3)[..., :9, :11]


def rotated(degrees):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    turn = torch.tensor([[cos, -sin * 9 / 11, 0], [sin * 11 / 9, cos, 0]], dtype=torch.float64).expand(40, 2, 3)
    return functional.grid_sample(UNIT, functional.affine_grid(turn, UNIT.shape, False), align_corners=False)


EXACT = {
    "blur": (blurred, [0.5, 0.75, 1, 1.5, 2]),
    "contrast": (lambda c: torch.lerp(UNIT.mean((2, 3), True), UNIT, c), [0.75, 0.5, 0.4, 0.3, 0.15]),
    "brightness": (lambda amount: (UNIT + amount).clamp(max=1), [0.1, 0.2, 0.3, 0.4, 0.5]),
    "pixelate": (pixelated, [2, 3, 4, 5, 6]),
    "rotation": (rotated, [5, 10, 20, 30, 45]),
}


@pytest.mark.parametrize("kind", EXACT)
def test_a_corruption_equals_its_definition_on_bytes_and_on_standardised_floats(kind):
    reference, strengths = EXACT[kind]
    for severity, strength in enumerate(strengths, 1):
        expected = reference(strength).numpy()
        found = corruptions.corrupted(IMAGES, kind, severity, 0, 255)
        assert found.dtype == np.uint8 and np.abs(found - 255 * expected).max() <= 0.5 + 1e-6
        found = corruptions.corrupted((4 * UNIT - 1).float().numpy(), kind, severity, -1, 3)
        assert found.dtype == np.float32 and np.abs(found - (4 * expected - 1)).max() < 1e-5


def test_each_noise_has_its_distribution_and_does_not_depend_on_the_chunks(monkeypatch):
    grey = np.full((100, 1, 30, 30), 0.5, np.float32)
    strengths = zip([0.04, 0.08, 0.12, 0.18, 0.26], [250, 100, 50, 20, 8], [0.01, 0.03, 0.06, 0.1, 0.17], strict=True)
    for severity, (deviation, photons, share) in enumerate(strengths, 1):
        noise, shot, impulse = (
            corruptions.corrupted(grey, kind, severity, 0, 1) for kind in ("noise", "shot_noise", "impulse_noise")
        )
        assert np.quantile(noise, [0.1587, 0.5, 0.8413]) == pytest.approx(0.5 + deviation * np.r_[-1:2], abs=0.005)
        mean = photons // 2
        assert (shot == 0.5).mean() == pytest.approx(math.exp(-mean) * (mean**mean / math.factorial(mean)), rel=0.05)
        assert [(impulse == v).mean() for v in (0, 0.5, 1)] == pytest.approx([share / 2, 1 - share, share / 2], rel=0.1)
    whole = [corruptions.corrupted(IMAGES, kind, 3, 0, 255) for kind in corruptions.BUILT_IN]
    monkeypatch.setattr(corruptions, "_VALUES_AT_ONCE", 1000)
    assert np.array_equal(whole, [corruptions.corrupted(IMAGES, kind, 3, 0, 255) for kind in corruptions.BUILT_IN])


def test_images_of_only_0_and_1_or_without_channels():
    found = corruptions.corrupted(IMAGES[:, 0] % 2, "brightness", 1, 0, 1)
    assert found.shape == (40, 9, 11) and np.unique(found) == pytest.approx([0.1, 1])


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CODE)

    def make(splits, x=IMAGES):
        np.savez("data.npz", x_train=x[:30], y_train=np.arange(30) % 2, x_test=x[30:], y_test=np.arange(10) % 2)
        fixed = {"name": "s", "model": {"hidden": 8}, "seeds": 1, "epochs": 2, "methods": {"mean": {}}}
        return fixed | {"dataset": {"path": "data.npz", "splits": splits}}

    return make


def test_one_training_is_measured_on_every_corruption_and_keeps_its_weights(file, tmp_path):
    splits = {
        "test_dull": {"corruption": "contrast", "severity": [1, 5]},
        "test_fog": {"corruption": "./mine.py:fog", "severity": 50},
        "test_mist": "./mine.py:fog",
    }
    train(file({}), "plain")
    train(file(splits), "out")
    [(history, tensors)], [(wider_history, wider_tensors)] = (results(each).values() for each in ("plain", "out"))
    assert tensors.items() < wider_tensors.items() and history.items() < wider_history.items()
    assert Store("out").plan().settings[0].specification.data.corruptions == {
        "test_dull_1": ("contrast", 1),
        "test_dull_5": ("contrast", 5),
        "test_fog": ("./mine.py:fog", 50),
        "test_mist": ("./mine.py:fog", None),
    }
    done = study.load("out")
    row = done.trials().iloc[0]
    inputs = {
        "test_dull_5": (255 * EXACT["contrast"][0](0.15)[30:]).round(),
        "test_fog": torch.tensor(IMAGES[30:] + 50 * np.random.RandomState(0).rand(10, 3, 9, 11)),
    }
    for name, x in inputs.items():
        loss = functional.cross_entropy(done.model(row.trial_id)(x.float()), torch.arange(10) % 2)
        assert row[f"{name}_loss"] == pytest.approx(loss.item(), rel=1e-3)
    (tmp_path / "mine.py").write_text(CODE.replace("+=", "-="))
    assert (study.plan(file(splits), "out").missing, study.plan(file(splits), "out").to_measure) == (0, 1)
    with pytest.raises(study.InputError, match="trust"):
        done.rerun(row.trial_id)
    assert done.rerun(row.trial_id, trust_code=True).identical  # from the stored source


@pytest.mark.parametrize(
    ("splits", "x", "message"),
    [
        ({"test_a": {"corruption": "nois", "severity": 1}}, IMAGES, "splits.test_a: .* did you mean 'noise'"),
        ({"test_a": {"corruption": "noise", "severity": 6}}, IMAGES, "a severity from 1 to 5"),
        ({"test_a": {"corruption": "noise"}}, IMAGES, "a severity from 1 to 5"),
        ({"val_a": {"corruption": "noise", "severity": 1}}, IMAGES, "this data has no fixed one"),
        ({"test_a": {"corruption": "blur", "severity": 1}}, IMAGES[:, 0, 0], "blur is for images"),
        ({"test_a": {"corruption": "blur", "severity": 1}}, IMAGES.transpose(0, 2, 3, 1), "add channels_last"),
        ({"test_a": "./mine.py:first"}, IMAGES, r"returned shape \(3, 9, 11\)"),
        ({"test_a": "./mine.py:faulty"}, IMAGES, "line 12: return 1 / 0"),
        ({"test_a": {"corruption": "./mine.py:fog", "severty": 1}}, IMAGES, "did you mean 'severity'"),
    ],
)
def test_bad_input_is_refused(file, splits, x, message):
    with pytest.raises(study.InputError, match=message):
        study.plan(file(splits, x))
