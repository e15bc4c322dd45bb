"""What Tune runs on a worker. It turns Ray's objects into plain values, and hands packs on."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray
from ray import tune

from study import plugins
from study.execution.packs import Launch, Node, PackResult, WorkItem
from study.redaction import remember_all
from study.scheduling import nodes
from study.store.store import Store

TrainPack = Callable[[Sequence[WorkItem], Launch, Node], PackResult]
_PAUSE_SECONDS = 0.2  # of an idle worker, before it asks for a pack again


class PackTrainer(tune.Trainable):
    """A trial of Tune is a worker, and each of its steps a pack. So no process has to start again between packs."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], train_pack: TrainPack, launch: Launch, gpus: float, versions: Mapping[str, str]
    ) -> None:
        """`versions` are the driver's libraries."""
        self._train_pack, self._launch, self._gpus, self._versions = train_pack, launch, gpus, versions
        self._pack: tuple[Sequence[WorkItem], Mapping[str, Any]] | None = None

    def give(self, items: Sequence[WorkItem], data: Mapping[str, Any]) -> None:
        """The driver calls this between two steps. `data` holds references into Ray's object store."""
        self._pack = items, data

    def step(self) -> dict[str, Any]:
        pack, self._pack = self._pack, None
        if pack is None and self.iteration:
            time.sleep(_PAUSE_SECONDS)
        return {"trained": pack and self._trained(*pack), "worker": ray.get_runtime_context().current_actor}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def _trained(self, items: Sequence[WorkItem], data: Mapping[str, Any]) -> PackResult:
        # Checked again here, because this node may have joined after the driver's check.
        if problem := nodes.problem(Store(self._launch.store, retry_while=lambda: True), self._versions):
            return PackResult(problem=problem)
        node = Node(
            id=ray.get_runtime_context().get_node_id(),
            gpus=self._gpus,
            examples=lambda key: ray.get(data[key])[key],
            living_nodes=nodes.living,
        )
        remember_all([item.specification.to_json() for item in items])  # a plugin's error may quote its arguments
        with plugins.without_breakpoints():
            return self._train_pack(items, self._launch, node)
