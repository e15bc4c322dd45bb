"""One MLflow run and what it is known to hold, so that only changes are sent."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from study.core.history import WITNESS, History
from study.tracking import edits, layout
from study.tracking.experiment import Experiment, FoundRun, Point
from study.tracking.services import Service

_TAGS_PER_CALL = 100


@dataclass
class KnownRun:
    experiment: Experiment
    service: Service
    id: str
    status: str
    tags: dict[str, str]
    has_parameters: bool
    logged: dict[int, float] | None = None  # the `WITNESS` by epoch; read when needed

    @classmethod
    def of(cls, experiment: Experiment, service: Service, run: FoundRun) -> Self:
        return cls(experiment, service, run.id, run.status, run.tags, run.has_parameters)

    @classmethod
    def create(cls, experiment: Experiment, service: Service, start: int | None, tags: dict[str, str]) -> Self:
        run_id = experiment.create(start, tags)
        return cls(experiment, service, run_id, "RUNNING", dict(tags), has_parameters=False, logged={})

    def contradicts(self, history: History, progress: Mapping[str, str], is_finished: bool) -> bool:
        """Whether this run has other numbers than the history, as after a crash on a GPU, or lacks some of them."""
        logged = self._logged()
        if is_finished and not set(logged) <= set(history.get("epoch", [])):  # its last values are another attempt's
            return True
        pairs = zip(history.get("epoch", []), history.get(WITNESS, []), strict=True)
        if any(logged.get(epoch, value) != value for epoch, value in pairs):
            return True
        wanted, held = (set(tags.get(layout.DEFINITIONS, "").split()) for tags in (progress, self.tags))
        return bool(logged) and (not wanted <= held or progress.get(layout.GAPS) != self.tags.get(layout.GAPS))

    def log(
        self, history: History, names: Sequence[str], parameters: Mapping[str, str], tags: Mapping[str, str]
    ) -> None:
        """Logs the epochs that the run lacks. An epoch is never split between calls, and the tags go last."""
        logged = self._logged()
        curves = {layout.key(name): history[name] for name in names}
        rows = [row for row, epoch in enumerate(history.get("epoch", [])) if epoch not in logged]
        size = max(1, self.service.metrics_per_call // max(1, len(names)))
        batches = [rows[start : start + size] for start in range(0, len(rows), size)] or [[]]
        for batch in batches:
            points = [
                (name, values[row], history["time"][row], history["epoch"][row])
                for row in batch
                for name, values in curves.items()
                if values[row] is not None
            ]
            self.send(tags if batch is batches[-1] else {}, points, {} if self.has_parameters else parameters)
            self.has_parameters = True
            logged |= {history["epoch"][row]: history[WITNESS][row] for row in batch}

    def send(
        self, tags: Mapping[str, str], points: Sequence[Point] = (), parameters: Mapping[str, str] | None = None
    ) -> None:
        """Sends the tags that have changed, in their order."""
        changed = iter([(name, value) for name, value in tags.items() if self.tags.get(name) != value])
        while (some := dict(itertools.islice(changed, _TAGS_PER_CALL))) or points or parameters:
            self.experiment.log(self.id, points, parameters or {}, some)
            points, parameters = (), None
        self.tags |= tags

    def label(self, ours: edits.Labels) -> None:
        """Brings the name, the colour and the description up to date, around what users have made of them."""
        if not edits.merged(ours, self.tags, self.service.longest_tag).items() <= self.tags.items():
            self.refresh()
            self.send(edits.merged(ours, self.tags, self.service.longest_tag))

    def refresh(self) -> None:
        """A user may have edited the run since it was read."""
        self.tags = self.experiment.tags(self.id)

    def remove_tag(self, name: str) -> None:
        if self.tags.pop(name, None) is not None:
            self.experiment.remove_tag(self.id, name)

    def set_status(self, status: str, end: int | None = None) -> None:
        if self.status != status:
            self.experiment.set_status(self.id, status, end)
        self.status = status
        if status != "RUNNING":
            self.logged = None  # or the writer's memory would grow with the study

    def _logged(self) -> dict[int, float]:
        if self.logged is None:
            self.logged = self.experiment.curve(self.id, WITNESS)
        return self.logged
