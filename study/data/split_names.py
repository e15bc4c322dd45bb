"""Which split a user's own name for a folder or an array stands for."""

import re

from study.core.splits import TEST, TRAIN, VAL

_WORDS = {
    TEST: "test|testing|holdout|heldout|eval|evaluation",
    VAL: "val|valid|validation|dev",
    TRAIN: "train|training",
}


def meant(name: str) -> str | None:
    """`test` for names such as Testing, seg_test, xtest and test_images, and likewise `val` and `train`."""
    found = (split for split, words in _WORDS.items() if re.search(f"(?<![a-z])[xy]?({words})(?![a-z])", name.lower()))
    return next(found, None)
