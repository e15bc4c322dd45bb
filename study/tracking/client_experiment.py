"""An experiment in any MLflow, through MLflow's client."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from study.store.store import Store
from study.tracking import client, destination, layout
from study.tracking.client import Metric, MlflowException, Param, Run, RunTag
from study.tracking.experiment import FoundRun, Point


class ClientExperiment:
    def __init__(self, store: Store, uri: str, name: str) -> None:
        self._store, self._uri, self._name = store, uri, name
        self._client = client.connect(uri, create=True)
        self.id: str = client.experiment(self._client, uri, name, create=True, store=store).experiment_id

    def runs(self) -> list[FoundRun]:
        found = [_found(run) for run in client.all_runs(self._client, self.id, deleted=True)]
        destination.refuse_another_study(self._store, self._uri, self._name, found)
        return found

    def tags(self, run_id: str) -> dict[str, str]:
        return _found(self._client.get_run(run_id)).tags

    def curve(self, run_id: str, name: str) -> dict[int, float]:
        return {point.step: point.value for point in self._client.get_metric_history(run_id, name)}

    def create(self, start: int | None, tags: Mapping[str, str]) -> str:
        identity = layout.TRIAL_ID if layout.TRIAL_ID in tags else layout.KIND
        condition = f"tags.{identity} = '{tags[identity]}'"
        run = client.patiently(
            lambda: self._client.create_run(self.id, start, dict(tags), tags[layout.NAME]),
            lambda: next(client.all_runs(self._client, self.id, condition), None),
        )
        return str(run.info.run_id)

    def log(self, run_id: str, points: Sequence[Point], parameters: Mapping[str, str], tags: Mapping[str, str]) -> None:
        self._client.log_batch(
            run_id,
            [Metric(*point) for point in points],
            [Param(*pair) for pair in parameters.items()],
            [RunTag(*pair) for pair in tags.items()],
        )

    def remove_tag(self, run_id: str, name: str) -> None:
        with _unless_gone():
            self._client.delete_tag(run_id, name)

    def set_status(self, run_id: str, status: str, end: int | None) -> None:
        if status == "RUNNING":
            self._client.update_run(run_id, status)
        else:
            self._client.set_terminated(run_id, status, end)

    def set_active(self, run_id: str, is_active: bool) -> None:
        (self._client.restore_run if is_active else self._client.delete_run)(run_id)

    def attach(self, run_id: str, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            client.log_folder(self._client, run_id, Path(folder), None)

    def has_artifacts(self, run_id: str, under: str) -> bool:
        return client.has_artifacts(self._client, run_id, under)

    def together(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()


def _found(run: Run) -> FoundRun:
    tags = dict(run.data.tags) | ({layout.NAME: run.info.run_name} if run.info.run_name else {})
    return FoundRun(run.info.run_id, run.info.status, run.info.lifecycle_stage == "active", tags, bool(run.data.params))


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    """A deletion that was repeated finds nothing to delete."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
