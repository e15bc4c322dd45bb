"""Per-example losses. In regression, outputs and labels both have a column for each quantity."""

from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch.nn import functional

from study.core.specification import Specification
from study.plugins import resolve

Loss = Callable[[Tensor, Tensor], Tensor]  # from a batch's outputs and labels to one loss for each example
_ROUNDING = 1e-4


def _regression(elementwise: Callable[..., Tensor], outputs: Tensor, targets: Tensor, **arguments: float) -> Tensor:
    outputs = outputs.unsqueeze(-1) if outputs.ndim == 1 else outputs
    if outputs.shape != targets.shape:  # they would broadcast, and silently give wrong losses
        raise ValueError(f"the model's outputs have shape {tuple(outputs.shape)}, and must have {tuple(targets.shape)}")
    return elementwise(outputs.to(targets.dtype), targets, reduction="none", **arguments).mean(-1)


_LOSSES: dict[str, Callable[..., Tensor]] = {
    "cross_entropy": partial(functional.cross_entropy, reduction="none"),
    "squared_error": partial(_regression, functional.mse_loss),
    "half_squared_error": lambda outputs, targets: _regression(functional.mse_loss, outputs, targets) / 2,
    "absolute_error": partial(_regression, functional.l1_loss),
    "huber": partial(_regression, functional.huber_loss),
}


def build(specification: Specification) -> Loss:
    function, arguments = resolve(specification.loss, specification.plugins, _LOSSES.__getitem__)
    loss = partial(function, **arguments)
    return partial(_one_each, loss) if specification.loss.name in specification.plugins else loss


def is_cross_entropy(specification: Specification) -> bool:
    """Without options, so that its gradient can be written out."""
    return specification.loss.name == "cross_entropy" and not any(specification.loss.parameters.values())


def are_probabilities(outputs: Tensor) -> bool:
    """Whether every row is a distribution over the classes already, as after a softmax."""
    sums = outputs.float().sum(-1)
    return outputs.shape[-1] > 1 and bool((outputs >= 0).all() and ((sums - 1).abs() < _ROUNDING).all())


def _one_each(loss: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
    """Checks a user's loss, because a criterion would accept a batch's mean without an error."""
    losses = loss(outputs, labels)
    if not isinstance(losses, Tensor) or losses.shape not in ((len(labels),), (len(labels), 1)):
        given = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else type(losses).__name__
        raise ValueError(
            f"the loss must give one number for each of the {len(labels)} examples, but gave {given}: "
            "use reduction='none', and reduce only over an example's own values"
        )
    return losses.reshape(-1)
