"""Runs independent work at the same time on CUDA streams. On a CPU it runs in sequence."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch


class Streams:
    """A fixed number of CUDA streams. `forked` makes them wait for the current stream, and at its end the reverse.

    A tensor that is used on two streams must stay alive until `forked` ends, or its memory may be reused too early.
    """

    def __init__(self, device: torch.device, count: int) -> None:
        self._streams = [torch.cuda.Stream(device) for _ in range(count)] if device.type == "cuda" else []

    @contextlib.contextmanager
    def forked(self) -> Iterator[None]:
        for stream in self._streams:
            stream.wait_stream(torch.cuda.current_stream())
        try:
            yield
        finally:
            for stream in self._streams:
                torch.cuda.current_stream().wait_stream(stream)

    def use(self, index: int) -> contextlib.AbstractContextManager[object]:
        return (
            torch.cuda.stream(self._streams[index % len(self._streams)]) if self._streams else contextlib.nullcontext()
        )

    def run(self, tasks: Sequence[Callable[[], None]]) -> None:
        with self.forked():
            for index, task in enumerate(tasks):
                with self.use(index):
                    task()
