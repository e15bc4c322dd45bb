"""A Ray of this process's own, which listens on loopback alone and calls nothing outside.

This is the only module that touches Ray's private names, and the reason for the upper bound on Ray's version.
"""

import contextlib
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
from ray._private import node, ray_constants, services, utils, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from study.core.credentials import one_line
from study.core.errors import StudyError

_ENVIRONMENT = {
    # Otherwise Ray finds its LAN address by way of a public DNS server, and listens there.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_worker_niceness": "0",
    # Imports are slow on a busy machine or from a network disk.
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_raylet_start_wait_time_s": "120",
}
# Tune needs none of these. The API server asks three cloud metadata addresses who hosts it, even with the dashboard
# and usage statistics off. The others cost a second each to start, and some of a core from then on.
_NOT_STARTED = ("start_api_server", "start_log_monitor", "start_monitor")
_SPARE_BYTES = 200 * 2**20
_LONGEST_FOLDER = 20  # Ray puts sockets below it, and their paths are capped at 107 bytes


class _OwnProcessGroup(subprocess.Popen[bytes]):
    """Keeps Ray alive until trials have saved, when a closing terminal or `timeout` signals the driver's whole group.

    For Linux only, where the kernel ends Ray's processes with the driver. Elsewhere Ray needs the group to find them.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["process_group"] = 0
        super().__init__(*arguments, **options)


@contextlib.contextmanager
def started(data_bytes: int = 0, **resources: Any) -> Iterator[None]:
    """`data_bytes` is what will be shared through Ray's object store."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
    skipped: dict[str, Any] = dict.fromkeys(_NOT_STARTED, lambda *_, **__: None)
    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as folder,
        _own_token(),
        mock.patch.dict(os.environ, _ENVIRONMENT),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read from the environment at import
        mock.patch.multiple(node.Node, **skipped),
        # Pretend that Ray's extras are missing. Its agent then opens no servers, and the node starts sooner.
        mock.patch.object(utils, "get_dashboard_dependency_error", ImportError),
    ):
        try:
            _start(_temp_dir=folder, object_store_memory=data_bytes + _SPARE_BYTES, **resources)
            yield
        finally:
            ray.shutdown()


def _start(**options: Any) -> None:
    try:
        with mock.patch.object(
            services, "ConsolePopen", _OwnProcessGroup if sys.platform == "linux" else services.ConsolePopen
        ):
            connect("local", include_dashboard=False, **options)
    except Exception as error:
        cure = "check that the machine is not overloaded, and that /tmp and /dev/shm have room"
        raise StudyError(f"Ray did not start ({one_line(error)}): {cure}") from error


@contextlib.contextmanager
def _own_token() -> Iterator[None]:
    """A one-time token that keeps other users out. Ray would otherwise write one into the home folder."""
    forget = AuthenticationTokenLoader.instance().reset_cache
    try:
        with mock.patch.dict(os.environ, {"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
            forget()
            yield
    finally:
        forget()


def connect(address: str, **options: Any) -> None:
    """`ray.init`, without its log messages."""
    # Ray puts the working folder first on its workers' path, where a user's study.py would hide this package.
    with contextlib.chdir(Path(__file__).parents[2]):
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)


def own_node() -> dict[str, psutil.Process]:
    """The raylet that this process is connected to, and the control server if this process started it."""
    connected, found = worker.global_worker.node, {}
    flag = connected and f"--raylet_socket_name={connected.raylet_socket_name}"
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.name() == "raylet" and flag in process.cmdline():
                found["raylet"] = process
            elif process.name() == "gcs_server" and process.ppid() == os.getpid():
                found["control server (GCS)"] = process
    return found


@contextlib.contextmanager
def quiet_tune() -> Iterator[None]:
    """Use it around a Tuner's `fit`, on any cluster."""
    from ray.air._internal import usage

    with (
        # Ray prints a page about each worker or node that dies. The store's records have what users need of that.
        mock.patch.object(worker, "print_to_stdstream", lambda *_, **__: None),
        # To count callbacks for its usage statistics, Tune imports MLflow, which then starts its own telemetry.
        mock.patch.object(usage, "tag_callbacks", lambda *_: False),
    ):
        yield
