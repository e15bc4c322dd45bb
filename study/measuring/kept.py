"""The one way to get a trial's weights and outputs. What the store lacks is computed, and is then kept."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

from study.core import history
from study.core.errors import InputError, StoreError
from study.core.plan import Goal
from study.core.records import Outcome, Record, Saved, SavedOutputs, now
from study.measuring import outputs as files
from study.measuring.outputs import Outputs, is_labelling, may_change
from study.store import migrations
from study.store.store import Store, next_attempt

Wanted = Mapping[str, Collection[str]]  # by split, the names of the inputs
log = logging.getLogger(__name__)


class Engine(Protocol):
    """Runs a trial's model on its data. What it returns covers every split."""

    def labelling(self) -> Outputs:
        """The labels, rows, groups and units."""

    def outputs(self, weights: bytes, epoch: int) -> Outputs: ...


@dataclass(kw_only=True)
class Kept:
    """What one training has left. `store` is None if the study is read from MLflow alone.

    Attributes:
        engine: None if the data may not be read.
        retrain: Trains to an epoch, and gives its weights and outputs. None if nothing may be trained.
    """

    store: Store | None
    training: str
    goal: Goal
    outcome: Outcome
    engine: Engine | None = None
    retrain: Callable[[int], tuple[bytes, Outputs]] | None = None
    _attempt: str = ""  # under which additions are stored

    @property
    def selected_epoch(self) -> int:
        """Where the study's rule looks at it. For one that cannot be selected, that is the last epoch."""
        selected = history.selected_epoch(self.outcome.history, self.goal)
        return selected if self.outcome.status == "complete" and selected is not None else self.goal.last

    def weights(self, epoch: int) -> bytes:
        """A safetensors file with the tensors of `Learner.weights`, or of its whole `state`."""
        return self._stored_weights(epoch) or self._trained_again(epoch)[0]

    def has_weights(self, epoch: int) -> bool:
        present = self.store.files.listing(f"trainings/{self.training}") if self.store else {}
        return any(saved.file in present for saved in self._weight_files(epoch))

    def splits_with_outputs(self, epoch: int) -> set[str]:
        """Those whose present examples a record names outputs of. It reads none of them."""
        saved = (each for record in self._agreeing(epoch) for each in record.outputs if each.epoch == epoch)
        return {s for each in saved for s, own in each.stamps.items() if own[0] == files.stamp(self.goal, s)[0]}

    @property
    def is_of_earlier_release(self) -> bool:
        return any(map(migrations.is_of_earlier_release, self._records))

    def stored_outputs(self, epoch: int) -> Outputs:
        """For those of the goal's splits that the store has. Rows, groups and units are left out if they are stale."""
        if self.store is None:
            return {}
        records, stamps = self._agreeing(epoch), {split: files.stamp(self.goal, split) for split in self.goal.splits}
        saved = {each.file: each for record in records for each in reversed(record.outputs) if each.epoch == epoch}
        current: Outputs = {}
        stale: Outputs = {}
        for file in saved.values():
            alike = [s for s, own in file.stamps.items() if s in stamps and s not in current and own[0] == stamps[s][0]]
            for split, inputs in files.load(self.store, self.training, file).items() if alike else ():
                if split in alike and file.stamps[split] == stamps[split]:
                    current[split] = inputs
                elif split in alike:
                    stale.setdefault(split, {name: each for name, each in inputs.items() if not may_change(name)})
        return stale | current

    def outputs(self, epoch: int, wanted: Wanted, keep: bool = True) -> Outputs:
        """From the store, or else from the data, the weights or a new training. Only then may the study's code run.

        Without `keep`, only the results of a new training are stored.
        """
        stored = self.stored_outputs(epoch)
        if not (lacking := _lacking(stored, wanted)):
            return stored
        if self.engine is not None and all(
            s in stored and all(map(is_labelling, names)) for s, names in lacking.items()
        ):
            computed = {split: each for split, each in self.engine.labelling().items() if split in stored}
        elif self.engine is not None and (weights := self._stored_weights(epoch)):
            computed = self.engine.outputs(weights, epoch)
        else:
            computed, keep = self._trained_again(epoch)[1], False
        # What is stored goes first: the tables were made from it, and another machine may round differently.
        found = {split: {**inputs, **stored.get(split, {})} for split, inputs in computed.items()}
        if keep and _lacking(stored, files.within_limit(found)):
            with self._keeping():
                self._add(outputs=(self._saved_outputs(epoch, found),))
        return found

    def within_reach(self, epoch: int, wanted: Wanted) -> set[str]:
        """The splits for which `outputs` would train nothing."""
        stored = self.stored_outputs(epoch)
        lacking = _lacking(stored, wanted)
        if self.engine is None:
            return set(wanted) - set(lacking)
        hard = {split for split, names in lacking.items() if split not in stored or not all(map(is_labelling, names))}
        return set(wanted) - (hard if hard and not self.has_weights(epoch) else set())

    def add_to_history(self, epoch: int, row: Mapping[str, float | None]) -> None:
        record = self.outcome.record
        assert record is not None
        stored, gaps = history.with_row(record.history, record.gaps, self.goal, epoch, row)
        self._add(history=stored, gaps=gaps)

    def _stored_weights(self, epoch: int) -> bytes | None:
        contents = (self.store.tensors(self.training, saved) for saved in self._weight_files(epoch) if self.store)
        return next(filter(None, contents), None)

    def _weight_files(self, epoch: int) -> list[Saved]:
        found = (saved for record in self._agreeing(epoch) for saved in (*record.weights, *record.checkpoints))
        return [saved for saved in found if saved.epoch == epoch]

    def _agreeing(self, epoch: int) -> list[Record]:
        """The attempts with the outcome's own numbers at an epoch, which on a GPU not all have. The latest first."""
        witness = history.row_at(self.outcome.history, epoch).get(history.WITNESS)
        records = [*filter(None, [self.outcome.record]), *reversed(self._records)]
        return [record for record in records if history.row_at(record.history, epoch).get(history.WITNESS) == witness]

    @cached_property
    def _records(self) -> list[Record]:
        return self.store.records(self.training) if self.store else []

    def _trained_again(self, epoch: int) -> tuple[bytes, Outputs]:
        if self.retrain is None:
            raise InputError(f"the store has neither the outputs nor the weights of epoch {epoch}")
        weights, outputs = self.retrain(epoch)
        with self._keeping():
            if self.store is not None and self.outcome.record is not None:
                saved = self.store.save_tensors(self.training, self._own_attempt(), epoch, "weights", weights)
                self._add(weights=(saved,), outputs=(self._saved_outputs(epoch, outputs),))
        return weights, outputs

    @contextlib.contextmanager
    def _keeping(self) -> Iterator[None]:
        """A study that can only be read still answers."""
        try:
            yield
        except StoreError as error:
            log.warning("What was computed is not kept: %s", error)

    def _saved_outputs(self, epoch: int, outputs: Outputs) -> SavedOutputs:
        assert self.store is not None
        return files.save(self.store, self.training, self._own_attempt(), epoch, outputs, self.goal)

    def _own_attempt(self) -> str:
        self._attempt = self._attempt or next_attempt(self._records)
        return self._attempt

    def _add(self, weights: tuple[Saved, ...] = (), outputs: tuple[SavedOutputs, ...] = (), **changes: Any) -> None:
        """Writes the outcome's record again as a new attempt, with more in it."""
        record = self.outcome.record
        assert self.store is not None and record is not None
        replaced = {saved.file for saved in (*weights, *outputs)}
        record = replace(
            record,
            attempt=self._own_attempt(),
            status="pending" if record.status == "running" else record.status,  # no worker is behind this attempt
            updated=now(),
            weights=(*(saved for saved in record.weights if saved.file not in replaced), *weights),
            outputs=(*(saved for saved in record.outputs if saved.file not in replaced), *outputs),
            **changes,
        )
        self.store.save_record(self.training, record)
        self.outcome = Outcome.of([record], self.goal)


def adopt(store: Store, source: str, record: Record, target: str) -> Record:
    """Copies an attempt to a training that has the same weights, and is measured differently. The record goes last."""
    for saved in (*record.checkpoints, *record.weights, *record.outputs):
        if (content := store.tensors(source, saved)) is not None:
            store.files.write(f"trainings/{target}/{saved.file}", content)
    record = replace(record, attempt=next_attempt(store.records(target)), updated=now())
    store.save_record(target, record)
    return record


def _lacking(outputs: Outputs, wanted: Wanted) -> dict[str, list[str]]:
    found = {split: [name for name in names if name not in outputs.get(split, ())] for split, names in wanted.items()}
    return {split: names for split, names in found.items() if names}
