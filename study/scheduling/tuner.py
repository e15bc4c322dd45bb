"""Runs a dispatcher's packs on Ray Tune, which starts a worker for each free slot and replaces those that die."""

import contextlib
import logging
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune

from study.execution import worker
from study.host import environment
from study.scheduling import connection, incidents
from study.scheduling.cluster import Capacity
from study.scheduling.dispatcher import Dispatcher
from study.scheduling.trainable import Driver, PackTrainer, TrainPack

_IDLE_SECONDS = 60.0  # after which a worker leaves, so that an autoscaler can remove its node
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's own handler ends every trial unsaved, and reports success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # a study resumes from the store, not from Tune's state
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # a worker gets its next pack in answer to each result
    "RAY_AIR_NEW_OUTPUT": "0",
}


@dataclass(frozen=True)
class TuneWorkers:
    """The `dispatcher.Workers` of a connected Ray."""

    capacity: Capacity
    train_pack: TrainPack = worker.train_pack

    @property
    def slots(self) -> int:
        return self.capacity.slots

    @property
    def has_gpus(self) -> bool:
        return "GPU" in self.capacity.request

    def work_for(self, dispatcher: Dispatcher) -> str:
        request = self.capacity.request
        shared = {"launch": dispatcher.launch, "gpus": request.get("GPU", 0.0), "driver": Driver.here()}
        with (
            incidents.watching_own_node(dispatcher.monitor.abort),
            tempfile.TemporaryDirectory(prefix="tune-", ignore_cleanup_errors=True) as folder,
            _quiet(self.slots),
            contextlib.suppress(_Aborted),
        ):
            session = _Session(dispatcher, incidents.Incidents(request))
            trainer = tune.with_parameters(PackTrainer, train_pack=self.train_pack, **shared)
            # There is no callback: to count them for its usage statistics, Tune would import MLflow.
            tune.Tuner(
                tune.with_resources(trainer, dict(request)),
                tune_config=tune.TuneConfig(
                    search_alg=_Searcher(session), scheduler=_Scheduler(session), num_samples=-1, reuse_actors=True
                ),
                run_config=tune.RunConfig(
                    name=Path(folder).name,
                    storage_path=folder,
                    stop=_Stopper(session),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                    progress_reporter=tune.CLIReporter(),  # the one for notebooks erases the cell's warnings
                ),
            ).fit()
        return session.incidents.cause or "Ray gave no reason"


class _Aborted(BaseException):
    """Not an `Exception`, after which Tune would wait for its dead workers until Ray ends this process."""


class _Session:
    """Answers Tune's questions from the dispatcher. A worker is named by the id of its trial."""

    def __init__(self, dispatcher: Dispatcher, seen: incidents.Incidents) -> None:
        self._dispatcher, self.incidents = dispatcher, seen
        self._living: set[str] = set()
        self._busy: set[str] = set()
        self._idle_since: dict[str, float] = {}
        self._restore_signal = connection.handler_of("SIGUSR1")
        # Ray sends each array to a node once, and the node's workers read it from shared memory.
        self._data: dict[str, Any] = {}

    def _placed(self, key: str) -> Any:
        """Folds that share their inputs are one object, which holds those once."""
        if key not in self._data:
            examples = self._dispatcher.prepared.examples
            shared = examples[key].shared.keys()
            together = {other: each for other, each in examples.items() if other == key or each.shared.keys() & shared}
            self._data |= dict.fromkeys(together, ray.put(together))
        return self._data[key]

    def hires(self, name: str) -> bool:
        if is_wanted := len(self._living) < self._dispatcher.workers_wanted:
            self._living.add(name)
        return is_wanted

    def keeps(self, name: str, result: dict[str, Any]) -> bool:
        """Takes a worker's result, and gives it the next pack."""
        if result["trained"] is not None:
            self._busy.remove(name)
            self._dispatcher.finish(name, result["trained"])
        elif name in self._busy:  # `give` came before this step, so it has failed
            self.incidents.cause = "a worker could not read its pack: install the same risksweep on every node"
            self.loses(name)
            return False
        if name not in self._busy and not self._dispatcher.monitor.aborted and (items := self._dispatcher.take(name)):
            key = items[0].specification.data.key
            result["worker"].give.remote(items, {key: self._placed(key)})
            self._busy.add(name)
        if name in self._busy:
            self._idle_since.pop(name, None)
            return True
        idle = time.monotonic() - self._idle_since.setdefault(name, time.monotonic())
        if not (stays := self._dispatcher.expects_more and idle < _IDLE_SECONDS):
            self._living.discard(name)
        return stays

    def loses(self, name: str) -> None:
        self._living.discard(name)
        self._busy.discard(name)
        self._dispatcher.lost(name)

    def is_over(self) -> bool:
        self._restore_signal()  # Tune takes it for good, and it is how Slurm warns a program of its time limit
        if self._dispatcher.monitor.aborted:
            raise _Aborted
        self.incidents.look(is_training=bool(self._busy))
        return self._dispatcher.is_over or self._dispatcher.monitor.should_end()


class _Hook:
    """Tune pickles its configuration, though we never restore it. The session is left out."""

    def __init__(self, session: _Session) -> None:
        super().__init__()
        self._session = session

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None,)


class _Searcher(_Hook, tune.search.Searcher):
    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return {"worker": trial_id} if self._session.hires(trial_id) else None

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The scheduler hears of it too."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """A study resumes from the store."""


class _Scheduler(_Hook, tune.schedulers.FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._session.keeps(trial.trial_id, result) else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self._session.incidents.failed(trial)
        self._session.loses(trial.trial_id)


class _Stopper(_Hook, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        """Tune asks this in each turn of its loop."""
        return self._session.is_over()


@contextlib.contextmanager
def _quiet(slots: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # With a searcher, Tune would otherwise start one worker at a time.
        stack.enter_context(environment.changed(_TUNE_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(slots)}))
        stack.enter_context(connection.process_restored())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.train")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
