"""Sweeps over training criteria: `run` a study file, or `load` a study that has run."""

from typing import TYPE_CHECKING, Any

from study.core.errors import InputError, StudyError

if TYPE_CHECKING:
    from study.api import Study, compare, debug, doctor, evaluate, job, load, plan, reproduce, run, submit
    from study.learners.algorithm import Algorithm

__all__ = [
    "Algorithm",
    "InputError",
    "Study",
    "StudyError",
    "compare",
    "debug",
    "doctor",
    "evaluate",
    "job",
    "load",
    "plan",
    "reproduce",
    "run",
    "submit",
]


def __getattr__(name: str) -> Any:
    # On demand, so that workers, `study --help` and a bare GPU image need not import pandas.
    if name == "Algorithm":
        from study.learners.algorithm import Algorithm

        return Algorithm
    if name in __all__:
        from study import api

        return getattr(api, name)
    raise AttributeError(f"module 'study' has no attribute {name!r}")
