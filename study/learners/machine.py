"""The machine that a training runs on: its GPUs, the settings of torch that decide the rounding, and its record."""

import contextlib
import ctypes
import functools
import importlib
import os
import platform
import random
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from study.core.specification import Specification
from study.host.environment import changed
from study.redaction import one_line

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
_CURE = "install a torch for CUDA that suits the card and its NVIDIA driver"
_FULL = "its memory is full. End the other processes that nvidia-smi lists on it"
# By words of CUDA's error. cuBLAS reports a lack of memory for its handle as either of two statuses.
_CAUSES = {
    "out of memory": _FULL,
    "CUBLAS_STATUS_ALLOC_FAILED": _FULL,
    "CUBLAS_STATUS_NOT_INITIALIZED": _FULL,
    "busy or unavailable": "it is in exclusive mode and in use. End the process that nvidia-smi lists on it",
    "kernel image": _CURE,
    "driver": _CURE,
    "PTX": _CURE,
}


def keep_freed_memory() -> None:
    """Stops glibc from returning freed memory to the system. The page faults cost a quarter of a ResNet's step.

    It changes no number. It cannot be undone, so call it in our own processes only.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_MAX, 0)  # a mapped block, such as a full batch's activations, is returned at once
        library.mallopt(_M_TRIM_THRESHOLD, 2**30)


def own_share_of_cores() -> contextlib.AbstractContextManager[object]:
    """Holds OpenMP and BLAS, which NumPy, SciPy and the tree libraries use, to torch's number of threads."""
    from threadpoolctl import threadpool_limits

    limits: contextlib.AbstractContextManager[object] = threadpool_limits(torch.get_num_threads())
    return limits


def best_device() -> torch.device:
    return torch.device("cuda" if usable_gpus()[0] else "cpu")


def is_broken(device: torch.device) -> bool:
    """After a failed assertion or an illegal access on a GPU, every later call in the process fails too."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError:
        return True
    return False


@contextlib.contextmanager
def configured(device: torch.device, threads: int, precision: str, deterministic: bool = False) -> Iterator[None]:
    """Sets what a training depends on, whatever the process did before, and puts the caller's settings back."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(torch.enable_grad())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        stack.enter_context(tf32(device.type == "cuda" and precision != "float32"))
        cudnn = torch.backends.cudnn
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = False  # it would choose kernels by a timing
        if device.type == "cuda":  # a CPU's kernels are deterministic already, and the switch imports the compiler
            stack.enter_context(_determinism(deterministic))
            stack.enter_context(_prebuilt_kernels())
        # The momentum of a dead unit decays into numbers below 1e-38, which many processors handle a hundred times
        # more slowly. The switch affects only the calling thread, so it is not used with several.
        if threads == 1 and torch.set_flush_denormal(True):
            stack.callback(torch.set_flush_denormal, False)
        yield


@contextlib.contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Through torch's older switches, which also set the newer `fp32_precision`.

    Setting that alone makes the older ones raise an error when they are read, as `torch.compile` does.
    """
    backends: Any = torch.backends
    with contextlib.ExitStack() as stack:
        for backend in (backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn):
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        products, convolutions = "highest", True  # the defaults, for a caller who has set only the newer ones
        with contextlib.suppress(RuntimeError):
            products = torch.get_float32_matmul_precision()
        with contextlib.suppress(RuntimeError):
            convolutions = backends.cudnn.allow_tf32
        stack.callback(torch.set_float32_matmul_precision, products)
        stack.callback(setattr, backends.cudnn, "allow_tf32", convolutions)
        torch.set_float32_matmul_precision("high" if allowed else "highest")
        backends.cudnn.allow_tf32 = allowed
        yield


@contextlib.contextmanager
def _determinism(wanted: bool) -> Iterator[None]:
    before, warn_only = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(wanted)
    try:
        with _fixed_workspace():
            yield
    finally:
        torch.use_deterministic_algorithms(before, warn_only=warn_only)


def _fixed_workspace() -> contextlib.AbstractContextManager[None]:
    """Around every product on a GPU: the first one reads the variable, and a later training may be deterministic."""
    return changed({_WORKSPACE: os.environ.get(_WORKSPACE, ":4096:8")})


@contextlib.contextmanager
def _prebuilt_kernels() -> Iterator[None]:
    """torch 2.14 compiles some kernels at their first use, which fails on a machine without a C compiler.

    They are off on every machine, so that the rounding does not depend on what is installed there.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError):  # an older torch has none
            native = importlib.import_module("torch.backends.python_native")
            for language in native.available_dsls:
                stack.enter_context(getattr(native, language).disabled())
        yield


def configured_for(
    specification: Specification, device: torch.device, threads: int
) -> contextlib.AbstractContextManager[None]:
    return configured(device, threads, specification.precision, specification.options.deterministic)


def environment(device: torch.device, threads: int) -> dict[str, Any]:
    return {
        "risksweep": version(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "host": platform.node(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "processor": processor(),
        "threads": threads,
    }


@functools.cache
def processor() -> str:
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        name = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


@functools.cache
def version() -> str:
    try:
        return metadata.version("risksweep")
    except metadata.PackageNotFoundError:
        return "not installed"


def gpu_fault(index: int = 0) -> str | None:
    """Runs a product on the card, and says why if that fails."""
    if not torch.cuda.is_available():
        if _is_apples():
            return "the GPU is Apple's, and risksweep trains only through CUDA: use a machine with an NVIDIA card"
        build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
        return f"torch {torch.__version__}, built {build}, finds no GPU that it can use: {_CURE}"
    name = f"card {index}"
    try:
        name = torch.cuda.get_device_name(index)
        with _fixed_workspace():
            ones = torch.ones(2, 2, device=torch.device("cuda", index))
            (ones @ ones).sum().item()
    except RuntimeError as error:
        return _explained(error, name)
    return None


def usable_gpus(are_asked_for: bool = False) -> tuple[list[str], str | None]:
    """The names of the cards up to the first that cannot be used, and why that one cannot.

    A card that torch has kernels for is not tried here, because its worker does that. Trying takes half a gigabyte of
    its memory for as long as this process lives, and locks the workers out of a card that is in exclusive mode.
    Apple's GPU is a fault only if GPUs `are_asked_for`.
    """
    if not torch.cuda.is_available():
        return [], gpu_fault() if _is_installed() or (are_asked_for and _is_apples()) else None
    try:
        torch.cuda.init()  # until then torch counts whole cards, and in MIG mode a process can use fewer
    except RuntimeError as error:
        return [], _explained(error, "any card")
    names: list[str] = []
    for index in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(index)
        has_kernels = any(f"sm_{major}{older}" in torch.cuda.get_arch_list() for older in range(minor + 1))
        if not has_kernels and (found := gpu_fault(index)):
            return names, found
        names.append(torch.cuda.get_device_name(index))
    return names, None


def _explained(error: RuntimeError, card: str) -> str:
    reason = one_line(str(error).strip().partition("\n")[0])
    cause = next((each for words, each in _CAUSES.items() if words in reason), "see what nvidia-smi says of it")
    return f"torch {torch.__version__} cannot run a kernel on {card} ({reason}): {cause}"


def _is_apples() -> bool:
    return (platform.system(), platform.machine()) == ("Darwin", "arm64")


def _is_installed() -> bool:
    """Whether the machine has a card that was not hidden on purpose."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(Path("/dev").glob("nvidia[0-9]*"))
