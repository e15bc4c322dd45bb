"""A trial's trained model, as a torch module."""

from typing import TYPE_CHECKING

from study.api.lookup import Lookup
from study.core.errors import InputError
from study.core.plan import Trial
from study.measuring.kept import Kept

if TYPE_CHECKING:
    from torch import nn


def model(lookup: Lookup, trial: Trial, kept: Kept, epoch: int) -> "nn.Module":
    import safetensors.torch

    from study.learners import components

    specification, data = trial.specification, trial.specification.data
    if specification.learner is not None:
        raise InputError(
            f"{trial.id} was trained by {specification.learner.name}, so it has no torch model: see 'study predictions'"
        )
    used = [specification.model.name, *specification.model.parameters.values()]
    if any(isinstance(each, str) and each in specification.plugins for each in used):
        lookup.require_trust(trial)
    state = safetensors.torch.load(kept.weights(epoch))
    if data.outputs:  # the shapes are all that a model needs, so the data may be long gone
        input_shape, outputs = tuple(data.input_shape), data.outputs
    else:
        examples = lookup.examples(trial)
        input_shape, outputs = examples.input_shape, examples.outputs
    return components.for_inference(specification, input_shape, outputs, trial.seed, state)
