"""A stand-in for CUDA's capture, on a CPU.

As in a CUDA graph, a replay repeats the recorded operations on the recorded memory, and runs none of the step's Python.
So a number from the host stays what it was at the capture, and so does the choice of a branch or of a tensor.
"""

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.engine.operations import READS


class WithoutWaiting(TorchDispatchMode):
    """Refuses the operations whose result the host would have to wait for."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        by_mask = name == "index" and any(each is not None and each.dtype == torch.bool for each in args[1])
        if name in READS or by_mask:
            raise RuntimeError(f"called a synchronizing CUDA operation: {name}")
        return func(*args, **kwargs or {})


class _Recorder(WithoutWaiting):
    def __init__(self):
        super().__init__()
        self.operations = []
        self.before = {}  # by address: each storage that is used, and its content when it was first seen

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.is_view or torch.Tag.inplace_view in func.tags:  # these launch no kernel
            return func(*args, **kwargs or {})
        # Aliases keep the memory and the shape of this moment, whatever is assigned to a tensor's `data` later.
        given = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        storages = {each.data_ptr(): each for each in map(Tensor.untyped_storage, _tensors(given))}
        self.before |= {at: (each, each.clone()) for at, each in storages.items() if at not in self.before}
        result = super().__torch_dispatch__(func, types, args, kwargs)
        new = [None if each.untyped_storage().data_ptr() in storages else each.detach() for each in _tensors(result)]
        self.operations.append((func, *given, new))
        return result


def record(work):
    """Returns the replay. The work is done to learn its operations, and is undone, since a capture runs nothing."""
    with torch.random.fork_rng(devices=[]), _Recorder() as recorder:
        work()
    for storage, content in recorder.before.values():
        if not _as_bytes(storage).equal(_as_bytes(content)):  # a data set may be read-only
            storage.copy_(content)
    operations = recorder.operations

    @torch.no_grad()
    def replay():
        for func, args, kwargs, outputs in operations:
            for output, value in zip(outputs, _tensors(func(*args, **kwargs)), strict=True):
                if output is not None:
                    output.copy_(value)

    return replay


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def _as_bytes(storage):
    return torch.empty(0, dtype=torch.uint8).set_(storage)
