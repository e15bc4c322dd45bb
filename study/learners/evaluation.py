"""One pass of a model over a set of examples, in chunks, with nothing read back from the device."""

import math
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn

from study.data.batches import Inputs, each_tensor
from study.data.joining import joined

Forward = Callable[[Inputs], Tensor]

# Fixed, because the size of a matrix product affects its rounding. On a CPU this many rows fit in the cache.
_ROWS = {"cpu": 1000, "cuda": 5000}
_IMAGE_VALUES = {"cpu": 200 * 32 * 32, "cuda": 2000 * 32 * 32}


def chunk_rows(input_shape: tuple[int, ...], device: torch.device, convolutional: bool) -> int:
    """A convolutional network's maps grow with the image, so its chunks hold a fixed number of pixels."""
    if not convolutional:
        return _ROWS[device.type]
    return max(1, _IMAGE_VALUES[device.type] // max(32 * 32, math.prod(input_shape[1:])))


def outputs(model: Forward, chunks: Iterable[Inputs], keeps_types: bool = False) -> Tensor:
    """The model gets a copy of each chunk, in float32 unless it `keeps_types`. None may be larger than the first."""
    return joined(_of_each(model, chunks, keeps_types), torch.cat)


def _of_each(model: Forward, chunks: Iterable[Inputs], keeps_types: bool) -> Iterator[Tensor]:
    buffer = None
    for chunk in chunks:
        if keeps_types:
            inputs = each_tensor(Tensor.clone, chunk)
        else:
            # All chunks share one buffer, since the page faults of new ones cost a sixth of an MLP's pass.
            buffer = torch.empty_like(chunk, dtype=torch.float32) if buffer is None else buffer
            inputs = buffer[: len(chunk)].copy_(chunk)
        # Cloned, because the model's output may be a view of its inputs.
        yield model(inputs).clone(memory_format=torch.contiguous_format)


def norm(model: nn.Module) -> Tensor:
    """The L2 norm of all parameters, in float64: it is finite exactly when they all are."""
    return total_norm(model.parameters(), torch.float64)


def total_norm(tensors: Iterable[Tensor], dtype: torch.dtype = torch.float32) -> Tensor:
    parts = [torch.linalg.vector_norm(tensor, dtype=dtype) for tensor in tensors]
    return torch.as_tensor(torch.linalg.vector_norm(torch.stack(parts)))
