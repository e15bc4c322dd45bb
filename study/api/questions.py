"""Finds the finished trainings that a study file asks something new of, and answers from what they kept."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from study.analysis.results import Results
from study.api.evidence import KeptEvidence
from study.api.lookup import Lookup, Selected, StoreReader
from study.core.errors import InputError
from study.core.plan import Goal, Plan, Trial
from study.core.records import Outcome, Record, by_trial
from study.core.splits import TRAIN
from study.measuring.kept import Kept, adopt
from study.measuring.questions import Questions
from study.store.store import Store
from study.store.watcher import Watcher

if TYPE_CHECKING:
    from study.planning.planned import Planned

_NEVER_SELECTED = ("diverged", "stopped")  # and so are not measured on what is new
log = logging.getLogger(__name__)


class NewQuestions:
    """For a prepared study. Without its data, only what the stored outputs give is answered."""

    def __init__(self, prepared: "Planned", store: Store) -> None:
        from study.execution.again import Placed

        self._prepared, self._store = prepared, store
        self._data = Placed(lambda data: prepared.examples[data.key])

    def answerable(self, plan: Plan, outcomes: Mapping[str, Outcome]) -> dict[str, Questions]:
        """By training, those that measuring would complete, or add to. `outcomes` are by training too."""
        found: dict[str, Questions] = {}
        for training, trial in plan.furthest.items():
            if (asked := self.of(trial, plan, outcomes[training])) is None:
                continue
            is_ours = asked.kept.training == training
            if asked.kept.outcome.status in _NEVER_SELECTED:
                found |= {} if is_ours else {training: asked}
            elif asked.can_complete() and (not is_ours or asked.are_open()):
                found[training] = asked
        return found

    def answer(self, prepared: "Planned", watcher: Watcher) -> "Planned":
        """Measures all that can be, and follows a search through the stages that this completes.

        The caller holds the driver's lease. What needs a GPU that this machine lacks is left to the workers.
        """
        from study.execution import again

        done: set[tuple[str, int | None]] = set()
        without_train = 0
        while True:
            plan, outcomes = prepared.plan, watcher.outcomes()
            trials = {training: t for training, t in plan.furthest.items() if (training, t.until) not in done}
            due = self.answerable(plan.only(trials.values()), outcomes)
            done |= {(training, trial.until) for training, trial in trials.items()}
            for training, asked in due.items():
                trial, record = trials[training], asked.record
                if asked.kept.training != training:
                    adopted = adopt(self._store, asked.kept.training, record, training)
                    asked = self._asked(trial, plan, training, adopted)
                is_for_a_worker = again.lacks_device(record.environment) and not asked.kept.outcome.is_finished
                if asked.kept.outcome.status not in _NEVER_SELECTED and not (is_for_a_worker and prepared.examples):
                    goal = asked.kept.goal
                    without_train += any(goal.columns[name].split == TRAIN for name in asked.out_of_reach(goal.epochs))
                    with again.explained(trial, goal), again.configured(trial.specification, record.environment):
                        asked.answer()
            if (grown := prepared.caught_up(watcher)) is prepared:
                break
            prepared = grown
        if without_train:
            why = "their weights were pruned" if prepared.examples else "the data is gone"
            log.warning("%d trainings lack the new columns of the training split, as %s.", without_train, why)
        return prepared

    def without_outputs(self, plan: Plan, by_training: Mapping[str, Outcome]) -> list[Selected]:
        """The selected trainings that lack outputs at their selected epoch, as after a change of rule.

        Of an earlier release's, which kept only the test split, those that have none at all.
        """
        outcomes = by_trial(plan, by_training)
        lookup = Lookup(source=StoreReader(self._store), tracking_uri=None, moved_data=None, is_trusted=False)
        results, found = Results(plan, outcomes, KeptEvidence(lookup, plan, outcomes)), {}
        trials = {trial.id: trial for trial in plan.trials} | {i: results.as_stored(i) for i in results.trials}
        for trial_id, epoch in results.selection.choices[["trial_id", "epoch"]].to_numpy():
            trial = trials[trial_id]
            if (asked := self.of(trial, plan, outcomes[trial.id], retrain=True)) is not None:
                kept, present = asked.kept, asked.kept.splits_with_outputs(int(epoch))
                if {*kept.goal.splits} - {TRAIN, *present} and not (present and kept.is_of_earlier_release):
                    found[trial.training] = Selected(trial, int(epoch), kept)
        return list(found.values())

    def fill(self, lacking: Iterable[Selected]) -> None:
        """Computes their outputs from the weights, or else trains them to that epoch again."""
        from study.execution import again

        for trial, epoch, kept in lacking:
            with again.explained(trial, kept.goal):
                kept.outputs(epoch, {split: ["losses"] for split in kept.goal.splits if split != TRAIN})

    @staticmethod
    def can_fill(selected: Selected) -> bool:
        """It takes the data and the same kind of device. What an earlier release finished is not trained unasked."""
        from study.execution import again

        kept = selected.kept
        return not (kept.engine is None or kept.is_of_earlier_release or again.lacks_device(kept.outcome.environment))

    def of(self, trial: Trial, plan: Plan, outcome: Outcome, retrain: bool = False) -> Questions | None:
        """None unless the store has the trial's training to the end. It may be under another identity."""
        if outcome.is_finished and outcome.record is not None:
            return self._asked(trial, plan, trial.training, outcome.record, retrain)
        goal, found = plan.goal_of(trial), list(self._trained(trial, plan.goal_of(trial)))
        if not found:
            return None
        training, record = min(found, key=lambda pair: len(pair[1].with_gaps(goal)))
        return self._asked(trial, plan, training, record, retrain)

    def _asked(self, trial: Trial, plan: Plan, training: str, record: Record, retrain: bool = False) -> Questions:
        from study.execution import again

        goal, data = plan.goal_of(trial), trial.specification.data
        outcome, has_data = Outcome.of([record], goal), data.key in self._prepared.examples
        kept = Kept(store=self._store, training=training, goal=goal, outcome=outcome)
        if has_data:
            kept.engine = again.Again.of(trial, goal, outcome, self._data)
            kept.retrain = (lambda epoch: again.trained(trial, goal, outcome, self._data, epoch)) if retrain else None
        return Questions(kept, data.regression, len(plan.groups.get(data.key, ())))

    def _trained(self, trial: Trial, goal: Goal) -> Iterator[tuple[str, Record]]:
        """Its own attempts first. Tasks that differ only in what they measure have the same weights."""
        from study.planning import identity

        recipe, is_new = self._prepared.recipes.get(trial.training), trial.specification.data.key not in self._planned
        keys = ("", *self._prepared.examples, *self._planned) if recipe else ()
        alike = (identity.training_id(str(recipe), trial.replicate, key) for key in keys)
        for training in (each for each in dict.fromkeys([trial.training, *alike]) if each in self._trainings):
            for record in reversed(self._store.records(training)):
                # A task that was planned with the other gets curves of its own, whichever of them was trained first.
                may_serve = training == trial.training or is_new or not record.with_gaps(goal)
                if may_serve and (record.is_trained(goal) or record.final_status(goal)):
                    yield training, record

    @cached_property
    def _trainings(self) -> set[str]:
        return self._store.trainings()

    @cached_property
    def _planned(self) -> set[str]:
        """The `Data.key` of all that the store's plans measure."""
        found: set[str] = set()
        with contextlib.suppress(InputError):  # a damaged plan hides those before it
            for plan in self._store.plans():
                found |= {trial.specification.data.key for trial in plan.trials}
        return found
