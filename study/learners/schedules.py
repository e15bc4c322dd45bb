"""How the step size changes from epoch to epoch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True)
class Schedule:
    """The fields are keys of the study file's `optimizer`."""

    schedule: str = "constant"
    warmup: int = 0
    milestones: Sequence[int] = ()
    factor: float = 0.1

    @classmethod
    def take(cls, parameters: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """The schedule in an optimizer's parameters, and the rest of them."""
        rest = dict(parameters)
        return cls(**{field.name: rest.pop(field.name) for field in fields(cls) if field.name in rest}), rest

    @property
    def depends_on_length(self) -> bool:
        return self.schedule in ("cosine", "linear")

    def scale(self, epoch: int, epochs: int) -> float:
        """The share of the full step size in an epoch, counted from 1. It is never zero."""
        if epoch <= self.warmup:
            return epoch / (self.warmup + 1)
        if self.depends_on_length:
            done = (epoch - 1 - self.warmup) / max(1, epochs - self.warmup)
            return (1 + math.cos(math.pi * done)) / 2 if self.schedule == "cosine" else 1 - done
        return self.factor ** sum(epoch > milestone for milestone in self.milestones)
