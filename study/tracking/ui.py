"""MLflow's own UI on a study's database, on loopback alone."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import IO

from study.analysis import headline
from study.core.credentials import redacted
from study.core.errors import InputError, StudyError
from study.core.plan import Plan
from study.store import lease
from study.store.store import Store
from study.tracking import address, client, layout, sync

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_VIEW = "risksweep"
_MOST_COLUMNS = 12
_START_SECONDS = 180


@contextlib.contextmanager
def opened(store: Store, uri: str, port: int | None) -> Iterator[str]:
    """Brings MLflow up to date, and yields the link to the study's runs. A server that is there already is used."""
    is_server = uri.startswith(("http://", "https://"))
    port = None if is_server else _free_port(port)
    with contextlib.suppress(lease.Held):  # a running study's writer is already copying
        sync.sync(store, uri)
    plan = store.plan()
    with client.explained(uri):
        connection = client.connect(uri, create=True)
        experiment = client.experiment(connection, uri, plan.name, create=True)
        connection.set_experiment_tag(experiment.experiment_id, f"mlflow.sharedViewState.{_VIEW}", _view(plan))
    with contextlib.nullcontext(redacted(uri)) if port is None else _serving(uri, port) as base:
        # Without the query the UI opens on its views for language models.
        page = f"{base.rstrip('/')}/#/experiments/{experiment.experiment_id}/runs"
        yield f"{page}?workflowType=machine_learning&viewStateShareKey={_VIEW}"


def _view(plan: Plan) -> str:
    """A saved view of the table of runs, which by default shows neither parameters nor metrics."""
    metrics = dict.fromkeys([plan.rule.metric, *(column.name for column in headline.summarized(plan, plan.rule))])
    parameters = ["method", *map(layout.key, plan.hyperparameters[:_MOST_COLUMNS]), "seed"]
    columns = [*(f"metrics.`{name}`" for name in metrics), *(f"params.`{name}`" for name in parameters)]
    return json.dumps({"selectedColumns": [*columns, "tags.`status`", "tags.`selected`"]})


def _free_port(wanted: int | None) -> int:
    """The port that was asked for, or else MLflow's usual one, or else any."""
    for port in (_USUAL_PORT, 0) if wanted is None else (wanted,):
        with socket.socket() as probe, contextlib.suppress(OSError, OverflowError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((_HOST, port))
            return int(probe.getsockname()[1])
    raise InputError(f"port {wanted} is in use or not allowed: choose another with --port, or leave it out")


@contextlib.contextmanager
def _serving(uri: str, port: int) -> Iterator[str]:
    """Yields the server's address once it answers, and ends its processes afterwards."""
    # One worker and no job runner: a fifth of the default's memory, and a third of its start-up.
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        server = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | address.environment() | settings,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            _await(server, port, output)
            yield f"http://{_HOST}:{port}"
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
