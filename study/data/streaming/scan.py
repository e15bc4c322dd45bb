"""Reads a data function's Datasets once, for their labels, their groups and their fingerprint."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from torch.utils.data import Subset

from study.core.errors import InputError
from study.core.specification import Input, Plugin
from study.core.splits import GROUPS, TRAIN
from study.data import own, pixel_scales
from study.data.examples import Array, Examples, Split
from study.data.groups import CLASS
from study.data.joining import joined
from study.data.options import ReadOptions
from study.data.stream import Indices
from study.data.streaming import file_names, loader
from study.data.streaming.datasets import DatasetStream, checksums, tensors
from study.data.streaming.items import TRAIN_EVAL, Origin, described

_MOST_READ_WHOLE, _SAMPLED = 100_000, 2_000  # under `sampled_fingerprint`
_ROWS_AT_ONCE, _ROWS_TRIED, _ROWS_FOR_RARE_DRAWS = 128, 32, 512
Result = TypeVar("Result")
log = logging.getLogger(__name__)


class _Look(NamedTuple):
    inputs: tuple[Input, ...]
    is_random: bool
    has_groups: bool


class _Found(NamedTuple):
    """A row for each item that was read."""

    digests: Array
    checksums: Array
    labels: Array
    groups: Array


def read(
    datasets: Mapping[str, Any],
    plugin: Plugin | None,
    folder: Path,
    options: ReadOptions,
    *,
    beside: Mapping[str, Mapping[str, Array]] | None = None,
    extras: Mapping[str, Mapping[str, Array]] | None = None,
) -> Examples:
    """`beside` is as in `own.examples`, and `extras` has each split's raw groups, where the items do not give them."""
    if options.channels_last:
        cure = "remove it, and put the channels first in the Dataset, as ToTensor() does"
        raise InputError(f"channels_last does not apply to the Datasets of {options.function}: {cure}")
    origin = Origin(plugin, folder, options, datasets=dict(datasets))
    with origin.in_its_folder():
        origin.sizes = {name: len(dataset) for name, dataset in datasets.items()}
    if empty := next((name for name, size in origin.sizes.items() if not size), None):
        raise InputError(f"{options.function}: the Dataset for {empty} is empty: check where it looks for its items")
    if origin.sizes.get(TRAIN_EVAL, origin.sizes[TRAIN]) != origin.sizes[TRAIN]:
        sizes = f"{TRAIN} has {origin.sizes[TRAIN]:,} items and {TRAIN_EVAL} {origin.sizes[TRAIN_EVAL]:,}"
        raise InputError(f"{options.function}: {sizes}: give both the same examples, in the same order")
    looks = dict(zip(datasets, _results(origin, [partial(_look, origin, name) for name in datasets]), strict=True))
    random = [name for name, look in looks.items() if look.is_random and not (name == TRAIN and TRAIN_EVAL in looks)]
    if random and not (options.random_test or options.rerun):
        raise _augmented(random, options)
    splits = {name: _split(origin, name, datasets, looks) for name in datasets if name != TRAIN_EVAL}
    splits = {name: replace(each, extras=extras[name]) if extras else each for name, each in splits.items()}
    named = file_names.Named({name: split.y for name, split in splits.items()}, {})
    measured = {name: datasets[split.x.measured] for name, split in splits.items()}
    with origin.in_its_folder():
        people = {name: file_names.people(dataset) for name, dataset in measured.items()}
        if not options.regression:
            named = file_names.named(measured, named.labels, options.function)
    labelled = {name: replace(split, y=named.labels[name]) for name, split in splits.items()}
    found = own.examples(labelled, options.function, options, beside=beside or people)
    if extras or CLASS not in options.group:  # groups are in the order of their names
        found = replace(found, classes=tuple(named.shown.get(each, each) for each in found.classes))
    if random:
        remark = f"The items of {', '.join(random)} are random, so they will be measured on one fixed draw."
        found = replace(found, remarks=(*found.remarks, remark))
    return pixel_scales.recorded(found, options.function, options)


def _split(origin: Origin, name: str, datasets: Mapping[str, Any], looks: Mapping[str, _Look]) -> Split[Any]:
    measured = TRAIN_EVAL if name == TRAIN and TRAIN_EVAL in datasets else name
    size, like = origin.sizes[name], looks[TRAIN].inputs
    samples = origin.options.sampled_fingerprint and size > _MOST_READ_WHOLE
    labels = _targets(datasets[measured]) if samples and not looks[measured].has_groups else None
    if labels is not None:
        items = _spread(size, _SAMPLED)
        found = _scan(origin, measured, items, like)
        if len(labels) == size and np.array_equal(labels[items], found.labels):
            log.info("%s: the fingerprint of %s has all labels, and %d items", origin.options.function, name, _SAMPLED)
        else:  # a target_transform has changed them
            labels = None
    if labels is None:
        found = _scan(origin, measured, items := np.arange(size), like)
        labels = found.labels
    if len(found.groups) not in (0, len(items)):
        problem = f"only {len(found.groups):,} of the {len(items):,} items of {measured} have a group"
        raise InputError(f"{origin.options.function}: {problem}: return (x, y, group) for all of them")
    digests, sums = np.zeros(size, "<u8"), np.full((size, 2), np.nan, np.float32)
    digests[items], sums[items] = found.digests, found.checksums
    stream = DatasetStream(
        items=np.arange(size),
        digests=digests,
        inputs=like,
        origin=origin,
        trained=name,
        measured=measured,
        labels=labels,
        checksums=sums,
    )
    if measured != name:
        augmented = _scan(origin, name, items, like)
        _require_same_examples(origin, items, found, augmented)
        hashed = augmented.digests.tobytes() + augmented.labels.tobytes()
        stream = replace(stream, augmentation=hashlib.sha256(hashed).digest())
    return Split[Any](stream, labels, {GROUPS: found.groups} if len(found.groups) else {})


def _look(origin: Origin, split: str) -> _Look:
    first = origin.read(split, [0], [0])
    inputs = tuple(each._replace(shape=each.shape[1:]) for each in described(first.inputs))
    if not inputs or not all(isinstance(each.name, str | None) for each in inputs):
        raise origin.error(split, 0, "must have a tensor for its input, or a dict of tensors whose keys are texts")
    items = _spread(origin.sizes[split], _ROWS_TRIED)
    once, again = (_found(origin, split, items, items, inputs).digests for _ in range(2))
    for index in items[once != again]:
        raise origin.error(
            split,
            index,
            "differs each time that it is read under one seed, so no trial could be repeated: draw from the global "
            "generators of torch, random or numpy.random, or seed your own from one of them in __getitem__. Do not "
            "change the stored data in place",
        )
    return _Look(inputs, _is_random(origin, split, inputs), bool(first.groups))


def _is_random(origin: Origin, split: str, like: Sequence[Input]) -> bool:
    """Whether another seed changes an item. A Dataset may draw a number for each, and change only a few."""
    items = _spread(origin.sizes[split], _ROWS_FOR_RARE_DRAWS if origin.generators[split] else _ROWS_TRIED)
    for part in np.array_split(items, -(-len(items) // _ROWS_TRIED)):
        one, other = (_found(origin, split, part, seeds, like).digests for seeds in (part, part + 1))
        if (one != other).any():
            return True
    return False


def _scan(origin: Origin, split: str, items: Indices, like: Sequence[Input]) -> _Found:
    log.info("%s: reading %s items of %s", origin.options.function, f"{len(items):,}", split)
    parts = np.split(items, range(_ROWS_AT_ONCE, len(items), _ROWS_AT_ONCE))
    results = _results(origin, [partial(_found, origin, split, part, part, like) for part in parts])
    return joined(_alike(origin, split, zip(parts, results, strict=True)), _concatenated)


def _alike(origin: Origin, split: str, parts: Iterable[tuple[Indices, _Found]]) -> Iterator[_Found]:
    """Refuses a part whose labels or groups are of another kind than those of the first."""
    first = None
    for items, each in parts:
        first = first or each
        if _kind(each.labels) != _kind(first.labels):
            raise _mixed(origin, split, items, "labels")
        if len(each.groups) and len(first.groups) and _kind(each.groups) != _kind(first.groups):
            raise _mixed(origin, split, items, "groups")
        yield each


def _concatenated(found: Sequence[_Found]) -> _Found:
    return _Found(*(np.concatenate([a for a in arrays if len(a)] or arrays) for arrays in zip(*found, strict=True)))


def _found(origin: Origin, split: str, items: Indices, seeds: Indices, like: Sequence[Input]) -> _Found:
    inputs, labels, groups = origin.read(split, items.tolist(), seeds.tolist(), like)
    sums, arrays = checksums(inputs), [each.numpy() for each in tensors(inputs)]
    for index in items[~np.isfinite(sums[:, 0])]:
        raise origin.error(split, index, "holds NaN, infinity or numbers too large for float32: correct or drop it")
    hashes = (hashlib.sha256(b"".join(each.tobytes() for each in row)) for row in zip(*arrays, strict=True))
    digests = np.frombuffer(b"".join(each.digest()[:8] for each in hashes), "<u8")
    as_array = partial(_array, origin, split, items)
    return _Found(digests, sums, as_array(labels, "labels"), as_array(groups, "groups"))


def _array(origin: Origin, split: str, items: Indices, values: list[Any], what: str) -> Array:
    try:
        array = np.array(values)
    except ValueError:
        raise _mixed(origin, split, items, what) from None
    is_retyped = what == "labels" and array.dtype.kind == "U" and array.tolist() != values
    if array.dtype.kind not in "buifU" or is_retyped:
        raise _mixed(origin, split, items, what)
    return array


def _kind(array: Array) -> tuple[bool, tuple[int, ...]]:
    return array.dtype.kind == "U", array.shape[1:]


def _mixed(origin: Origin, split: str, items: Indices, what: str) -> InputError:
    place = f"{origin.options.function}: items {items[0]} to {items[-1]} of {split}"
    return InputError(f"{place} have {what} that cannot be used: make all numbers, all texts, or rows of one length")


def _results(origin: Origin, jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    return loader.results(jobs, origin.options.loader_workers)


def _spread(size: int, count: int) -> Indices:
    return np.unique(np.arange(count) * (size - 1) // (count - 1))


def _targets(dataset: Any) -> Array | None:
    """The labels that torchvision's Datasets keep, and many others."""
    if isinstance(dataset, Subset):
        return None if (whole := _targets(dataset.dataset)) is None else whole[np.asarray(dataset.indices)]
    return np.asarray(dataset.targets) if hasattr(getattr(dataset, "targets", None), "__len__") else None


def _require_same_examples(origin: Origin, items: Indices, measured: _Found, trained: _Found) -> None:
    cure = "give both the same examples, in the same order"
    pairs = {} if origin.options.regression else {"label": (trained.labels, measured.labels)}
    if len(trained.groups) != len(measured.groups):
        raise InputError(f"{origin.options.function}: only one of {TRAIN} and {TRAIN_EVAL} has groups: {cure}")
    for what, (ours, theirs) in (pairs | {"group": (trained.groups, measured.groups)}).items():
        for index, one, other in zip(items, ours.tolist(), theirs.tolist(), strict=False):
            if one != other:
                raise origin.error(TRAIN, index, f"has the {what} {one!r}, and in {TRAIN_EVAL} {other!r}: {cure}")
    # Items that the augmentation left as they were show whether the order is the same.
    elsewhere = np.isin(trained.digests, measured.digests) & (trained.digests != measured.digests)
    if not origin.options.rerun and elsewhere.sum() > max(2, (trained.digests == measured.digests).sum()):
        raise origin.error(TRAIN, items[elsewhere][0], f"is at another place in {TRAIN_EVAL}: {cure}")


def _augmented(splits: Sequence[str], options: ReadOptions) -> InputError:
    """Augmented items give other results than real ones, and hide the copies that two splits share."""
    plain = f"also return the same examples without it, as in {{'{TRAIN}': augmented, '{TRAIN_EVAL}': plain}}"
    cures = [plain if name == TRAIN else f"take the augmentation out of {name}" for name in splits]
    return InputError(
        f"{options.function}: the items of {' and '.join(splits)} are augmented at random, so what is measured on them "
        f"would not hold for real examples: {', and '.join(cures)}. If the randomness is part of the data, add to the "
        "dataset: random_test: true"
    )
