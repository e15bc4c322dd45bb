"""A whole training step as a CUDA graph: one launch in place of hundreds."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from study.learners.cohorts import checks
from study.learners.cohorts.checks import HostState, PathRejected, Step
from study.learners.gradient import GradientLearner

_WARM_UP_STEPS = 3  # lets the libraries create their handles and workspaces, which is not allowed during a capture


class CaptureFailed(Exception):
    """A capture ended halfway. That can leave torch's allocator unusable, so the process must train no more."""


def captured(step: Step, members: Sequence[GradientLearner]) -> Step:
    """A function that does what `step` does, on the current stream. The members are left as they were."""
    with checks.dry_run(members) as samples:
        fixed, host = samples[0].clone(), HostState(members)
        step(fixed)
        if change := host.change():
            raise PathRejected(f"a graph would freeze its step, which {change}")
        try:
            # A capture that fails halfway can leave CUDA unusable, so its usual cause is looked for beforehand.
            with _without_waiting():
                for _ in range(_WARM_UP_STEPS):
                    step(fixed)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise PathRejected(_reason(error)) from error
        try:
            replay = _record(lambda: step(fixed))
        except torch.OutOfMemoryError:  # torch has then ended the capture in good order
            raise
        except Exception as error:
            raise CaptureFailed(_reason(error)) from error

    def replayed(sample: Tensor) -> None:
        if sample.shape != fixed.shape:  # an epoch's last batch may be smaller
            step(sample)
            return
        fixed.copy_(sample)
        replay()

    return replayed


def _reason(error: Exception) -> str:
    return f"its step cannot be captured ({(str(error).strip() or type(error).__name__).splitlines()[0]})"


def _record(work: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    # On the stream that will replay it: cuBLAS has a workspace for each stream, which graphs must not share.
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        work()
    return graph.replay


@contextlib.contextmanager
def _without_waiting() -> Iterator[None]:
    """Makes it an error to read a value back from the GPU, as `.item()` or an `if` on a tensor does."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
