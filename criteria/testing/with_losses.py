"""The checks of a criterion that is a function of the losses alone. Each yields the faults that it finds."""

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from criteria.base import Criterion


def _draw(bound: float, *shape: int) -> Tensor:
    return torch.rand(shape, dtype=torch.float64) * bound


def _samples(bound: float, n: int = 12) -> Tensor:
    """Rows of losses: uniform, skewed to either side, with ties, and with only the values 0 and `bound`."""
    uniform = _draw(1, 4, 24, n)
    ends = (uniform[3] < _draw(1, 24, 1)).double()
    return bound * torch.cat([uniform[0], uniform[1] ** 6, 1 - uniform[1] ** 6, (uniform[2] * 3).round() / 3, ends])


def _values(criterion: Criterion, rows: Tensor) -> Tensor:
    """The value of each row. Falls back to one row at a time, so that a wrong reduction is reported only once."""
    if (values := _try_rows(criterion, rows)) is not None:
        return values
    return torch.stack([criterion.value(row) for row in rows])


def _try_rows(criterion: Criterion, rows: Tensor) -> Tensor | None:
    try:
        values = criterion.value(rows)
    except (RuntimeError, ValueError, IndexError):
        return None
    return values if values.shape == rows.shape[:-1] and _close(values[0], criterion.value(rows[0])) else None


def _close(a: Tensor, b: Tensor, tolerance: float = 1e-8) -> bool:
    return a.shape == b.shape and torch.allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)


def _show(losses: Tensor) -> str:
    return "[" + ", ".join(f"{loss:.4g}" for loss in losses.tolist()) + "]"


def _methods(criterion: Criterion) -> dict[str, Callable[[Tensor], Tensor]]:
    return {"forward": criterion, "value": criterion.value}


def _one_batch(criterion: Criterion, bound: float) -> Iterator[str]:
    for method, call in _methods(criterion).items():
        result: object = call(_draw(bound, 7))
        if not isinstance(result, Tensor):
            yield f"{method} returned a {type(result).__name__}. Return a tensor, without .item() or float()"
        elif result.shape != ():
            yield f"{method} turned losses of shape (7,) into shape {tuple(result.shape)}. Reduce them to one number"


def _leading_dimensions(criterion: Criterion, bound: float) -> Iterator[str]:
    losses = _draw(bound, 2, 3, 7)
    for method, call in _methods(criterion).items():
        alone = torch.stack([call(row) for row in losses.flatten(0, 1)]).view(2, 3)
        if not _close(call(losses), alone):
            yield f"{method} on shape (2, 3, 7) differs from its result on each row. Reduce and sort over dim=-1 only"


def _dtype(criterion: Criterion, bound: float) -> Iterator[str]:
    for dtype in (torch.float64, torch.float32):
        for method, call in _methods(criterion.to(dtype)).items():
            if (found := call(_draw(bound, 7).to(dtype)).dtype) != dtype:
                yield f"{method} turned {dtype} into {found}. Return the dtype of the losses"


def _side_effects(criterion: Criterion, bound: float) -> Iterator[str]:
    losses = _draw(bound, 7)
    for method, call in _methods(criterion).items():
        given = losses.clone()
        call(given)
        if not given.equal(losses):
            yield f"{method} changed the losses in place. Use operations without a trailing underscore"
    if not criterion.value(losses.clone()).equal(criterion.value(losses.clone())):
        yield "two calls of value on the same losses differ. Keep randomness and running state out of value"
    if criterion.value(losses.requires_grad_()).requires_grad:
        yield "value tracks gradients. Compute it under torch.no_grad()"


def _order(criterion: Criterion, bound: float) -> Iterator[str]:
    losses = _draw(bound, 9)
    if not _close(criterion.value(losses), criterion.value(losses.roll(4).flip(-1))):
        yield "the value changes when the examples are shuffled. A criterion sees only the distribution of the losses"


def _finite_results(criterion: Criterion, bound: float) -> Iterator[str]:
    for row in ([0.5], [0.0] * 4, [0.5] * 4, [0.0, 0.0, 1.0, 1.0], [0.0, 0.1, 0.4, 1.0]):
        losses = (torch.tensor(row, dtype=torch.float64) * bound).requires_grad_()
        objective = criterion(losses)
        if not (objective.isfinite() and criterion.value(losses).isfinite()):
            yield f"the result on {_show(losses)} is not finite. Guard divisions and logarithms"
        elif objective.requires_grad:
            inputs = [losses, *(p for p in criterion.parameters() if p.requires_grad)]
            gradients = torch.autograd.grad(objective, inputs, materialize_grads=True)
            if not all(gradient.isfinite().all() for gradient in gradients):
                yield f"the gradient on {_show(losses)} is not finite. Look for a root or a fractional power of 0"


def _nan(criterion: Criterion, bound: float) -> Iterator[str]:
    for position, (method, call) in itertools.product((0, 4, 8), _methods(criterion).items()):
        losses = _draw(bound, 9)
        losses[position] = math.nan
        if not call(losses).isnan():
            yield f"{method} ignores a NaN loss, which hides divergence. Use masked_fill(losses.isnan().any(-1), nan)"


def _gradient(criterion: Criterion, bound: float) -> Iterator[str]:
    losses = _draw(bound, 7).requires_grad_()
    objective = criterion(losses)
    gradient = torch.autograd.grad(objective, losses, allow_unused=True)[0] if objective.requires_grad else None
    if gradient is None:
        yield "the objective has no gradient in the losses. Avoid .detach(), .item(), NumPy and torch.tensor(...)"
        return
    step, point = 1e-6 * bound, losses.detach()
    shifts = step * torch.eye(7, dtype=torch.float64)
    numerical = torch.stack([criterion(point + shift) - criterion(point - shift) for shift in shifts]) / (2 * step)
    if (gradient - numerical).abs().max() > 1e-5 * (1 + gradient.abs().max()):
        yield (
            f"on {_show(point)} autograd gives {_show(gradient)}, and finite differences {_show(numerical)}. "
            "Is something detached that depends on the losses?"
        )


def _parameters(criterion: Criterion, bound: float) -> Iterator[str]:
    learned = {name: parameter for name, parameter in criterion.named_parameters() if parameter.requires_grad}
    if learned and (objective := criterion(_draw(bound, 7).requires_grad_())).requires_grad:
        gradients = torch.autograd.grad(objective, list(learned.values()), allow_unused=True)
        for name, gradient in zip(learned, gradients, strict=True):
            if gradient is None:
                yield f"{name} gets no gradient. Use it in forward, without .detach() or .data"


def _device(criterion: Criterion, bound: float) -> Iterator[str]:
    losses = torch.empty(7, dtype=torch.float64, device="meta", requires_grad=True)
    try:
        objective = criterion.to("meta")(losses)
        if objective.requires_grad:
            objective.backward()
    except (RuntimeError, TypeError) as error:
        yield (
            f"forward fails on tensors without data ({str(error).splitlines()[0]}), so it would stall a GPU or fail on "
            "one. Replace .item(), `if tensor` and boolean indexing by torch.where, and keep tensors in buffers"
        )


def _weights(criterion: Criterion, bound: float) -> Iterator[str]:
    if type(criterion).value is Criterion.value:
        return
    losses, counts = _draw(bound, 6), torch.tensor([3, 0, 1, 2, 1, 5])
    try:
        weighted = criterion.value(losses, counts.double())
    except NotImplementedError:
        return
    if not _close(weighted, criterion.value(losses.repeat_interleave(counts))):
        yield f"weights {counts.tolist()} do not give the same value as repeating each loss that many times"


def _is_mean(criterion: Criterion, bound: float) -> Iterator[str]:
    if not criterion.is_mean:
        return
    losses = _draw(bound, 7)
    if not criterion(losses).equal(losses.mean(-1)) or list(criterion.parameters()):
        yield "is_mean is True, so forward must return exactly losses.mean(-1), and there must be no nn.Parameter"


def _monotone(criterion: Criterion, bound: float) -> Iterator[str]:
    if not criterion.monotone:
        return
    low = _samples(bound)
    high = torch.lerp(low, torch.full_like(low, bound), _draw(1, *low.shape) * (_draw(1, *low.shape) < 0.25))
    if (row := _violation(_values(criterion, low), _values(criterion, high))) is not None:
        yield f"monotone is True, but the value falls from {_show(low[row])} to the larger losses {_show(high[row])}"


def _convex(criterion: Criterion, bound: float) -> Iterator[str]:
    if not criterion.convex:
        return
    a, b = _samples(bound), _samples(bound)
    chord = (_values(criterion, a) + _values(criterion, b)) / 2
    if (row := _violation(_values(criterion, (a + b) / 2), chord)) is not None:
        yield (
            f"convex is True, but the value midway between {_show(a[row])} and {_show(b[row])} is above the mean of "
            "their two values"
        )


def _holder(criterion: Criterion, bound: float) -> Iterator[str]:
    if (declared := criterion.holder(bound)) is None:
        return
    constant, exponent = declared
    # Changing one of n losses moves the CDF by at most 1/n. A change between 0 and the bound is the hardest case.
    n = 60
    ladder = torch.ones(n + 1, n, dtype=torch.float64).tril(-1) * bound
    before = torch.cat([ladder[:-1], _samples(bound, n)])
    after = torch.cat([ladder[1:], before[n:]])
    after[n:, 0] = bound * (after[n:, 0] < bound / 2).double()
    change = (_values(criterion, after) - _values(criterion, before)).abs()
    allowed = torch.full_like(change, constant / n**exponent)
    if (row := _violation(change, allowed)) is not None:
        yield (
            f"holder({bound:g}) = ({constant:g}, {exponent:g}) lets one example of {n} move the value by "
            f"{allowed[row]:.4g}, but one moved it by {change[row]:.4g}. Raise the constant, or return None"
        )


def _violation(smaller: Tensor, larger: Tensor) -> int | None:
    """The row in which `smaller` exceeds `larger` the most, if any does by more than rounding."""
    excess = (smaller - larger - 1e-8 * larger.abs().clamp(min=1)).nan_to_num(0)
    return int(excess.argmax()) if excess.max() > 0 else None


CHECKS = (
    _one_batch,
    _leading_dimensions,
    _dtype,
    _side_effects,
    _order,
    _finite_results,
    _nan,
    _gradient,
    _parameters,
    _device,
    _weights,
    _is_mean,
    _monotone,
    _convex,
    _holder,
)
