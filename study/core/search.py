"""What a plan keeps of its search: the axes, what was drawn and proposed, and what is still to come."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

GRID, DRAW, ADAPTIVE, CONFIRM = "grid", "draw", "adaptive", "confirm"  # the stages
_EDGE = 0.05  # the share of a range, at each end


@dataclass(frozen=True, kw_only=True)
class Axis:
    """A hyperparameter that has more than one value."""

    kind: str  # uniform, loguniform, integers or choice
    values: list[Any]  # a choice's, ascending if they are numbers; otherwise the two ends
    is_shared: bool  # whether it comes from `search.space`

    @property
    def size(self) -> float:
        if self.kind == "integers":
            return float(self.values[1] - self.values[0] + 1)
        return len(self.values) if self.kind == "choice" else math.inf

    def is_edge(self, value: Any) -> bool:
        """Whether it is a list's least or greatest number, or lies in the outer twentieth of a range on its scale."""
        if self.kind == "choice":
            numbers = [each for each in self.values if type(each) in (int, float)]
            return len(numbers) > 1 and value in (min(numbers), max(numbers))
        low, high, at = map(math.log if self.kind == "loguniform" else float, (*self.values, value))
        return min(at - low, high - at) <= _EDGE * (high - low)


@dataclass(frozen=True, kw_only=True)
class Unplanned:
    """The part of a method's search on one task that depends on results which are not there yet."""

    task: str
    method: str
    settings: int  # the adaptive ones
    trials: int  # theirs, and those of the confirmation
    epochs: int = 0  # that halving will add to the trials which go on, summed over those
    problem: str = ""  # why no more can be proposed


@dataclass(frozen=True, kw_only=True)
class Search:
    """`draws` is 0 for a grid. A method whose axes have too few settings gets fewer than `draws` and `adaptive` say.

    Attributes:
        axes: By method, and then by hyperparameter.
        sobol: The points of the unit cube that the draws were made from.
        proposals: Each round's coordinates, by a hash of all that they were proposed from.
        rungs: The epochs at which halving lets one in `factor` of a method's settings go on. Empty without halving.
    """

    draws: int = 0
    adaptive: int = 0
    round_size: int = 4
    seed: int = 0
    confirmation_seeds: list[int] = field(default_factory=list)
    axes: dict[str, dict[str, Axis]] = field(default_factory=dict)
    sobol: list[list[float]] = field(default_factory=list)
    proposals: dict[str, list[list[float]]] = field(default_factory=dict)
    rungs: list[int] = field(default_factory=list)
    factor: int = 0
    unplanned: tuple[Unplanned, ...] = ()

    @property
    def rounds(self) -> int:
        return math.ceil(self.adaptive / self.round_size)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        axes = {method: {name: Axis(**each[name]) for name in each} for method, each in stored["axes"].items()}
        return cls(**{**stored, "axes": axes, "unplanned": tuple(Unplanned(**each) for each in stored["unplanned"])})
