"""A folder holds one study, but `--dir` may have named another's. Its weights must not be lost by that mistake."""

import contextlib
import logging

from study.core.errors import InputError
from study.store.store import Store

log = logging.getLogger(__name__)


def warn_of_takeover(store: Store, name: str) -> None:
    with contextlib.suppress(InputError):  # there is no plan, or a damaged one that is about to be replaced
        if (held := store.plan().name) != name:
            log.warning(
                "%s holds the study %r, and this file's study is %r. After the run the folder's tables show %r. The "
                "results of %r stay, and come back when its file is run again. To keep them apart, give another --dir.",
                *(store.location, held, name, name, held),
            )


def trainings(store: Store, name: str) -> dict[str, set[str]]:
    """The trainings of every study in the store but one, by the study's name."""
    found: dict[str, set[str]] = {}
    with contextlib.suppress(InputError):  # a damaged plan hides those before it
        for plan in store.plans():
            if plan.name != name:
                found.setdefault(plan.name, set()).update(trial.training for trial in plan.trials)
    return found
