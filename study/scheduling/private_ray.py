"""A Ray of this process's own, which listens on loopback alone and calls nothing outside.

This is the only module that touches Ray's private names, and the reason for the bounds on Ray's version.
"""

import contextlib
import faulthandler
import functools
import logging
import os
import random
import re
import secrets
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import psutil
import ray
from ray._private import node, ray_constants, services, utils, worker
from ray._private.accelerators import AMDGPUAcceleratorManager, NvidiaGPUAcceleratorManager
from ray.job_config import JobConfig

from study.core.errors import InputError, StudyError
from study.host import allocation, environment
from study.redaction import one_line

OLDEST, NEWEST = (2, 53), (2, 61)  # as in pyproject.toml
_TOKEN_BY_DEFAULT = (2, 61)
# An older Tune first runs a small task for each trial, and a worker that has run a task cannot take a trial.
_TUNE_TAKES_READY_WORKERS = (2, 55)
GCS = "control server (GCS)"
_SILENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Ray asks Google's metadata address about each TPU, and Ray 2.53 takes any device in /dev/vfio for one.
    "TPU_VISIBLE_CHIPS": "",
}
_ENVIRONMENT = {
    **_SILENT,
    # Otherwise Ray finds its LAN address by way of a public DNS server, and listens there.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_worker_niceness": "0",
    # Imports are slow on a busy machine or from a network disk.
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_raylet_start_wait_time_s": "120",
    # Ray refuses an object store of over 2 GiB on macOS, or of over 10 GB outside /dev/shm, only for being slow.
    "RAY_ENABLE_MAC_LARGE_OBJECT_STORE": "1",
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",
    # On a node of a lab's cluster these describe that cluster, and not this Ray.
    **dict.fromkeys(("RAY_NODE_TYPE_NAME", "RAY_OVERRIDE_RESOURCES", "RAY_REDIS_ADDRESS", "RAY_RUNTIME_ENV_HOOK")),
}
_AS_IN_THE_NEWEST = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}  # older versions warn of this at every start
# Tune needs none of these. The API server asks three cloud metadata addresses who hosts it, even with the dashboard
# and usage statistics off. The others cost a second each to start, and some of a core from then on.
_NOT_STARTED = ("start_api_server", "start_log_monitor", "start_monitor")
_PRESTARTED = "--num_prestart_python_workers="  # of the raylet
_SPARE_BYTES = 200 * 2**20
_LONGEST_FOLDER = 20  # Ray puts sockets below it, and their paths are capped at 107 bytes
_running = SimpleNamespace(has_workers=False)  # the private Ray, if there is one


@dataclass(frozen=True, kw_only=True)
class Workers:
    """Those that start with Ray, and import torch and Tune at once. By default one starts for each core, and idles."""

    count: int
    threads: int


def _start_process(command: list[str], workers: Workers | None, **options: Any) -> subprocess.Popen[bytes]:
    # A group of their own keeps Ray's processes alive until trials have saved, when a closing terminal or `timeout`
    # signals the driver's group. Only Linux ends them with the driver; elsewhere Ray needs the group to find them.
    if sys.platform == "linux":
        options["process_group"] = 0
    if is_raylet := any(word.startswith(_PRESTARTED) for word in command):
        command = _with_agents_ports(command)
    if is_raylet and workers is not None:
        command = [f"{_PRESTARTED}{workers.count}" if word.startswith(_PRESTARTED) else word for word in command]
        # Ray sets the number of threads only with the first task, and the libraries read it as they are imported.
        threads = {"OMP_NUM_THREADS": str(workers.threads)}
        options["env"] = threads | options["env"]
        if _version() >= _TUNE_TAKES_READY_WORKERS:  # or each worker with torch would have an idle twin of its size
            options["env"]["RAY_preload_python_modules"] = "torch,ray.tune"
            # Ray keeps an idle worker for each free core, and Tune reserves the cores before it asks for the workers.
            options["env"]["RAY_num_workers_soft_limit"] = str(workers.count)
    return subprocess.Popen(command, **options)


def _with_agents_ports(command: list[str]) -> list[str]:
    """A raylet waits for its agents to name each port that is 0, and dies after 15 s. -1 is a port that is not used."""
    # Below the ports that the system hands out, one of which could be taken before the agent has started.
    port = next(filter(_is_free, random.SystemRandom().sample(range(20_000, 32_000), 100)), 0)
    unused = {flag: flag.replace("=0", "=-1") for flag in ("--metrics-agent-port=0", "--metrics_export_port=0")}
    told = [re.sub(r"(--runtime.env.agent.port)=0\b", rf"\1={port}", unused.get(word, word)) for word in command]
    return [*told, "--dashboard_agent_listen_port=-1", "--undefok=dashboard_agent_listen_port"]  # Ray 2.53 lacks it


def _is_free(port: int) -> bool:
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


class _WithoutWorkingFolder(JobConfig):
    """Ray puts the working folder first on its workers' path, where a user's study.py would hide this package."""

    def _serialize(self) -> str:
        if not self._runtime_env_has_working_dir():  # type: ignore[no-untyped-call]
            root = str(Path(__file__).parents[2])
            # An installed package is found anyway, and its neighbours must not come before those on PYTHONPATH.
            self._py_driver_sys_path[-1:] = [] if root in site.getsitepackages() else [root]
        return super()._serialize()


def sees_gpus() -> bool:
    return any(
        kind.get_current_node_num_accelerators() for kind in (NvidiaGPUAcceleratorManager, AMDGPUAcceleratorManager)
    )


def _version() -> tuple[int, ...]:
    return tuple(map(int, ray.__version__.split(".")[:2]))


def check_version() -> None:
    """pip keeps to the range, but conda, a cluster's module or `--no-deps` may not."""
    if not OLDEST <= _version() <= NEWEST:
        wanted = f"ray[tune]>={OLDEST[0]}.{OLDEST[1]},<{NEWEST[0]}.{NEWEST[1] + 1}"
        raise InputError(
            f"Ray {ray.__version__} is installed, and is not known to stay on loopback and call nothing outside: "
            f"pip install '{wanted}'"
        )


@contextlib.contextmanager
def started(data_bytes: int = 0, workers: Workers | None = None, **resources: Any) -> Iterator[None]:
    """`data_bytes` is what will be shared through Ray's object store."""
    check_version()
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
    skipped: dict[str, Any] = dict.fromkeys(_NOT_STARTED, lambda *_, **__: None)
    options: dict[str, Any] = {"num_cpus": allocation.cores(), "object_store_memory": data_bytes + _SPARE_BYTES}
    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as folder,
        environment.changed(_ENVIRONMENT),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read from the environment at import
        mock.patch.multiple(node.Node, **skipped),
        mock.patch.object(_running, "has_workers", workers is not None),
        # Pretend that Ray's extras are missing. Its agent then opens no servers, and the node starts sooner.
        mock.patch.object(utils, "get_dashboard_dependency_error", ImportError),
        contextlib.ExitStack() as stack,
    ):
        # A one-time token keeps other users out. Ray would write one into the home folder, or before 2.59 use none.
        stack.enter_context(authentication(secrets.token_hex(32)))
        try:
            with mock.patch.object(services, "ConsolePopen", functools.partial(_start_process, workers=workers)):
                stack.enter_context(
                    connected("local", include_dashboard=False, _temp_dir=folder, **options | resources)
                )
        except Exception as error:
            cure = "check that the machine is not overloaded, and that /tmp and /dev/shm have room"
            raise StudyError(f"Ray did not start ({one_line(error)}): {cure}") from error
        yield


@contextlib.contextmanager
def authentication(token: str | None = None) -> Iterator[None]:
    """With this token, or else the environment's. Before 2.61, Ray ignores a token unless a mode is set as well."""
    mode = os.environ.get("RAY_AUTH_MODE", "token" if os.environ.get("RAY_AUTH_TOKEN") else None)
    variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token} if token else {"RAY_AUTH_MODE": mode}
    try:
        with environment.changed(variables):
            _read_authentication_again()
            yield
    finally:
        _read_authentication_again()


def _read_authentication_again() -> None:
    core: Any = ray._raylet
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()


@contextlib.contextmanager
def connected(address: str, uv_hook: bool = False, **options: Any) -> Iterator[None]:
    """`ray.init` and `ray.shutdown`, without Ray's log messages, and without its lasting changes to this process.

    Under `uv run`, Ray's `uv_hook` uploads the working folder, and installs its project again for the workers.
    """
    uv_hook = uv_hook and ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    with _process_restored():
        try:
            with (
                mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", uv_hook),
                # Each of these two would replace the caller's handler of SIGTERM.
                mock.patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
                mock.patch.object(utils, "set_sigterm_handler", lambda _: None),
                environment.changed(_AS_IN_THE_NEWEST),
            ):
                quiet: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
                ray.init(address, job_config=_WithoutWorkingFolder(), **quiet | options)
            _check_that_workers_have_a_token()
            yield
        finally:
            ray.shutdown()


def _check_that_workers_have_a_token() -> None:
    """An older cluster without one lets this process join. Its workers then die when this process asks them for it."""
    if _version() < _TOKEN_BY_DEFAULT and os.environ.get("RAY_AUTH_MODE") == "token":
        with contextlib.suppress(KeyError, psutil.Error):
            if own_node()["raylet"].environ().get("RAY_AUTH_MODE", "disabled") == "disabled":
                raise InputError("it was started without a token, so unset RAY_AUTH_TOKEN and RAY_AUTH_MODE here")


@contextlib.contextmanager
def _process_restored() -> Iterator[None]:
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
    connected, found = worker.global_worker.node, {}
    flag = connected and f"--raylet_socket_name={connected.raylet_socket_name}"
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.name() == "raylet" and flag in process.cmdline():
                found["raylet"] = process
            elif process.name() == "gcs_server" and process.ppid() == os.getpid():
                found[GCS] = process
    return found


@contextlib.contextmanager
def quiet_node() -> Iterator[None]:
    """For a node of a cluster, whose head needs the API server for Ray Jobs.

    A file in its home folder keeps that server from asking who hosts it. So it gets a home of its own, and the
    workers keep the user's, which has their credentials.
    """
    start = node.Node.start_api_server

    def start_in_own_home(self: node.Node, **options: Any) -> None:
        home = self.get_session_dir_path()
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        with environment.changed({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
            start(self, **options)

    with environment.changed(_SILENT), mock.patch.object(node.Node, "start_api_server", start_in_own_home):
        yield


@contextlib.contextmanager
def address_written_to(folder: str | None) -> Iterator[None]:
    """`ray start` ends by writing the cluster's address to `--temp-dir`. Before 2.55, every node uses the head's."""
    write = utils.write_ray_address

    def write_to_both(address: str, temp_dir: str | None = None) -> None:
        write(address, temp_dir)
        write(address, folder or temp_dir)

    with mock.patch.object(utils, "write_ray_address", write_to_both):
        yield


@contextlib.contextmanager
def quiet_tune() -> Iterator[None]:
    """Use it around a Tuner's `fit`, on any cluster."""
    from ray.air._internal import usage
    from ray.tune import tune
    from ray.tune.execution.class_cache import _ActorClassCache

    # Tune asks for a few environment variables, which a private Ray's workers inherit anyway. For that, Ray would
    # start new workers in place of those that are ready.
    remote = staticmethod(functools.cache(ray.remote)) if _running.has_workers else _ActorClassCache.get
    with (
        _process_restored(),
        mock.patch.object(_ActorClassCache, "get", remote),
        # Ray prints a page about each worker or node that dies. The store's records have what users need of that.
        mock.patch.object(worker, "print_to_stdstream", lambda *_, **__: None),
        # To count callbacks for its usage statistics, Tune imports MLflow, which then starts its own telemetry.
        mock.patch.object(usage, "tag_callbacks", lambda *_: False),
        # Tune takes SIGUSR1 for good, which is how Slurm warns a program of its time limit.
        mock.patch.object(tune, "_setup_signal_catching", threading.Event),
    ):
        yield
