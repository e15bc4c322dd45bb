"""What to say when a part of Ray dies: one line, with the cause and the cure."""

import contextlib
import itertools
import logging
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil
import ray

from study.core.errors import StudyError
from study.core.records import exception_line
from study.execution.packs import MEMORY_CURE
from study.redaction import one_line
from study.scheduling import cluster, connection

_FAILURE = re.compile(r"^Failure # \d+ \(occurred at .*\)\n", re.MULTILINE)  # Tune's heading for each
_MEMORY = re.compile(r"(?s)running low on memory(?:.*? was (?P<used>[\d.]+GB)(?: used)? / (?P<limit>[\d.]+GB))?")
_NODES_SECONDS = 5.0
_HEAD_SECONDS = 20.0  # of silence, after which a head counts as lost. Ray ends this process after 60
_NO_NODE_SECONDS, _BUSY_SECONDS = 30.0, 300.0  # between reminders that nothing runs
log = logging.getLogger(__name__)


class Incidents:
    """Warns of lost nodes, of workers that Ray killed for memory, and of a wait for a node. Tune says nothing of these.

    `request` is what a pack asks for, and `cause` is that of the latest failure of a pack.
    """

    def __init__(self, request: Mapping[str, float]) -> None:
        self.cause, self._request = "", request
        self._idle_since = time.monotonic()
        self._living: set[str] = set()
        self._next_look = 0.0
        self._has_warned = False
        self._failed: list[Any] = []

    def failed(self, trial: Any) -> None:
        """Tune writes the cause into the trial's folder only afterwards, so it is read at the next `look`."""
        self._failed.append(trial)

    def look(self, is_training: bool) -> None:
        while self._failed:
            self._read_cause(self._failed.pop(0))
        if is_training:
            self._idle_since = time.monotonic()
        self._look_at_the_nodes()

    def _read_cause(self, trial: Any) -> None:
        with contextlib.suppress(OSError, TypeError):  # it has no such file
            latest = _FAILURE.split(Path(trial.error_file).read_text(encoding="utf-8", errors="replace"))[-1]
            if (memory := _MEMORY.search(latest)) is None:
                self.cause = one_line(exception_line(latest))
                return
            used = f" ({memory['used']} of {memory['limit']} in use)" if memory["used"] else ""
            self.cause = f"Ray killed a worker because its node was short of memory{used}: {MEMORY_CURE}"
            if not self._has_warned:
                log.warning("%s. Its trials are tried again.", self.cause)
            self._has_warned = True

    def _look_at_the_nodes(self) -> None:
        if time.monotonic() < self._next_look or _lost_head():  # a call to a dead head never returns
            return
        self._next_look, nodes = time.monotonic() + _NODES_SECONDS, ray.nodes()
        for node in nodes:
            # An autoscaler removes idle nodes, which is no loss.
            if not node["Alive"] and node["NodeID"] in self._living and "idle" not in node["DeathReasonMessage"]:
                log.warning(
                    "The node %s was lost (%s). Its trials go on from their checkpoints once a node has room: if no "
                    "other is left, start Ray there again.",
                    node["NodeManagerHostname"],
                    one_line(node["DeathReasonMessage"] or "its raylet ended"),
                )
        self._living = {node["NodeID"] for node in nodes if node["Alive"]}
        now, busy = time.monotonic(), cluster.some_node_holds(self._request)
        if now - self._idle_since >= (_BUSY_SECONDS if busy else _NO_NODE_SECONDS):
            log.warning("%s", cluster.why_waiting(self._request, busy))
            self._idle_since = now


@contextlib.contextmanager
def watching_own_node(stop: Callable[[str], None]) -> Iterator[None]:
    """Calls `stop` with a message if a process dies that this driver cannot do without.

    The message is logged at once, because Ray may end this process, with no exception, at its next call.
    """
    over, processes = threading.Event(), connection.own_node()

    def check(ask_head: bool = True) -> str | None:
        dead = next((name for name, process in processes.items() if not _lives(process)), None)
        # Where the head is not this process's own, a raylet may have ended only because the head did.
        if (dead or ask_head) and connection.GCS not in processes and (message := _lost_head()):
            return message
        return dead and (
            f"Ray's {dead} on this machine died: it ran out of memory, was killed, or crashed. Free some memory, or "
            "raise resources.cpu so that fewer trials run at once, and run the same command again to go on from the "
            "checkpoints"
        )

    def watch() -> None:
        for look in itertools.count(1):
            if over.wait(0.1):
                return
            if message := check(ask_head=look % 5 == 0):
                stop(message)
                log.error("%s", message)
                return

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    except Exception:
        if message := check():  # whatever Ray raised is only a consequence
            raise StudyError(message) from None
        raise
    finally:
        over.set()
        thread.join()


def _lost_head() -> str | None:
    """Asked on a connection of its own, because Ray's calls wait for the head to come back."""
    if not ray.is_initialized():
        return None
    address, deadline = ray.get_runtime_context().gcs_address, time.monotonic() + _HEAD_SECONDS
    host, _, port = address.rpartition(":")
    while True:
        try:
            socket.create_connection((host.strip("[]"), port), timeout=_HEAD_SECONDS).close()
            return None
        except OSError as error:
            if isinstance(error, ConnectionRefusedError) or time.monotonic() >= deadline:
                return (
                    f"Ray's head at {address} is gone ({error.strerror or error}): it was stopped, ran out of memory, "
                    "or lost its network. Start the cluster again, and run the same command again to go on from the "
                    "checkpoints"
                )
        time.sleep(1)


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
