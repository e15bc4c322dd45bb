"""Cuts what a plan is missing into packs, and hands them to workers. It knows nothing of Ray."""

import contextlib
import functools
import logging
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from study.core.errors import StoreError, StudyError
from study.core.plan import Plan
from study.core.records import Outcome
from study.execution import packs, provenance
from study.execution.attempt import give_up
from study.execution.packs import Launch, PackResult, Prepared, WorkItem
from study.reporting.progress import Progress
from study.scheduling.monitor import Monitor
from study.store.lease import Lease
from study.store.store import Store
from study.store.watcher import Watcher

# Gives a search's plan with the stages that are now due. Its argument says whether to wait for a store that is down.
NextPlan = Callable[[Callable[[], bool]], Plan]
log = logging.getLogger(__name__)


class Workers(Protocol):
    """Where the packs are trained. `slots` of them can be trained at once."""

    @property
    def slots(self) -> int: ...

    @property
    def has_gpus(self) -> bool: ...

    def work_for(self, dispatcher: "Dispatcher") -> str:
        """Trains its packs until it `is_over`, or its monitor says to end. Returns the cause of the last failure."""


@dataclass(eq=False)
class _Pack:
    items: list[WorkItem]
    failures: int = 0


class Dispatcher:
    """One launch's work. A search adds packs as its stages end, and a child's pack waits for its parent's.

    Methods advance together: packs go out round by round, and no method gets two stages ahead of another.

    A worker is any name. It calls `take`, and then `finish`, or else is reported as `lost`. One thread uses all this.
    """

    def __init__(
        self,
        prepared: Prepared,
        watcher: Watcher,
        lease: Lease,
        progress: Progress,
        next_plan: NextPlan | None = None,
        ends: float = math.inf,
    ) -> None:
        self.prepared, self._watcher, self._lease, self._next_plan = prepared, watcher, lease, next_plan
        plan = prepared.plan
        self.launch = Launch(
            store=watcher.store.location,
            token=lease.token,
            goal=plan.goal,
            threads=plan.resources.threads,
            loader_workers=plan.resources.loader_workers,
            cpus=plan.resources.cpu,
            checkpoint_seconds=plan.checkpoint_seconds,
            commit=provenance.commit(prepared.folder),
        )
        self.monitor = Monitor(plan, [], watcher, lease, progress, ends)
        self._outcomes: Mapping[str, Outcome] = {}
        self._waiting: deque[_Pack] = deque()
        self._held: dict[str, _Pack] = {}
        self._early: list[WorkItem] = []  # which wait for their parents, or for the other methods
        self._given: set[tuple[str, int | None]] = set()  # each training, with the rung that it goes to

    def run(self, workers: Workers) -> Plan:
        """Returns the last plan. Raises KeyboardInterrupt once an interrupted launch has saved its work."""
        monitor = self.monitor
        self._cut = functools.partial(packs.cut, goal=self.launch.goal, slots=workers.slots, gpu=workers.has_gpus)
        with monitor.handling_signals():
            # A pack is abandoned after a few failures, and lost nodes count among them. So what is left is handed out
            # again, for as long as that starts any attempt. The workers limit each training's attempts.
            items = self._missing()
            while items and not monitor.stopping:
                before, self._given = _attempts(self._outcomes), set()
                self._waiting, self._held, self._early = deque(), {}, []
                self._add(items)
                with monitor.watching():
                    cause = workers.work_for(self)
                items = self._missing()
                if _attempts(self._outcomes) == before and not monitor.stopping:
                    for item in items:
                        give_up(self._watcher.store, self.launch, item, f"no worker could start on it: {cause}")
                    break
        with contextlib.suppress(StoreError):
            monitor.show(self._watcher.outcomes())
        if monitor.error is not None:
            raise StoreError(monitor.error)
        if monitor.interrupted:
            raise KeyboardInterrupt
        if self._lease.lost.is_set():
            took = f"another driver took {self.launch.store} over while this one was stalled"
            raise StudyError(f"{took}, and goes on with the study")
        return self.prepared.plan

    @property
    def workers_wanted(self) -> int:
        return len(self._held) + (0 if self.monitor.stopping else len(self._waiting))

    @property
    def is_over(self) -> bool:
        return not self.workers_wanted

    @property
    def expects_more(self) -> bool:
        """Whether packs will be added, so that an idle worker should stay."""
        return not self.monitor.stopping and bool(self._early or self.prepared.plan.unplanned)

    def take(self, worker: str) -> list[WorkItem] | None:
        """None if no pack is ready."""
        if not self._waiting or self.monitor.stopping:
            return None
        self._held[worker] = self._waiting.popleft()
        return self._held[worker].items

    def finish(self, worker: str, result: PackResult) -> None:
        self.monitor.error = self.monitor.error or result.problem or None
        for warning in dict.fromkeys(result.warnings):
            log.warning("%s", warning)
        del self._held[worker]
        self._add_what_follows()

    def lost(self, worker: str) -> None:
        """One without a pack counts against the next pack. Otherwise workers that cannot start are tried for ever."""
        if worker in self._held:
            self._waiting.appendleft(self._held.pop(worker))
        if self._waiting:
            self._waiting[0].failures += 1
            if self._waiting[0].failures > packs.ATTEMPTS:
                abandoned = {item.training for item in self._waiting.popleft().items}
                self._early = [item for item in self._early if item.parent not in abandoned]
                self._add_what_follows()

    def _add_what_follows(self) -> None:
        plan, early, self._early = self.prepared.plan, self._early, []
        self._queue(early)
        if plan.unplanned:
            # Asked first, since reading a large store after every pack would be slow.
            out = {item.training for item in (*self._outstanding(), *self._early)}
            busy = {(t.setting.task, t.setting.method) for t in plan.trials if t.training in out and not t.is_stopped}
            self._add(self._missing() if plan.unplanned.keys() - busy else [])

    def _add(self, items: Sequence[WorkItem]) -> None:
        new = [item for item in items if (item.training, item.until) not in self._given]
        self._given |= {(item.training, item.until) for item in new}
        self._queue(new)

    def _queue(self, items: Sequence[WorkItem]) -> None:
        if not items:
            return
        untrained = [*self._outstanding(), *self._early, *items]
        trainings, stage = {item.training for item in untrained}, min(item.stage for item in untrained)
        ready: list[WorkItem] = []
        for item in items:
            (self._early if item.parent in trainings or item.stage > stage + 1 else ready).append(item)
        new = map(_Pack, self._cut(sorted(ready, key=lambda item: item.turn)))
        self._waiting = deque(sorted([*self._waiting, *new], key=lambda pack: pack.items[0].turn))

    def _outstanding(self) -> list[WorkItem]:
        return [item for pack in (*self._waiting, *self._held.values()) for item in pack.items]

    def _missing(self) -> list[WorkItem]:
        """What this launch has still to train. A search's new stages are stored first."""
        monitor = self.monitor

        def go_on() -> bool:
            return not monitor.stopping

        try:
            with monitor.lock:
                if self._next_plan and go_on() and (plan := self._next_plan(go_on)) is not self.prepared.plan:
                    self.prepared = replace(self.prepared, plan=plan)
                    monitor.follow(self.prepared, [])
                    if not self._lease.lost.is_set():
                        Store(self.launch.store, go_on).extend_plan(plan)
                self._outcomes = self._watcher.outcomes(go_on)
                left = packs.missing(self.prepared.plan, self._outcomes, self.prepared.costs)
                monitor.follow(self.prepared, left)
        except StoreError as error:
            monitor.error = monitor.error or (None if monitor.interrupted else str(error))
            return []
        return [item for item in left if monitor.status(self._outcomes[item.training]) != "failed"]


def _attempts(outcomes: Mapping[str, Outcome]) -> set[str]:
    return {outcome.record.attempt for outcome in outcomes.values() if outcome.record}
