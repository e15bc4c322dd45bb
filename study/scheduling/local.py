"""Sizes the private Ray for a study. It imports no torch, so that Ray can start while torch is imported."""

import contextlib
import math
from dataclasses import dataclass

import psutil

from study.core.plan import Resources
from study.host import allocation
from study.scheduling import private_ray

# A resource of the private Ray alone: how many workers fit into the memory that this process was given.
ROOM = "workers in memory"
_WORKER_BYTES = 400 * 2**20  # with torch imported, before any model
_SERVICES_BYTES = 2**30  # Ray's own processes, and the one that writes to MLflow


@dataclass(frozen=True, kw_only=True)
class Needs:
    """The defaults are a guess, for a study whose data has not been read. An object store costs only what it holds."""

    resources: Resources
    trainings: int
    gpus: int = 0
    data_bytes: int = 2**30

    @property
    def slots(self) -> int:
        """How many packs the cores and the GPUs hold at once."""
        gpu = float(self.gpus > 0) if self.resources.gpu is None else self.resources.gpu
        return math.floor(min(allocation.cores() / self.resources.cpu, self.gpus / gpu if gpu else math.inf) + 1e-9)


class LocalRay(contextlib.ExitStack):
    """Ray runs from `start` until this is closed."""

    needs: Needs | None = None  # those that it was started for

    def start(self, needs: Needs) -> None:
        """A Ray that was started on a guess is kept if it is enough, and is else started again."""
        room = workers_in_memory(needs.data_bytes)
        guess = self.needs
        if guess and guess.gpus == needs.gpus and guess.data_bytes >= needs.data_bytes and room >= needs.slots:
            return
        self.close()
        workers = private_ray.Workers(count=min(needs.slots, needs.trainings, room), threads=needs.resources.threads)
        self.enter_context(private_ray.started(needs.data_bytes, workers, num_gpus=needs.gpus, resources={ROOM: room}))
        self.needs = needs
        self.callback(setattr, self, "needs", None)


def is_worth_starting_early(guess: Needs) -> bool:
    """Only torch can count the usable GPUs, and in little memory the number of workers depends on the data."""
    return not private_ray.may_have_gpus() and 0 < guess.slots <= workers_in_memory(guess.data_bytes)


def workers_in_memory(data_bytes: int) -> int:
    taken = psutil.Process().memory_info().rss + data_bytes + _SERVICES_BYTES
    return max(1, (allocation.memory() - taken) // _WORKER_BYTES)
