"""A study with every name bound and every trial identified. Tables and reruns need nothing else of the study file."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from study.core.columns import MetricColumn, by_name, on_splits
from study.core.metrics import GRADIENT_NORM, NORM, OBJECTIVE, OF_TRAINING, REGISTRY, Metric
from study.core.search import CONFIRM, GRID, Search
from study.core.specification import ByColumn, Data, Parent, Plugin, Specification, sources_of
from study.core.splits import SPLITS, TRAIN, VAL
from study.redaction import redacted_file, redacted_values

FORMAT = 3  # of a store, and of a plan. `store/migrations` reads the earlier ones
Needs = Literal["stored", "selection", "tables", "curves"]
_OF_A_SEARCH = ("stage", "draw", "round")
_RARE_IN_A_RULE = ("prefer_epoch", "oracle")


@dataclass(frozen=True, kw_only=True)
class Rule:
    """How the best setting is chosen.

    Attributes:
        metric: The validation column that is the score.
        epoch: "last", "best" or an epoch's number.
        per: "seed" chooses a setting for each seed, and "mean" one for all seeds.
        within: Settings this close to the best score are tied with it.
        prefer: The column that decides a tie. Without one, the first setting in the grid wins.
        prefer_epoch: Under "best", the column that decides among a trial's equally good epochs. By default the first.
        oracle: Whether any of these columns is of a test split.
    """

    metric: str = "val_acc"
    epoch: str | int = "last"
    per: str = "seed"
    within: float = 0.0
    prefer: str | None = None
    prefer_epoch: str | None = None
    oracle: bool = False


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What each pack asks for. A `gpu` of None means one GPU if the cluster has any."""

    cpu: float = 1.0
    gpu: float | None = None
    loader_workers: int = 0  # each takes one of the CPUs

    @property
    def threads(self) -> int:
        return max(1, int(self.cpu) - self.loader_workers)


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What a training must have produced to be complete.

    A plan's goal has the columns of all its tasks. To train, or to read or write a history, take it `on` the data.

    Attributes:
        rule: The plan's. A training keeps the weights and the outputs of the epoch that it selects.
        needs: How much must have been measured. A metric that is added later has gaps in its curve. For the "tables"
            it must be there at the last and the selected epoch, and for the "curves" in every epoch. A "selection"
            needs only the rule's own columns. "stored" is as "tables", and takes whichever epochs were evaluated.
        until: The epoch at which halving stops the training, for now or for good. It learns as if it went on.
    """

    epochs: int
    requested: tuple[Metric, ...] = ()  # the study file's `risks` and `metrics`
    further_splits: tuple[str, ...] = ()
    every: int = 1  # epochs between evaluations
    gradient_norm: bool = False
    objective: bool = False  # whether convex problems measure their whole objective
    rule: Rule = Rule()
    needs: Needs = "tables"
    split_fingerprints: dict[str, str] = field(default_factory=dict)  # see `Data.splits`
    group_fingerprints: dict[str, str] = field(default_factory=dict)  # see `Data.groups`
    numbering: str = ""  # see `Data.numbering`
    by: dict[str, ByColumn] = field(default_factory=dict)  # see `Data.by`
    until: int | None = None

    def on(self, data: Data) -> "Goal":
        """The goal of the trainings on one data set, which no other task's splits can change."""
        if (key := data.variant + data.numbering + str(data.by or "")) not in self._on:
            self._on[key] = replace(
                self,
                further_splits=tuple(name for name in data.splits if name not in SPLITS),
                split_fingerprints=data.splits,
                group_fingerprints=data.groups,
                numbering=data.numbering,
                by=data.by,
                requested=tuple(
                    replace(each, values=tuple(data.by[each.by].values)) if each.by in data.by else each
                    for each in self.requested
                ),
            )
        return self._on[key]

    def up_to(self, until: int | None) -> "Goal":
        if until != self.until and until not in self._on:
            self._on[until] = replace(self, until=until)
        return self if until == self.until else self._on[until]

    @property
    def last(self) -> int:
        """The last epoch that is trained."""
        return self.until or self.epochs

    @classmethod
    def of_parent(cls, parent: Parent) -> "Goal":
        """No table shows a parent, so it is evaluated only at its ends."""
        return cls(epochs=parent.epochs, every=parent.epochs).on(parent.specification.data)

    @cached_property
    def _on(self) -> dict[str | int | None, "Goal"]:
        return {}

    def evaluates(self, epoch: int) -> bool:
        return epoch % self.every == 0 or epoch == self.epochs

    @cached_property
    def evaluated_epochs(self) -> tuple[int, ...]:
        return (*range(0, self.epochs, self.every), self.epochs)

    @property
    def splits(self) -> tuple[str, ...]:
        return (*SPLITS, *self.further_splits)

    @cached_property
    def grouped_splits(self) -> dict[str, str]:
        """The fingerprint of the groups of each split that has any."""
        return self._by_split(self.group_fingerprints)

    def splits_by(self, column: str) -> dict[str, str]:
        """The same for a column that a metric names."""
        return self._by_split(self.by[column].splits if column in self.by else {})

    def _by_split(self, fingerprints: Mapping[str, str]) -> dict[str, str]:
        # A validation split that each seed takes out of `train` has its values from there.
        sources = {split: split for split in self.splits} | ({} if VAL in self.split_fingerprints else {VAL: TRAIN})
        return {split: found for split, source in sources.items() if (found := fingerprints.get(source))}

    @cached_property
    def columns(self) -> dict[str, MetricColumn]:
        """Every metric column by its name, in the tables' order."""
        always = on_splits((metric for metric in REGISTRY.values() if not metric.on_request), self.splits)
        norms = map(MetricColumn, [NORM, *[GRADIENT_NORM] * self.gradient_norm, *[OBJECTIVE] * self.objective])
        return by_name([*always, *norms, *on_splits(self.requested, self.splits)])

    @cached_property
    def optional_columns(self) -> dict[str, MetricColumn]:
        """A given validation split counts too: it is in no identity, so it must not decide whether a trial diverged."""
        return {name: c for name, c in self.columns.items() if c.is_optional or c.split in self.split_fingerprints}

    @cached_property
    def needed_in_every_epoch(self) -> frozenset[str]:
        """The optional columns that only a training can supply."""
        if self.needs == "curves":
            return frozenset(self.optional_columns)
        wanted = {
            *OF_TRAINING,
            *([self.rule.metric, self.rule.prefer_epoch] if self.rule.epoch == "best" else []),
            *([self.rule.metric, self.rule.prefer] if self.until else []),
        }
        return frozenset(name for name in self.optional_columns if name in wanted)

    @cached_property
    def needed_at_kept_epochs(self) -> frozenset[str]:
        """The optional columns that stored outputs can supply. The training split's outputs are not stored."""
        held_out = {name for name, column in self.optional_columns.items() if column.split not in (None, TRAIN)}
        return frozenset(held_out & {self.rule.metric, self.rule.prefer} if self.needs == "selection" else held_out)

    @property
    def plugins(self) -> dict[str, Plugin]:
        """The users' code that measuring runs, by reference."""
        return {reference: plugin for metric in self.requested for reference, plugin in metric.plugins.items()}


@dataclass(frozen=True, kw_only=True)
class Setting:
    task: str
    method: str
    values: dict[str, Any]  # the hyperparameters that the method names
    edge: bool  # whether a number in `values` is the least or the greatest of its axis, or near the end of its range
    specification: Specification
    is_mean: bool = False  # whether its criterion is the plain mean at these values, as `cvar` is at β = 0
    stage: str = GRID  # a winner is in a plan twice: in the stage that found it, and with its fresh seeds in CONFIRM
    draw: int | None = None  # from 0, through a method's draws and then its adaptive settings
    round: int | None = None  # from 1, of an adaptive setting

    @property
    def assignments(self) -> list[str]:
        """Its values in short, as `beta=0.5`."""
        return [f"{name}={v:g}" if isinstance(v, float) else f"{name}={v}" for name, v in self.values.items()]

    def __hash__(self) -> int:
        return hash((self.task, self.method, self.stage, self.draw, repr(self.values)))


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """Of a split. All but `rows` count the examples that are kept together as one.

    Attributes:
        labels: The size of each class, and `groups` that of each group. They are empty where there are none.
        overlaps: Whether the seeds' splits share examples without being the same, as repeated random splits do.
        key: For the test split, a hash of its labels in their order, and under folds of all the folds' together.
    """

    rows: int
    examples: int
    labels: list[int] = field(default_factory=list)
    groups: list[int] = field(default_factory=list)
    overlaps: bool = False
    key: str = ""


class Replicate(NamedTuple):
    """One repetition of every setting. The seed decides the random numbers, and the fold which examples are tested."""

    seed: int
    fold: int = 0


@dataclass(frozen=True, kw_only=True)
class Trial:
    id: str
    training: str  # a hash of all that decides its numbers, so two trials may share it
    seed: int
    fold: int = 0
    setting: Setting
    data: Data | None = None  # its replicate's own, as under `folds`. The setting's then describes what they share
    parent: str | None = None  # the training of its specification's parent
    until: int | None = None  # the rung of halving that it trains to, unless it goes on to the end
    is_stopped: bool = False  # whether it has lost at that rung. Otherwise the rung is not decided yet

    @property
    def replicate(self) -> Replicate:
        return Replicate(self.seed, self.fold)

    @property
    def only_selects(self) -> bool:
        """Whether it holds out a training domain, to score its setting for the trial of fold 0."""
        return self.fold > 0 and not self.setting.specification.data.has_folds

    @property
    def tested_fold(self) -> int:
        """The fold whose selection it takes part in."""
        return 0 if self.only_selects else self.fold

    @property
    def place(self) -> tuple[str, str, str, Replicate]:
        """Where the study file has it. This stays the same when an edit makes it another training."""
        return self.setting.task, self.setting.method, json.dumps(self.setting.values, sort_keys=True), self.replicate

    @property
    def specification(self) -> Specification:
        """What is trained. Use this one, and not the setting's, wherever the data matters."""
        shared = self.setting.specification
        return shared if self.data is None else shared.on(self.data)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`trials` are in the file's order: by task, method, setting, seed and fold."""

    name: str
    goal: Goal
    trials: tuple[Trial, ...]
    rule: Rule = Rule()
    headline: tuple[str, ...] = ()  # the study file's `report.columns`
    baseline: str | None = None  # its `report.baseline`
    margins: dict[str, float] = field(default_factory=dict)  # its `report.equivalent_within`
    resources: Resources = Resources()
    checkpoint_seconds: float = 60.0
    keep: str = "all"
    text: str = ""
    origin: tuple[str, ...] = ()  # where its study file is: as seen from the store, and absolute
    encodings: dict[str, Any] = field(default_factory=dict)  # each table's `Encoding` as JSON, by `Data.key`
    classes: dict[str, list[str]] = field(default_factory=dict)  # class names, by `Data.key`
    groups: dict[str, list[str]] = field(default_factory=dict)  # group names, by `Data.key`
    sizes: dict[str, dict[str, Sizes]] = field(default_factory=dict)  # by `Data.key` and held-out split
    search: Search | None = None

    def __post_init__(self) -> None:
        if self.goal.rule != self.rule:
            object.__setattr__(self, "goal", replace(self.goal, rule=self.rule))

    def only(self, trials: Iterable[Trial]) -> Self:
        return replace(self, trials=tuple(trials))

    def needing(self, needs: Needs) -> Self:
        """The same plan, under which more or less must have been measured."""
        return replace(self, goal=replace(self.goal, needs=needs))

    @cached_property
    def searched(self) -> "Plan":
        """The plan without its confirmation trials, which take no part in choosing."""
        trials = tuple(trial for trial in self.trials if trial.setting.stage != CONFIRM)
        return self if len(trials) == len(self.trials) else replace(self, trials=trials)

    @cached_property
    def has_folds(self) -> bool:
        """Whether any seed has several trials of a setting."""
        data = (setting.specification.data for setting in self.settings)
        return any(each.has_folds or each.parameters.get("validate_on") for each in data)

    @property
    def unplanned(self) -> dict[tuple[str, str], int]:
        """By task and method with stages to come, the trials that are not known yet. Halving adds none."""
        return {(each.task, each.method): each.trials for each in self.search.unplanned} if self.search else {}

    @property
    def regression(self) -> bool:
        """Whether any task is regression."""
        return any(setting.specification.data.regression for setting in self.settings)

    def goal_of(self, trial: Trial) -> Goal:
        return self.goal.on(trial.specification.data).up_to(trial.until)

    @cached_property
    def by_method(self) -> dict[tuple[str, str], list[Trial]]:
        """The trials of each task and method."""
        found: dict[tuple[str, str], list[Trial]] = {}
        for trial in self.trials:
            found.setdefault((trial.setting.task, trial.setting.method), []).append(trial)
        return found

    @cached_property
    def furthest(self) -> dict[str, Trial]:
        """By training, a trial that takes it furthest. Halving may stop only one of two trials that share it."""
        return {trial.training: trial for trial in sorted(self.trials, key=lambda trial: trial.until or math.inf)}

    @cached_property
    def goals(self) -> dict[str, Goal]:
        """By training, parents included."""
        parents = ((trial.parent, trial.specification.parent) for trial in self.trials if trial.parent)
        own = {training: self.goal_of(trial) for training, trial in self.furthest.items()}
        return own | {training: Goal.of_parent(parent) for training, parent in parents if parent}

    @cached_property
    def settings(self) -> list[Setting]:
        return list(dict.fromkeys(trial.setting for trial in self.trials))

    @cached_property
    def hyperparameters(self) -> list[str]:
        return list(dict.fromkeys(name for setting in self.settings for name in setting.values))

    @property
    def plugins(self) -> list[Plugin]:
        trained = [plugin for setting in self.settings for plugin in setting.specification.plugins.values()]
        return [*trained, *self.goal.plugins.values()]

    def without_secrets(self) -> Self:
        """The plan as it may be stored or shown. Identities stay, and so does plugins' source, which must still run."""
        stored = self.to_json()
        safe = {name: redacted_values(stored[name]) for name in ("settings", "risks", "search") if name in stored}
        return self.from_json(stored | safe | {"text": redacted_file(self.text)})

    def to_json(self) -> dict[str, Any]:
        left_out = () if self.search else _OF_A_SEARCH
        settings: dict[Setting, dict[str, Any]] = {
            setting: {name: value for name, value in vars(setting).items() if name not in left_out}
            | {"specification": setting.specification.to_json(), "trials": []}
            for setting in self.settings
        }
        for trial in self.trials:
            settings[trial.setting]["trials"].append(
                {"id": trial.id, "training": trial.training, "seed": trial.seed}
                | {name: value for name in ("fold", "parent", "until", "is_stopped") if (value := getattr(trial, name))}
                | ({"data": trial.data.to_json()} if trial.data else {})
            )
        sizes = {key: {split: vars(each) for split, each in own.items()} for key, own in self.sizes.items()}
        return {
            "format": FORMAT,
            "name": self.name,
            "epochs": self.goal.epochs,
            "evaluate_every": self.goal.every,
            "gradient_norm": self.goal.gradient_norm,
            **({"objective": True} if self.goal.objective else {}),
            **({"needs": "stored"} if self.goal.needs == "stored" else {}),
            "risks": {metric.name: metric.to_json() for metric in self.goal.requested},
            **({"further_splits": list(self.goal.further_splits)} if self.goal.further_splits else {}),
            "rule": {name: value for name, value in vars(self.rule).items() if value or name not in _RARE_IN_A_RULE},
            **({"headline": list(self.headline)} if self.headline else {}),
            **({"baseline": self.baseline} if self.baseline else {}),
            **({"margins": self.margins} if self.margins else {}),
            "resources": {k: v for k, v in vars(self.resources).items() if v or k != "loader_workers"},
            "checkpoint_seconds": self.checkpoint_seconds,
            "keep": self.keep,
            "text": self.text,
            **({"origin": list(self.origin)} if self.origin else {}),
            "classes": self.classes,
            **({"encodings": self.encodings} if self.encodings else {}),
            **({"groups": self.groups} if self.groups else {}),
            **({"sizes": sizes} if sizes else {}),
            **({"search": self.search.to_json()} if self.search else {}),
            "sources": sources_of(self.plugins),
            "settings": list(settings.values()),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        sources = stored["sources"]
        trials = []
        for entry in stored["settings"]:
            labels = {name: entry[name] for name in ("task", "method", "values", "edge")}
            labels |= {name: entry[name] for name in ("is_mean", *_OF_A_SEARCH) if name in entry}
            setting = Setting(**labels, specification=Specification.from_json(entry["specification"], sources))
            for trial in entry["trials"]:
                data = Data.from_json(trial["data"], setting.specification.plugins) if "data" in trial else None
                trials.append(Trial(**trial | {"data": data}, setting=setting))
        return cls(
            name=stored["name"],
            goal=Goal(
                epochs=stored["epochs"],
                requested=tuple(Metric.from_json(name, each, sources) for name, each in stored["risks"].items()),
                further_splits=tuple(stored.get("further_splits", ())),
                every=stored["evaluate_every"],
                gradient_norm=stored["gradient_norm"],
                objective=stored.get("objective", False),
                needs=stored.get("needs", "tables"),
            ),
            trials=tuple(trials),
            rule=Rule(**stored["rule"]),
            headline=tuple(stored.get("headline", ())),
            baseline=stored.get("baseline"),
            margins=stored.get("margins", {}),
            resources=Resources(**stored["resources"]),
            checkpoint_seconds=stored["checkpoint_seconds"],
            keep=stored["keep"],
            text=stored["text"],
            origin=tuple(stored.get("origin", ())),
            classes=stored.get("classes", {}),
            encodings=stored.get("encodings", {}),
            groups=stored.get("groups", {}),
            sizes={k: {s: Sizes(**each) for s, each in own.items()} for k, own in stored.get("sizes", {}).items()},
            search=Search.from_json(stored["search"]) if "search" in stored else None,
        )
