"""Finds categories that may be one under two spellings, in one file or between two."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np

from study.core.splits import TRAIN
from study.data.classes import respellings
from study.data.options import ReadOptions
from study.data.study_lines import some
from study.data.tabular.cells import Cells, Words, category_name
from study.data.tabular.files import recodes_of
from study.data.tabular.problems import Problems


def check(name: str, splits: Mapping[str, tuple[Cells, Words]], options: ReadOptions, problems: Problems) -> None:
    """`splits` has the cells of one column of features or groups."""
    if options.rerun:
        return
    counts = {split: _counts(words) for split, (_, words) in splits.items()}
    train, stated = counts.get(TRAIN, collections.Counter()), recodes_of(name, options.recode)
    together = sum(counts.values(), collections.Counter[str]())
    if merged := respellings(together, train, stated):
        word, usual = next(iter(merged.items()))
        cells, words = next(splits[split] for split in splits if word in counts[split])
        place = cells.place(int(np.argmax(words.codes == list(map(category_name, words.distinct)).index(word))))
        problems.respell(f"{place}: {word!r} and {usual!r} differ only in their spelling", name, merged)
        return
    for split, own in counts.items():
        cells = splits[split][0]
        new = [word for word, _ in own.most_common() if word not in train and word not in stated.values()]
        gone = [word for word, n in train.most_common() if word not in own and n >= train.total() / 10]
        rows = sum(own[word] for word in new)
        # One file would hardly spell a category in a way of its own for each split.
        if gone and 4 * rows > own.total() and cells.table.path != splits[TRAIN][0].table.path:
            problem = f"{rows:,} of {own.total():,} rows have a category that no training row has ({some(new, 5)})"
            place = f"{cells.table.path}, column {name!r}"
            problems.respell(f"{place}: {problem}, and none has {some(gone, 5)}", name, _paired(new, gone, train))


def _counts(words: Words) -> collections.Counter[str]:
    counts = collections.Counter[str]()
    for word, count in zip(words.distinct, np.bincount(words.codes).tolist(), strict=True):
        counts[category_name(word)] += count
    del counts[""]
    return counts


def _paired(new: list[str], gone: list[str], train: Iterable[str]) -> dict[str, str]:
    """A guess: by the first letter, as M for Male, or else by how common they are."""
    initials = {word[0].casefold(): word for word in [*train, *reversed(gone)]}
    return {word: initials.get(word[0].casefold(), gone[min(rank, len(gone) - 1)]) for rank, word in enumerate(new)}
