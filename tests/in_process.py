"""Trains a study file in this process, as one worker would, without Ray."""

import uuid

import torch

import search_spaces
import study
from study.api import launch
from study.api.evidence import store_own_samplings
from study.data.resident import Resident
from study.execution import packs
from study.execution.worker import Worker
from study.store.store import Store
from study.store.watcher import Watcher


def run_worker(prepared, store, go_on=lambda: True, free_bytes=1e9, checkpoint_seconds=60, token="t"):
    plan = prepared.plan
    shared = packs.Launch(store="", token=token, goal=plan.goal, threads=1, checkpoint_seconds=checkpoint_seconds)
    node = packs.Node(id="here", gpus=0, examples=prepared.examples.get, living_nodes=lambda: {"here"})
    items = packs.missing(plan, Watcher(store, plan).outcomes(), prepared.costs)
    for key, examples in prepared.examples.items():
        data = Resident.of(examples, torch.device("cpu"), plan.resources.loader_workers)
        worker = Worker(store=store, launch=shared, node=node, data=data, go_on=go_on, free_bytes=lambda: free_bytes)
        worker.train([item for item in items if item.specification.data.key == key])


def train(file, folder, curves=False):
    """Returns the store, which `study.load` can then open."""
    prepared, watcher = launch._prepare(search_spaces.load(file), Store(folder), curves, take_over=True)
    store = watcher.store
    store.create()
    prepared = launch._measured(prepared, watcher)
    launch._reasons(prepared, watcher)
    store.save_plan(prepared.plan)
    run_worker(prepared, store, token=(token := uuid.uuid4().hex))
    while (grown := prepared.caught_up(watcher)) is not prepared:
        store.extend_plan(grown.plan)
        run_worker(prepared := grown, store, token=token)
    store_own_samplings(study.load(folder)._lookup(None, True), prepared.plan, watcher.outcomes())
    return store
