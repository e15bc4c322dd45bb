"""A trained model from its stored weights, without the study's data."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from study.core.errors import InputError
from study.core.specification import FIRST, Specification
from study.data.batches import Inputs
from study.learners import components
from study.learners.estimators import Estimator
from study.learners.freezing import CHECKSUMS, Frozen
from study.learners.normalization import LabelScale, Normalization
from study.plugins import resolve


def model(
    specification: Specification, input_shape: tuple[int, ...], outputs: int, seed: int, state: Mapping[str, Tensor]
) -> nn.Module:
    """On the CPU and in evaluation mode. It takes raw inputs.

    It is the trained module, or an `nn.Sequential` that has the inputs' normalisation before that module, the way back
    to the labels' units after it, or both.
    """
    built: nn.Module
    if specification.estimator is not None:
        built = Estimator.loaded(specification, components.under("model.", state), outputs)
    else:
        built = _network(specification, input_shape, outputs, seed, state, "model.")
        if specification.options.predicts:
            built = Predicting(specification, built, input_shape, outputs, seed, state)

    def moments(part: str) -> list[Tensor]:
        return [state[f"{part}.{name}"].to("cpu", copy=True) for name in ("mean", "std")]

    before = [Normalization(*moments(components.NORMALIZATION))] if specification.options.normalize else []
    after = [LabelScale(*moments(components.LABEL_SCALE))] if specification.options.normalize_labels else []
    return (nn.Sequential(*before, built, *after) if before or after else built).eval()


def tensors(specification: Specification, built: nn.Module) -> dict[str, Tensor]:
    """The state from which `model` builds this again, with even the tensors that a checkpoint leaves out."""
    before, after = bool(specification.options.normalize), specification.options.normalize_labels
    names = [*[components.NORMALIZATION] * before, "model", *[components.LABEL_SCALE] * after]
    found: dict[str, Tensor] = {}
    for name, part in zip(names, built.children() if before or after else [built], strict=True):
        found |= part.tensors() if isinstance(part, Predicting) else part.state_dict(prefix=f"{name}.")
    return {name: each.clone(memory_format=torch.contiguous_format) for name, each in found.items()}  # none is tied


class Predicting(nn.Module):
    """An `algorithm` that defines `predict`. This is also its host, which has no data to give."""

    def __init__(
        self,
        specification: Specification,
        network: nn.Module,
        input_shape: tuple[int, ...],
        outputs: int,
        seed: int,
        state: Mapping[str, Tensor],
    ) -> None:
        super().__init__()
        assert specification.algorithm is not None
        self._facts = {name: int(each) for name, each in components.under("facts.", state).items()}
        has_first = any(name.startswith(f"{FIRST}.") for name in state)
        self.first = _network(specification, input_shape, outputs, seed, state, f"{FIRST}.") if has_first else None
        kind, arguments = resolve(specification.algorithm, specification.plugins)
        given = {"optimizer": torch.optim.SGD(network.parameters()), "loss": None, "criterion": None}
        with components.own_random_numbers():
            self.algorithm, self._held = components.algorithm(
                kind, arguments, self, network, input_shape, outputs, seed, given
            )
        network.load_state_dict(components.under("model.", state), strict=False)  # `setup` may have changed them
        self._held.load({name: each for name, each in state.items() if not name.startswith("optimizer.")})
        self.algorithm.epoch = self._facts["epoch"]

    def forward(self, inputs: Inputs) -> Tensor:
        return self.algorithm.predict(inputs)

    def tensors(self) -> dict[str, Tensor]:
        found = self.algorithm.model.state_dict(prefix="model.") | self._held.tensors(with_optimizers=False)
        found |= {} if self.first is None else self.first.state_dict(prefix=f"{FIRST}.")
        return found | {f"facts.{name}": torch.tensor(each) for name, each in self._facts.items()}

    def fact(self, name: str) -> Any:
        return self.first if name == FIRST else self._facts[name]

    def batches(self, weights: Tensor | None) -> Iterator[Any]:
        return self.examples("train")

    def examples(self, split: str) -> Iterator[Any]:
        raise InputError("this algorithm reads the examples in setup(), and a loaded model has none: do that in fit()")


def _network(
    specification: Specification,
    input_shape: tuple[int, ...],
    outputs: int,
    seed: int,
    state: Mapping[str, Tensor],
    prefix: str,
) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # a model may draw tensors that its state_dict leaves out
        built = components.model(specification, input_shape, outputs)
    weights = components.under(prefix, state)
    if CHECKSUMS in state:
        frozen, whole = Frozen(built, specification.options.freeze), built.state_dict()
        frozen.require_same(state[CHECKSUMS])
        weights |= {name: whole[name] for name in whole.keys() - frozen.left_out_of(whole).keys()}
    built.load_state_dict(weights)
    return built.eval()
