"""One MLflow run and what it is known to hold, so that only changes are sent."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from study.core.history import INDEX, History
from study.core.metrics import NORM
from study.tracking import layout
from study.tracking.client import Metric, MlflowClient, Param, Run, RunTag

_METRICS_PER_CALL = 800  # a call takes 1,000 things: these, 100 parameters and 100 tags
_OTHERS_PER_CALL = 100


@dataclass
class KnownRun:
    client: MlflowClient
    id: str
    status: str
    tags: dict[str, str]
    has_parameters: bool
    logged: dict[int, float] | None = None  # the norm by epoch, which identifies the numbers; read when needed

    @classmethod
    def of(cls, client: MlflowClient, run: Run) -> Self:
        return cls(client, run.info.run_id, run.info.status, dict(run.data.tags), bool(run.data.params))

    @classmethod
    def create(
        cls, client: MlflowClient, experiment_id: str, name: str, start: int | None, tags: dict[str, str]
    ) -> Self:
        run = client.create_run(experiment_id, start_time=start, tags=tags, run_name=name)
        return cls(client, run.info.run_id, "RUNNING", dict(tags), has_parameters=False, logged={})

    def contradicts(self, history: History, definitions: str, is_finished: bool) -> bool:
        """Whether this run has other numbers than the history, as after a crash on a GPU, or lacks a metric."""
        logged = self._logged()
        if is_finished and not set(logged) <= set(history.get("epoch", [])):  # its last values are another attempt's
            return True
        pairs = zip(history.get("epoch", []), history.get(NORM.name, []), strict=True)
        if any(logged.get(epoch, value) != value for epoch, value in pairs):
            return True
        return bool(logged) and not set(definitions.split()) <= set(self.tags.get(layout.DEFINITIONS, "").split())

    def log(self, history: History, parameters: Mapping[str, str], tags: Mapping[str, str]) -> None:
        """Logs the epochs that the run lacks. An epoch is never split between calls, and the tags go last."""
        logged = self._logged()
        names = {layout.key(name): values for name, values in history.items() if name not in INDEX}
        rows = [row for row, epoch in enumerate(history.get("epoch", [])) if epoch not in logged]
        size = max(1, _METRICS_PER_CALL // max(1, len(names)))
        batches = [rows[start : start + size] for start in range(0, len(rows), size)] or [[]]
        for batch in batches:
            metrics = [
                Metric(name, values[row], history["time"][row], history["epoch"][row])
                for row in batch
                for name, values in names.items()
                if values[row] is not None
            ]
            self.send(tags if batch is batches[-1] else {}, metrics, {} if self.has_parameters else parameters)
            self.has_parameters = True
            logged |= {history["epoch"][row]: history[NORM.name][row] for row in batch}

    def send(
        self, tags: Mapping[str, str], metrics: Sequence[Metric] = (), parameters: Mapping[str, str] | None = None
    ) -> None:
        """Sends the tags that have changed, in their order."""
        changed = iter([RunTag(name, value) for name, value in tags.items() if self.tags.get(name) != value])
        params = [Param(name, value) for name, value in (parameters or {}).items()]
        while (some := list(itertools.islice(changed, _OTHERS_PER_CALL))) or metrics or params:
            self.client.log_batch(self.id, metrics, params, some)
            metrics, params = (), []
        self.tags |= tags

    def remove_tag(self, name: str) -> None:
        if self.tags.pop(name, None) is not None:
            self.client.delete_tag(self.id, name)

    def set_status(self, status: str, end: int | None = None) -> None:
        if status == "RUNNING" and self.status != status:
            self.client.update_run(self.id, status)
        elif self.status != status:
            self.client.set_terminated(self.id, status, end)
        self.status = status
        if status != "RUNNING":
            self.logged = None  # or the writer's memory would grow with the study

    def _logged(self) -> dict[int, float]:
        if self.logged is None:
            self.logged = {point.step: point.value for point in self.client.get_metric_history(self.id, NORM.name)}
        return self.logged
