"""The built-in criteria, by their public names."""

from typing import Any

from criteria.base import Criterion
from criteria.families import (
    classification,
    cpt,
    cvar,
    distortion,
    doro,
    dro,
    expectile,
    groups,
    moments,
    oce,
    orlicz,
    quantile,
    restrained,
    tilted,
)
from criteria.parameters import nearest, resolve

__all__ = ["canonical", "create", "lookup", "names", "resolve"]

_CRITERIA: dict[str, type[Criterion]] = {
    "mean": moments.Mean,
    "cvar": cvar.CVaR,
    "dro": dro.DRO,
    "tilted": tilted.Tilted,
    "flooding": restrained.Flooding,
    "softad": restrained.SoftAD,
    "expected": moments.Expected,
    "quantile": quantile.Quantile,
    "oce": oce.OCE,
    "orlicz": orlicz.Orlicz,
    "evar": orlicz.EVaR,
    "variantile": expectile.Variantile,
    "expectile": expectile.Expectile,
    "inner": restrained.Inner,
    "outer": restrained.Outer,
    "distortion": distortion.Distortion,
    "inverted_cvar": distortion.InvertedCVaR,
    "trimmed": distortion.Trimmed,
    "human_aligned": distortion.HumanAligned,
    "extremile": distortion.Extremile,
    "esrm": distortion.ESRM,
    "mean_variance": moments.MeanVariance,
    "cpt": cpt.CPT,
    "doro": doro.DORO,
    "focal": classification.Focal,
    "gce": classification.GCE,
    "logit_adjusted": classification.LogitAdjusted,
    "group_dro": groups.GroupDRO,
    "vrex": groups.VREx,
    "irm": groups.IRM,
}


def names() -> list[str]:
    """The names of the built-in criteria, which `create` and `lookup` accept."""
    return list(_CRITERIA)


def canonical(name: str) -> str:
    """The registered spelling of `name`, which may be in upper or lower case and may have '-' for '_'."""
    spelling = str(name).strip().lower().replace("-", "_")
    if spelling not in _CRITERIA:
        known = ", ".join(_CRITERIA)
        raise ValueError(f"unknown criterion {name!r}{nearest(spelling, _CRITERIA)}: the criteria are {known}")
    return spelling


def lookup(name: str) -> type[Criterion]:
    """The class of the built-in criterion `name`. An unknown name is a `ValueError` that lists the known ones."""
    return _CRITERIA[canonical(name)]


def create(name: str, /, **parameters: Any) -> Criterion:
    """Creates a built-in criterion.

    Args:
        name: One of `names()`. Upper or lower case makes no difference, and '-' may stand for '_'.
        **parameters: The criterion's parameters. The docstring of `lookup(name)` describes them.

    Raises:
        ValueError: If the name is unknown, or a parameter is missing, unknown or out of range.

    Example:
        >>> import torch
        >>> risk = create("cvar", beta=0.7)
        >>> risk.describe()
        'mean of the worst 30%'
        >>> risk.value(torch.tensor([0.0, 1.0, 2.0, 3.0, 4.0]))
        tensor(3.6667)
    """
    cls = lookup(name)
    return cls(**resolve(cls, parameters))
