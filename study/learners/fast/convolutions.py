"""Convolutions on maps of up to four pixels, as exact matrix products.

On so small a map most taps of a 3×3 kernel only ever meet padding. With 32×32 images that is true of half of
ResNet-34's weights, which a convolution nevertheless multiplies, differentiates and steps.
"""

import copy
import itertools
from collections import defaultdict
from collections.abc import Collection

import torch
from torch import Tensor, nn

from study.learners.fast import products, winograd
from study.learners.fast.paths import ONEDNN, SMALL_MAPS, WINOGRAD

_MOST_PIXELS = 4
_LEAST_CHANNELS = 64  # with fewer, the transforms of `winograd` cost what they save
Pair = tuple[int, int]


class SmallMap(nn.Module):
    """Shares its memory with `convolution`, which therefore stays up to date.

    The taps that meet a pixel are the parameters. The others are `idle`: their gradient is exactly zero.
    """

    def __init__(self, convolution: nn.Conv2d, size: Pair, by_onednn: bool) -> None:
        super().__init__()
        self._by_onednn = by_onednn
        weight = _by_tap(convolution)
        self._size, table = _tap_table(convolution, size)
        used = sorted({tap for row in table for tap in row if tap is not None})
        self._blocks = [[None if tap is None else used.index(tap) for tap in row] for row in table]
        self.taps = nn.ParameterList(nn.Parameter(weight[i, j]) for i, j in used)
        self.idle = [weight[i, j] for i, j in _grid(*weight.shape[:2]) if (i, j) not in used]
        self.bias = convolution.bias

    def forward(self, maps: Tensor) -> Tensor:
        taps = list(self.taps)
        matrix = _joined(
            [_joined([torch.zeros_like(taps[0]) if k is None else taps[k] for k in row], 1) for row in self._blocks], 0
        )
        pixels = products.linear(maps.permute(0, 2, 3, 1).flatten(1), matrix, self._by_onednn)
        pixels = pixels.view(len(maps), *self._size, -1)
        return (pixels if self.bias is None else pixels + self.bias).permute(0, 3, 1, 2)


class TwoByTwo(nn.Module):
    """A padded 3×3 convolution of a 2×2 map in 9 products of a tap's size, where `SmallMap` takes 16 and torch 36.

    Along each axis it is Karatsuba's identity: with m = w₁(x₀ + x₁), y₀ = m + (w₂ − w₁)x₁ and y₁ = m + (w₀ − w₁)x₀.
    """

    def __init__(self, convolution: nn.Conv2d, by_onednn: bool) -> None:
        super().__init__()
        self._by_onednn = by_onednn
        self.taps, self.bias = nn.Parameter(_by_tap(convolution).flatten(0, 1)), convolution.bias
        along_one_axis = ([[1, 0], [1, 1], [0, 1]], [[1, -1, 0], [0, 1, 0], [0, -1, 1]], [[0, 1, 1], [1, 1, 0]])
        factors = [self.taps.new_tensor(rows) for rows in along_one_axis]
        self._of_pixels, self._of_taps, self._of_products = (torch.kron(factor, factor) for factor in factors)

    def forward(self, maps: Tensor) -> Tensor:
        sums = torch.mm(self._of_pixels, maps.permute(2, 3, 0, 1).reshape(4, -1)).view(9, len(maps), -1)
        differences = torch.mm(self._of_taps, self.taps.flatten(1)).view_as(self.taps)
        values = products.linear(sums, differences, self._by_onednn)
        pixels = torch.mm(self._of_products, values.flatten(1)).view(2, 2, len(maps), -1)
        pixels = pixels if self.bias is None else pixels + self.bias
        return pixels.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


class Broadcast(nn.Module):
    """Replaces VGG's adaptive pooling where it only copies, because torch's is not deterministic on a GPU."""

    def __init__(self, size: Pair) -> None:
        super().__init__()
        self._size = size

    def forward(self, maps: Tensor) -> Tensor:
        return maps.expand(-1, -1, *self._size)


def rewritten(model: nn.Module, example: Tensor, paths: Collection[str]) -> nn.Module:
    """A second module over the model's own tensors, in which the layers that `paths` apply to are replaced."""
    network = copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})
    for name, sizes in _input_sizes(network, example).items():
        if len(sizes) == 1 and (replacement := _replacement(network.get_submodule(name), sizes.pop(), paths)):
            network.set_submodule(name, replacement)
    for name, layer in list(network.named_modules()):
        if ONEDNN in paths and type(layer) is nn.Linear and products.is_large(layer.weight):
            network.set_submodule(name, products.Linear(layer))
    return network


def idle_weights(network: nn.Module) -> list[Tensor]:
    return [tap for module in network.modules() if isinstance(module, SmallMap) for tap in module.idle]


def _replacement(layer: nn.Module, size: Pair, paths: Collection[str]) -> nn.Module | None:
    if isinstance(layer, nn.Conv2d) and _is_dense(layer):
        by_onednn = ONEDNN in paths
        is_3_by_3 = (layer.kernel_size, layer.padding, layer.stride, layer.dilation) == ((3, 3), *[(1, 1)] * 3)
        if SMALL_MAPS in paths and _is_small(layer, size):
            return TwoByTwo(layer, by_onednn) if is_3_by_3 and size == (2, 2) else SmallMap(layer, size, by_onednn)
        is_wide = min(layer.in_channels, layer.out_channels) >= _LEAST_CHANNELS
        if WINOGRAD in paths and is_3_by_3 and is_wide and size == winograd.SIZE:
            return winograd.FourByFour(layer)
    if SMALL_MAPS in paths and isinstance(layer, nn.AdaptiveAvgPool2d):
        match layer.output_size:
            case (int(height), int(width)) if height * width > 1 and size in ((1, 1), (height, width)):
                return Broadcast((height, width))
    return None


@torch.no_grad()
def _input_sizes(network: nn.Module, example: Tensor) -> dict[str, set[Pair]]:
    kinds = (nn.Conv2d, nn.AdaptiveAvgPool2d)
    names = {module: name for name, module in network.named_modules() if type(module) in kinds}
    sizes: dict[str, set[Pair]] = defaultdict(set)

    def note(module: nn.Module, inputs: tuple[Tensor]) -> None:
        sizes[names[module]].add((inputs[0].shape[-2], inputs[0].shape[-1]))

    hooks = [module.register_forward_pre_hook(note) for module in names]
    network.eval()(example)
    network.train()
    for hook in hooks:
        hook.remove()
    return sizes


def _by_tap(convolution: nn.Conv2d) -> Tensor:
    """Moves the kernel in memory so that each tap's matrix is contiguous, and returns it with the taps first."""
    taps = convolution.weight.data.permute(2, 3, 0, 1).contiguous()
    convolution.weight.data = taps.permute(2, 3, 0, 1)
    return taps


def _is_dense(convolution: nn.Conv2d) -> bool:
    return convolution.groups == 1 and convolution.padding_mode == "zeros" and not isinstance(convolution.padding, str)


def _is_small(convolution: nn.Conv2d, size: Pair) -> bool:
    return size[0] * size[1] <= _MOST_PIXELS and 0 < len(_tap_table(convolution, size)[1]) <= _MOST_PIXELS


def _tap_table(convolution: nn.Conv2d, size: Pair) -> tuple[Pair, list[list[Pair | None]]]:
    """The output's size, and for each output pixel and input pixel the tap that joins them, if any."""
    axes = []
    for axis, length in enumerate(size):
        taps, stride, dilation = convolution.kernel_size[axis], convolution.stride[axis], convolution.dilation[axis]
        padding = int(convolution.padding[axis])
        starts = range(-padding, length + padding - dilation * (taps - 1), stride)
        axes.append([{start + dilation * tap: tap for tap in range(taps)} for start in starts])
    table = [
        [(down[i], across[j]) if i in down and j in across else None for i, j in _grid(*size)]
        for down, across in itertools.product(*axes)
    ]
    return (len(axes[0]), len(axes[1])), table


def _grid(height: int, width: int) -> list[Pair]:
    return list(itertools.product(range(height), range(width)))


def _joined(blocks: list[Tensor], dimension: int) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, dimension)
