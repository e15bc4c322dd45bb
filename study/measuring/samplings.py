"""A trial's samplings. Those that take a user's code are stored, so that a report need not run it."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from study.analysis.crossed import Sampling
from study.analysis.evidence import Quantity
from study.core import history
from study.core.errors import StoreError
from study.core.specification import digest
from study.measuring import outputs, resampling
from study.measuring.kept import Kept, Wanted
from study.measuring.resampling import Resampled
from study.store.files import DAMAGED


def of(
    kept: Kept,
    epoch: int,
    wanted: Sequence[tuple[Quantity, set[str]]],
    read: Callable[[Wanted], outputs.Outputs],
    is_trusted: bool,
) -> list[Sampling | None]:
    """For each quantity and the inputs that it needs. It is None if `read` lacks them, or the code is not trusted."""
    found = [_stored(kept, epoch, quantity) if quantity.column.metric.plugins else None for quantity, _ in wanted]
    by_split: dict[str, list[int]] = defaultdict(list)
    for place, (quantity, _) in enumerate(wanted):
        if found[place] is None and (is_trusted or not quantity.column.metric.plugins):
            by_split[str(quantity.column.split)].append(place)
    needed = {split: set().union(*(wanted[place][1] for place in places)) for split, places in by_split.items()}
    for split, inputs in (read(needed) if needed else {}).items():
        places = [place for place in by_split.get(split, ()) if wanted[place][1] <= inputs.keys()]
        if not places:
            continue
        results = Resampled(inputs, split)
        for place, quantity in ((place, wanted[place][0]) for place in places):
            found[place] = sampling = results.sampling(quantity.column.metric, quantity.group)
            if quantity.column.metric.plugins:
                _store(kept, epoch, quantity, sampling)
    return found


def _name(kept: Kept, epoch: int, quantity: Quantity) -> str:
    """The witness identifies the weights."""
    split, witness = str(quantity.column.split), history.row_at(kept.outcome.history, epoch).get(history.WITNESS)
    metric = quantity.column.metric
    key = digest([resampling.VERSION, witness, split, outputs.stamp(kept.goal, split), metric.key, metric.better])
    return f"trainings/{kept.training}/{epoch}.{key}.resampled.json"


def _stored(kept: Kept, epoch: int, quantity: Quantity) -> Sampling | None:
    with contextlib.suppress(*DAMAGED):  # it is computed again
        if kept.store is not None and (stored := kept.store.files.read_json(_name(kept, epoch, quantity))):
            return Sampling(**stored | {"deviations": np.array(stored["deviations"], dtype=float)})
    return None


def _store(kept: Kept, epoch: int, quantity: Quantity, sampling: Sampling) -> None:
    with contextlib.suppress(StoreError, ValueError):  # a study that can only be read still answers
        if kept.store is not None:
            content = sampling._asdict() | {"deviations": sampling.deviations.tolist()}
            kept.store.files.write_json(_name(kept, epoch, quantity), content)
