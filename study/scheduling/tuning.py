"""Runs packs as the trials of one Tuner."""

import contextlib
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.tune.logger import JsonLoggerCallback

from study.scheduling import nodes, private_ray
from study.scheduling.cluster import Capacity
from study.scheduling.monitor import Monitor
from study.scheduling.trainable import ATTEMPTS
from study.scheduling.work import Job, Launch

Trainable = Callable[..., dict[str, Any]]  # as `train_pack`
_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's own ends every trial unsaved, and reports success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the store is what a study resumes from
    "RAY_AIR_NEW_OUTPUT": "0",
}
log = logging.getLogger(__name__)


class _Stopper(tune.Stopper):
    def __init__(self, monitor: Monitor | None) -> None:
        self._monitor = monitor

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if self._monitor is not None and not result.get("done"):
            self._monitor.error = self._monitor.error or result.get("problem") or None
            for warning in dict.fromkeys(result.get("warnings", ())):
                log.warning("%s", warning)
        return False

    def stop_all(self) -> bool:
        return self._monitor is not None and self._monitor.should_end()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stopper, (None,)  # Tune pickles its configuration, for a restore that is never asked for


def fit(
    trainable: Trainable,
    packs: Sequence[list[Job]],
    launch: Launch,
    data: dict[str, Any],
    capacity: Capacity,
    monitor: Monitor,
) -> str | None:
    """Returns the first error that Tune gave a pack up for. What was achieved is to be read from the store alone."""
    shared = [ray.put(pack) for pack in packs]
    gpu = "GPU" in capacity.request
    function = tune.with_parameters(
        nodes.checked, train=trainable, expected=nodes.versions(), launch=launch, packs=shared, data=data, gpu=gpu
    )
    with tempfile.TemporaryDirectory(prefix="tune-", ignore_cleanup_errors=True) as folder, _quiet():
        results = tune.Tuner(
            tune.with_resources(function, dict(capacity.request)),
            param_space={"pack": tune.grid_search(list(range(len(packs))))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(
                name=Path(folder).name,
                storage_path=folder,
                stop=_Stopper(monitor),
                failure_config=tune.FailureConfig(max_failures=ATTEMPTS),
                callbacks=[JsonLoggerCallback()],  # with no logger at all, Tune warns for every trial
                verbose=0,
            ),
        ).fit()
        return next((str(error) for error in results.errors), None)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _ENVIRONMENT))
        stack.enter_context(private_ray.quiet_tune())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.train")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
