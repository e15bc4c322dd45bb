"""A measured time beside its baseline, and whether their ratio meets a target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """The target is `at_most` times the baseline's time, or `speedup` times faster than it, or there is none."""

    work: str
    seconds: float
    baseline: str
    baseline_seconds: float
    at_most: float | None = None
    speedup: float | None = None

    @property
    def met(self) -> bool:
        ratio = self.seconds / self.baseline_seconds
        return (self.at_most is None or ratio <= self.at_most) and (self.speedup is None or 1 / ratio >= self.speedup)

    def __str__(self) -> str:
        ratio = self.seconds / self.baseline_seconds
        verdict = (
            f"{1 / ratio:.2f} times faster"
            if self.speedup or (ratio < 1 and not self.at_most)
            else f"{ratio:.3f} times as long"
        )
        if target := self.at_most or self.speedup:
            verdict += f" (target {target:g}: {'met' if self.met else 'MISSED'})"
        return f"{self.work:<38}{self.seconds:>9.4g} s  {verdict:<44}{self.baseline}: {self.baseline_seconds:.4g} s"
