import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from scipy.special import log_softmax
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from criteria import classifier_losses, image_folder_losses

INPUTS = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(10) % 3
DATA = TensorDataset(INPUTS, LABELS)


def test_losses_come_from_evaluation_mode_which_is_then_undone():
    model = nn.Sequential(nn.Dropout(0.9), nn.Identity().eval())
    found = classifier_losses(model, DATA, batch_size=4)
    assert found.surrogate.tolist() == pytest.approx(-log_softmax(INPUTS.double().numpy(), 1)[range(10), LABELS])
    assert found.zero_one.tolist() == (INPUTS.numpy().argmax(1) != LABELS.numpy()).tolist()
    assert [layer.training for layer in model.modules()] == [True, True, False]


def test_a_users_loader_and_loss():
    found = classifier_losses(nn.Identity(), DataLoader(DATA, 3), loss=lambda logits, labels: logits[:, 0] * labels)
    assert found.surrogate.tolist() == pytest.approx((INPUTS[:, 0] * LABELS).tolist())


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA, {"loss": nn.CrossEntropyLoss()}, "reduction='none'"),
        (TensorDataset(INPUTS, LABELS + 1), {}, "label 3, but the model's classes are 0 to 2"),
        (TensorDataset(INPUTS[:, :1], LABELS), {}, "two or more classes"),
        (TensorDataset(INPUTS[:0], LABELS[:0]), {}, "no examples"),
    ],
)
def test_a_mismatch_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        classifier_losses(nn.Identity(), data, **options)


def save_image(folder):
    folder.mkdir(exist_ok=True)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8))
    image.save(folder / "image.png")
    return image


@pytest.fixture
def network(monkeypatch):
    """A small network stands in for the download; its transforms and categories are torchvision's own."""
    small = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 1000))
    monkeypatch.setattr(torchvision.models, "get_model", lambda name, weights: small)
    return small


@pytest.mark.parametrize(
    ("folders", "classes"),
    [(["10", "9", "tiger_cat"], [10, 9, 282]), ([f"n{number:08}" for number in range(1000)], [997, 998, 999])],
)
def test_subfolders_map_to_the_models_classes(tmp_path, network, folders, classes):
    for name in folders:
        (tmp_path / name).mkdir()
    image = [save_image(tmp_path / name) for name in folders[-3:]][-1]
    inputs = torchvision.models.Inception_V3_Weights.DEFAULT.transforms()(image)[None]
    expected = -network(inputs).log_softmax(1)[0, classes]
    assert image_folder_losses("inception_v3", tmp_path).surrogate.tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize("name", ["n02123045", "cats", "1000"])
def test_a_subfolder_of_unknown_class_is_refused(tmp_path, network, name):
    save_image(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name} does not name exactly one class"):
        image_folder_losses("resnet18", tmp_path)


def test_unknown_models_and_weights_offer_the_choices(tmp_path):
    with pytest.raises(ValueError, match="did you mean 'resnet18'"):
        image_folder_losses("resnet-18", tmp_path)
    with pytest.raises(ValueError, match="choose from IMAGENET1K_V1"):
        image_folder_losses("resnet18", tmp_path, weights="V9")
