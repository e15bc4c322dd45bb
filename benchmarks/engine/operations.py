"""Counts the operations that torch runs, on any device. On a GPU each is at least one kernel's launch."""

from collections import Counter
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

_LAUNCH_NOTHING = ("_unsafe_view", "empty", "empty_like", "new_empty")
READS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "bincount")  # the host needs a value
_WAITS = (*READS, "lift_fresh")  # the last makes a tensor of a list


class Operations(TorchDispatchMode):
    """Views and allocations are left out, because they launch nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.names: Counter[str] = Counter()

    @property
    def total(self) -> int:
        return self.names.total()

    @property
    def waits(self) -> list[str]:
        """Those for which the host must wait for a GPU."""
        return [name for name in _WAITS if self.names[name]]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if name in _WAITS or not (func.is_view or name in _LAUNCH_NOTHING):
            self.names[name] += 1
        return func(*args, **kwargs or {})
