"""What a Dataset's folders and file names say: the names of its classes, and whose image each item is.

An `ImageFolder` numbers the folders that it finds. Two that have other folders give one number to different classes.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, Subset

from study.core.errors import InputError
from study.data.examples import Array
from study.data.stream import Indices


class _Part(NamedTuple):
    """The `rows` of a split that are the `items` of one Dataset, which holds no other."""

    dataset: Any
    rows: Indices
    items: Indices


class Named(NamedTuple):
    """Each split's labels. `shown` has the names of those that are still numbers, by the number's text."""

    labels: Mapping[str, Array]
    shown: Mapping[str, str]


def named(datasets: Mapping[str, Any], labels: Mapping[str, Array], origin: object) -> Named:
    """`labels` are those that the items of each split gave."""
    parts = [(split, part) for split, found in labels.items() for part in _whole(datasets[split], len(found))]
    pairs = {(name, number): split for split, part in reversed(parts) for name, number in _numbering(part).items()}
    names, numbers = {number: name for name, number in pairs}, dict(pairs.keys())
    agree = len(names) == len(numbers) == len(pairs)
    if not all(_gives_its_numbers(part, labels[split][part.rows]) for split, part in parts):
        if not agree:
            raise _conflict(pairs, origin)
        return Named(labels, {})
    in_order = [names[number] for number in sorted(names)]
    if agree and in_order != sorted(in_order):  # as in FashionMNIST. Texts would be sorted, and so get other outputs
        return Named(labels, {str(number): name for number, name in names.items()})
    texts = {split: np.empty(len(found), object) for split, found in labels.items()}
    for split, part in parts:
        own = {number: name for name, number in _numbering(part).items()}
        texts[split][part.rows] = [own[label] for label in labels[split][part.rows].tolist()]
    return Named({split: each.astype(str) for split, each in texts.items()}, {})


def people(dataset: Any) -> dict[str, Array]:
    """For each word such as `patient` in the paths of its `ImageFolder`s, every item's number, or an empty text."""
    found: defaultdict[str, Array] = defaultdict(lambda: np.full(len(dataset), "", object))
    for part in _whole(dataset, len(dataset)):
        for row, path in zip(part.rows, _paths(part), strict=False):
            from study.data.image_folders import numbered  # Only here, as it imports Pillow.

            for word, number in numbered(path, path.parts[0]).items():
                found[word][row] = number
    return dict(found)


def _paths(part: _Part) -> list[Path]:
    """Each from its class's folder on, or none unless the Dataset keeps them as an `ImageFolder` does."""
    try:
        samples, root = part.dataset.samples, Path(part.dataset.root)
        is_folder = hasattr(part.dataset, "class_to_idx") and len(samples) == len(part.dataset)
        return [Path(samples[item][0]).relative_to(root) for item in part.items] if is_folder else []
    except (AttributeError, LookupError, TypeError, ValueError):
        return []


def _whole(dataset: Any, size: int) -> Iterator[_Part]:
    return _parts(dataset, np.arange(size), np.arange(size))


def _parts(dataset: Any, rows: Indices, items: Indices) -> Iterator[_Part]:
    if isinstance(dataset, Subset) and len(dataset) == len(dataset.indices):
        whole: Any = dataset.dataset
        yield from _parts(whole, rows, np.asarray(dataset.indices)[items] % len(whole))
    elif isinstance(dataset, ConcatDataset):
        for each, end in zip(dataset.datasets, dataset.cumulative_sizes, strict=True):
            start = end - len(each)  # type: ignore[arg-type]
            if (inside := (start <= items) & (items < end)).any():
                yield from _parts(each, rows[inside], items[inside] - start)
    elif not hasattr(dataset, "class_to_idx") and (inner := _wrapped(dataset)) is not None:
        yield from _parts(inner, rows, items)
    else:
        yield _Part(dataset, rows, items)


def _wrapped(dataset: Any) -> Any:
    """The one Dataset of the same length that this holds, as one does that adds a transform to a Subset."""
    held = [each for each in vars(dataset).values() if isinstance(each, Dataset) and hasattr(each, "__len__")]
    return held[0] if len(held) == 1 and len(held[0]) == len(dataset) else None


def _numbering(part: _Part) -> dict[str, int]:
    """Each class's number, as torchvision's Datasets keep it. A `target_transform` may give them others."""
    found = getattr(part.dataset, "class_to_idx", None)
    if not isinstance(found, Mapping) or getattr(part.dataset, "target_transform", None) is not None:
        return {}
    return {str(name): number for name, number in found.items()}


def _gives_its_numbers(part: _Part, labels: Array) -> bool:
    """A subclass or a wrapper may give other labels than `class_to_idx` says, such as only two."""
    numbers = list(_numbering(part).values())
    if labels.ndim != 1 or labels.dtype.kind != "i" or len(set(numbers)) < len(numbers):
        return False
    if not np.isin(labels, numbers).all():
        return False
    targets: Any = getattr(part.dataset, "targets", None)
    if hasattr(targets, "__len__") and len(targets) == len(part.dataset):
        return np.array_equal(np.asarray(targets)[part.items], labels)
    return bool(max(numbers) in labels)


def _conflict(pairs: Mapping[tuple[str, int], str], origin: object) -> InputError:
    one, other = next((a, b) for a in pairs for b in pairs if (a[0] == b[0]) != (a[1] == b[1]))
    problem = f"the class {one[0]!r} is {one[1]} in {pairs[one]}, and {other[0]!r} is {other[1]} in {pairs[other]}"
    return InputError(f"{origin}: {problem}: have the Datasets return each class's name as its label")
