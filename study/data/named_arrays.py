"""From arrays with names, in an `.npz` or a data function's dict, to splits.

`x_SPLIT`, `y_SPLIT` and `g_SPLIT` are a split's inputs, labels and groups. Plain `x`, `y` and `g` are those of `train`.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from study.core.errors import InputError
from study.core.splits import GROUPS, SPLITS, TEST, TRAIN, VAL, is_further
from study.data import channels
from study.data.examples import Array, Split
from study.data.options import ReadOptions

Names = dict[str, dict[str, str]]  # by split, the names that its x, y and perhaps g have in the data
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """Which arrays are read, and how that differs from rules 1."""

    names: Names
    corrections: tuple[str, ...] = ()

    @property
    def used(self) -> list[str]:
        return [name for parts in self.names.values() for name in parts.values()]

    def splits(self, load: Callable[[str], Array], origin: object, options: ReadOptions) -> dict[str, Split[Array]]:
        found = {}
        for split, names in self.names.items():
            x = channels.moved_first(load(names["x"]), f"{origin}: {names['x']}", options)
            found[split] = Split(x, load(names["y"]), {GROUPS: load(names["g"])} if "g" in names else {})
        return found


def layout(held: Sequence[str], origin: object, how: str) -> Layout:
    """Names may have capitals. `how` says how to write the data."""
    names: Names = {}
    for name in held:
        part, mark, split = name.lower().partition("_")
        if part in ("x", "y", "g") and (not mark or split in SPLITS or is_further(split)):
            other = names.setdefault(split, {}).setdefault(part, name)
            if other != name:
                raise InputError(f"{origin} has both {other} and {name}, which mean the same: remove one")
    # An array such as y_test_predicted is no split.
    names = {split: parts for split, parts in names.items() if not is_further(split) or parts.keys() >= {"x", "y"}}
    corrections = []
    plain = names.pop("", {})
    if plain.keys() & {"x", "y"} and not names.get(TRAIN, {}).keys() & {"x", "y"}:
        names[TRAIN] = plain | names.get(TRAIN, {})
        if TEST in names:
            corrections.append("x and y are to train on, and x_test and y_test to test on")
    if VAL in names:
        corrections.append("x_val and y_val are the validation split")
    if TRAIN not in names and len(names) == 1:  # a file of one split, whatever that is called in it
        names, corrections = {TRAIN: names.popitem()[1]}, []
    if lacking := list(_lacking(names)):
        raise InputError(f"{origin} lacks {', '.join(lacking)} (it has {', '.join(held[:12]) or 'nothing'}): {how}")
    found = Layout(names, tuple(corrections))
    if unused := [name for name in held if name not in found.used]:
        known = "x_SPLIT and y_SPLIT, and may have g_SPLIT. SPLIT is train, val, test, or begins with val_ or test_"
        log.warning("%s: these arrays are not used: %s. A split needs both %s", origin, ", ".join(unused), known)
    return found


def _lacking(names: Mapping[str, Mapping[str, str]]) -> Iterable[str]:
    if TRAIN not in names:
        yield from ("x_train", "y_train") if names else ("x", "y")
    for parts in names.values():
        ending = next(iter(parts.values()))[1:]
        yield from (part + ending for part in "xy" if part not in parts)
