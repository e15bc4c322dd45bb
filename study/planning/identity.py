"""The identities of trainings and trials. Stored studies are found by them, so what they hash never changes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

import criteria
from criteria.families.cvar import CVaR
from criteria.families.dro import DRO
from study import plugins
from study.core.plan import Goal, Replicate
from study.core.specification import Component, Plugin, Specification, digest
from study.learners import components
from study.learners.gradient import depends_on_length

_REVISION = 1  # It never changes. New arithmetic is a new fast path, which a training records.
_UNHASHED_THRESHOLD = "learned"  # the default of the first releases
_STAND_INS = {"num_groups": 2, "num_examples": 2, "group_sizes": torch.ones(2), "class_sizes": torch.ones(2)}


@dataclass(frozen=True)
class BoundComponent:
    """A component with its plugins, and the parameters that differ from their defaults."""

    component: Component
    changed: dict[str, Any]
    plugins: dict[str, Plugin] = field(default_factory=dict)
    is_mean: bool = False
    computes_cross_entropy: bool = False  # so that it would ignore another loss
    extras: dict[str, bool] = field(default_factory=dict)  # what it asks the engine for, and whether each is required
    options: dict[str, Any] = field(default_factory=dict)  # its keys that the engine applies. They are in `changed` too

    @property
    def identity_payload(self) -> list[Any]:
        """What is hashed. It has no defaults, so a new option changes no identity, and no paths, so files can move."""
        if self.is_mean:
            return ["mean", {}]
        return [self._named(self.component.name), {name: self._named(value) for name, value in self.changed.items()}]

    def _named(self, value: Any) -> Any:
        plugin = self.plugins.get(value) if isinstance(value, str) else None
        return value if plugin is None else {"attribute": plugin.attribute, "revision": plugin.revision}


def recipe_id(
    specification: Specification, parts: dict[str, BoundComponent], options: dict[str, Any], goal: Goal
) -> str:
    """`options` are the single values, such as the batch size, that differ from their defaults."""
    parts = parts | {"criterion": _with_threshold(parts["criterion"], threshold_of(specification))}
    payloads = {name: part.identity_payload for name, part in parts.items()}
    data = [specification.data.fingerprint, specification.data.treatment]
    length = {"epochs": goal.epochs} if depends_on_length(specification) else {}
    return digest({"revision": _REVISION, "data": data, **payloads, **options, **length}, 32)


def risk_key(risk: BoundComponent, written: Mapping[str, Any]) -> str:
    """A threshold does not change a risk's value, so its default does not count."""
    given = risk.component.parameters["threshold"] if "threshold" in written else None
    return digest(
        _with_threshold(risk, given if _has_threshold(risk.component, risk.plugins) else None).identity_payload
    )


def threshold_of(specification: Specification) -> str | None:
    """The threshold of `cvar` or `dro`. A user's criterion has one if it leaves theirs at its default."""
    criterion = specification.criterion
    if _has_threshold(criterion, specification.plugins):
        return str(criterion.parameters["threshold"])
    plugin = specification.plugins.get(criterion.name)
    source = "".join(plugin.files.files.values()) if plugin and plugin.files else ""
    if not re.search(r"cvar|dro\b", source, re.I) or re.search(
        """['"]exact['"]""", f"{source}{criterion.parameters}", re.I
    ):
        return None
    supplied = {name: _STAND_INS[name] for name in specification.options.extras if name in _STAND_INS}
    try:
        built = components.criterion(criterion, specification.plugins, **supplied)
    except Exception:  # the trial step builds it with the real sizes, and reports any error
        return None
    inner = (each for each in built.modules() if isinstance(each, CVaR | DRO) and not each.is_mean)
    return "exact" if any(each.threshold == "exact" for each in inner) else None


def _has_threshold(criterion: Component, used: Mapping[str, Plugin]) -> bool:
    """Whether its constructor is that of `cvar` or `dro`."""
    cls = plugins.load(used[criterion.name]) if criterion.name in used else criteria.lookup(criterion.name)
    return cls.__init__ in (CVaR.__init__, DRO.__init__)


def _with_threshold(criterion: BoundComponent, threshold: str | None) -> BoundComponent:
    if threshold is None:
        return criterion
    changed = {name: value for name, value in criterion.changed.items() if name != "threshold"}
    return replace(
        criterion, changed=changed if threshold == _UNHASHED_THRESHOLD else changed | {"threshold": threshold}
    )


def parent_id(recipe: str, epochs: int) -> str:
    """A parent's recipe. It differs from that of a trial which trains alike, because that one's weights move on."""
    return digest(["parent", recipe, epochs], 32)


def training_id(recipe: str, replicate: Replicate, measured_on: str = "") -> str:
    """`measured_on` is the `Data.key` of a task that trains as an earlier one does, and is measured differently."""
    return digest([recipe + measured_on, *(replicate if replicate.fold else [replicate.seed])], 20)


def trial_id(training: str, task: str, method: str, values: dict[str, Any]) -> str:
    # The letter stops spreadsheets from reading an id such as 1234e56 as a number.
    return "t" + digest([training, task, method, values], 15)
