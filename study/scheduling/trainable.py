"""What a Ray worker runs: the trainings of one pack."""

import contextlib
import itertools
import logging
import logging.handlers
import os
import platform
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
import torch

from study.core.errors import StoreError
from study.core.records import Record
from study.engine import footprint, machine
from study.engine.data.resident import Resident
from study.scheduling.attempt import DeviceBroken
from study.scheduling.settling import ATTEMPTS, Worker, give_up
from study.scheduling.work import Job, Launch
from study.store import lease
from study.store.store import Store

__all__ = ["ATTEMPTS", "give_up", "train_pack"]

# The one thing that a reused worker carries from pack to pack. It is never written to.
_resident: dict[tuple[str, torch.device], Resident] = {}
# Tune gives each pack a new thread, and each new thread would keep its own freed memory and matrix buffers.
_thread = ThreadPoolExecutor(max_workers=1)


def train_pack(
    config: dict[str, int], launch: Launch, packs: Sequence[Any], data: dict[str, Any], gpu: bool
) -> dict[str, Any]:
    """Results go to the store. Tune gets back what the store cannot hold: warnings, and a reason to stop."""
    return _thread.submit(_train, ray.get(packs[config["pack"]]), launch, data, gpu).result()


def _train(jobs: list[Job], launch: Launch, data: dict[str, Any], gpu: bool) -> dict[str, Any]:
    if gpu and not torch.cuda.is_available():
        cure = "install a torch for CUDA that suits its NVIDIA driver, or set resources.gpu to 0"
        return {"warnings": [], "problem": f"torch cannot use the GPU of the node {platform.node()}: {cure}"}
    store, device, problem = Store(launch.store, patient=lambda: True), torch.device("cuda" if gpu else "cpu"), ""
    machine.keep_freed_memory()
    with _warnings() as warnings:
        try:
            for fingerprint, alike in itertools.groupby(jobs, lambda job: job.specification.data.fingerprint):
                _worker(store, launch, _on_device(fingerprint, data, device)).settle(list(alike))
        except StoreError as error:
            problem = str(error)
        except DeviceBroken:
            os._exit(1)  # Tune then gives the pack to a new process, where it would reuse this one
        return {"warnings": [each.getMessage() for each in warnings], "problem": problem}


def _worker(store: Store, launch: Launch, data: Resident) -> Worker:
    context = ray.get_runtime_context()
    return Worker(
        store=store,
        launch=launch,
        data=data,
        place={"node": context.get_node_id()},
        wanted=lambda: lease.driver_wants_work(store, launch.token),
        strikes=lambda records: strikes(records, launch),
        room=lambda: footprint.room(data.device, context.get_assigned_resources().get("GPU", 1.0)),
    )


def strikes(records: Sequence[Record], launch: Launch) -> int:
    """This launch's errors and crashes. A crash is forgiven if its node was lost, or if it had saved some progress."""
    ours = [record for record in records if record.launch == launch.token]
    crashed = [record for record in ours if record.status == "running" and not record.checkpoints]
    living = {node["NodeID"] for node in ray.nodes() if node["Alive"]} if crashed else set()
    return sum(record.status == "failed" for record in ours) + sum(
        record.environment["node"] in living for record in crashed
    )


def _on_device(fingerprint: str, data: dict[str, Any], device: torch.device) -> Resident:
    if (fingerprint, device) not in _resident:
        _resident.clear()
        _resident[fingerprint, device] = Resident.of(ray.get(data[fingerprint]), device)
    return _resident[fingerprint, device]


@contextlib.contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    handler = logging.handlers.BufferingHandler(capacity=10_000)
    handler.setLevel(logging.WARNING)
    logging.getLogger("study").addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.getLogger("study").removeHandler(handler)
