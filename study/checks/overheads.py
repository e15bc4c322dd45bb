"""What a study costs beyond its steps on this machine: its start, and the slowing of cores that work at once."""

import functools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from study.learners import machine

# The start of Ray, its workers and MLflow is mostly imports. Fitted with `python -m benchmarks.studies estimate`.
_IMPORTS_PER_START = 4
_SIDE, _PRODUCTS = 512, 30


@functools.cache
def start_seconds() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-P", "-c", "import os, torch; os._exit(0)"], capture_output=True, check=False)
    return _IMPORTS_PER_START * (time.perf_counter() - began)


def crowding(cores: int) -> float:
    """How many times as long arithmetic takes with this many cores busy. Two logical cores often share one."""
    with machine.configured(torch.device("cpu"), 1, "float32"), ThreadPoolExecutor(cores) as pool:

        def seconds(count: int) -> float:
            began = time.perf_counter()
            list(pool.map(_multiply, range(count)))
            return time.perf_counter() - began

        alone, together = zip(*((seconds(1), seconds(cores)) for _ in range(3)), strict=True)
    return max(1.0, min(together) / min(alone))


def _multiply(_: int) -> None:
    torch.set_num_threads(1)  # which holds for the calling thread
    square, out = torch.ones(_SIDE, _SIDE), torch.empty(_SIDE, _SIDE)
    for _ in range(_PRODUCTS):
        torch.mm(square, square, out=out)
