"""Normalisation, crop and flip, and the model that is handed out afterwards."""

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.transforms.v2 import functional as transforms

from study.core.errors import InputError
from study.core.plan import Goal
from study.core.specification import Options
from study.data.examples import Split
from study.data.resident import Resident
from study.data.sampling import Augmentation
from study.learners import inference, normalization
from study.learners.gradient import GradientLearner
from tests.learners.reference import SEED, Plain, specify, trained


def test_crop_and_flip_are_torchvisions(images):
    augmentation = Augmentation(crop=4, flip=True)
    x = images.splits["train"].x[:, :, :, :20]
    draws = augmentation.draw(np.random.default_rng(0), len(x))
    for image, found, (top, left, flip) in zip(x, augmentation.apply(x, torch.from_numpy(draws)), draws, strict=True):
        cropped = transforms.crop(transforms.pad(image, [4]), int(top), int(left), 32, 20)
        assert torch.equal(found, transforms.horizontal_flip(cropped) if flip else cropped)


@pytest.mark.parametrize(("crop", "flip", "kinds"), [(2, True, 50), (2, False, 25), (0, True, 2)])
def test_every_crop_and_flip_is_drawn(crop, flip, kinds):
    assert len(np.unique(Augmentation(crop, flip).draw(np.random.default_rng(0), 2000), axis=0)) == kinds


def test_augmentation_changes_neither_the_batch_order_nor_evaluation(digits):
    plain, augmented = (GradientLearner(specify(options=o), SEED, digits, Goal(epochs=1)) for o in ({}, {"crop": 1}))
    first, second = augmented.source.samples(1)[0], augmented.source.samples(2)[0]
    assert torch.equal(first[:, 0], plain.source.samples(1)[0])
    assert not torch.equal(first[:, 1:], second[:, 1:])
    assert not torch.equal(augmented.batch(first).inputs, plain.batch(first[:, 0]).inputs)
    assert augmented.evaluate() == plain.evaluate()


def test_images_are_normalised_by_channel_from_the_training_rows_alone(images):
    state = GradientLearner(specify(options={"normalize": True}), SEED, images, Goal(epochs=1)).state()
    seen = images.splits["train"].x.numpy()[Plain(specify(), images).train]
    np.testing.assert_allclose(state["normalization.mean"].flatten(), seen.mean((0, 2, 3)), rtol=1e-6)
    np.testing.assert_allclose(state["normalization.std"].flatten(), seen.std((0, 2, 3)), rtol=1e-6)


def test_a_table_is_normalised_by_feature_and_a_constant_one_only_centred():
    x = torch.stack([torch.linspace(0, 1e-6, 2500), torch.full((2500,), 0.1), torch.zeros(2500)], 1)
    source = Resident(splits={"train": Split(x, torch.zeros(2500))}, outputs=1).source(specify(), SEED)
    found = normalization.fitted(True, source)(torch.cat(list(source.training_inputs(2500))))
    torch.testing.assert_close(found.mean(0), torch.zeros(3))
    torch.testing.assert_close(found.std(0, correction=0), torch.tensor([1.0, 0, 0]))


def test_imagenets_normalisation_is_that_of_the_pretrained_weights(images):
    from torchvision.models import ResNet18_Weights

    theirs, x = ResNet18_Weights.IMAGENET1K_V1.transforms(), images.splits["train"].x
    expected = transforms.normalize(x / 255, theirs.mean, theirs.std)
    torch.testing.assert_close(normalization.fitted("imagenet", images.source(specify(), SEED))(x.float()), expected)


@pytest.mark.parametrize("normalize", [False, True])
def test_the_model_for_inference_gives_the_stored_loss_on_raw_inputs(digits, normalize):
    specification = specify(options={"normalize": normalize})
    training = trained(specification, digits)
    generator = torch.get_rng_state()
    model = inference.model(specification, digits.input_shape, digits.outputs, SEED, training.state())
    assert torch.equal(generator, torch.get_rng_state())
    assert isinstance(model[0], normalization.Normalization if normalize else nn.Flatten)
    loss = nn.functional.cross_entropy(model(digits.splits["test"].x.float()), digits.splits["test"].y)
    assert loss.item() == pytest.approx(training.evaluate()["test_loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [({"flip": True}, (64,), r"shape \(64,\): remove them"), ({"crop": 32}, (3, 32, 32), "it is the padding")],
)
def test_augmentation_that_makes_no_sense_is_refused(options, shape, message):
    with pytest.raises(InputError, match=message):
        Augmentation.of(Options(**options), shape)
