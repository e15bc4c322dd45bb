"""A Ray of this process's own, which listens on loopback alone and calls nothing outside.

This is the only module that touches Ray's private names, and each is looked for when it is needed. Without one that
keeps Ray silent, it refuses to start. One that only saves time or noise is skipped.
"""

import contextlib
import functools
import itertools
import os
import pkgutil
import random
import re
import secrets
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray.job_config import JobConfig

from study.core.errors import InputError, StudyError
from study.host import allocation, environment
from study.redaction import one_line
from study.scheduling import connection

# An older Tune first runs a small task for each trial, and a worker that has run a task cannot take a trial.
_TUNE_TAKES_READY_WORKERS = (2, 55)
_SILENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Ray asks Google's metadata address about each TPU, and Ray 2.53 takes any device in /dev/vfio for one.
    "TPU_VISIBLE_CHIPS": "",
}
# Imports are slow on a busy machine or from a network disk.
_PATIENT = {"RAY_agent_register_timeout_ms": "120000", "RAY_raylet_start_wait_time_s": "120"}
_ENVIRONMENT = {
    **_SILENT,
    **_PATIENT,
    # Otherwise Ray finds its LAN address by way of a public DNS server, and listens there.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_worker_niceness": "0",
    # Ray refuses an object store of over 2 GiB on macOS, or of over 10 GB outside /dev/shm, only for being slow.
    "RAY_ENABLE_MAC_LARGE_OBJECT_STORE": "1",
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",
    # On a node of a lab's cluster these describe that cluster, and not this Ray.
    **dict.fromkeys(("RAY_NODE_TYPE_NAME", "RAY_OVERRIDE_RESOURCES", "RAY_REDIS_ADDRESS", "RAY_RUNTIME_ENV_HOOK")),
}
_API_SERVER = "ray._private.node.Node.start_api_server"
_POPEN = "ray._private.services.ConsolePopen"  # starts each of Ray's processes


def _nothing(*_: Any, **__: Any) -> None:
    return None


_FOR_SILENCE = {
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,  # read from the environment at import
    # Under `uv run`, Ray would upload the working folder, and install its project again for the workers.
    "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,
    # It asks three cloud metadata addresses who hosts it, even with the dashboard and usage statistics off.
    _API_SERVER: _nothing,
    # Pretend that Ray's extras are missing. Its agent then opens no servers, and the node starts sooner.
    "ray._private.utils.get_dashboard_dependency_error": ImportError,
}
_OPTIONAL = {
    # Tune needs neither. They cost a second each to start, and some of a core from then on.
    "ray._private.node.Node.start_log_monitor": _nothing,
    "ray._private.node.Node.start_monitor": _nothing,
    # Ray prints a page about each worker that dies. The store's records have what users need of that.
    "ray._private.worker.print_to_stdstream": _nothing,
    # It would take the signals of a crash from the caller's faulthandler.
    "ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True,
}
_FOR_A_TOKEN = ("ray._raylet.Config.initialize", "ray._raylet.AuthenticationTokenLoader.instance")
_TESTED = "2.61"  # the newest
_PRESTARTED = "--num_prestart_python_workers="  # of the raylet
# Above those of Ray's workers, and below those that the system hands out, which could be taken before they are used.
PORTS = range(20_000, 32_000)
_SPARE_BYTES = 200 * 2**20
_LONGEST_FOLDER = 20  # Ray puts sockets below it, and their paths are capped at 107 bytes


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
    command = _with_agents_ports(command)
    if _is_raylet(command) and workers is not None:
        command = [f"{_PRESTARTED}{workers.count}" if word.startswith(_PRESTARTED) else word for word in command]
        # Ray sets the number of threads only with the first task, and the libraries read it as they are imported.
        threads = {"OMP_NUM_THREADS": str(workers.threads)}
        options["env"] = threads | options["env"]
        if (
            connection.version() >= _TUNE_TAKES_READY_WORKERS
        ):  # or each worker with torch would have an idle twin of its size
            options["env"]["RAY_preload_python_modules"] = "torch,ray.tune"
            # Ray keeps an idle worker for each free core, and Tune reserves the cores before it asks for the workers.
            options["env"]["RAY_num_workers_soft_limit"] = str(workers.count)
    return subprocess.Popen(command, **options)


def _is_raylet(command: list[str]) -> bool:
    return any(word.startswith(_PRESTARTED) for word in command)


def _with_agents_ports(command: list[str], http_port: int = -1) -> list[str]:
    """A raylet waits for its agents to name each port that is 0, and dies after 15 s. -1 is a port that is not used."""
    if not _is_raylet(command):
        return command
    [port] = free_ports(1)
    unused = {flag: flag.replace("=0", "=-1") for flag in ("--metrics-agent-port=0", "--metrics_export_port=0")}
    told = [re.sub(r"(--runtime.env.agent.port)=0\b", rf"\1={port}", unused.get(word, word)) for word in command]
    return [
        *told,
        f"--dashboard_agent_listen_port={http_port}",
        "--undefok=dashboard_agent_listen_port",
    ]  # Ray 2.53 lacks it


def free_ports(count: int, taken: Container[int] = ()) -> list[int]:
    shuffled = random.SystemRandom().sample(PORTS, len(PORTS))
    return list(itertools.islice((port for port in shuffled if port not in taken and _is_free(port)), count))


def _is_free(port: int) -> bool:
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


class _WithoutWorkingFolder(JobConfig):
    """Ray puts the working folder first on its workers' path, where a user's study.py would hide this package."""

    def _serialize(self) -> str:
        if hasattr(self, "_py_driver_sys_path"):
            root = str(Path(__file__).parents[2])
            # An installed package is found anyway, and its neighbours must not come before those on PYTHONPATH.
            self._py_driver_sys_path[-1:] = [] if root in site.getsitepackages() else [root]
        return super()._serialize()


def may_have_gpus() -> bool:
    """Found without torch."""
    kinds = ("NvidiaGPUAcceleratorManager", "AMDGPUAcceleratorManager")
    counts = [_find(f"ray._private.accelerators.{kind}.get_current_node_num_accelerators") for kind in kinds]
    return any(count is None or count() for count in counts)


def check() -> None:
    """Refuses a Ray that could not be kept silent."""
    connection.check_version()
    for name in (*_FOR_SILENCE, *_FOR_A_TOKEN):
        _required(name)


@contextlib.contextmanager
def started(data_bytes: int = 0, workers: Workers | None = None, **resources: Any) -> Iterator[None]:
    """`data_bytes` is what will be shared through Ray's object store."""
    check()
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
    options: dict[str, Any] = {"num_cpus": allocation.cores(), "object_store_memory": data_bytes + _SPARE_BYTES}
    options |= {"include_dashboard": False, "job_config": _WithoutWorkingFolder()}
    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as folder,
        environment.changed(_ENVIRONMENT),
        _patched(_FOR_SILENCE | _OPTIONAL),
        _with_a_token(),
        contextlib.ExitStack() as stack,
    ):
        try:
            with _patched({_POPEN: functools.partial(_start_process, workers=workers)}):
                stack.enter_context(connection.connected("local", _temp_dir=folder, **options | resources))
        except Exception as error:
            cure = "check that the machine is not overloaded, and that /tmp and /dev/shm have room"
            raise StudyError(f"Ray did not start ({one_line(error)}): {cure}") from error
        yield


@contextlib.contextmanager
def tune_takes_ready_workers() -> Iterator[None]:
    """Tune asks for a few environment variables that these workers inherit anyway, and Ray would start new ones."""
    with _patched({"ray.tune.execution.class_cache._ActorClassCache.get": staticmethod(functools.cache(ray.remote))}):
        yield


@contextlib.contextmanager
def _with_a_token() -> Iterator[None]:
    """A one-time token keeps other users out. Ray would write one into the home folder, or before 2.59 use none."""

    def read_again() -> None:
        initialize, loader = map(_required, _FOR_A_TOKEN)
        initialize("")
        loader().reset_cache()

    try:
        with environment.changed({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}):
            read_again()
            yield
    finally:
        read_again()


def _find(name: str) -> Any:
    """None if this Ray lacks it."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


def _required(name: str) -> Any:
    if (found := _find(name)) is None:
        raise InputError(
            f"Ray {ray.__version__} lacks {name}, so a Ray that risksweep starts might listen on the network or call "
            f"outside. Use pip install 'ray[tune]=={_TESTED}.*', or start Ray yourself and give its --address"
        )
    return found


@contextlib.contextmanager
def _patched(values: Mapping[str, Any]) -> Iterator[None]:
    """Skips the names that this Ray lacks."""
    with contextlib.ExitStack() as stack:
        for name in (each for each in values if _find(each) is not None):
            stack.enter_context(mock.patch(name, values[name]))
        yield


@contextlib.contextmanager
def quiet_node() -> Iterator[None]:
    """For a node of a cluster, whose head needs the API server for Ray Jobs.

    A file in its home folder keeps that server from asking who hosts it. So it gets a home of its own, and the
    workers keep the user's, which has their credentials.
    """
    start = _required(_API_SERVER)

    def start_in_own_home(self: Any, **options: Any) -> None:
        home = self.get_session_dir_path()
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        with environment.changed({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
            start(self, **options)

    def start_process(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        # Ray Jobs fetches a job's log from the port that the raylet names, so here it must be the agent's own.
        http_port = re.search(r" --listen-port=(\d+)", " ".join(command))
        return subprocess.Popen(_with_agents_ports(command, int(http_port[1]) if http_port else 0), **options)

    patient = {name: os.environ.get(name, value) for name, value in _PATIENT.items()}
    with environment.changed(_SILENT | patient), _patched({_API_SERVER: start_in_own_home, _POPEN: start_process}):
        yield


@contextlib.contextmanager
def address_written_to(folder: str | None) -> Iterator[None]:
    """`ray start` ends by writing the cluster's address to `--temp-dir`. Before 2.55, every node uses the head's."""
    write = _find(name := "ray._private.utils.write_ray_address")

    def write_to_both(address: str, temp_dir: str | None = None) -> None:
        write(address, temp_dir)
        write(address, folder or temp_dir)

    with _patched({name: write_to_both}):
        yield
