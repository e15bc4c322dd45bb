"""Finds the running trials whose records have stopped changing. A record changes only when an epoch ends."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from study.core.plan import Plan
from study.core.records import Outcome, Record
from study.reporting.progress import Wait

_SHORTEST_SECONDS = 30.0
_TIMES_LONGER = 5  # than any epoch so far, which leaves room for a machine that has become busy


class _Seen(NamedTuple):
    record: Record
    at: float  # by the driver's monotonic clock, as a node's clock may differ


class Stalls:
    """A trial has stalled only if its own setting is known to be much quicker. Otherwise its epoch may just be long."""

    def __init__(self, plan: Plan, launch: str) -> None:
        self._launch = launch
        self.follow(plan)
        self._seen: dict[str, _Seen] = {}
        # The most seconds between two records.
        self._by_setting: dict[int, float] = defaultdict(float)
        self._by_method: dict[tuple[str, str], float] = defaultdict(float)

    def follow(self, plan: Plan) -> None:
        self._trials = {trial.training: trial for trial in reversed(plan.trials)}

    def waits(self, outcomes: Mapping[str, Outcome]) -> list[Wait]:
        """Stalled trials first, and then the longest wait. `outcomes` are by training."""
        now, found = time.monotonic(), []
        for training, outcome in outcomes.items():
            if outcome.record is not None and outcome.record.launch == self._launch:
                self._note(training, outcome.record, now)
        for training, seen in self._seen.items():
            trial = self._trials[training]
            own = self._by_setting[id(trial.setting)]
            usual = own or self._by_method[trial.setting.task, trial.setting.method]
            if outcomes[training].status == "running" and now - seen.at > max(_SHORTEST_SECONDS, _TIMES_LONGER * usual):
                found.append(Wait(trial=trial, seconds=now - seen.at, has_stalled=own > 0))
        return sorted(found, key=lambda wait: (not wait.has_stalled, -wait.seconds))

    def _note(self, training: str, record: Record, now: float) -> None:
        before = self._seen[training].record if training in self._seen else None
        if before is not None and before.attempt != record.attempt:
            before = None
        if before is not None and before.updated == record.updated:
            return
        self._seen[training] = _Seen(record, now)
        if record.reached and record.status != "failed":
            seconds = (record.updated - (before.updated if before else record.started)) / 1000
            setting = self._trials[training].setting
            method = setting.task, setting.method
            self._by_setting[id(setting)] = max(self._by_setting[id(setting)], seconds)
            self._by_method[method] = max(self._by_method[method], seconds)
