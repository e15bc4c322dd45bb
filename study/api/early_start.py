"""Starts the private Ray of a new study before the study is planned, so that its workers get ready meanwhile."""

from __future__ import annotations

import contextlib
import importlib
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from study.core.errors import StudyError
from study.core.plan import Resources
from study.host import allocation

if TYPE_CHECKING:
    from search_spaces.loader import SearchSpace
    from study.scheduling.local import LocalRay


@contextlib.contextmanager
def ray_for(space: SearchSpace) -> Iterator[LocalRay | None]:
    """Most of Ray's start is a wait, in which a thread imports the planner. No user's code runs until it ends."""
    from search_spaces.schema.data import DataFunction

    # A data function may start a Ray of its own. So may a program with Ray or torch imported, which gains less too.
    has_function = any(isinstance(point.recipe.dataset, DataFunction) for point in space.points)
    if has_function or "ray" in sys.modules or "torch" in sys.modules:
        yield None
        return
    allocation.refuse_windows()

    from study.scheduling import local

    resources = Resources(**space.file.resources.model_dump())
    guess = local.Needs(resources=resources, trainings=len(space.points) * len(space.file.seeds))
    with local.LocalRay() as ray:
        if local.is_worth_starting_early(guess):
            importer = threading.Thread(target=_import_planner)
            importer.start()
            try:
                with contextlib.suppress(StudyError):  # it is tried again once the study is known to be sound
                    ray.start(guess)
            finally:
                importer.join()
        yield ray


def _import_planner() -> None:
    with contextlib.suppress(Exception):  # the main thread's own import raises it again
        importlib.import_module("study.planning.planner")
