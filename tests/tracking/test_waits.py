"""Who waits for another writer to end, and for how long."""

import threading
import time
from types import SimpleNamespace

import pytest

import study
from study.store import lease
from study.tracking import sync, writer_process
from tests.stored import make_store

ONE = {"m": [{1: [0.5, 0.6]}]}


def test_sync_stops_waiting_once_a_driver_has_started(folder, monkeypatch):
    store, pauses = make_store(folder, ONE), []
    driver = lease.Lease(store, lease.DRIVER)

    class Clock:
        monotonic = time.monotonic

        def sleep(_):
            pauses.append(1)
            driver.acquire()

    monkeypatch.setattr(sync, "time", Clock)
    with lease.Lease(store, lease.WRITER), pytest.raises(lease.Held):
        study.load(folder).sync()
    driver.release()
    assert len(pauses) == 1


def test_only_the_first_of_a_writers_last_two_passes_waits(folder, monkeypatch):
    store, clock = make_store(folder, ONE), [0.0]

    class Clock:
        def monotonic():
            return clock[0]

        def sleep(_):
            clock[0] += 10

    monkeypatch.setattr(sync, "time", Clock)
    monkeypatch.setattr(writer_process, "_PAUSE_SECONDS", 0)
    copier = writer_process.Copier(store, f"sqlite:///{folder}/mlflow.db")
    copier._finish, copier._ended, copier._listen = True, threading.Event(), lambda: None
    copier._ended.set()
    with lease.Lease(store, lease.WRITER):
        assert not copier.run()
    assert clock[0] == lease.EXPIRY_SECONDS


@pytest.mark.parametrize(("reading", "pause"), [(0, 1), (12, 12), (100, 30)])
def test_the_writer_pauses_for_as_long_as_slow_storage_took(folder, monkeypatch, reading, pause):
    store, clock, pauses = make_store(folder, ONE), [0], []
    copier = writer_process.Copier(store, f"sqlite:///{folder}/mlflow.db")
    outcomes = copier._watcher.outcomes

    def read_slowly():
        clock[0] += reading
        return outcomes()

    monkeypatch.setattr(writer_process, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    copier._watcher.outcomes, copier._listen = read_slowly, lambda: None
    copier._ended = SimpleNamespace(is_set=lambda: bool(pauses), wait=pauses.append)
    assert (copier.run(), pauses) == (True, [pause])
