"""Takes a pack's trainings to their goal: one by one on a CPU, and in cohorts on a GPU."""

import gc
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from study.core.records import Record
from study.engine import cohort, footprint, machine
from study.engine.data.resident import Resident
from study.engine.training import Training
from study.scheduling import attempt
from study.scheduling.work import Job, Launch, even_size
from study.store.store import Store, next_attempt

ATTEMPTS = 3  # for each training in each launch
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Worker:
    """`place` goes into each record's environment, and `room` gives the bytes left on the device."""

    store: Store
    launch: Launch
    data: Resident
    place: Mapping[str, Any]
    wanted: Callable[[], bool]
    strikes: Callable[[Sequence[Record]], int]
    room: Callable[[], float]

    def settle(self, jobs: Sequence[Job]) -> None:
        for together in self._cohorts(jobs):
            self._settle(together)

    def _cohorts(self, jobs: Sequence[Job]) -> Iterator[Sequence[Job]]:
        kin: dict[cohort.Kinship, list[Job]] = defaultdict(list)
        for job in jobs:
            if (kinship := cohort.kinship(job.specification, job.seed, self.data.device)) is None:
                yield [job]
            else:
                kin[kinship].append(job)
        for kinship, alike in kin.items():
            most = min(kinship.most, self._fitting(alike[0])) if len(alike) > 1 and self.wanted() else 1
            size = even_size(len(alike), most)
            yield from (alike[start : start + size] for start in range(0, len(alike), size))

    def _fitting(self, job: Job) -> int:
        try:
            with machine.configured_for(job.specification, self.data.device, self.launch.threads):
                needs = footprint.measure(Training(job.specification, job.seed, self.data, self.launch.goal))
        except Exception:  # an attempt of its own meets the same error, and records it
            return 1
        return needs.fitting(self.room())

    def _settle(self, jobs: Sequence[Job]) -> None:
        while self.wanted():
            due = [(job, records) for job in jobs if (records := self._due(job)) is not None]
            if not due:
                return
            # A crash takes its whole cohort with it. Those who were in one go on alone, so only the guilty fail.
            if len(due) > 1 and (suspects := [job for job, records in due if self.strikes(records)]):
                parts = [[job for job, _ in due if job not in suspects], *([job] for job in suspects)]
            elif (error := self._attempt(due)) is not None:
                log.warning("A cohort of %d trainings goes on in two halves: %s", len(due), error)
                gc.collect()
                torch.cuda.empty_cache()
                parts = [[job for job, _ in half] for half in (due[: len(due) // 2], due[len(due) // 2 :])]
            else:
                continue
            for part in parts:
                self._settle(part)
            return

    def _attempt(self, due: Sequence[tuple[Job, list[Record]]]) -> str | None:
        attempts = [attempt.Attempt(self.store, self.launch, job, self.data, r, self.place) for job, r in due]
        return attempt.run(attempts, self.launch, self.data.device, self.wanted)

    def _due(self, job: Job) -> list[Record] | None:
        """The training's records, if it is to have another attempt."""
        records = self.store.records(job.training)
        if any(record.settles(self.launch.goal) for record in records):
            return None
        if self.strikes(records) < ATTEMPTS:
            return records
        if records[-1].status != "failed":
            cause = f"its worker died {ATTEMPTS} times: it ran out of memory, was killed, or crashed in native code"
            give_up(self.store, self.launch, job, cause)
        return None


def give_up(store: Store, launch: Launch, job: Job, cause: str) -> None:
    """Records a failure that no attempt could record itself."""
    records, now = store.records(job.training), time.time_ns() // 1_000_000
    failure = Record(
        attempt=next_attempt(records), launch=launch.token, status="failed", started=now, updated=now, error=cause
    )
    if records:
        failure = replace(failure, history=records[-1].history, environment=records[-1].environment)
    store.save_record(job.training, failure)
