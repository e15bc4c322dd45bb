"""One attempt at a training: it goes on from the store's best checkpoint, and writes only files of its own."""

import contextlib
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from study.core.columns import GRADIENT_NORM
from study.core.credentials import redacted
from study.core.errors import StoreError
from study.core.records import History, Record, Saved, Status
from study.engine import machine
from study.engine.cohort import Cohort
from study.engine.data.resident import Resident
from study.engine.fast import paths
from study.engine.training import Training
from study.scheduling.work import Job, Launch
from study.store.store import Store, next_attempt

_LIVE_SECONDS = 2.0  # how far progress and MLflow may lag behind a training, on a store that is quick
_LIVE_SHARE = 0.05  # of a cohort's time, the most that goes into telling its progress


class DeviceBroken(Exception):
    """This process can train no more."""


class Attempt:
    """`earlier` are the training's records, and `place` is added to the environment that this one records."""

    def __init__(
        self,
        store: Store,
        launch: Launch,
        job: Job,
        data: Resident,
        earlier: Sequence[Record],
        place: Mapping[str, Any],
    ) -> None:
        self._store, self._launch, self._job, self._data = store, launch, job, data
        self._written = self._writing_seconds = 0.0
        self._history: History = {}
        self._threads = launch.threads
        self._paths: tuple[str, ...] | None = None
        self._training: Training | None = None
        self._start = self._latest_checkpoint(earlier)
        environment = machine.environment(data.device, self._threads) | dict(place)
        self._record = Record(
            attempt=next_attempt(earlier),
            launch=launch.token,
            status="running",
            started=_now(),
            updated=_now(),
            environment=environment | ({"commit": launch.commit} if launch.commit else {}),
        )

    @property
    def is_running(self) -> bool:
        return self._record.status == "running"

    def configured(self) -> contextlib.AbstractContextManager[None]:
        return machine.configured_for(self._job.specification, self._data.device, self._threads)

    def begin(self) -> Training:
        """The training where the store left it, or else at epoch 0 and evaluated."""
        job = self._job
        training = self._training = Training(job.specification, job.seed, self._data, self._launch.goal, self._paths)
        self._saved = time.monotonic()
        if self._start is None:
            self.after_epoch(training)
        else:
            training.restore(*self._start)
            self._start = None
        return training

    def after_epoch(self, training: Training, wanted: bool = True, cohort_size: int = 1) -> None:
        """Measures and saves what is due. The attempt ends at the goal, at a divergence, or if it is not `wanted`."""
        if not self._measure(training):
            self.write("diverged", diverged_in=training.epoch, checkpoints=())
            self._store.drop_checkpoints(self._job.training, (self._record.attempt, training.epoch))
        elif training.epoch == self._launch.goal.epochs:
            self._record = replace(self._record, examples=self._save(training, "test", training.scorer.examples))
            self._checkpoint(training, "complete")
        elif training.epoch:
            now = time.monotonic()
            if not wanted:
                self._checkpoint(training, "pending")
            elif now - self._saved >= self._launch.checkpoint_seconds:
                self._checkpoint(training, "running")
                self._saved = time.monotonic()
            elif now - self._written >= max(_LIVE_SECONDS, cohort_size * self._writing_seconds / _LIVE_SHARE):
                self.write("running")

    def _measure(self, training: Training) -> bool:
        """Whether the training is still finite."""
        if not self._launch.goal.evaluates(training.epoch):
            return training.is_finite()
        if (metrics := training.evaluate()) is not None:
            append(self._history, {"epoch": training.epoch, "time": _now(), **metrics})
        return metrics is not None

    def _checkpoint(self, training: Training, status: Status) -> None:
        """The file, then the record that names it, then the deletions. Until the end there is one to fall back on."""
        latest = self._save(training, "checkpoint", training.state())
        kept = (latest,) if status == "complete" else (*self._record.checkpoints[-1:], latest)
        self.write(status, checkpoints=kept)
        if status == "complete" or len(kept) > 1:
            self._store.drop_checkpoints(self._job.training, (self._record.attempt, training.epoch), kept)

    def _save(self, training: Training, kind: str, tensors: Mapping[str, Tensor]) -> Saved:
        # Copies: safetensors refuses tensors that share memory, as tied weights do.
        content = safetensors.torch.save(
            {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
        )
        return self._store.save_tensors(self._job.training, self._record.attempt, training.epoch, kind, content)

    def write(self, status: Status, **changes: Any) -> None:
        if self._training is not None:  # a fast path may have been dropped since the last time
            changes["environment"] = self._record.environment | paths.to_environment(self._training.paths)
            changes["reached"] = self._training.epoch
        self._record = replace(self._record, status=status, updated=_now(), history=self._history, **changes)
        began = time.monotonic()
        self._store.save_record(self._job.training, self._record)
        self._written = time.monotonic()
        self._writing_seconds = self._written - began

    def _latest_checkpoint(self, earlier: Sequence[Record]) -> tuple[dict[str, Tensor], int] | None:
        """Also takes over the history up to it, and the thread count and fast paths that it was trained with."""
        goal = self._launch.goal
        usable = [
            (saved, r) for r in earlier if r.measures(goal) for saved in r.checkpoints if saved.epoch < goal.epochs
        ]
        for saved, record in sorted(usable, key=lambda pair: (pair[0].epoch, pair[1].attempt), reverse=True):
            if (content := self._store.tensors(self._job.training, saved)) is not None:
                rows = sum(epoch <= saved.epoch for epoch in record.history["epoch"])
                wanted = [*goal.risk_columns.values(), *([GRADIENT_NORM] if goal.gradient_norm else [])]
                # A metric that is no longer measured would pass for complete with a later goal that wants it.
                self._history = {
                    name: values[:rows]
                    for name, values in record.history.items()
                    if name in wanted or (":" not in name and name != GRADIENT_NORM)
                }
                self._paths = paths.reused(record.environment, self._job.specification, self._data.device)
                self._threads = record.environment["threads"]
                return safetensors.torch.load(content), saved.epoch
        return None


def run(attempts: Sequence[Attempt], launch: Launch, device: torch.device, wanted: Callable[[], bool]) -> str | None:
    """Trains a cohort until each attempt has ended.

    An error fails an attempt that runs alone. Among several it is nobody's yet: they are left pending, to be tried in
    smaller cohorts, and the error is returned in words. If it broke the device they are left as by a crash.
    """
    for attempt in attempts:
        attempt.write("running")  # first of all, so that a crash of the process can be counted
    try:
        with attempts[0].configured():
            trainings = {attempt: attempt.begin() for attempt in attempts}
            cohort, asked = Cohort(list(trainings.values())), time.monotonic()
            while live := {attempt: training for attempt, training in trainings.items() if attempt.is_running}:
                cohort.train_epoch(set(live.values()))
                go_on = True
                if time.monotonic() - asked >= min(_LIVE_SECONDS, launch.checkpoint_seconds):
                    go_on, asked = wanted(), time.monotonic()
                for attempt, training in live.items():
                    attempt.after_epoch(training, go_on, len(live))
    except StoreError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, torch.OutOfMemoryError):
            error.add_note("one trial alone does not fit in the GPU's memory: raise resources.gpu, or lower batch_size")
        if len(attempts) == 1:
            attempts[0].write("failed", error=redacted(traceback.format_exc()))
        if machine.is_broken(device):
            raise DeviceBroken from error
        if len(attempts) > 1:
            for attempt in attempts:
                if attempt.is_running:
                    attempt.write("pending")
            return redacted(f"{type(error).__name__}: {error}".splitlines()[0])
    return None


def append(history: History, row: Mapping[str, Any]) -> None:
    """Adds a row, with gaps wherever it and the history have different columns."""
    length = len(history.get("epoch", ()))
    for name in {**history, **row}:
        history.setdefault(name, [None] * length).append(row.get(name))


def _now() -> int:
    return time.time_ns() // 1_000_000
