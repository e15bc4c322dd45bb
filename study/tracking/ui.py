"""MLflow's own UI on a study's database, on loopback alone."""

import contextlib
import http.client
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import IO

from study.core.errors import InputError, StudyError
from study.redaction import redacted
from study.store import lease
from study.store.store import Store
from study.tracking import address, client, destination, services, sync
from study.tracking.views import Links

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_START_SECONDS = 180
_OF_ANOTHER_SERVER = re.compile(r"MLFLOW_(\w+_URI|STATIC_PREFIX|ARTIFACTS_ONLY|APP_NAME)")


@contextlib.contextmanager
def opened(store: Store, uri: str, port: int | None) -> Iterator[Links]:
    """Brings MLflow up to date, and yields the links to the study's runs. A server that is there already is used."""
    if not address.is_server(uri) and not address.is_database(uri):
        cure = "bring it up to date with 'study sync' and open it there, or leave out --tracking-uri"
        raise InputError(f"{services.of(uri).title} at {uri} has a UI of its own: {cure}")
    port = None if address.is_server(uri) else _free_port(port)
    with contextlib.suppress(lease.Held):  # a running study's writer is already copying
        sync.sync(store, uri)
    plan = store.plan()
    with client.explained(uri):
        connection = client.connect(uri, create=True)
        name = destination.experiment(store, uri, plan.name)
        experiment = client.experiment(connection, uri, name, create=True, store=store)
        server = address.without_password(uri) if port is None else f"http://{_HOST}:{port}"
        links = Links.saved(connection, experiment.experiment_id, plan, server)
    with contextlib.nullcontext() if port is None else _serving(uri, port):
        yield links


def _free_port(wanted: int | None) -> int:
    """The port that was asked for, or else MLflow's usual one, or else any."""
    for port in (_USUAL_PORT, 0) if wanted is None else (wanted,):
        with socket.socket() as probe, contextlib.suppress(OSError, OverflowError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((_HOST, port))
            return int(probe.getsockname()[1])
    raise InputError(f"port {wanted} is in use or not allowed: choose another with --port, or leave it out")


@contextlib.contextmanager
def _serving(uri: str, port: int) -> Iterator[None]:
    """Yields once the server answers, and ends its processes afterwards."""
    # One worker and no job runner: a fifth of the default's memory, and a third of its start-up.
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": address.with_driver(uri)}
    # Those that are meant for a lab's server would make this one open, and migrate, the lab's databases.
    inherited = {name: value for name, value in os.environ.items() if not _OF_ANOTHER_SERVER.fullmatch(name)}
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        server = subprocess.Popen(
            command,
            cwd=folder,
            env=inherited | address.environment() | settings,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            _await(server, port, output)
            yield
        finally:
            _end(server)


def _await(server: "subprocess.Popen[bytes]", port: int, output: IO[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        # http.client, as it ignores the proxy that the environment may name.
        connection = http.client.HTTPConnection(_HOST, port, timeout=5)
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
            connection.request("GET", "/health")
            if connection.getresponse().status == http.client.OK:
                return
        time.sleep(0.2)
    output.seek(0)
    said = redacted(output.read().decode(errors="replace"))
    raise StudyError("MLflow's server did not start. It said:\n" + said[-2000:])


def _end(server: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(5)
        os.killpg(server.pid, signal.SIGKILL)
    server.wait()
