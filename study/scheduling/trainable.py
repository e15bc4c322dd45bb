"""The function that Tune calls on a worker. It turns Ray's objects into plain values, and hands one pack on."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray

from study.core.credentials import remember_all
from study.execution.packs import Launch, Node, PackResult, WorkItem
from study.scheduling import nodes
from study.store.store import Store

TrainPack = Callable[[Sequence[WorkItem], Launch, Node], PackResult]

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
    # Checked for each pack, because this node may have joined after the driver's check.
    if problem := nodes.problem(Store(launch.store, retry_while=lambda: True), versions):
        return vars(PackResult(problem=problem))
    node = Node(
        id=ray.get_runtime_context().get_node_id(),
        gpus=gpus,
        examples=lambda fingerprint: ray.get(data[fingerprint]),
        living_nodes=nodes.living,
    )
    items = ray.get(packs[config["pack"]])
    remember_all([item.specification.to_json() for item in items])  # a plugin's error may quote its arguments
    return vars(_thread.submit(train_pack, items, launch, node).result())
