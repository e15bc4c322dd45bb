"""Starts, watches and ends the processes of a test, and no others."""

import contextlib
import http.client
import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
# Test processes that run in parallel take different ports.
_WORKER, _WORKERS = int(os.getenv("PYTEST_XDIST_WORKER", "gw0")[2:]), int(os.getenv("PYTEST_XDIST_WORKER_COUNT", "1"))
_PORTS = (port for port in range(61_000 + os.getpid() % 30 * 100, 65_536) if port % _WORKERS == _WORKER)
_MARK = "RISKSWEEP_TEST_FAMILY"


def free_port():
    """Above those that Linux hands out and that risksweep picks, which could be taken before its server has started."""
    for port in _PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def healthy(port):
    """MLflow's server listens for some seconds before it answers."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {condition.__code__}"
        time.sleep(0.1)
    return found


def connections(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.net_connections()
    return []


def private_environment(home):
    """None of this process's settings for Ray or MLflow, and a home in which Ray does not probe for a cloud."""
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    foreign = ("RAY_", "MLFLOW_", "AWS_", "DO_NOT_TRACK", "PYTEST_")
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(foreign) and not name.lower().endswith("_proxy")
    }
    return kept | {"HOME": str(home), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


class Family:
    """A process and all that it starts, known by a mark in their environment, which orphans keep."""

    def __init__(self, command, environment, log, **options):
        self._mark, self._log = uuid.uuid4().hex, Path(log)
        self._known = set()
        with self._log.open("w") as output:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                env=environment | {_MARK: self._mark},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )
        self._known.add(psutil.Process(self.process.pid))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def members(self):
        """Ray's workers overwrite their environment with their title, so descendants are remembered as well."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(_MARK) == self._mark or os.getsid(process.pid) == self.process.pid:
                    self._known |= {process, *process.children(recursive=True)}
        return [process for process in self._known if _lives(process)]

    def titled(self, words):
        found = []
        for process in self.members():
            with contextlib.suppress(psutil.Error):
                found += [process] if words in " ".join(process.cmdline()) else []
        return found

    def wait(self, seconds=300):
        return self.process.wait(seconds)

    def until(self, condition, seconds=180):
        """Waits for something that the process is to bring about."""

        def reached():
            ended, found = self.process.poll() is not None, condition()
            assert found or not ended, f"{self.process.args} ended early:\n{self.output[-3000:]}"
            return found

        return wait_for(reached, seconds)

    def kill(self):
        for _ in range(50):
            if not (members := self.members()):
                break
            for process in members:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)
        self.process.wait()


def _lives(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
