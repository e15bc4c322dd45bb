"""Finds the Hugging Face Datasets in a value, and gives their splits our names."""

import logging
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN, VAL
from study.data.hugging_face import columns

Dataset: TypeAlias = Any
_MODULES = ("datasets.arrow_dataset", "datasets.iterable_dataset")
log = logging.getLogger(__name__)


def is_dataset(value: Any) -> bool:
    return any(each.__module__ in _MODULES for each in type(value).__mro__)


def by_name(value: Any, origin: object, says: bool = True) -> dict[str, Dataset] | None:
    """Of a Dataset, a pair or a DatasetDict, and None for any other value. It `says` which splits it leaves out."""
    if isinstance(value, Mapping):
        named = {str(name): each for name, each in value.items() if each is not None}
    else:
        parts = value if isinstance(value, tuple) and len(value) == 2 else [value]
        named = dict(zip((TRAIN, TEST), parts, strict=False))
    if not named or not all(map(is_dataset, named.values())):
        return None
    found: dict[str, Dataset] = {}
    for name, dataset in named.items():
        if not hasattr(dataset, "__len__"):
            raise InputError(
                f"{origin}: the Dataset for {name} cannot be read by index: load it without streaming=True"
            )
        if name != TRAIN and columns.hides_labels(dataset):
            if says:
                log.info("%s: %s is not used, because its labels are hidden (all are -1)", origin, name)
        elif found.setdefault(ours := _our_name(name), dataset) is not dataset:
            raise InputError(f"{origin}: two splits would be called {ours}: rename one, as to {ours}_other")
    if TRAIN not in found:
        raise InputError(f"{origin} has no Dataset called train (it has {', '.join(named)}): add one")
    return found


def as_keys(value: Any, origin: object) -> Any:
    """The keys of `dataset` with each split's Dataset under its own, if the value or its `path` is one or several."""
    keys = dict(value) if isinstance(value, Mapping) and "path" in value else {"path": value}
    if "name" in keys or (named := by_name(keys["path"], origin)) is None:
        return value
    if (label := columns.label(named[TRAIN])) is not None:
        keys.setdefault("label", label)
    keys["path"] = named.pop(TRAIN)
    for name, dataset in named.items():
        if name not in (TEST, VAL):
            stated = keys.get("splits", {})
            keys["splits"] = {**(stated if isinstance(stated, Mapping) else dict.fromkeys(stated)), name: dataset}
        elif keys.setdefault(key := "validation" if name == VAL else TEST, dataset) is not dataset:
            raise InputError(f"{origin} has a split {name} of its own: remove the key {key}")
    return keys


def _our_name(name: str) -> str:
    """`val` for validation, and `val_matched` for validation_matched."""
    return re.sub(r"^(validation|valid|dev)(?=_|$)", VAL, re.sub(r"[-. ]", "_", name.lower()))
