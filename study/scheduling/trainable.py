"""What Tune runs on a worker. It turns Ray's objects into plain values, and hands packs on."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import ray
from ray import tune

from study import plugins
from study.core.errors import StoreError
from study.data.examples import Examples
from study.execution.packs import Launch, Node, PackResult, WorkItem
from study.redaction import remember_all
from study.scheduling import nodes, runtime_env
from study.store.store import Store

TrainPack = Callable[[Sequence[WorkItem], Launch, Node], PackResult]
_PAUSE_SECONDS = 0.2  # of an idle worker, before it asks for a pack again


@dataclass(frozen=True, kw_only=True)
class Driver:
    """Its node's id, its libraries, and in a job its copy of the uploaded files."""

    node: str
    versions: Mapping[str, str]
    uploaded: Path | None

    @classmethod
    def here(cls) -> Self:
        node = ray.get_runtime_context().get_node_id()
        return cls(node=node, versions=nodes.versions(), uploaded=runtime_env.uploaded_folder())


class PackTrainer(tune.Trainable):
    """A trial of Tune is a worker, and each of its steps a pack. So no process has to start again between packs."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], train_pack: TrainPack, launch: Launch, gpus: float, driver: Driver
    ) -> None:
        self._train_pack, self._launch, self._gpus, self._driver = train_pack, launch, gpus, driver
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
        if problem := nodes.problem(Store(self._launch.store, retry_while=lambda: True), self._driver.versions):
            return PackResult(problem=problem)
        node = Node(
            id=ray.get_runtime_context().get_node_id(),
            gpus=self._gpus,
            examples=lambda key: self._on_this_node(ray.get(data[key])[key]),
            living_nodes=nodes.living,
        )
        remember_all([item.specification.to_json() for item in items])  # a plugin's error may quote its arguments
        with plugins.without_breakpoints():
            return self._train_pack(items, self._launch, node)

    def _on_this_node(self, examples: Examples) -> Examples:
        if not examples.streams or ray.get_runtime_context().get_node_id() == self._driver.node:
            return examples
        streams = {name: nodes.here(stream, self._driver.uploaded) for name, stream in examples.streams.items()}
        if problem := nodes.unreadable(streams.values()):
            raise StoreError(problem)  # which stops the study, and counts against no trial
        moved: dict[str, Any] = streams
        splits = {name: replace(split, x=moved.get(name, split.x)) for name, split in examples.splits.items()}
        return replace(examples, splits=splits)
