"""What the verdicts must know of the held-out examples: how many there are, and whether the seeds share some."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from study.core.by_group import FEWEST_TO_MEASURE
from study.core.plan import Sizes
from study.core.splits import ROWS, SPLITS, TEST, TRAIN, role
from study.data.examples import Array, Examples, Split
from study.data.repeats import hashes
from study.measuring.resampling import sizes_of

_BEYOND_CHANCE = 3.5  # standard deviations
_MANY = 5  # where so many repeats within the seeds are expected, none at all has a chance of under 1%
_COLUMNS_TRIED, _ROUNDING = 32, 1e-5


def sizes(read: Mapping[str, Examples], parameters: Mapping[str, Any]) -> dict[str, dict[str, Sizes]]:
    """`Plan.sizes` for one data set. It has a key for each fold, or for each seed that makes its own."""
    shared = _overlapping(list(read.values())) if "per_seed" in parameters and len(read) > 1 else []
    pooled = _labels_key(list(read.values())) if "folds" in parameters else None
    return {
        key: {
            name: replace(
                sizes_of({**split.extras, "labels": split.y}),
                overlaps=name in shared,
                key=(_labels_key([examples]) if pooled is None else pooled) if name == TEST else "",
            )
            for name, split in examples.splits.items()
            if name != TRAIN
        }
        for key, examples in read.items()
    }


def _labels_key(folds: Sequence[Examples]) -> str:
    """Of all their test rows. A few labels may be equal by chance, so they get none."""
    tests = [each.splits[TEST] for each in folds]
    labels = np.concatenate([each.y for each in tests])
    labels = labels[np.argsort(np.concatenate([each.extras[ROWS] for each in tests]))] if tests[1:] else labels
    return hashlib.sha256(labels.tobytes()).hexdigest()[:16] if len(labels) >= FEWEST_TO_MEASURE else ""


def _overlapping(seeds: Sequence[Examples]) -> list[str]:
    """The test splits that are neither the same for every seed, nor drawn anew for each."""
    names = [name for name in seeds[0].splits if role(name) == TEST and all(name in each.splits for each in seeds)]
    found = {name: [_identities(each.splits[name]) for each in seeds] for name in names}
    varying = {name: own for name, own in found.items() if not all(np.array_equal(own[0], each) for each in own)}
    # A corrupted copy overlaps if its original does, though its numbers may not show that.
    return list(varying) if any(map(_recur, varying.values())) or (varying and _divide_one_table(seeds)) else []


def _identities(split: Split[Array]) -> Array:
    return hashes(split.x) + hashes(split.y.astype(np.float32)) * np.uint64(0x9E3779B97F4A7C15)


def _recur(by_seed: Sequence[Array]) -> bool:
    """Whether examples recur in other seeds beyond chance.

    Simulated examples with few possible values recur too, but as often within a seed as between two. This is the lower
    tail of Pearson's test that the seeds draw independently from one distribution.
    """
    values, totals = np.unique(np.concatenate(by_seed), return_counts=True)
    within = 0.0
    for own, counts in (np.unique(each, return_counts=True) for each in by_seed):
        within += (counts * (counts - 1) / totals[values.searchsorted(own)]).sum()
    chance = sum(len(each) * (len(each) - 1) for each in by_seed) / (totals.sum() * (totals.sum() - 1))
    spread = np.sqrt(2 * chance * (1 - chance) * (1 - 1 / totals).sum())
    expected = chance * (totals - 1).sum()
    return bool(expected - within > _BEYOND_CHANCE * spread or (within == 0 and expected > _MANY))


def _divide_one_table(seeds: Sequence[Examples]) -> bool:
    """Whether each seed's splits together are the same rows, even if it has scaled the columns in its own way."""
    if any(each.stream or each.input_shape != seeds[0].input_shape for each in seeds):
        return False
    first = _moments(seeds[0])
    return all(np.allclose(first, _moments(each), rtol=0, atol=_ROUNDING) for each in seeds[1:])


def _moments(examples: Examples) -> Array:
    """Of some columns, the skewness and the correlation with the label. Neither depends on the rows' order."""
    step = -(-int(np.prod(examples.input_shape)) // _COLUMNS_TRIED)
    splits = [split for name, split in examples.splits.items() if name in SPLITS]
    table = np.vstack([np.column_stack([s.x.reshape(len(s), -1)[:, ::step], s.y]) for s in splits]).astype(float)
    spread = table.std(0)
    scores = (table - table.mean(0)) / np.where(spread > 0, spread, 1)
    return np.append((scores**3).mean(0), scores[:, -1] @ scores / len(scores))
