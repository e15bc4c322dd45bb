"""Says how many examples each split and group has, and warns of groups that are too small to measure."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from study.core.by_group import FEWEST_TO_MEASURE, by_task
from study.core.plan import Plan, Trial
from study.core.splits import GROUPS, TRAIN, VAL
from study.data.conditions import Conditions
from study.data.examples import Array, Examples
from study.data.study_lines import quoted

_MOST_GROUPS_SHOWN, _MOST_SEEDS = 12, 20  # the groups of all tasks count together
log = logging.getLogger(__name__)


def describe(plan: Plan, examples: Mapping[str, Examples]) -> None:
    """For each task. A count that differs between the seeds, or between its methods' conditions, is a range."""
    tasks: dict[tuple[str, tuple[str, ...]], dict[object, Trial]] = defaultdict(dict)
    seeds = list(dict.fromkeys(trial.seed for trial in plan.trials))[:_MOST_SEEDS]
    for trial in sorted(plan.trials, key=lambda each: each.replicate):
        if trial.seed in seeds and not trial.only_selects:
            data = trial.specification.data
            tasks[trial.setting.task, examples[data.key].groups][data.key, str(data.treatment), trial.seed] = trial
    small: list[tuple[str, str]] = []
    is_brief = sum(len(groups) for _, groups in tasks) > _MOST_GROUPS_SHOWN
    for (task, groups), trials in tasks.items():
        sizes, counts = defaultdict[str, list[int]](list), defaultdict[str, list[Array]](list)
        for trial in sorted(trials.values(), key=lambda each: str(each.specification.data.treatment)):
            data = trial.specification.data
            for split, (size, members) in _members(examples[data.key], trial).items():
                if not (data.is_divided(split) and trial.fold and sizes[split]):  # else the folds count together
                    sizes[split].append(0)
                    counts[split].append(np.zeros(len(groups), int))
                sizes[split][-1] += size
                counts[split][-1] += 0 if members is None else np.bincount(members.ravel(), minlength=len(groups))
        by_group = {split: np.array(each).T for split, each in counts.items() if np.any(each)}
        lines = [f"{task}: examples in " + ", ".join(f"{split} {_span(each)}" for split, each in sizes.items())]
        if by_group and is_brief:
            least = int(np.argmin(sum(each.mean(axis=1) for each in by_group.values())))
            lines.append(f"the smallest of {len(groups):,} groups is {_group(groups, least, by_group)}")
        elif by_group:
            lines += [f"group {_group(groups, position, by_group)}" for position in range(len(groups))]
        if groups and (lacking := [split for split in sizes if split not in by_group]):
            lines.append(f"no groups in {', '.join(lacking)}")
        log.info("%s", "\n  ".join(lines))
        small += [(task, remark) for remark in _small_groups(groups, by_group)]
    if small:
        log.warning(
            "groups with fewer than %d examples are too small to measure, and the worst group may be one of them by "
            "chance: %s. Merge them with others, or give those splits more examples",
            *(FEWEST_TO_MEASURE, by_task(small, len({task for task, _ in tasks}))),
        )


def _group(groups: Sequence[str], position: int, counts: Mapping[str, Array]) -> str:
    return f"{quoted(groups[position])}: " + ", ".join(f"{split} {_span(c[position])}" for split, c in counts.items())


def _members(examples: Examples, trial: Trial) -> dict[str, tuple[int, Array | None]]:
    """Each split's size for the trial's seed, and its examples' groups."""
    conditions, splits = Conditions(**trial.specification.data.treatment), examples.splits
    if VAL in splits:
        conditions = replace(conditions, validation=0)
    train, validation = conditions.rows(splits[TRAIN].y, examples.outputs, trial.seed, splits[TRAIN].extras)
    rows = {TRAIN: (TRAIN, train), VAL: (TRAIN, validation)}
    rows |= {name: (name, np.arange(len(split))) for name, split in splits.items() if name != TRAIN}
    if VAL in splits and conditions.changes_validation:
        rows[VAL] = VAL, conditions.given_validation(splits[VAL].y, examples.outputs, trial.seed)[0]
    return {
        name: (len(kept), splits[source].extras[GROUPS][kept] if GROUPS in splits[source].extras else None)
        for name, (source, kept) in rows.items()
    }


def _small_groups(groups: Sequence[str], counts: Mapping[str, Array]) -> Iterator[str]:
    """A split that lacks a group for every seed is not measured on it, which the counts show."""
    for position, name in enumerate(groups):
        own = {split: each[position] for split, each in counts.items() if split != TRAIN}
        if few := [f"{_span(c)} in {split}" for split, c in own.items() if c.any() and c.min() < FEWEST_TO_MEASURE]:
            yield f"{quoted(name)} has {', '.join(few[:4])}"


def _span(counts: Sequence[int] | Array) -> str:
    least, most = min(counts), max(counts)
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"
