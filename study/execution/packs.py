"""What passes between the driver and its workers, and how the missing trainings are cut into packs."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from study.core.plan import Goal, Plan, Setting, Trial
from study.core.records import Outcome
from study.core.search import CONFIRM
from study.core.specification import Parent, Specification
from study.data.examples import Examples

if TYPE_CHECKING:
    from study.learners.cohorts.cohort import CohortKey

ATTEMPTS = 3  # for each training in each launch
MEMORY_CURE = "raise resources.cpu so that fewer trials run at once, lower batch_size, or free some memory"
_PACKS_PER_SLOT = 3
# A node that joins later can take only packs that have not begun, so packs are small unless the study is very large.
_LARGEST_PACK, _ENOUGH_PACKS = 16, 500


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A plan, with what is needed to train it and is not stored."""

    plan: Plan
    examples: dict[str, Examples]  # by `Data.key`
    costs: dict[tuple[str, str], float]  # of one epoch, by task and method: examples times parameters
    folder: Path  # of the study file
    has_tasks: bool = False  # whether that file lists tasks


@dataclass(frozen=True, kw_only=True)
class WorkItem:
    """One training that is missing."""

    training: str
    specification: Specification
    seed: int
    epoch_cost: float
    epochs_done: int  # including epoch 0, which costs an evaluation
    parent: str | None = None  # the training that it starts from
    parent_epochs: int | None = None  # if it is itself a parent
    until: int | None = None  # the rung of halving that it trains to
    stage: int = 0  # how many stages of a search its method has behind it
    round: int = 0  # its setting's place among its method's. A round of settings has one of each method

    def goal(self, of_the_study: Goal) -> Goal:
        if self.parent_epochs is None:
            return of_the_study.on(self.specification.data).up_to(self.until)
        return Goal.of_parent(Parent(self.specification, self.parent_epochs))

    def cost(self, goal: Goal) -> float:
        return self.epoch_cost * max(1, (self.parent_epochs or self.until or goal.epochs) + 1 - self.epochs_done)

    @property
    def turn(self) -> tuple[int, bool, int]:
        """Those with the least are trained first."""
        return self.stage, self.parent_epochs is None, self.round


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What all the packs of one `study run` share. `token` names the driver's lease."""

    store: str
    token: str
    goal: Goal
    threads: int
    checkpoint_seconds: float
    commit: str | None = None
    loader_workers: int = 0
    cpus: float = 1.0  # that a worker holds


@dataclass(frozen=True, kw_only=True)
class Node:
    """What a worker gets from the scheduler."""

    id: str
    gpus: float  # its share of a GPU, or 0
    examples: Callable[[str], Examples]  # fetches a data set by its `Data.key`
    living_nodes: Callable[[], set[str]]


@dataclass(frozen=True, kw_only=True)
class PackResult:
    """What a worker tells the driver directly. A `problem`, such as a full disk, stops the study."""

    warnings: Sequence[str] = ()
    problem: str = ""


def missing(plan: Plan, outcomes: Mapping[str, Outcome], costs: Mapping[tuple[str, str], float]) -> list[WorkItem]:
    """Each unfinished training once, and the unfinished parents of those.

    They come round by round, so that a study that is stopped halfway can already compare every method. Within a
    round the most expensive come first, and the cheap ones fill the gaps.
    """
    items: dict[str, WorkItem] = {}
    seeds = {seed: index for index, seed in enumerate(dict.fromkeys(trial.seed for trial in plan.trials))}

    def add(trial: Trial, training: str, **own: Any) -> None:
        if training not in items and not outcomes[training].is_finished:
            goal, cost = plan.goals[training], costs[trial.setting.task, trial.setting.method]
            own |= {"epochs_done": epochs_done(outcomes[training], goal), "until": goal.until}
            items[training] = WorkItem(training=training, seed=trial.seed, epoch_cost=cost, **own)

    for stage, round, trial in sorted(_turns(plan), key=lambda turn: turn[:2]):
        add(trial, trial.training, specification=trial.specification, parent=trial.parent, stage=stage, round=round)
        if trial.training in items and trial.parent and (parent := trial.specification.parent):
            add(trial, trial.parent, specification=parent.specification, parent_epochs=parent.epochs, stage=stage)
    return sorted(items.values(), key=lambda i: (i.turn, -i.epoch_cost, i.specification.data.key, seeds[i.seed]))


def _turns(plan: Plan) -> Iterator[tuple[int, int, Trial]]:
    """Each trial after its `WorkItem.stage` and `WorkItem.round`. With one method, all settings are one round."""
    methods: dict[tuple[str, str, int], list[Trial]] = defaultdict(list)
    for trial in plan.trials:
        methods[trial.setting.task, trial.setting.method, trial.tested_fold].append(trial)
    has_rivals = len({method for _, method, _ in methods}) > 1
    width = 1 + len(plan.settings) // (_ENOUGH_PACKS * len({key[:2] for key in methods}) or 1)
    for trials in methods.values():
        rungs = len({trial.until for trial in trials if trial.is_stopped})
        confirmation = 1 + max(trial.setting.round or 0 for trial in trials)
        places: dict[Setting, int] = {}
        for trial in trials:
            place = 0 if trial.is_stopped else places.setdefault(trial.setting, len(places))
            if trial.setting.stage == CONFIRM:
                yield rungs + confirmation, 0, trial
            else:
                yield rungs + (trial.setting.round or 0), place // width * has_rivals, trial


def epochs_done(outcome: Outcome, goal: Goal) -> int:
    record = outcome.record
    if record is None or record.epoch is None or not record.covers(goal, record.epoch):
        return 0
    return max(record.epoch, record.reached or 0) + 1


def cut(items: Sequence[WorkItem], goal: Goal, slots: int, gpu: bool = False) -> list[list[WorkItem]]:
    """Cuts the work into packs. Each takes a fixed share of the remaining work, so packs get smaller towards the end.

    This is guided self-scheduling. Large packs keep Tune's overhead low, and small ones let workers finish together.
    """
    left = sum(item.cost(goal) for item in items)
    largest = max(_LARGEST_PACK, len(items) // _ENOUGH_PACKS)
    packs: list[list[WorkItem]] = []
    # They are cut in the order in which they go out. Otherwise a large one could start last, while other slots idle.
    groups = [(group[0].turn, place, group, sizes) for place, (group, sizes) in enumerate(_groups(items, slots, gpu))]
    heapq.heapify(groups)
    while groups:
        _, place, group, sizes = heapq.heappop(groups)
        least, most = sizes or (1, largest)
        # A GPU is fastest on large cohorts, so one may take a slot's whole share.
        share = left / slots if sizes else left / (_PACKS_PER_SLOT * slots)
        costs = itertools.accumulate(item.cost(goal) for item in group[:most])
        size = max(1, least, sum(cost <= share * (1 + 1e-9) for cost in costs))
        if sizes:
            size = even_size(len(group), size)
        packs.append(group[:size])
        left -= sum(item.cost(goal) for item in packs[-1])
        if rest := group[size:]:
            heapq.heappush(groups, (rest[0].turn, place, rest, sizes))
    return packs


def cohort_key_of(item: WorkItem, device: str) -> "CohortKey | None":
    """A parent trains alone, because a cohort shares one number of epochs."""
    import torch  # imported here, so that the types above can be used without it

    from study.learners.cohorts.cohort import cohort_key

    return None if item.parent_epochs else cohort_key(item.specification, item.seed, torch.device(device))


def even_size(count: int, most: int) -> int:
    """The size that cuts `count` into as few parts as `most` does, with no small remainder."""
    return math.ceil(count / math.ceil(count / most))


def _groups(
    items: Sequence[WorkItem], slots: int, gpu: bool
) -> Iterator[tuple[list[WorkItem], tuple[int, int] | None]]:
    """The items that may share a pack. If they can be a cohort, also its least and greatest size.

    A cohort takes as many rounds as fill it. Any other pack stays within one round.
    """
    groups: dict[tuple[CohortKey | None, object], list[WorkItem]] = defaultdict(list)
    for item in items:
        key = cohort_key_of(item, "cuda") if gpu else None
        groups[key, (item.specification.data.key, item.stage if key else item.turn)].append(item)
    for (key, _), group in groups.items():
        yield group, (min(key.least, len(group) // slots), key.most) if key else None
