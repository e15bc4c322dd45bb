"""Refuses a user's classifier whose outputs would train, and give wrong numbers."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from study.core.errors import InputError
from study.learners.gradient import GradientLearner
from study.learners.losses import Loss, are_probabilities

_SQUASHING = {"SoftmaxBackward0": "softmax", "SigmoidBackward0": "sigmoid"}  # by their names in autograd
_RESHAPING = ("View", "UnsafeView", "Reshape", "Squeeze", "ToCopy", "Clone", "Slice", "Select", "Alias")


@contextlib.contextmanager
def checked(training: GradientLearner) -> Iterator[None]:
    """Checks what the model gives meanwhile, before the loss gets it."""
    if (
        training.specification.model.name not in training.specification.plugins
        or training.specification.data.regression
    ):
        yield
        return

    def check(_: nn.Module, __: object, outputs: object) -> None:
        if isinstance(outputs, Tensor) and outputs.ndim == 2:
            _check(outputs, training)

    with training.model.register_forward_hook(check):
        yield


def check_in_evaluation(training: GradientLearner, rows: Tensor) -> None:
    """Some models add the softmax only outside training, which is where they are measured."""
    if training.specification.model.name in training.specification.plugins:
        inputs = training.batch(rows).inputs
        with checked(training), torch.no_grad():
            training.model.eval()(inputs)


def _check(outputs: Tensor, training: GradientLearner) -> None:
    classes, width = training.specification.data.outputs, outputs.shape[1]
    if width != classes:
        raise InputError(
            f"the model has {width:,} outputs, and the data has {classes:,} classes: give its last layer num_classes "
            "outputs. The model's function gets num_classes if it has an argument of that name"
        )
    last = _last_step(outputs) or (len(outputs) > 1 and are_probabilities(outputs) and "softmax")
    if last and _applies_softmax(training.loss, classes):
        when = "" if training.model.training else " in evaluation mode"
        raise InputError(
            f"the model ends in a {last}{when}, and the loss applies a softmax to that, so it could never get near "
            f"0: remove the {last}, and return the scores before it"
        )


def _last_step(outputs: Tensor) -> str | None:
    step = outputs.grad_fn
    while step is not None and step.name().startswith(_RESHAPING):
        step = step.next_functions[0][0]
    return None if step is None else _SQUASHING.get(step.name())


def _applies_softmax(loss: Loss, classes: int) -> bool:
    """A softmax ignores a constant that is added to every score. A loss that takes probabilities does not."""
    scores, labels = torch.linspace(0.1, 0.4, 2 * classes).view(2, classes), torch.tensor([0, 1])
    return torch.allclose(loss(scores, labels), loss(scores + 0.5, labels), atol=1e-5)
