"""Reads a store again and again while it is being written, and parses only the records that have changed."""

from collections.abc import Callable
from typing import NamedTuple

from study.core.plan import Plan
from study.core.records import Outcome, Record
from study.store import lease
from study.store.files import Stamp
from study.store.store import Store


class _Seen(NamedTuple):
    files: dict[str, Stamp]
    launch: str | None
    outcome: Outcome


class Watcher:
    """For one thread at a time."""

    def __init__(self, store: Store, plan: Plan) -> None:
        self.store = store
        self._goals, self._needs = dict(plan.goals), plan.goal.needs
        self._seen: dict[str, _Seen] = {}

    def follow(self, plan: Plan) -> None:
        """Also watches the trainings that the same study's plan has gained, and lets halving's winners go on."""
        for training, goal in plan.needing(self._needs).goals.items():
            if training not in self._goals or self._goals[training].until != goal.until:
                self._goals[training] = goal
                self._seen.pop(training, None)

    def outcomes(self, retry_while: Callable[[], bool] | None = None) -> dict[str, Outcome]:
        """By training. An unchanged outcome is the same object as before. `retry_while` is as for `Files`."""
        store = self.store if retry_while is None else Store(self.store.location, retry_while)
        driver = lease.holder(store, lease.DRIVER)
        launch = driver.token if driver else None
        stamps = store.record_stamps()
        for training in self._goals:
            files, seen = stamps.get(training, {}), self._seen.get(training)
            # Whether an unfinished training is running depends on which driver is alive.
            if seen is None or seen.files != files or (seen.launch != launch and not seen.outcome.is_finished):
                outcome = Outcome.of(self._records(store, training, files), self._goals[training], launch)
                self._seen[training] = _Seen(files, launch, outcome)
            elif store.files.folder is None and seen.outcome.status == "running":
                # Some S3 servers list an object's new stamp and then, for a moment, still give its old content.
                outcome = Outcome.of(self._records(store, training, files), self._goals[training], launch)
                if outcome.record != seen.outcome.record:
                    self._seen[training] = _Seen(files, launch, outcome)
        return {training: seen.outcome for training, seen in self._seen.items()}

    def _records(self, store: Store, training: str, files: dict[str, Stamp]) -> list[Record]:
        """Oldest first. Those before the latest finished attempt are not read."""
        records: list[Record] = []
        for name in reversed(files):
            if record := store.record(training, name):
                records.insert(0, record)
                if record.final_status(self._goals[training]):
                    break
        return records
