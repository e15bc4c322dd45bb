"""Makes the predictor of a trained model, with no more of its study than it needs."""

import io
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from study import plugins
from study.core.errors import InputError, StudyError
from study.core.plan import Trial
from study.core.specification import Component, Data, Options, Specification
from study.data import built_in
from study.data.tabular.encoding import Encoding
from study.export.inputs import KEEP_WORDS, Arrays, DatasetItems, FrameColumns, ImageFiles, Inputs, Prepared, TableRows
from study.export.predictor import Predictor, outputs_of
from study.learners import inference
from study.learners.losses import are_probabilities

log = logging.getLogger(__name__)


def inputs_of(specification: Specification, encoding: Mapping[str, Any] | None, is_typed: bool) -> Inputs:
    """`encoding` is what the plan keeps of a table's columns, of a data frame's, or of the pixels' scale."""
    data, kept = specification.data, encoding or {}
    if "features" in kept:
        return TableRows(encoding=kept, is_typed=is_typed, like_gaps=_like_gaps(Encoding.from_json(kept)))
    if "columns" in kept:
        return FrameColumns(names=kept["columns"], is_typed=is_typed)
    if is_typed:
        raise InputError("--typed is for the columns of a table, and this trial's data is not one: leave it out")
    shape, pad, size = data.input_shape, data.parameters.get("pad"), data.parameters.get("image_size")
    are_built_in_images = data.name in built_in.READERS and len(shape) == 3
    is_for_bytes = are_built_in_images or specification.options.normalize == "imagenet"
    pixels = kept.get("pixels", "bytes" if is_for_bytes else None)
    if data.inputs:
        is_own = specification.model.name in specification.plugins
        keeps_types = is_own and not specification.options.normalize
        return DatasetItems(tensors=data.inputs, keeps_types=keeps_types, pixels=pixels)
    if data.name != "images":
        dtype, channels_last = "uint8" if are_built_in_images else "float32", bool(data.parameters.get("channels_last"))
        return Arrays(shape=shape, dtype=dtype, channels_last=channels_last, pad=pad, pixels=pixels)
    if pad and not size:
        cure = "run its file again, which trains nothing and stores that size"
        raise InputError(f"the study does not say what size its images had before pad: {cure}")
    pixel_range = data.parameters.get("pixel_range")
    return ImageFiles(shape=[shape[0], *(size or shape[1:])], pad=pad, pixel_range=pixel_range)


def predictor(trial: Trial, network: nn.Module, inputs: Inputs, classes: list[str]) -> tuple[Predictor, pd.DataFrame]:
    """The predictor, and its answer to a made-up input, which gives the signature its columns.

    It is built again from its own parts, and must then give the same outputs as `network`.
    """
    specification = _for_prediction(trial.specification)
    state = inference.tensors(specification, network)
    example: Any = inputs.example()
    x = inputs.prepare(example)
    made = Predictor(specification=specification, seed=trial.seed, state=state, inputs=inputs, classes=classes)
    if (expected := _tried(network, x, specification)) is None:
        return made, made.answer(torch.zeros(1, specification.data.outputs), x.notes)
    if classes and expected.shape[1] > len(classes):
        log.warning(
            "The model has %d outputs for %d classes. The exported one chooses among the classes alone, so it may be "
            "more accurate than the study's tables say.",
            *(expected.shape[1], len(classes)),
        )
    # A user's own loss may take probabilities. The built-in one applies the softmax itself.
    gives_probabilities = trial.specification.loss.name in trial.specification.plugins and are_probabilities(expected)
    for candidate in (*_without_download(specification), specification):
        made = replace(made, specification=candidate, gives_probabilities=gives_probabilities)
        if _gives(made, x, expected):
            if candidate.model.parameters.get("pretrained") and not candidate.plugins:
                log.warning("Loading this model downloads the pretrained weights of %s.", candidate.model.name)
            return made, made.answer(expected, x.notes)
    raise StudyError(
        f"the model of {trial.id} gives other outputs when it is built again from its weights: make its forward "
        "deterministic in evaluation mode, and keep all that it needs in its state_dict"
    )


def _tried(network: nn.Module, x: Prepared, specification: Specification) -> Tensor | None:
    """The outputs, or nothing and a warning: a user's model may take only inputs like the real ones."""
    try:
        if (outputs := outputs_of(network, x)).isfinite().all():
            return outputs
        cause = "its outputs are not finite"
    except Exception as error:
        cause = f"it raises {plugins.explain(error, specification.plugins.values())}"
    log.warning("The exported model is not checked, so try it on real inputs. On a made-up one, %s", cause)
    return None


def _like_gaps(encoding: Encoding) -> dict[str, str]:
    found = {}
    for feature in (each for each in encoding.features if each.categories):
        words = pd.Series(feature.categories, name="word")
        read = pd.read_csv(io.StringIO(words.to_csv(index=False)), dtype=str, skip_blank_lines=False)
        if lost := list(words[read["word"].isna()]):
            found[feature.name] = lost[0]
    if found:
        named = ", ".join(f"{word!r} in {name}" for name, word in found.items())
        log.warning("pd.read_csv would turn categories into missing values (%s): %s.", named, KEEP_WORDS)
    return found


def _for_prediction(specification: Specification) -> Specification:
    """Without the data's paths, and without any code but that which predicts."""
    data, options = specification.data, specification.options
    return Specification(
        data=Data(name=data.name, fingerprint=data.fingerprint, input_shape=data.input_shape, outputs=data.outputs),
        model=specification.model,
        optimizer=Component(""),
        criterion=Component(""),
        algorithm=specification.algorithm if options.predicts else None,
        estimator=specification.estimator,
        options=Options(
            normalize=options.normalize, normalize_labels=options.normalize_labels, predicts=options.predicts
        ),
        plugins=specification.predicting_plugins,
    )


def _without_download(specification: Specification) -> list[Specification]:
    """The trained weights replace the pretrained ones, but a few of torchvision's models are then built differently."""
    if specification.plugins or not specification.model.parameters.get("pretrained"):
        return []
    model = replace(specification.model, parameters=specification.model.parameters | {"pretrained": False})
    return [replace(specification, model=model)]


def _gives(made: Predictor, x: Prepared, expected: Tensor) -> bool:
    try:
        network = made.network
    except RuntimeError:  # the weights have other shapes
        return False
    return torch.allclose(outputs_of(network, x), expected)
