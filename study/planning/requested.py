"""The metrics that a study file asks for: its `risks`, built-in `metrics`, and the user's own functions."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from search_spaces import schema
from search_spaces.document import Document, Key
from search_spaces.grids import rounded
from search_spaces.loader import SearchSpace
from search_spaces.validation import check
from study.core import metrics
from study.core.errors import choices
from study.core.metrics import Metric
from study.core.specification import Risk, digest
from study.core.splits import GROUPS
from study.planning.binder import Binder
from study.planning.identity import risk_key

_NAME = re.compile(r"[a-z][a-z0-9_]*")


def risks(space: SearchSpace, binder: Binder) -> Iterator[Metric]:
    for label, written in space.file.risks.items():
        at, parameters = ("risks", label), rounded(written or {})
        if not _NAME.fullmatch(label):
            raise space.document.error(at, "a risk's label takes a-z, 0-9 and _, as in cvar90")
        if label in metrics.REGISTRY.keys() - metrics.on_request().keys():
            raise space.document.error(at, f"{label} is measured in every study: give the risk another label")
        bound = binder.criterion(str(parameters.pop("criterion", label)), parameters, at)
        if needed := [name for name, is_required in bound.extras.items() if is_required]:
            cure = "measure it under metrics, as worst_group_loss or a function of your own"
            raise space.document.error(at, f"a risk sees only losses, and this needs {' and '.join(needed)}: {cure}")
        risk = Risk(key=risk_key(bound, parameters), criterion=bound.component, plugins=bound.plugins)
        yield metrics.of_risk(label, risk)


def named(space: SearchSpace, binder: Binder) -> list[Metric]:
    """The entries of `metrics`, each once."""
    wanted: dict[str, Metric] = {}
    listed = [_entry(entry, space.document, binder, ("metrics", at)) for at, entry in enumerate(space.file.metrics)]
    for place, metric in enumerate(listed):
        at = ("metrics", place)
        if metric.by and any(other.name == metric.name and other.by != metric.by for other in listed):
            metric = replace(metric, name="_".join([metric.name, *re.findall("[a-z0-9]+", metric.by.lower())]))
        if wanted.setdefault(metric.name, metric) != metric:
            raise space.document.error(at, f"another metric is called {metric.name}: rename one")
    for regression in {point.recipe.dataset.regression for point in space.points}:
        if unfit := ", ".join(name for name, metric in wanted.items() if not metric.applies_to(regression)):
            needs = "classes, and regression has none" if regression else "regression: true"
            raise space.document.error(("metrics",), f"these metrics need {needs}: remove {unfit}")
    return list(wanted.values())


def _entry(entry: str | dict[str, Any], document: Document, binder: Binder, at: Key) -> Metric:
    if isinstance(entry, str):
        return _built_in(entry, document, at)
    if "function" in entry or not ("by" in entry or schema.spelling(entry.get("name")) in [*metrics.on_request()]):
        return _own(entry, document, binder, at)
    written = check(document, schema.MetricBy, entry, lambda key: (*at, *key))
    return _by(_built_in(written.name, document, at), written.by, document, at)


def _by(metric: Metric, column: str, document: Document, at: Key) -> Metric:
    if GROUPS not in metric.inputs:
        raise document.error((*at, "by"), f"by gives a metric its groups, and {metric.name} takes none: remove by")
    return metric.by_column(column)


def _built_in(name: str, document: Document, at: Key) -> Metric:
    known = metrics.on_request()
    if schema.is_reference(name):
        raise document.error(at, "write a metric of your own as {name: NAME, function: ./file.py:name, better: higher}")
    if name not in known:
        raise document.error(at, f"unknown metric {name!r}: {choices(name, known)}")
    return known[name]


def _own(entry: dict[str, Any], document: Document, binder: Binder, at: Key) -> Metric:
    written = check(document, schema.OwnMetric, entry, lambda key: (*at, *key))
    if not _NAME.fullmatch(written.name):
        raise document.error((*at, "name"), "a metric's name takes a-z, 0-9 and _, as in top2")
    if written.name in metrics.REGISTRY:
        raise document.error((*at, "name"), f"{written.name} is a built-in metric: give yours another name")
    arguments = dict(written.model_extra or {})
    is_ours = "by" in arguments and not binder.takes(written.function, "by", (*at, "function"))
    column = str(arguments.pop("by")) if is_ours else ""
    inputs = (*metrics.INPUTS, *[metrics.GROUP_NAMES] * is_ours)
    bound = binder.metric(written.function, arguments, inputs, lambda key: (*at, key or "function"))
    own = metrics.OwnFunction(
        key=digest(bound.identity_payload),
        function=bound.component,
        plugins=bound.plugins,
        optional=tuple(name for name, is_required in bound.extras.items() if not is_required),
    )
    metric = metrics.of_function(written.name, own, written.better, tuple(bound.extras))
    return _by(metric, column, document, at) if column else metric
