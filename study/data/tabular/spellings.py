"""Finds categories that may be one under two spellings, in one file or between two."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np

from criteria.tables import numerals
from study.core.splits import TEST, TRAIN
from study.data.classes import respellings
from study.data.options import ReadOptions
from study.data.study_lines import either, mapping_line, some
from study.data.tabular.cells import Cells, Words, category_name
from study.data.tabular.files import recodes_of
from study.data.tabular.problems import Problems


def check(name: str, splits: Mapping[str, tuple[Cells, Words]], options: ReadOptions, problems: Problems) -> bool:
    """`splits` has the cells of one column of features or groups. False if it finds a problem."""
    if options.rerun:
        return True
    counts = {split: _counts(words) for split, (_, words) in splits.items()}
    train, stated = counts.get(TRAIN, collections.Counter()), recodes_of(name, options.recode)
    together = sum(counts.values(), collections.Counter[str]())
    if merged := respellings(together, train, stated):
        word, usual = next(iter(merged.items()))
        cells, words = next(splits[split] for split in splits if word in counts[split])
        place = cells.place(int(np.argmax(words.codes == list(map(category_name, words.distinct)).index(word))))
        problems.respell(f"{place}: {word!r} and {usual!r} differ only in their spelling", name, merged)
        return False
    is_right = True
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
            is_right = False
    return is_right


def check_two(name: str, splits: Mapping[str, tuple[Cells, Words]], options: ReadOptions, problems: Problems) -> None:
    """Two categories share one feature, so a third that only a measured split has would be taken for the first."""
    counts = {split: _counts(words) for split, (_, words) in splits.items()}
    known = sorted({*counts[TRAIN], *counts.get(TEST, ())})
    for split, own in counts.items() if len(known) == 2 and not options.rerun else ():
        if new := [word for word in own if word not in known and not numerals.is_gap(word)]:
            place, stated = f"{splits[split][0].table.path}, column {name!r}", recodes_of(name, options.recode)
            problem = f"{split} has {some(new, 5)}, and the model knows only {some(known)}. Delete those rows"
            recodes = ({**options.recode, name: {**stated, **dict.fromkeys(new, word)}} for word in known)
            lines = {
                mapping_line("recode", each): f"as {some([word])}" for each, word in zip(recodes, known, strict=True)
            }
            problems.error(either(f"{place}: {problem}, or rename them", lines))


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
