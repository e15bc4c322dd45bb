"""Reads from a stream ahead of its use, in the worker processes of a DataLoader."""

import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from study.core.errors import InputError, StudyError

Result = TypeVar("Result")
# torch has no class for this error.
_DIED = re.compile(r"DataLoader worker \(pid.*?\) (?:is killed by signal: (?P<signal>[^.]+)|exited unexpectedly)")


def results(jobs: Sequence[Callable[[], Result]], workers: int, pinned: bool = False) -> Iterator[Result]:
    """In the jobs' order. The workers end with the iterator, and without any the jobs run in this process."""
    if not workers:
        yield from (job() for job in jobs)
        return
    loader = DataLoader(
        _Jobs(jobs),
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=min(workers, len(jobs)),
        pin_memory=pinned,
        generator=torch.Generator(),  # it would draw from the global one, and so change the model's dropout
        # Any other way of starting a worker has it call the user's data function again.
        multiprocessing_context="fork" if sys.platform == "linux" else None,
    )
    for result in _while_workers_live(loader):
        if isinstance(result, _Failure):
            error = InputError(result.message)
            error.add_note(f"In a loader worker:\n{result.traceback}")
            raise error
        yield result


def _while_workers_live(loader: DataLoader[Any]) -> Iterator[Any]:
    try:
        yield from loader
    except RuntimeError as error:
        if (died := _DIED.match(str(error))) is None:
            raise
        how = died["signal"] or ((cause := _DIED.match(str(error.__cause__))) and cause["signal"])
        raise StudyError(
            f"a loader worker died while it read the data{f' ({how})' if how else ''}: the memory or /dev/shm is full, "
            "or the Dataset's code crashed. Lower resources.loader_workers, or find the crash with 'study debug'"
        ) from None


class _Failure(NamedTuple):
    """Sent as a result, because a DataLoader would put a whole traceback in place of the message."""

    message: str
    traceback: str


class _Jobs(Dataset[Any]):
    def __init__(self, jobs: Sequence[Callable[[], Any]]) -> None:
        self._jobs = jobs

    def __len__(self) -> int:
        return len(self._jobs)

    def __getitem__(self, index: int) -> Any:
        try:
            return self._jobs[index]()
        except InputError as error:
            return _Failure(str(error), traceback.format_exc())


def _unchanged(result: Result) -> Result:
    return result
