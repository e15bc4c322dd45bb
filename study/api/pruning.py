"""Deletes weights. Histories and outputs stay."""

import logging

from study.analysis import selection
from study.api import other_studies
from study.api.lookup import StoreReader
from study.core.errors import InputError, choices
from study.store.store import Store

_KEEP = ("all", "selected", "none")
log = logging.getLogger(__name__)


def prune(store: Store, keep: str, beyond_plan: bool, all_studies: bool = False) -> int:
    """Returns the bytes freed. The caller holds the driver's lease. Unfinished trials keep what they resume from."""
    if keep not in _KEEP:
        raise InputError(f"keep cannot be {keep!r}: {choices(keep, _KEEP)}")
    plan = store.plan()
    outcomes = StoreReader(store).outcomes(plan, full_history=True)
    selected = set[str]()
    # A trial that an unfinished study's tables leave out may win once the other methods have caught up.
    for is_level in (True, False) if keep == "selected" else ():
        selected.update(selection.select(plan, outcomes, plan.rule, is_level=is_level).choices["trial_id"])
    kept = {t.training for t in plan.trials if t.id in selected or not outcomes[t.id].is_finished}
    kept |= {t.parent for t in plan.trials if t.parent and not outcomes[t.id].is_finished}
    if keep == "all":
        kept |= {training for earlier in store.plans() for training in earlier.goals}
    for name, theirs in ({} if all_studies or keep == "all" else other_studies.their_trainings(store, plan)).items():
        kept |= theirs
        log.warning(
            "%s also holds the study %r, whose weights stay while %r is pruned. To delete them too, give 'study prune' "
            "--all-studies (in Python, all_studies=True).",
            *(store.location, name, plan.name),
        )
    trainings = store.trainings() if beyond_plan else set(plan.goals)
    return sum(store.drop_checkpoints(training) for training in trainings - kept)
