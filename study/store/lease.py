"""Leases, which allow each store one driver and one MLflow writer. Buckets have no locks, and a crash would leave one.

A process writes a file of its own and then looks for other files. If two race, at least one sees the other.
"""

import contextlib
import os
import random
import re
import socket
import threading
import time
import uuid
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import psutil

from study.core.errors import InputError, StoreError
from study.store.store import Store

DRIVER, WRITER = "driver", "writer"
EXPIRY_SECONDS = 30.0
_BEAT_SECONDS = 5.0
_ours: set[str] = set()  # the tokens that this process holds now. An outage can leave an older one's file behind


class Held(InputError):
    """Someone else has the lease."""


@dataclass(frozen=True, kw_only=True)
class Holder:
    token: str
    host: str
    process_space: str
    pid: int
    born: float  # when the process started, since process ids are reused
    beat: float
    stopping: bool = False
    seconds_left: float | None = None  # what a driver expects, for `study status`
    elsewhere: bool = False  # whether a writer copies to another MLflow than the one in the store's folder

    @property
    def is_local(self) -> bool:
        return (self.host, self.process_space) == (socket.gethostname(), _process_space())

    @property
    def alive(self) -> bool:
        if not self.is_local:
            return time.time() - self.beat < EXPIRY_SECONDS
        if self.pid == os.getpid():
            return self.token in _ours
        try:
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE and abs(_born(self.pid) - self.born) < 2
        except psutil.Error:
            return False


class Lease:
    """Held inside a `with` block. `lost` is set if another host took it over while this process was stalled.

    `replaced_another` says whether the previous holder had left an expired lease behind.
    """

    def __init__(self, store: Store, role: str, elsewhere: bool = False) -> None:
        self._store, self._role = store, role
        self.location = store.location
        self.token = uuid.uuid4().hex[:16]
        self.lost, self.replaced_another = threading.Event(), False
        self._holder = Holder(
            token=self.token,
            host=socket.gethostname(),
            process_space=_process_space(),
            pid=os.getpid(),
            born=_born(os.getpid()),
            beat=0.0,
            elsewhere=elsewhere,
        )
        self._seconds_left: float | None = None
        self._released, self._writing = threading.Event(), threading.Lock()
        self._heartbeat = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def acquire(self) -> None:
        for folder in ("plans", "trainings") if self._role == DRIVER else ():  # at once, and not after an hour's work
            self._store.files.refuse_link(folder)
        _ours.add(self.token)
        try:
            self._take()
        except BaseException:
            _ours.discard(self.token)
            raise
        self._heartbeat.start()

    def release(self, leave_expired: bool = False) -> None:
        self._released.set()
        self._heartbeat.join()
        _ours.discard(self.token)
        with contextlib.suppress(StoreError):
            if leave_expired and not self.lost.is_set():
                self._write(replace(self._holder, process_space="", beat=0.0))
            else:
                self._store.files.delete(_file(self._role, self.token))

    def ask_to_stop(self) -> None:
        """Tells this driver's workers, on whatever node, to save and return."""
        try:
            self._beat(stopping=True)
        except StoreError:  # on a full disk deleting still works, and means the same to workers
            self._store.files.delete(_file(self._role, self.token))

    def expect(self, seconds_left: float | None) -> None:
        """It is written with the next beat."""
        self._seconds_left = seconds_left

    def _take(self) -> None:
        for longest in (0.05, 0.1, 0.2, 0.4, 0.0):  # processes that see each other all withdraw, wait, and try again
            if holder(self._store, self._role) is None and self._contend():
                return
            time.sleep(random.SystemRandom().uniform(0, longest))
        raise Held(self._refusal())

    def _contend(self) -> bool:
        self._beat()
        others = self._others()
        won = not any(other.alive for other in others)
        for loser in others if won else [self._holder]:
            self._store.files.delete(_file(self._role, loser.token))
        self.replaced_another = won and bool(others)
        return won

    def _others(self) -> list[Holder]:
        return [other for other in holders(self._store, self._role) if other.token != self.token]

    def _beat(self, stopping: bool = False) -> None:
        with self._writing:
            stopping = stopping or self._holder.stopping
            self._holder = replace(self._holder, beat=time.time(), stopping=stopping, seconds_left=self._seconds_left)
            if not self.lost.is_set():
                self._write(self._holder)

    def _write(self, state: Holder) -> None:
        self._store.files.write_json(_file(self._role, self.token), asdict(state))

    def _keep(self) -> None:
        sure = self._holder.beat  # when this process last knew that it had the lease
        while not self._released.wait(_BEAT_SECONDS):
            with contextlib.suppress(StoreError):
                began = time.time()
                if _read(self._store, _file(self._role, self.token)) is None:
                    self.lost.set()
                self._beat()
                # A delayed write may have recreated our file after the next holder deleted it.
                if time.time() - sure > EXPIRY_SECONDS / 2 and any(other.alive for other in self._others()):
                    self.lost.set()
                    self._store.files.delete(_file(self._role, self.token))
                sure = began

    def _refusal(self) -> str:
        other = holder(self._store, self._role)
        who = f"process {other.pid} on {other.host}" if other else "another process"
        doing = "running" if self._role == DRIVER else "copying to MLflow"
        retry = "" if other and other.is_local else f" If it has died, try again in {EXPIRY_SECONDS:.0f} seconds."
        return f"{who} is {doing} the study in {self._store.location}: wait for it to end, or stop it.{retry}"


def holders(store: Store, role: str) -> list[Holder]:
    """All that have a file, whether they are alive or not."""
    names = [
        f"leases/{name}" for name in store.files.listing("leases") if re.fullmatch(rf"{role}-[0-9a-f]+\.json", name)
    ]
    return [found for name in names if (found := _read(store, name))]


def holder(store: Store, role: str) -> Holder | None:
    return next((found for found in holders(store, role) if found.alive), None)


def driver_wants_work(store: Store, token: str) -> bool:
    """False once the driver with this token has asked to stop, has ended, or has been replaced."""
    found = _read(store, _file(DRIVER, token))
    return found is not None and not found.stopping


def _file(role: str, token: str) -> str:
    return f"leases/{role}-{token}.json"


def _read(store: Store, name: str) -> Holder | None:
    try:
        return Holder(**store.files.read_json(name))
    except (TypeError, ValueError):
        return None


def _born(pid: int) -> float:
    """Seconds after boot, which setting the clock does not change."""
    return psutil.Process(pid).create_time() - psutil.boot_time()


def _process_space() -> str:
    """Equal for two processes only if each can see the other's id. A host name is not enough: containers share one."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}"
    except OSError:
        return "unknown"
