"""Connects this process to any Ray, by Ray's public names alone, and leaves the process as it was."""

import contextlib
import faulthandler
import logging
import os
import random
import re
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from study.core.errors import InputError
from study.host import environment

OLDEST = (2, 53)  # as in pyproject.toml
GCS = "control server (GCS)"
_NOTICE = re.compile(r"(\x1b\[\d+m)*\(raylet\)")
_TOKEN_BY_DEFAULT = (2, 61)
_AS_IN_THE_NEWEST = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}  # older versions warn of this at every start


def version() -> tuple[int, ...]:
    return tuple(map(int, ray.__version__.split(".")[:2]))


def check_version() -> None:
    """pip keeps to the range, but conda, a cluster's module or `--no-deps` may not."""
    if not OLDEST <= version() < (3,):
        wanted = f"ray[tune]>={OLDEST[0]}.{OLDEST[1]},<3"
        raise InputError(f"Ray {ray.__version__} is installed, which risksweep cannot use: pip install '{wanted}'")


@contextlib.contextmanager
def connected(address: str, **options: Any) -> Iterator[None]:
    """`ray.init` and `ray.shutdown`, without Ray's log messages."""
    restore_handler = handler_of("SIGTERM")  # Ray replaces it as it starts, and again as it ends
    with process_restored():
        try:
            with contextlib.ExitStack() as starting:
                starting.callback(restore_handler)
                starting.enter_context(environment.changed(_AS_IN_THE_NEWEST))
                quiet: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
                ray.init(address, **quiet | options)
            _check_that_workers_have_a_token()
            yield
        finally:
            ray.shutdown()
            restore_handler()


def on_node(node_id: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Starts a call there, however busy the node is. Returns Ray's reference to the result."""
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=there).remote(*arguments)


class WithoutNotices:
    """Standard output without Ray's page about each worker or node that dies, which would land among the tables.

    The store's records have what users need of that. `log_to_driver` does not cover it.
    """

    def __init__(self, stream: Any) -> None:
        self._stream, self._is_in_notice = stream, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        ends_one, self._is_in_notice = self._is_in_notice and text == "\n", bool(_NOTICE.match(text))
        return len(text) if ends_one or self._is_in_notice else int(self._stream.write(text))


def handler_of(name: str) -> Callable[[], None]:
    """A function that gives a signal its present handler again."""
    number = signal.Signals[name]
    before = signal.getsignal(number)

    def restore() -> None:
        if before is not None and threading.current_thread() is threading.main_thread():  # None was not set by Python
            signal.signal(number, before)

    return restore


@contextlib.contextmanager
def process_restored() -> Iterator[None]:
    import resource  # Windows lacks it, and is told to use WSL after this module's import

    with contextlib.ExitStack() as stack:
        stack.enter_context(environment.changed({"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT")}))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE))
        stack.callback(logging.getLogger("ray").setLevel, logging.getLogger("ray").level)
        stack.callback(random.setstate, random.getstate())
        if not faulthandler.is_enabled():
            stack.callback(faulthandler.disable)
        yield


def own_node() -> dict[str, psutil.Process]:
    """The raylet that this process is connected to, and the control server if this process started it."""
    here, found = ray.get_runtime_context().get_node_id(), {}
    flags = {f"--raylet_socket_name={node['RayletSocketName']}" for node in ray.nodes() if node["NodeID"] == here}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.name() == "raylet" and flags.intersection(process.cmdline()):
                found["raylet"] = process
            elif process.name() == "gcs_server" and process.ppid() == os.getpid():
                found[GCS] = process
    return found


def _check_that_workers_have_a_token() -> None:
    """An older cluster without one lets this process join. Its workers then die when this process asks them for it."""
    if version() < _TOKEN_BY_DEFAULT and os.environ.get("RAY_AUTH_MODE") == "token":
        with contextlib.suppress(KeyError, psutil.Error):
            if own_node()["raylet"].environ().get("RAY_AUTH_MODE", "disabled") == "disabled":
                raise InputError("it was started without a token, so unset RAY_AUTH_TOKEN and RAY_AUTH_MODE here")
