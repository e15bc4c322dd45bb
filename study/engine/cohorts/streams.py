"""Independent work side by side on one GPU. On a CPU it is done one after another."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch


class Streams:
    """A fixed number of CUDA streams, which start after the current stream's work and end before its next.

    Tensors may be used on both one of these and the current stream, as long as they live until `forked` ends.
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
