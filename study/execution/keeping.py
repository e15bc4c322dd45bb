"""What an attempt keeps of the epoch that the study's rule selects. It is held in memory until the next checkpoint."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor

from study.core import history
from study.core.plan import Goal
from study.core.records import Record, Saved, SavedOutputs
from study.core.splits import TRAIN
from study.learners.learner import Learner
from study.measuring import outputs
from study.store.store import Store


class SelectedEpoch:
    """Under `epoch: best` it is the best so far. `weights` and `outputs` are its files, once they are stored."""

    def __init__(self, store: Store, training: str, goal: Goal) -> None:
        self._store, self._training, self._goal = store, training, goal
        self.weights: tuple[Saved, ...] = ()
        self.outputs: tuple[SavedOutputs, ...] = ()
        self._epoch: int | None = None
        self._score: tuple[float, ...] | None = None
        self._held_weights: dict[str, Tensor] | None = None
        self._held_outputs: outputs.Outputs | None = None
        self._is_provisional = False  # whether no finished attempt names the stored outputs

    def resume(self, learner: Learner, curves: history.History, record: Record) -> None:
        """Takes over what `record` kept up to the checkpoint that the learner was restored from."""
        goal, self._epoch = self._goal, history.selected_epoch(curves, self._goal)
        if goal.rule.epoch == "best" and self._epoch is not None:
            self._score = history.score(curves, goal, curves["epoch"].index(self._epoch))
        self.weights = tuple(saved for saved in record.weights if saved.epoch == self._epoch)
        self.outputs = tuple(saved for saved in record.outputs if saved.epoch == self._epoch)
        is_its_own = all(saved.file.startswith(record.attempt) for saved in self.outputs)
        self._is_provisional = is_its_own and record.status != "complete"
        if self._epoch == learner.epoch and not self.weights:  # that checkpoint will be deleted
            self._held_weights = copied(learner.weights())

    def notice(self, learner: Learner, curves: history.History) -> None:
        """Call it after each epoch with finite numbers."""
        goal, epoch = self._goal, learner.epoch
        if history.last_epoch(curves) != epoch:
            return
        if goal.rule.epoch == "best" and (score := history.score(curves, goal, -1)) is not None:
            if self._score is not None and score <= self._score:
                return
            self._score = score
        elif goal.rule.epoch != epoch:
            return
        self._epoch = epoch
        is_last = epoch == goal.epochs  # which is stored in any case
        self._held_weights = None if is_last else copied(learner.weights())
        self._held_outputs = None if is_last else held_out(learner)

    def save(self, attempt: str) -> list[Saved]:
        """Stores what is held. Returns the outputs that this replaces, to be deleted once no record names them."""
        store, training, epoch = self._store, self._training, self._epoch
        replaced: list[Saved] = [saved for saved in self.outputs if saved.epoch != epoch and self._is_provisional]
        self.weights = tuple(saved for saved in self.weights if saved.epoch == epoch)
        self.outputs = tuple(saved for saved in self.outputs if saved.epoch == epoch)
        if epoch is not None and self._held_weights is not None:
            content = safetensors.torch.save(self._held_weights)
            self.weights = (store.save_tensors(training, attempt, epoch, "weights", content),)
        if epoch is not None and self._held_outputs is not None:
            self.outputs = (outputs.save(store, training, attempt, epoch, self._held_outputs, self._goal),)
            self._is_provisional = True
        self._held_weights = self._held_outputs = None
        return replaced


def held_out(learner: Learner) -> outputs.Outputs:
    """The latest evaluation's results on the validation and test splits."""
    return outputs.from_tensors(learner.results(without=TRAIN))


def copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Safetensors refuses tensors that share memory, as tied weights do."""
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
