"""`study.Algorithm`: a training step of one's own. The built-in algorithms use nothing but this."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor, nn

from study.data.batches import Inputs
from study.learners.losses import Loss

if TYPE_CHECKING:
    from criteria import Criterion


class Batch(Protocol):
    """Some examples, on the device. `indices` number the training examples from 0, alike in every epoch."""

    inputs: Inputs

    @property
    def labels(self) -> Tensor: ...

    @property
    def groups(self) -> Tensor: ...

    @property
    def indices(self) -> Tensor: ...


class BatchCriterion(Protocol):
    """The method's criterion, which is `module`. It gets whatever else it needs from the current batch."""

    module: "Criterion"

    def __call__(self, losses: Tensor, rows: Tensor | None = None) -> Tensor:
        """If the losses are those of only some of the batch, `rows` says which."""


class Host(Protocol):
    """What an algorithm gets from its study."""

    def batches(self, weights: Tensor | None) -> Iterator[Batch]: ...

    def examples(self, split: str) -> Iterator[Batch]: ...

    def fact(self, name: str) -> Any: ...


class Algorithm(nn.Module):
    """A way to train. Define `update`, and give the constructor an argument for each key of the method.

    The attributes below are set before `setup` is called. Whatever the algorithm holds is saved with it: modules,
    optimizers, schedulers, tensors, arrays, numbers, and lists and dicts of those.

    Attributes:
        model: The study's model. It is what is measured, unless you define `predict`.
        optimizer: A torch optimizer of the model, as the study file describes it.
        loss: From outputs and labels to one loss for each example.
        criterion: From a batch's losses to one number. It is the mean, unless the method names another.
        epoch: The epoch that is being trained, from 1.
        input_shape: Of one example.
        num_outputs: The number of classes, or in regression that of the quantities.
        device: Where the model and the batches are.
        uses: Which of "groups", "validation", "first" and "epochs" it reads. By default its code shows that.

    Example:
        >>> class Flooded(Algorithm):
        ...     def __init__(self, level: float = 0.1):
        ...         super().__init__()
        ...         self.level = level
        ...
        ...     def update(self, batch):
        ...         self.optimizer.zero_grad()
        ...         risk = self.criterion(self.loss(self.model(batch.inputs), batch.labels))
        ...         (risk - self.level).abs().backward()
        ...         self.optimizer.step()
    """

    model: nn.Module
    optimizer: torch.optim.Optimizer
    loss: Loss
    criterion: BatchCriterion
    epoch: int
    input_shape: tuple[int, ...]
    num_outputs: int
    device: torch.device
    uses: Collection[str] | None = None
    _host: Host
    _last: Sequence[nn.Module] = ()

    def __init__(self) -> None:
        # Without this, a subclass with no constructor would show nn.Module's (*args, **kwargs) as its parameters.
        super().__init__()

    def setup(self) -> None:
        """Builds any further networks and optimizers. It is called again when a training is resumed."""

    def update(self, batch: Batch) -> None:
        """One step. The batch has `inputs`, `labels`, `groups` and `indices`."""
        raise NotImplementedError(f"{type(self).__name__} must define update(self, batch)")

    def train_epoch(self) -> None:
        """Override it to do something once in each epoch, or to draw the batches differently."""
        for batch in self.batches():
            self.update(batch)

    def fit(self) -> None:
        """Learns in one go, before the first epoch. An algorithm that has no steps needs nothing else."""

    def predict(self, inputs: Inputs) -> Tensor:
        """A row of `num_outputs` scores for each example. It is called in evaluation mode, without gradients."""
        outputs: Tensor = self.model(inputs)
        return outputs

    def minimize(self, objective: Callable[[], Tensor]) -> None:
        """A step of `optimizer` on what `objective` returns. L-BFGS and SAM need this, as they call it again."""

        def closure() -> Any:
            self.optimizer.zero_grad()
            (value := objective()).backward()
            return value

        self.optimizer.step(closure)

    def batches(self, weights: Tensor | None = None) -> Iterator[Batch]:
        """This epoch's batches. With a weight for each training example, they are drawn in proportion to those."""
        return self._host.batches(weights)

    def examples(self) -> Iterator[Batch]:
        """Every training example once, in the order of `indices`, without `crop` or `flip`."""
        return self._host.examples("train")

    def validation(self) -> Iterator[Batch]:
        """Half of the validation examples, to learn from. The method is then selected on the other half alone."""
        return self._host.examples("validation")

    def features(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """What the model's last layer is given, and the model's outputs."""
        calls: list[tuple[nn.Module, Tensor]] = []
        layers = self._last or [each for each in self.model.modules() if isinstance(each, nn.Linear | nn.Conv2d)]
        with contextlib.ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(lambda own, given: calls.append((own, given[0]))))
            outputs = self.model(inputs)
        if not calls:
            raise ValueError("the model calls no nn.Linear or nn.Conv2d that could be its last layer")
        self._last = [calls[-1][0]]
        return calls[-1][1].flatten(1), outputs

    @property
    def last_layer(self) -> Any:
        """The linear or convolutional layer that the model calls last."""
        if not self._last:
            modes = {module: module.training for module in self.model.modules()}
            with torch.no_grad():
                self.model.eval()
                self.features(next(self.examples()).inputs)
            for module, mode in modes.items():
                module.training = mode
        return self._last[0]

    @property
    def first(self) -> Any:
        """Under `after`, the model of the earlier training, frozen and in evaluation mode. Otherwise None."""
        return self._host.fact("first")

    @property
    def epochs(self) -> int:
        """How many the study trains. An algorithm that reads this is trained anew when that changes."""
        return int(self._host.fact("epochs"))

    @property
    def num_examples(self) -> int:
        """The size of this seed's training split."""
        return int(self._host.fact("num_examples"))

    @property
    def num_groups(self) -> int:
        """0 if the training data has no groups."""
        return int(self._host.fact("num_groups"))


def defines(kind: type, method: str) -> bool:
    """Whether a subclass overrides it. It goes by name, as an exported model has its own copy of `Algorithm`."""
    return str(getattr(kind, method).__qualname__) != f"Algorithm.{method}"
