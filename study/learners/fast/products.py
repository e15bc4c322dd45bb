"""Matrix products on a CPU through oneDNN, or in bfloat16.

torch's default float32 product is MKL's, which uses no AVX-512 on AMD's processors. oneDNN uses it wherever it is.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Forward = Callable[[Tensor], Tensor]

# A call to oneDNN costs about 15 µs more than one to MKL, which a product with fewer weights does not win back.
_LEAST_WEIGHTS = 128 * 128


def is_large(weight: Tensor) -> bool:
    """For a matrix, or for each matrix of a batch."""
    return weight.shape[-1] * weight.shape[-2] >= _LEAST_WEIGHTS


@functools.cache
def has_onednn() -> bool:
    """Whether this torch has the two private operators that are used here, and whether they still multiply."""
    x, weight = torch.arange(6.0).view(2, 3).float().cpu(), torch.arange(-6.0, 6.0).view(4, 3).float().cpu()
    try:
        found = relu_layer(weight, weight[:, 0].clone(), len(x))(x)
    except (AttributeError, RuntimeError):
        return False
    return torch.equal(found, ((x.unsqueeze(1) * weight).sum(2) + weight[:, 0]).relu())


def onednn(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, without autograd. Either may be a transposed view."""
    return _linear(left, right.T, None, "none")


def bfloat16(left: Tensor, right: Tensor) -> Tensor:
    return torch.mm(left.bfloat16(), right.bfloat16()).float()


def relu_layer(weight: Tensor, bias: Tensor, rows: int) -> Forward:
    """A linear map and ReLU as one kernel, with the weights packed once for chunks of about `rows` rows."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return lambda x: _linear(x, packed, bias, "relu")


def linear(x: Tensor, weight: Tensor, by_onednn: bool) -> Tensor:
    """`x @ weight.mT` with autograd, for two matrices or two batches of them."""
    # Under autocast the product is in bfloat16, which torch gives to oneDNN by itself.
    if by_onednn and is_large(weight) and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        product: Tensor = _Product.apply(x, weight)
        return product
    return torch.bmm(x, weight.mT) if weight.ndim == 3 else nn.functional.linear(x, weight)


class Linear(nn.Module):
    """Shares its tensors with `layer`."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x: Tensor) -> Tensor:
        y = linear(x.reshape(-1, x.shape[-1]), self.weight, by_onednn=True).view(*x.shape[:-1], -1)
        return y if self.bias is None else y + self.bias


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _each(x, weight.mT)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, weight), (to_x, to_weight) = context.saved_tensors, context.needs_input_grad
        if torch.is_grad_enabled():  # a criterion that differentiates a gradient needs products with autograd
            return upstream @ weight, upstream.mT @ x
        return _each(upstream, weight) if to_x else None, _each(upstream.mT, x) if to_weight else None


def _each(left: Tensor, right: Tensor) -> Tensor:
    return onednn(left, right) if left.ndim == 2 else torch.stack(list(map(onednn, left, right)))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    # With gaps between the rows of the weights, oneDNN falls back to a loop that is a hundred times slower.
    if not (weight.is_mkldnn or weight.is_contiguous() or weight.T.is_contiguous()):
        weight = weight.contiguous()
    y: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, activation, [], "")
    return y
