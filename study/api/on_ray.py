"""The Ray that a launch trains on: a private one, the caller's own, or a cluster's."""

from __future__ import annotations

import contextlib
import importlib
import logging
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from study.core.errors import InputError, StudyError
from study.core.plan import Resources
from study.host import allocation
from study.scheduling import runtime_env
from study.store.lease import Lease

if TYPE_CHECKING:
    from search_spaces.loader import SearchSpace
    from study.data.stream import Stream
    from study.planning.missing import Reason
    from study.planning.planned import Planned
    from study.scheduling.dispatcher import Workers
    from study.scheduling.local import LocalRay


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OnRay:
    """`early` is a private Ray that was started before the study was planned."""

    address: str | None
    early: LocalRay | None

    def described(self, resources: Resources) -> str:
        if self.address is not None:
            runtime_env.import_ray_to_join()

        from study.scheduling import cluster

        cluster.check(self.address, resources, self.early)
        return cluster.place(self.address, resources, self.early)

    @contextlib.contextmanager
    def started(self, planned: Planned, reasons: Mapping[str, Reason], lease: Lease) -> Iterator[Workers]:
        from study.data.examples import bytes_of
        from study.scheduling import cluster, local, nodes, tuner

        resources, store = planned.plan.resources, lease.location
        data_bytes = bytes_of(planned.examples.values())
        needs = local.Needs(resources=resources, trainings=len(reasons), data_bytes=data_bytes)
        with cluster.connected(self.address, store, needs, self.early):
            capacity = cluster.capacity(resources)
            if self.address is not None and (devices := cluster.devices(capacity.request)):
                log.info("The cluster has %s for it.", devices)
            if "GPU" in capacity.request:
                check_for_a_gpu(planned, reasons, is_certain=True)
            nodes.check_all(capacity.nodes, store, lease.token, _streams(planned))
            yield tuner.TuneWorkers(capacity)


def _streams(planned: Planned) -> list[Stream]:
    """Those of each source once: its seeds and folds read the same files."""
    every = (trial.specification.data for trial in planned.plan.trials)
    keys = {(data.path, data.parameters.get("function")): data.key for data in every if data.streamed}
    return [stream for key in keys.values() for stream in planned.examples[key].streams.values()]


def check_for_a_gpu(planned: Planned, reasons: Mapping[str, Reason], is_certain: bool) -> None:
    """Code that would fail on a GPU is refused if the study is certain to train on one, and is else warned of."""
    from study.checks import gpu_check

    for fault in gpu_check.faults(planned, reasons):
        if is_certain:
            raise InputError(fault)
        log.warning("%s", fault)
    for line in gpu_check.slow_methods(planned.plan, reasons) if is_certain else ():
        log.info("%s", line)


@contextlib.contextmanager
def started_early(space: SearchSpace) -> Iterator[LocalRay | None]:
    """Starts the private Ray of a new study before the study is planned, so that its workers get ready meanwhile.

    Most of Ray's start is a wait, in which a thread imports the planner. No user's code runs until it ends.
    """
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
