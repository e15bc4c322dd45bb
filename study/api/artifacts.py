"""A finished trial's weights and its results on each test example: loading them, and deleting weights."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.numpy
from numpy.typing import NDArray

from study.analysis import selection
from study.api import other_studies
from study.api.readers import StoreReader
from study.core.by_group import GroupValues
from study.core.errors import InputError, StudyError, choices
from study.core.metrics import NORM
from study.core.plan import Goal, Trial
from study.core.records import Outcome, Record, Saved
from study.store.store import Store

if TYPE_CHECKING:
    from torch import nn

    from study.engine.training import Training
    from study.execution.weights import Evaluator

_KEEP = ("all", "selected", "none")
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrialArtifacts:
    """One trial at one epoch. What the store lacks is trained again, and `require_trust` is called before code runs."""

    trial: Trial
    epoch: int
    store: Store | None
    data: Path | None
    find: Callable[[], tuple[Goal, Trial, Outcome]]
    require_trust: Callable[[], None]

    def test_results(self, *names: str) -> dict[str, NDArray[Any]]:
        if (stored := stored_test_results(self.store, self.trial, self.epoch)).keys() >= set(names):
            return {name: stored[name] for name in names}
        results = self._again("test results").scorer.test_results()
        return {name: results[name].cpu().numpy() for name in names}

    def model(self) -> "nn.Module":
        import safetensors.torch

        from study.data import readers
        from study.engine import components

        specification = self.trial.specification
        if specification.model.name in specification.plugins or self._has_code(specification.model.parameters):
            self.require_trust()
        content = _stored(self.store, self.trial, self.epoch, lambda record: record.checkpoints)
        state = self._again("weights").state() if content is None else safetensors.torch.load(content)
        data = specification.data
        if data.outputs:  # the shapes are all that a model needs, so the data may be long gone
            input_shape, outputs = tuple(data.input_shape), data.outputs
        else:
            self.require_trust()
            examples = readers.find_again(data, self.data)
            input_shape, outputs = examples.input_shape, examples.outputs
        return components.for_inference(specification, input_shape, outputs, self.trial.seed, state)

    def groups(self, goal: Goal, evaluator: "Evaluator") -> GroupValues:
        """Measured on the weights, for a history that lacks them."""
        for record in reversed(self.store.records(self.trial.training) if self.store else []):
            for saved in (each for each in record.checkpoints if each.epoch == self.epoch):
                if self.store and (content := self.store.tensors(self.trial.training, saved)) is not None:
                    self.require_trust()
                    return evaluator.measure(
                        self.trial, replace(goal, requested=()), record, content, self.epoch
                    ).groups
        return self._again("groups or weights").scorer.group_values()

    def _has_code(self, parameters: dict[str, Any]) -> bool:
        plugins = self.trial.specification.plugins
        return any(isinstance(value, str) and value in plugins for value in parameters.values())

    def _again(self, wanted: str) -> "Training":
        from study.execution.rerun import retrain

        goal, trial, outcome = self.find()
        norms = dict(zip(outcome.history.get("epoch", []), outcome.history.get(NORM.name, []), strict=True))
        if self.epoch not in norms:
            cure = f"its last is {max(norms)}" if norms else "run the study first"
            raise InputError(f"{trial.id} is {outcome.status}, and has no result at epoch {self.epoch}: {cure}")
        self.require_trust()
        log.warning("%s has no stored %s at epoch %d, so it is trained again", trial.id, wanted, self.epoch)
        curve = retrain(trial, replace(goal, requested=()), outcome, self.data, until=self.epoch)
        if curve.status == "diverged":
            raise StudyError(
                f"{trial.id} diverged when it was trained again: 'study rerun' shows where the curves differ"
            )
        if curve.history[NORM.name][-1] != norms[self.epoch]:
            log.warning("%s did not come out bit for bit as stored: 'study rerun' shows by how much", trial.id)
        return curve.training


def stored_test_results(store: Store | None, trial: Trial, epoch: int) -> dict[str, NDArray[Any]]:
    """A trial's results on each test example, or nothing if the store lacks them for this epoch."""
    content = _stored(store, trial, epoch, lambda record: [record.examples] if record.examples else [])
    return {} if content is None else safetensors.numpy.load(content)


def prune(store: Store, keep: str, beyond_plan: bool, all_studies: bool = False) -> int:
    """Returns the bytes freed. The caller holds the driver's lease. Unfinished trials keep what they resume from."""
    if keep not in _KEEP:
        raise InputError(f"keep cannot be {keep!r}: {choices(keep, _KEEP)}")
    plan = store.plan()
    outcomes = StoreReader(store).outcomes(plan, full_history=True)
    selected = set(selection.select(plan, outcomes, plan.rule).choices["trial_id"]) if keep == "selected" else set()
    kept = {t.training for t in plan.trials if keep == "all" or t.id in selected or not outcomes[t.id].is_finished}
    for name, theirs in ({} if all_studies else other_studies.trainings(store, plan.name)).items():
        kept |= theirs
        log.warning(
            "%s also holds the study %r, whose weights stay while %r is pruned. To delete them too, give 'study prune' "
            "--all-studies (in Python, all_studies=True).",
            *(store.location, name, plan.name),
        )
    trainings = store.trainings() if beyond_plan else {trial.training for trial in plan.trials}
    return sum(store.drop_checkpoints(training) for training in trainings - kept)


def _stored(store: Store | None, trial: Trial, epoch: int, files: Callable[[Record], Iterable[Saved]]) -> bytes | None:
    if store is None:
        return None
    found = [saved for record in store.records(trial.training) for saved in files(record) if saved.epoch == epoch]
    return next(filter(None, (store.tensors(trial.training, saved) for saved in reversed(found))), None)
