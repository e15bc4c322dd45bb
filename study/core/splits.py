"""The names of splits. Every study has these three, and a data set may add more, such as `test_blur`."""

TRAIN, VAL, TEST = "train", "val", "test"
SPLITS = (TRAIN, VAL, TEST)


def role(split: str) -> str:
    """What a split is for. The name of a further split begins with `val_` or `test_`."""
    return split.partition("_")[0]
