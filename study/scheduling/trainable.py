"""The functions that Tune calls on a worker. They turn Ray's objects into plain values, and hand packs on."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from ray import tune

from study import plugins
from study.execution.packs import Launch, Node, PackResult, WorkItem
from study.redaction import remember_all
from study.scheduling import nodes
from study.store.store import Store

TrainPack = Callable[[Sequence[WorkItem], Launch, Node], PackResult]
_IDLE_SECONDS = 60.0  # after which a worker of a search leaves, so that an autoscaler can remove its node

# Tune gives each pack a new thread, and each new thread would keep its own freed memory and matrix buffers.
_thread = ThreadPoolExecutor(max_workers=1)


def trainable(
    config: dict[str, int],
    train_pack: TrainPack,
    launch: Launch,
    packs: Sequence[Any],
    data: Mapping[str, Any],
    gpus: float,
    versions: Mapping[str, str],
) -> dict[str, Any]:
    """`packs` and `data` hold references into Ray's object store. `versions` are the driver's libraries."""
    if problem := _problem(launch, versions):
        return vars(PackResult(problem=problem))
    return vars(_train(train_pack, ray.get(packs[config["pack"]]), launch, data, gpus))


def search_trainable(
    config: dict[str, str], train_pack: TrainPack, launch: Launch, queue: Any, gpus: float, versions: Mapping[str, str]
) -> dict[str, Any]:
    """Trains the packs of a `PackQueue`, each of which comes with the references to its data."""
    problem = _problem(launch, versions)
    while not problem and (taken := ray.get(queue.take.remote(config["worker"], _IDLE_SECONDS))):
        items, data = ray.get(taken[0])
        result = _train(train_pack, items, launch, data, gpus)
        problem = result.problem
        if result.warnings:
            tune.report(vars(result))
    return vars(PackResult(problem=problem or ""))


def _problem(launch: Launch, versions: Mapping[str, str]) -> str | None:
    """Checked again here, because this node may have joined after the driver's check."""
    return nodes.problem(Store(launch.store, retry_while=lambda: True), versions)


def _train(
    train_pack: TrainPack, items: Sequence[WorkItem], launch: Launch, data: Mapping[str, Any], gpus: float
) -> PackResult:
    node = Node(
        id=ray.get_runtime_context().get_node_id(),
        gpus=gpus,
        examples=lambda fingerprint: ray.get(data[fingerprint]),
        living_nodes=nodes.living,
    )
    remember_all([item.specification.to_json() for item in items])  # a plugin's error may quote its arguments
    with plugins.without_breakpoints():
        return _thread.submit(train_pack, items, launch, node).result()
