"""Learns an encoding from the rows of a data set's splits."""

from collections.abc import Mapping

import numpy as np

from criteria.tables import numerals
from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data.options import ReadOptions
from study.data.tabular.cells import category_name
from study.data.tabular.encoding import Encoding, Feature
from study.data.tabular.files import Rows
from study.data.tabular.treatments import Treatment


def learn_encoding(splits: Mapping[str, Rows], treatments: Mapping[str, Treatment], options: ReadOptions) -> Encoding:
    """All that fills or marks a gap comes from `train`. The categories are those of `train` and `test`.

    `val` and further splits add nothing, because they are only measured and must not change the model.
    """
    train, imputes = splits[TRAIN], options.missing == "impute"
    own = [rows for name, rows in splits.items() if name in (TRAIN, TEST)]
    features = tuple(
        _number(name, train, imputes) if treatment.kind == "numbers" else _categories(name, train, own)
        for name, treatment in treatments.items()
        if treatment.kind in ("numbers", "categories")
    )
    file = train.file
    return Encoding(
        label=file.label,
        features=features,
        imputes=imputes,
        decimal=file.mark,
        columns=tuple(options.columns),
        recode=options.recode,
    )


def _number(name: str, train: Rows, imputes: bool) -> Feature:
    if not imputes:
        return Feature(name=name)
    values = train.file.cells(name).numbers().values[train.positions]
    known = values[~np.isnan(values)]
    if not known.size:
        raise InputError(f"{train.file.path}, column {name!r} has values only in the test rows: list it under ignore")
    return Feature(name=name, fill=float(np.median(known)), marks_gaps=len(known) < len(values))


def _categories(name: str, train: Rows, splits: list[Rows]) -> Feature:
    words, marks_gaps = set[str](), False
    for rows in splits:
        distinct, codes = rows.file.cells(name).words()
        used = {distinct[code] for code in np.flatnonzero(np.bincount(codes[rows.positions]))}
        marks_gaps |= rows is train and "" in used
        words |= used - {""}
    if all(map(numerals.is_number_or_missing, words)):
        words = set(map(category_name, words))
    return Feature(name=name, categories=tuple(sorted(words)), marks_gaps=marks_gaps)
