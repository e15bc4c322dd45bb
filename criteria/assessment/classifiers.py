"""Per-example losses of a classifier on a data set."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierLosses:
    """A classifier's losses: two float64 vectors on the CPU, in the order of the data set.

    Attributes:
        surrogate: Each example's cross-entropy, or the loss that was asked for.
        zero_one: 1 for each example that is classified wrongly, and 0 for the others.
    """

    surrogate: Tensor
    zero_one: Tensor


@torch.no_grad()
def classifier_losses(
    model: nn.Module,
    data: Dataset[Any] | DataLoader[Any],
    *,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    batch_size: int = 64,
    workers: int = 0,
) -> ClassifierLosses:
    """Run a classifier over (input, class index) pairs, in evaluation mode and on its own device.

    Args:
        model: Gives a row of logits for each input, as a tensor or as the ``logits`` of its output.
        data: A data set, or a loader of your own, which then decides the batches.
        loss: Maps logits and labels to a loss for each example. Cross-entropy by default.
        batch_size: The number of examples in a batch. Not used if `data` is a loader.
        workers: The number of processes that load data. Not used if `data` is a loader.
    """
    loader = data if isinstance(data, DataLoader) else DataLoader(data, batch_size=batch_size, num_workers=workers)
    device = next(chain(model.parameters(), model.buffers()), torch.empty(0)).device
    surrogate, zero_one = [], []
    with _evaluation_mode(model):
        for inputs, labels in loader:
            output = model(inputs.to(device))
            # In float32 the loss of a confident answer rounds to 0, and not every accelerator has float64.
            logits, labels = getattr(output, "logits", output).cpu().double(), labels.cpu()
            _check_batch(logits, labels)
            losses = (
                loss(logits, labels) if loss else nn.functional.cross_entropy(logits, labels.long(), reduction="none")
            )
            if losses.shape != labels.shape:
                raise ValueError(
                    f"the loss has shape {tuple(losses.shape)} for {len(labels)} examples: use reduction='none'"
                )
            surrogate.append(losses.double())
            zero_one.append((logits.argmax(1) != labels).double())
    if not surrogate:
        raise ValueError("the data set has no examples")
    return ClassifierLosses(surrogate=torch.cat(surrogate), zero_one=torch.cat(zero_one))


def image_folder_losses(
    model: str,
    folder: str | PathLike[str],
    *,
    weights: str = "DEFAULT",
    device: str | torch.device = "cpu",
    batch_size: int = 64,
    workers: int = 0,
) -> ClassifierLosses:
    """Run a pretrained torchvision classifier, with its weights' own transforms, over a folder of images.

    Args:
        model: Its name in torchvision, such as ``resnet18``. torchvision downloads the weights once.
        folder: Has a subfolder for each class, named by the class's index (``281``) or category (``tabby``), or by
            WordNet id (``n02123045``) if all the classes are there.
        weights: Their name in torchvision, such as ``IMAGENET1K_V1``.
        device: Where the model runs, such as ``cuda``.
        batch_size: The number of images in a batch.
        workers: The number of processes that load images.
    """
    import torchvision

    available = torchvision.models.list_models(torchvision.models)
    if model not in available:
        nearest = get_close_matches(model, available, n=1, cutoff=0)[0]
        raise ValueError(f"torchvision has no image classifier called {model!r}: did you mean {nearest!r}?")
    choices = torchvision.models.get_model_weights(model).__members__
    if weights not in choices:
        raise ValueError(f"{model} has no weights called {weights!r}: choose from {', '.join(choices)}")
    chosen = choices[weights]
    # The folder is checked first, so that a mistake in it is reported before the weights are downloaded.
    images = torchvision.datasets.ImageFolder(Path(folder), transform=chosen.transforms(), allow_empty=True)
    images.target_transform = _class_indices(images.classes, chosen.meta["categories"], Path(folder)).__getitem__
    network = torchvision.models.get_model(model, weights=chosen).to(device)
    return classifier_losses(network, images, batch_size=batch_size, workers=workers)


def _class_indices(folders: Sequence[str], categories: Sequence[str], root: Path) -> list[int]:
    """The model's class for each subfolder. ImageFolder's numbering is right only if every WordNet id is there."""
    if len(folders) == len(categories) and all(name[0] == "n" and name[1:].isdecimal() for name in folders):
        return list(range(len(folders)))
    uses = Counter(categories)
    indices = {category: index for index, category in enumerate(categories) if uses[category] == 1}
    found = []
    for name in folders:
        index = int(name) if name.isdecimal() else indices.get(name.replace("_", " "), len(categories))
        if index >= len(categories):
            raise ValueError(
                f"{root / name} does not name exactly one class of the model. Name each subfolder by its class index "
                f"(0 to {len(categories) - 1}) or its category (such as {categories[0]!r}). WordNet ids work only "
                f"when all {len(categories)} subfolders are there, empty or not."
            )
        found.append(index)
    return found


def _check_batch(logits: Tensor, labels: Tensor) -> None:
    if logits.ndim != 2 or logits.shape[1] < 2 or labels.shape != logits.shape[:1] or labels.is_floating_point():
        raise ValueError(
            "a classifier needs a logit for each of two or more classes and an integer label for each example, but a "
            f"batch has logits of shape {tuple(logits.shape)} and {labels.dtype} labels of shape {tuple(labels.shape)}"
        )
    unknown = labels[(labels < 0) | (labels >= logits.shape[1])]
    if len(unknown):
        raise ValueError(
            f"an example has the label {unknown[0]}, but the model's classes are 0 to {logits.shape[1] - 1}"
        )


@contextmanager
def _evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Sets evaluation mode, then restores each layer's own mode: a model in training may have frozen layers."""
    modes = [(layer, layer.training) for layer in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training
