"""Runs the real launch in this process, with one worker in place of Ray, and without MLflow."""

import contextlib

import torch

import search_spaces
from study.api import launch
from study.data.resident import Resident
from study.execution import packs
from study.execution.worker import Worker
from study.store.store import Store
from study.store.watcher import Watcher


def work(items, prepared, store, shared, go_on=lambda: True, free_bytes=1e9):
    node = packs.Node(id="here", gpus=0, examples=prepared.examples.get, living_nodes=lambda: {"here"})
    for key in dict.fromkeys(item.specification.data.key for item in items):
        data = Resident.of(prepared.examples[key], torch.device("cpu"), shared.loader_workers)
        worker = Worker(store=store, launch=shared, node=node, data=data, go_on=go_on, free_bytes=lambda: free_bytes)
        worker.train([item for item in items if item.specification.data.key == key])


def run_worker(prepared, store, go_on=lambda: True, free_bytes=1e9, checkpoint_seconds=60, token="t"):
    """For the tests of a worker itself: it gets all that is missing as one pack."""
    plan = prepared.plan
    keys = {"checkpoint_seconds": checkpoint_seconds, "loader_workers": plan.resources.loader_workers}
    shared = packs.Launch(store="", token=token, goal=plan.goal, threads=1, **keys)
    work(
        packs.missing(plan, Watcher(store, plan).outcomes(), prepared.costs), prepared, store, shared, go_on, free_bytes
    )


class ThisProcess:
    slots, has_gpus = 1, False

    def described(self, resources):
        return "this process"

    def started(self, planned, reasons, lease):
        return contextlib.nullcontext(self)

    def work_for(self, dispatcher):
        while items := dispatcher.take("here"):
            work(items, dispatcher.prepared, Store(dispatcher.launch.store), dispatcher.launch)
            dispatcher.finish("here", packs.PackResult())
        return ""


def train(file, folder, curves=False):
    """Returns the store, which `study.load` can then open."""
    return train_space(search_spaces.load(file), Store(folder), curves)


def train_space(space, store, curves=False):
    planned, watcher = launch.prepare(space, store, curves, take_over=True)
    launch.launch(planned, watcher, ThisProcess(), lambda *_: contextlib.nullcontext(), progress=False)
    return watcher.store
