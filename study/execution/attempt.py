"""One attempt at a training: what it takes over from the store, and the files of its own that it writes there."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import safetensors.torch
from torch import Tensor

from study.core import history
from study.core.plan import Goal
from study.core.records import Outcome, Record, Spent, Status, now
from study.data.resident import Resident
from study.execution import keeping, parents, provenance
from study.execution.epochs import Curve
from study.execution.packs import Launch, WorkItem
from study.learners import factory, machine
from study.learners.fast import paths
from study.learners.learner import Learner
from study.measuring import outputs
from study.store.store import Store, next_attempt

PROGRESS_SECONDS = 2.0  # how far the progress bar and MLflow may lag behind a training, on a fast store
_PROGRESS_SHARE = 0.05  # the greatest share of a cohort's time that is spent on writing its progress


class Attempt:
    """`earlier` are the training's records, and `node` is the id of the node that it runs on.

    It is charged for `share`: the CPUs and GPUs of its worker, divided among the attempts that train together.
    """

    def __init__(
        self,
        store: Store,
        launch: Launch,
        item: WorkItem,
        data: Resident,
        earlier: Sequence[Record],
        node: str,
        share: Spent,
    ) -> None:
        self._store, self._launch, self._item, self._data = store, launch, item, data
        self._goal = item.goal(launch.goal)
        self._share, self._began, self._spent = share, time.monotonic(), _spent(earlier)
        self._written_at = self._write_seconds = 0.0
        self._history: history.History = {}
        self._gaps: history.Gaps = {}
        self._selected = keeping.SelectedEpoch(store, item.training, self._goal)
        self._threads = launch.threads
        self._paths: tuple[str, ...] | None = None
        self._learner: Learner | None = None
        self._checkpoint = self._resume(earlier)
        # A shorter run's weights stay until this one is complete, as it may yet diverge.
        self._finished = [
            s for each in earlier if each.status == "complete" for s in (*each.checkpoints, *each.weights)
        ]
        taken = (record.environment.get("paths") for record in earlier if record.launch == launch.token)
        self._lost_graph = any(each and paths.GRAPH not in each.split() for each in taken)
        environment = machine.environment(data.device, self._threads) | {"node": node}
        environment |= {"loader_workers": data.loader_workers} if data.loader_workers else {}
        environment |= provenance.libraries(item.specification.plugins.values())
        self._record = Record(
            attempt=next_attempt(earlier),
            launch=launch.token,
            status="running",
            started=now(),
            updated=now(),
            environment=environment | ({"commit": launch.commit} if launch.commit else {}),
        )

    @property
    def is_running(self) -> bool:
        return self._record.status == "running"

    def configured(self) -> contextlib.AbstractContextManager[None]:
        return machine.configured_for(self._item.specification, self._data.device, self._threads)

    def begin(self, cohort_size: int) -> Curve:
        """Builds the learner, at its checkpoint if it has one. `cohort_size` attempts will train together."""
        item, goal, parent = self._item, self._goal, None
        if item.parent and (earlier := item.specification.parent) and self._checkpoint is None:
            parent, recorded = parents.from_store(self._store, item.parent, earlier, item.seed, self._data)
            self._record = replace(self._record, environment=self._record.environment | recorded)
            self._spent |= _spent(self._store.records(item.parent))
        learner = self._learner = factory.build(item.specification, item.seed, self._data, goal, self._paths, parent)
        if self._lost_graph and paths.GRAPH in paths.choose(item.specification, learner.device):
            learner.drop_path(paths.GRAPH, "an earlier attempt could not capture its step, or ran out of memory")
        if self._checkpoint is not None:
            state, epoch, record = self._checkpoint
            learner.restore(state, epoch)
            self._selected.resume(learner, self._history, record)
            self._record = replace(self._record, environment=self._record.environment | parents.recorded(record))
            self._checkpoint = None
        self._saved_at = time.monotonic()
        return Curve(
            learner=learner,
            last=goal.last,
            evaluates=goal.evaluates,
            history=self._history,
            after_epoch=lambda status: self._after_epoch(learner, status, cohort_size),
        )

    def give_up_graph(self) -> bool:
        """If the training has a CUDA graph, ends this attempt so that the next one goes on without it."""
        if self._learner is None or paths.GRAPH not in self._learner.paths:
            return False
        self._learner.paths = tuple(path for path in self._learner.paths if path != paths.GRAPH)
        self.write("pending")
        return True

    def write(self, status: Status, **changes: Any) -> None:
        if self._learner is not None:  # a fast path may have been dropped since the last write
            changes["environment"] = self._record.environment | paths.to_environment(self._learner.paths)
            changes["reached"] = self._learner.epoch
        seconds, before = time.monotonic() - self._began, self._spent.get(self._item.training, Spent())
        own = Spent(*(round(done + share * seconds, 4) for done, share in zip(before, self._share, strict=True)))
        changes["spent"] = self._spent | {self._item.training: own}
        stored = history.to_stored(self._history, self._goal)
        self._record = replace(self._record, status=status, updated=now(), history=stored, gaps=self._gaps, **changes)
        began = time.monotonic()
        self._store.save_record(self._item.training, self._record)
        self._written_at = time.monotonic()
        self._write_seconds = self._written_at - began

    def _after_epoch(self, learner: Learner, status: Status, cohort_size: int) -> None:
        if status == "diverged":
            found = {"diverged_in": learner.epoch, "found_by_evaluation": learner.is_finite()}
            self.write(status, **found, checkpoints=(), weights=())
            self._store.drop_checkpoints(self._item.training, (self._record.attempt, learner.epoch), self._finished)
            return
        self._selected.notice(learner, self._history)
        if status == "complete":
            self._save_checkpoint(learner, "stopped" if self._goal.until else status)
        elif learner.epoch:
            clock, pause = time.monotonic(), max(PROGRESS_SECONDS, cohort_size * self._write_seconds / _PROGRESS_SHARE)
            if status == "pending" or clock - self._saved_at >= self._launch.checkpoint_seconds:
                self._save_checkpoint(learner, status)
            elif clock - self._written_at >= pause:
                self.write(status)

    def _save_checkpoint(self, learner: Learner, status: Status) -> None:
        """Writes the files, then the record that names them, then deletes old ones. Until the end, two stay."""
        store, name, attempt, selected = self._store, self._item.training, self._record.attempt, self._selected
        content = safetensors.torch.save(keeping.copied(learner.state()))
        latest = store.save_tensors(name, attempt, learner.epoch, "checkpoint", content)
        kept = (latest,) if status in ("complete", "stopped") else (*self._record.checkpoints[-1:], latest)
        replaced, results = selected.save(attempt), selected.outputs
        if status == "complete":
            results += (outputs.save(store, name, attempt, learner.epoch, keeping.held_out(learner), self._goal),)
        self.write(status, checkpoints=kept, weights=selected.weights, outputs=results)
        if status in ("complete", "stopped") or len(kept) > 1:
            spared = () if status == "complete" else self._finished
            store.drop_checkpoints(name, (attempt, learner.epoch), (*kept, *selected.weights, *spared))
        for saved in replaced:
            store.drop(name, saved)
        self._saved_at = time.monotonic()

    def _resume(self, earlier: Sequence[Record]) -> tuple[dict[str, Tensor], int, Record] | None:
        """Loads the latest usable checkpoint, and takes over its history, thread count and fast paths."""
        goal = self._goal
        # An attempt that got to the end lacks something from an earlier epoch, which resuming would again not give.
        ended = max((record.attempt for record in earlier if record.is_trained(goal)), default="")
        usable = [(saved, record) for record in earlier if record.attempt > ended for saved in record.resumable(goal)]
        for saved, record in sorted(usable, key=lambda pair: (pair[0].epoch, pair[1].attempt), reverse=True):
            if (content := self._store.tensors(self._item.training, saved)) is not None:
                self._history = history.to_resume(record.history, goal, saved.epoch)
                self._gaps = history.gaps_to_resume(record.history, record.gaps, goal, saved.epoch)
                self._paths = paths.reused(record.environment, self._item.specification, self._data.device)
                self._threads = record.environment["threads"]
                return safetensors.torch.load(content), saved.epoch, record
        # A finished training starts again to fill a curve, and must then give the numbers that it gave before.
        if finished := [record for record in earlier if record.status in ("complete", "diverged", "stopped")]:
            self._paths = paths.reused(finished[-1].environment, self._item.specification, self._data.device)
        return None


def _spent(records: Sequence[Record]) -> dict[str, Spent]:
    """Each record adds to those before it, so the greatest figure is the total."""
    return dict(sorted(each for record in records for each in record.spent.items()))


def follows_parent(store: Store, launch: Launch, item: WorkItem) -> bool:
    """If the training's parent has diverged, records that it has too."""
    if not item.parent or (parent := item.specification.parent) is None:
        return False
    if (outcome := Outcome.of(store.records(item.parent), Goal.of_parent(parent))).status == "diverged":
        attempt, cause = next_attempt(store.records(item.training)), f"in the training that it follows, {outcome.cause}"
        record = Record(attempt=attempt, launch=launch.token, status="diverged", started=now(), updated=now())
        store.save_record(item.training, replace(record, diverged_in=0, error=cause))
    return outcome.status == "diverged"


def give_up(store: Store, launch: Launch, item: WorkItem, cause: str) -> None:
    """Records a failure that no attempt could record itself."""
    records = store.records(item.training)
    failure = Record(
        attempt=next_attempt(records), launch=launch.token, status="failed", started=now(), updated=now(), error=cause
    )
    for last in records[-1:]:
        failure = replace(
            failure, history=last.history, gaps=last.gaps, environment=last.environment, spent=_spent(records)
        )
    store.save_record(item.training, failure)
