"""A new question about a finished training, such as a metric, a grouping or a split, is answered from what it kept."""

from collections import defaultdict

from study.core import history
from study.core.by_group import quantities_to_store
from study.core.metrics import Metric
from study.core.plan import Goal
from study.core.splits import GROUPS, ROWS, by_column
from study.measuring import outputs
from study.measuring.kept import Kept

Row = dict[str, float | None]


class Questions:
    """About a training whose record `is_trained` for its goal. `groups` is the number of its data's groups."""

    def __init__(self, kept: Kept, regression: bool, groups: int = 0) -> None:
        assert kept.outcome.record is not None
        self.kept, self.record, self._goal = kept, kept.outcome.record, kept.goal
        self._regression, self._groups = regression, groups

    def can_complete(self) -> bool:
        """Whether `answer` leaves nothing that the tables need. If not, it has to be trained again."""
        return not any(self.out_of_reach(epoch) & self._goal.needed_at_kept_epochs for epoch in self._epochs)

    def are_open(self) -> bool:
        """Whether `answer` would add anything."""
        return any(self._answerable(epoch) for epoch in self._epochs)

    def out_of_reach(self, epoch: int) -> set[str]:
        """The unmeasured columns that only a training would give."""
        if not (unmeasured := self.record.unmeasured(self._goal, epoch)):
            return set()
        splits = self._answerable(epoch)
        return {name for name in unmeasured if self._goal.columns[name].split not in splits}

    def answer(self) -> None:
        """Measures at the last and the selected epoch, and stores the results. Call it in `machine.configured`."""
        for epoch in self._epochs:
            if wanted := self._answerable(epoch):
                self.kept.add_to_history(epoch, self._measured(epoch, wanted, keep=True))

    def row(self, epoch: int, retrain: bool) -> Row:
        """What is unmeasured at an epoch, as far as it can be had. Only the results of a new training are stored."""
        wanted = self._open(epoch) if retrain else self._answerable(epoch)
        return self._measured(epoch, wanted, keep=False) if wanted else {}

    @property
    def _epochs(self) -> list[int]:
        return self.record.kept_epochs(self._goal)

    def _answerable(self, epoch: int) -> dict[str, set[str]]:
        wanted = self._open(epoch)
        reachable = self.kept.within_reach(epoch, wanted) if wanted else ()
        return {split: names for split, names in wanted.items() if split in reachable}

    def _open(self, epoch: int) -> dict[str, set[str]]:
        """By split, the inputs of all that is unmeasured at an epoch. It reads no file."""
        goal, wanted = self._goal, defaultdict[str, set[str]](set)
        for column in map(goal.columns.__getitem__, self.record.unmeasured(goal, epoch)):
            if column.split is not None:
                wanted[column.split] |= {"labels", *inputs_of(column.metric, column.split, goal, self._regression)}
        for split in self._without_groups(epoch):
            wanted[split] |= {"losses", "labels", GROUPS}
        stamps = [(s, own) for saved in self.record.outputs if saved.epoch == epoch for s, own in saved.stamps.items()]
        for split, own in stamps:
            now = outputs.stamp(goal, split)
            if split in goal.splits and own[0] == now[0] and (split, now) not in stamps:
                wanted[split].add(ROWS)
        return dict(wanted)

    def _without_groups(self, epoch: int) -> list[str]:
        """The splits whose results by group the history would have at an epoch, and lacks."""
        goal, record = self._goal, self.record
        if not quantities_to_store(self._groups * len(goal.grouped_splits), epoch, goal.epochs):
            return []
        keys = history.group_keys(goal).items()
        return [split for split, key in keys if not history.is_measured(record.history, record.gaps, key, epoch)]

    def _measured(self, epoch: int, wanted: dict[str, set[str]], keep: bool) -> Row:
        from study.measuring import scorer

        goal, found = self._goal, self.kept.outputs(epoch, wanted, keep)
        by_split = outputs.as_tensors({split: found[split] for split in wanted})
        unmeasured = self.record.unmeasured(goal, epoch)
        columns = [c for name, c in goal.columns.items() if name in unmeasured and c.split in wanted]
        grouped = {split: by_split[split] for split in self._without_groups(epoch) if split in wanted}
        scores = scorer.Scorer(columns).score(by_split) | scorer.group_scores(grouped, goal, epoch)
        undefined: Row = dict.fromkeys(column.name for column in columns)
        return undefined | {name: scorer.finite(value.item()) for name, value in scores.items()}


def inputs_of(metric: Metric, split: str, goal: Goal, regression: bool) -> set[str]:
    """What a metric needs of a split's outputs, among those that the split can have."""
    absent = [] if split in goal.grouped_splits else [GROUPS, "num_groups"]
    absent += [] if split in goal.splits_by(metric.by) else [by_column(metric.by)]
    own = metric.inputs if metric.applies_to(regression) else ()
    return {"losses", *own}.difference(absent)
