"""Trains a pack: one training at a time on a CPU, or cohorts on a GPU. It retries those that fail."""

import contextlib
import gc
import itertools
import logging
import logging.handlers
import os
import platform
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from study.core.errors import StoreError
from study.core.records import Outcome, Record, Spent
from study.data.resident import Resident
from study.execution import epochs
from study.execution.again import Again, configured
from study.execution.attempt import PROGRESS_SECONDS, Attempt, follows_parent, give_up
from study.execution.packs import ATTEMPTS, MEMORY_CURE, Launch, Node, PackResult, WorkItem, cohort_key_of, even_size
from study.learners import footprint, machine
from study.learners.cohorts.cohort import CohortKey
from study.learners.cohorts.graphs import CaptureFailed
from study.learners.gradient import GradientLearner
from study.measuring.kept import Kept
from study.measuring.questions import Questions
from study.plugins import opened
from study.redaction import redacted
from study.store import lease
from study.store.store import Store

# The data set on the device. It is all that a reused process keeps from one pack to the next.
_resident: dict[tuple[str, torch.device], Resident] = {}
log = logging.getLogger(__name__)


class DeviceBroken(Exception):
    """The GPU is unusable for the rest of this process's life."""


def train_pack(items: Sequence[WorkItem], launch: Launch, node: Node) -> PackResult:
    """Call it in a worker's own process, which it ends if the GPU breaks. The results go to the store."""
    if node.gpus and (fault := machine.gpu_fault()):
        return PackResult(
            problem=f"torch cannot use the GPU of the node {platform.node()}: {fault}, or set resources.gpu to 0"
        )
    store = Store(launch.store, retry_while=lambda: True)
    device, problem = torch.device("cuda" if node.gpus else "cpu"), ""
    machine.keep_freed_memory()
    with _warnings() as warnings:
        try:
            for key, same_data in itertools.groupby(items, lambda item: item.specification.data.key):
                if (key, device) not in _resident:
                    _resident.clear()
                    _resident[key, device] = Resident.of(node.examples(key), device, launch.loader_workers)
                Worker(
                    store=store,
                    launch=launch,
                    node=node,
                    data=_resident[key, device],
                    go_on=lambda: lease.driver_wants_work(store, launch.token),
                    free_bytes=lambda: footprint.free_bytes(device, node.gpus),
                ).train(list(same_data))
        except StoreError as error:
            problem = str(error)
        except torch.OutOfMemoryError:  # a training's own is caught below, so this came from placing the data
            cure = "use a larger card or a smaller data set, or set resources.gpu to 0"
            problem = f"the data set does not fit in the free memory of the GPU of the node {platform.node()}: {cure}"
        except DeviceBroken:
            os._exit(1)  # the scheduler would reuse a process that returned, but it replaces one that died
        return PackResult(warnings=[each.getMessage() for each in warnings], problem=problem)


@dataclass(frozen=True, kw_only=True)
class Worker:
    """Trains on one data set. `go_on` says whether the driver still wants work. `free_bytes` asks the device."""

    store: Store
    launch: Launch
    node: Node
    data: Resident
    go_on: Callable[[], bool]
    free_bytes: Callable[[], float]

    def train(self, items: Sequence[WorkItem]) -> None:
        trained = [plugin for item in items for plugin in item.specification.trained_plugins.values()]
        with opened.only_counted([*trained, *self.launch.goal.plugins.values()]):
            for cohort in self._cohorts(items):
                self._train_with_retries(cohort)

    def _cohorts(self, items: Sequence[WorkItem]) -> Iterator[Sequence[WorkItem]]:
        groups: dict[CohortKey, list[WorkItem]] = defaultdict(list)
        for item in items:
            if (key := cohort_key_of(item, self.data.device.type)) is None:
                yield [item]
            else:
                groups[key].append(item)
        for key, group in groups.items():
            most = min(key.most, self._how_many_fit(group[0])) if len(group) > 1 and self.go_on() else 1
            size = even_size(len(group), most)
            yield from (group[start : start + size] for start in range(0, len(group), size))

    def _how_many_fit(self, item: WorkItem) -> int:
        try:
            with machine.configured_for(item.specification, self.data.device, self.launch.threads):
                # It lives until the free memory is read, so that any copy of its seed's examples is counted.
                training = GradientLearner(item.specification, item.seed, self.data, self.launch.goal)
                needs = footprint.measure(training)
        except Exception:  # its own attempt will raise the same error, and record it
            return 1
        return needs.how_many_fit(self.free_bytes())

    def _train_with_retries(self, items: Sequence[WorkItem]) -> None:
        while self.go_on():
            due = [(item, records) for item in items if (records := self._records_if_unfinished(item)) is not None]
            if not due:
                return
            # A crash ends its whole cohort. Retry each member alone, to find the one that crashed.
            if len(due) > 1 and (crashed := [item for item, records in due if self._failures(records)]):
                parts = [[item for item, _ in due if item not in crashed], *([item] for item in crashed)]
            elif (error := self._attempt(due)) is None:
                continue
            else:
                gc.collect()
                torch.cuda.empty_cache()
                if len(due) == 1:
                    continue
                log.warning("A cohort of %d trainings goes on in two halves: %s", len(due), error)
                parts = [[item for item, _ in half] for half in (due[: len(due) // 2], due[len(due) // 2 :])]
            for part in parts:
                self._train_with_retries(part)
            return

    def _records_if_unfinished(self, item: WorkItem) -> list[Record] | None:
        """The training's records, if it needs another attempt and has one left."""
        records, goal = self.store.records(item.training), item.goal(self.launch.goal)
        if any(record.final_status(goal) for record in records) or self._measured(item, records):
            return None
        if follows_parent(self.store, self.launch, item):
            return None
        if self._failures(records) < ATTEMPTS:
            return records
        if records[-1].status != "failed":
            cause = f"its worker died {ATTEMPTS} times: it ran out of memory, was killed, or crashed in native code"
            give_up(self.store, self.launch, item, f"{cause}. For memory, {MEMORY_CURE}")
        return None

    def _measured(self, item: WorkItem, records: Sequence[Record]) -> bool:
        """Completes a training that lacks only what its weights and outputs give, such as a metric that is new."""
        specification, goal = item.specification, item.goal(self.launch.goal)
        if (record := next((each for each in reversed(records) if each.is_trained(goal)), None)) is None:
            return False
        environment, outcome = record.environment, Outcome.of([record], goal)
        engine = Again(
            specification=specification, seed=item.seed, goal=goal, environment=environment, data=lambda: self.data
        )
        kept = Kept(store=self.store, training=item.training, goal=goal, outcome=outcome, engine=engine)
        try:
            if (questions := Questions(kept, specification.data.regression)).can_complete():
                with configured(specification, environment, self.data.device):
                    questions.answer()
        except StoreError:
            raise
        except Exception:  # an attempt to train will meet the same error, and record it
            return False
        return kept.outcome.is_finished

    def _failures(self, records: Sequence[Record]) -> int:
        return count_failures(records, self.launch, self.node)

    def _attempt(self, due: Sequence[tuple[WorkItem, list[Record]]]) -> str | None:
        """Trains a cohort until each of its attempts has ended, and returns any error in one line.

        An error fails an attempt that runs alone, unless its CUDA graph may be the cause. In a larger cohort it is not
        known whose error it is, so the attempts are left pending. If it broke the GPU they are left running, as after
        a crash.
        """
        share = Spent(self.launch.cpus / len(due), self.node.gpus / len(due))
        attempts = [Attempt(self.store, self.launch, item, self.data, own, self.node.id, share) for item, own in due]
        for attempt in attempts:
            attempt.write("running")  # first of all, so that a crash of the process can be counted
        try:
            with attempts[0].configured():
                curves = [attempt.begin(len(attempts)) for attempt in attempts]
                epochs.train(curves, _throttled(self.go_on, min(PROGRESS_SECONDS, self.launch.checkpoint_seconds)))
        except StoreError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, torch.OutOfMemoryError):
                error.add_note(_memory_advice(error, self.node.gpus))
            may_be_graph = isinstance(error, torch.OutOfMemoryError | CaptureFailed)
            if len(attempts) == 1 and not (may_be_graph and attempts[0].give_up_graph()):
                attempts[0].write("failed", error=redacted(traceback.format_exc()))
            if isinstance(error, CaptureFailed) or machine.is_broken(self.data.device):
                raise DeviceBroken from error
            for attempt in attempts:
                if attempt.is_running:
                    attempt.write("pending")
            return redacted(f"{type(error).__name__}: {error}".splitlines()[0])
        return None


def _memory_advice(error: BaseException, share: float) -> str:
    """Only what can help. A pack never uses a second card, and evaluation does not go by the batch's size."""
    cures = ["raise resources.gpu to 1"] if 0 < share < 1 else []
    if epochs.WHILE_EVALUATING not in getattr(error, "__notes__", ()):
        cures.append("lower batch_size")
    cures.append("use a smaller model, smaller inputs or a larger card")
    return f"one trial alone does not fit in the GPU's memory: {', or '.join(cures)}"


def count_failures(records: Sequence[Record], launch: Launch, node: Node) -> int:
    """This launch's errors and crashes. A crash does not count if its node was lost, or if it saved a checkpoint."""
    ours = [record for record in records if record.launch == launch.token]
    crashed = [record for record in ours if record.status == "running" and not record.checkpoints]
    living = node.living_nodes() if crashed else set()
    errors = sum(record.status == "failed" for record in ours)
    return errors + sum(record.environment["node"] in living for record in crashed)


def _throttled(go_on: Callable[[], bool], seconds: float) -> Callable[[], bool]:
    """Asks at most once in so many seconds, since each answer is a read from the store. In between it says yes."""
    asked = time.monotonic()

    def ask() -> bool:
        nonlocal asked
        if time.monotonic() - asked < seconds:
            return True
        answer, asked = go_on(), time.monotonic()
        return answer

    return ask


@contextlib.contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    handler = logging.handlers.BufferingHandler(capacity=10_000)
    handler.setLevel(logging.WARNING)
    logging.getLogger("study").addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.getLogger("study").removeHandler(handler)
