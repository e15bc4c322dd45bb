"""What the driver hands to workers, and how it is cut into packs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from study.core.plan import Goal, Plan
from study.core.records import Outcome
from study.core.specification import Specification

_PACKS_A_SLOT = 3
# A node that joins later can take only packs that have not begun, so none is large unless the study is vast.
_LARGEST_PACK, _ENOUGH_PACKS = 16, 500


@dataclass(frozen=True, kw_only=True)
class Job:
    """One training that is missing."""

    training: str
    specification: Specification
    seed: int
    epoch_cost: float
    epochs_done: int  # counting epoch 0, which is evaluated like the rest

    def cost(self, goal: Goal) -> float:
        return self.epoch_cost * max(1, goal.epochs + 1 - self.epochs_done)


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What all the packs of one `study run` share. `token` is the driver's lease."""

    store: str
    token: str
    goal: Goal
    threads: int
    checkpoint_seconds: float
    commit: str | None = None


def missing(plan: Plan, outcomes: Mapping[str, Outcome], costs: Mapping[tuple[str, str], float]) -> list[Job]:
    """Equal trainings once. The dearest tasks come first, so that the cheap ones fill the gaps at the end."""
    jobs: dict[str, Job] = {}
    seeds = {seed: index for index, seed in enumerate(dict.fromkeys(trial.seed for trial in plan.trials))}
    for trial in plan.trials:
        if trial.training not in jobs and not (outcome := outcomes[trial.training]).settled:
            jobs[trial.training] = Job(
                training=trial.training,
                specification=trial.setting.specification,
                seed=trial.seed,
                epoch_cost=costs[trial.setting.task, trial.setting.method],
                epochs_done=epochs_done(outcome, plan.goal),
            )
    # Seed by seed, so that a study that is stopped halfway can already compare every method.
    return sorted(jobs.values(), key=lambda job: (-job.epoch_cost, job.specification.data.fingerprint, seeds[job.seed]))


def epochs_done(outcome: Outcome, goal: Goal) -> int:
    record = outcome.record
    if record is None or record.epoch is None or not record.measures(goal):
        return 0
    return max(record.epoch, record.reached or 0) + 1


def pack(jobs: Sequence[Job], goal: Goal, slots: int, gpu: bool = False) -> list[list[Job]]:
    """Guided self-scheduling: each pack takes a share of what is left, so the first are large and the last are single.

    Tune's cost for each pack is then paid a few dozen times, and all slots end within one training of each other,
    or on a GPU within one small stack.
    """
    left = sum(job.cost(goal) for job in jobs)
    largest = max(_LARGEST_PACK, len(jobs) // _ENOUGH_PACKS)
    packs: list[list[Job]] = []
    for alike, sizes in _groups(jobs, slots, gpu):
        least, most = sizes or (1, largest)
        while alike:
            # A GPU is fastest on large cohorts, so one may take a slot's whole share.
            share = left / slots if sizes else left / (_PACKS_A_SLOT * slots)
            costs = itertools.accumulate(job.cost(goal) for job in alike[:most])
            size = max(1, least, sum(cost <= share * (1 + 1e-9) for cost in costs))
            if sizes:
                size = even_size(len(alike), size)
            packs.append(alike[:size])
            left -= sum(job.cost(goal) for job in packs[-1])
            alike = alike[size:]
    return packs


def even_size(count: int, most: int) -> int:
    """The size that cuts `count` into as few parts as `most` does, with no small remainder."""
    return math.ceil(count / math.ceil(count / most))


def _groups(jobs: Sequence[Job], slots: int, gpu: bool) -> Iterator[tuple[list[Job], tuple[int, int] | None]]:
    """The jobs that may share a pack, and if they can be a cohort, the least and the most to put into one."""
    for _, same_data in itertools.groupby(jobs, lambda job: job.specification.data.fingerprint):
        if not gpu:
            yield list(same_data), None
            continue
        import torch  # only here: those who watch a launch use this module too

        from study.engine.cohort import Kinship, kinship

        kin: dict[Kinship | None, list[Job]] = defaultdict(list)
        for job in same_data:
            kin[kinship(job.specification, job.seed, torch.device("cuda"))].append(job)
        for found, alike in kin.items():
            yield alike, (min(found.least, len(alike) // slots), found.most) if found else None
