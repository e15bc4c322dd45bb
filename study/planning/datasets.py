"""Reads each of a study's data sets once."""

import contextlib
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from search_spaces import expansion, loader, recipes, schema
from search_spaces.loader import SearchSpace
from search_spaces.recipes import Recipe
from study.core.errors import InputError
from study.core.metrics import Metric
from study.core.plan import Replicate, Sizes
from study.core.specification import Data, digest
from study.core.splits import TRAIN, VAL
from study.data import channels, folds, readers
from study.data.conditions import Conditions
from study.data.examples import TIMES, Examples, bytes_of
from study.data.memory import require_room
from study.data.options import ReadOptions
from study.planning import held_out
from study.planning.binder import Binder
from study.planning.data_keys import DataKeys

_SMALLEST_SUBSET = 10
_OF_A_PART = ("fold", "test_domain", "validate_on")
_NOT_SENT = (
    "A job gets only the files whose relative paths are written out in the data function or its arguments. Give the "
    "function the folder as an argument, or use an absolute path that every node has"
)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BoundData:
    """A setting's data. Under `per_seed` and `folds` each replicate has its `own`, and `shared` has no examples."""

    shared: Data
    own: dict[Replicate, Data] = field(default_factory=dict)
    folds: int = 1

    @property
    def first(self) -> Data:
        return next((data for replicate, data in self.own.items() if replicate.fold == 0), self.shared)


class Datasets:
    """`examples` holds all that has been read, by `Data.key`, and `sizes` is `Plan.sizes` for it."""

    def __init__(self, space: SearchSpace, binder: Binder, metrics: Iterable[Metric] = ()) -> None:
        self.examples: dict[str, Examples] = {}
        self.sizes: dict[str, dict[str, Sizes]] = {}
        self._file, self._document, self._binder = space.file, space.document, binder
        self._seeds = [*space.file.seeds, *(space.search.confirmation_seeds if space.search else ())]
        self._by = sorted({metric.by for metric in metrics if metric.by})
        self._read: dict[str, Data] = {}
        self._wholes: dict[str, folds.Whole] = {}
        self._bound: dict[Recipe, BoundData] = {}

    def bind(self, recipe: Recipe) -> BoundData:
        if recipe not in self._bound:  # the settings of a grid share their recipe
            with self._unread(recipe) as (data, share):
                bound = self._bound[recipe] = self._bind(recipe, data, share)
            read = {data.key: self.examples[data.key] for data in (bound.first, *bound.own.values())}
            if read.keys() - self.sizes.keys():
                self.sizes |= held_out.sizes(read, data.parameters)
        return self._bound[recipe]

    def by_domain(self, space: SearchSpace) -> SearchSpace:
        """With a task for each domain of those that have `leave_out`, whose data this reads."""
        domains = {}
        for task, layers in expansion.tasks(space.document).items():
            if layers.values.get("dataset.leave_out") and layers.values.get("dataset.test_domain") is None:
                with self._unread(recipes.resolve(space.document, layers)) as (data, _):
                    domains[task] = list(self._whole(data).values)
        return loader.with_domains(space, domains) if domains else space

    @contextlib.contextmanager
    def _unread(self, recipe: Recipe) -> Iterator[tuple[Data, float | None]]:
        """As `DataKeys.bound`. An error in reading it gets its place in the file."""
        keys = DataKeys(recipe, self._document, self._binder)
        try:
            data, share = keys.bound()
            yield replace(data, parameters=data.parameters | ({"by": self._by} if self._by else {})), share
        except InputError as error:
            lacks_file = self._document.copy_of and isinstance(error.__cause__, FileNotFoundError)
            raise self._document.error(keys.key, f"{error}\n{_NOT_SENT}" if lacks_file else str(error)) from None

    def further_splits(self) -> tuple[str, ...]:
        """Those that any of the data sets has."""
        return tuple(dict.fromkeys(name for data in self._read.values() for name in data.splits if name != VAL))

    def _bind(self, recipe: Recipe, data: Data, share: float | None) -> BoundData:
        def treated(unread: Data) -> Data:
            read = self._described(unread)
            self._require_channels_first(recipe, read)
            rows = len(self.examples[read.key].splits[TRAIN])
            treatment = self._treatment(recipe, rows)
            return replace(
                read, treatment=treatment | self._validation(recipe, read, share, treatment.get("subset", rows))
            )

        options = ReadOptions(**data.parameters)
        if options.leave_out and options.test_domain is None:
            problem = "leave_out makes tasks, so it cannot be in a method: move it to the top of the file, or to a task"
            raise self._document.error(recipe.layers.place("dataset", "leave_out"), problem)
        if options.has_folds:
            count = self._whole(data).count(options)
            parts = [treated(replace(data, parameters=data.parameters | {"fold": fold})) for fold in range(count)]
            own = {Replicate(seed, fold): parts[fold] for seed in self._seeds for fold in range(count)}
            return BoundData(_shared(parts, "fold") if options.folds else parts[0], own if count > 1 else {}, count)
        if not options.per_seed:
            return BoundData(treated(data))
        own = {}
        for seed in self._seeds:
            own[Replicate(seed)] = treated(replace(data, parameters=data.parameters | {"seed": seed}))
            require_room(bytes_of(self.examples.values()), "the seeds' data", "use fewer seeds")
        if len(own) > 1 and len({each.key for each in own.values()}) == 1:
            origin = data.parameters.get(readers.FUNCTION, data.name)
            raise InputError(
                f"{origin} gives the same data for every seed: draw from its argument seed, as with "
                "numpy.random.default_rng(seed), or remove per_seed"
            )
        return BoundData(_shared(list(own.values()), "seed"), own)

    def _whole(self, data: Data) -> folds.Whole:
        """All folds and domains are cut from one reading."""
        keys = {name: value for name, value in data.parameters.items() if name not in _OF_A_PART}
        if (known := json.dumps([data.name, data.path, keys], sort_keys=True)) not in self._wholes:
            origin = keys.get(readers.FUNCTION, data.path)
            self._wholes[known] = folds.Whole(self._examples(data), origin, ReadOptions(**keys))
        return self._wholes[known]

    def _examples(self, data: Data) -> Examples:
        path = None if data.path is None else Path(data.path)
        options = ReadOptions(**data.parameters, loader_workers=self._file.resources.loader_workers)
        return readers.read_whole(data.name, path, options, data.plugin, data.corruption_plugins)

    def _described(self, data: Data) -> Data:
        """With the fingerprints and the shape of its examples, which are read if they have not been."""
        if (known := json.dumps([data.name, data.path, data.parameters])) not in self._read:
            options = ReadOptions(**data.parameters)
            examples = self._whole(data).part(options) if options.has_folds else self._examples(data)
            fingerprint = examples.fingerprint()
            for remark in examples.remarks:
                if not any(remark in each.remarks for each in self.examples.values()):
                    log.warning("%s", remark)
            splits, groups, stream = examples.split_fingerprints(), examples.group_fingerprints(), examples.stream
            self._read[known] = replace(
                data,
                parameters=data.parameters | dict(examples.decided),
                decided=tuple(name for name in examples.decided if name not in data.parameters),
                remarks=examples.remarks,
                numbering=examples.numbering(),
                fingerprint=fingerprint,
                input_shape=list(examples.input_shape),
                outputs=examples.outputs,
                inputs=() if stream is None or stream.is_as_an_array else stream.inputs,
                streamed=stream is not None,
                splits=splits,
                groups=groups,
                by=examples.by(),
                variant=digest([list(splits.items()), groups, examples.groups]) if splits or groups else "",
            )
            self.examples[self._read[known].key] = examples
        return self._read[known]

    def _validation(self, recipe: Recipe, data: Data, share: float | None, rows: int) -> dict[str, float]:
        key = recipe.layers.place("dataset", "validation")
        if share is not None and VAL in data.splits:
            raise self._document.error(key, "the data has a validation split of its own: remove validation")
        examples = self.examples[data.key]
        if VAL not in data.splits and TIMES in (train := examples.splits[TRAIN]).extras:  # refuses too few times
            Conditions(validation=share or Conditions().validation).rows(train.y, examples.outputs, 0, train.extras)
        if share is None or share == Conditions().validation:
            return {}
        if Conditions(validation=share).to_train(rows) < 2:
            raise self._document.error(key, f"that leaves fewer than 2 of {rows:,} examples to train on: lower it")
        return {"validation": share}

    def _require_channels_first(self, recipe: Recipe, data: Data) -> None:
        if not channels.may_be_last(data.name, data.input_shape, ReadOptions(**data.parameters)):
            return
        users = {name: name for name in ("flip", "crop", "normalize") if recipe.value(name)}
        if schema.MODELS.get(model := recipe.value("model")) is schema.Classifier:
            users["model"] = model
        for key, user in users.items():
            raise self._document.error(recipe.layers.place(key), channels.refusal(user, data.input_shape))

    def _treatment(self, recipe: Recipe, rows: int) -> dict[str, Any]:
        """Leaves out keys that have no effect, so that two spellings of one condition are one training."""
        treatment = recipe.dataset.model_dump(include=set(schema.Conditions.model_fields), exclude_defaults=True)
        subset = treatment.pop("subset", 1)
        count = round(subset * rows if subset <= 1 else subset)
        if count != rows:
            if not _SMALLEST_SUBSET <= count < rows:
                problem = f"that is {count:,} examples: ask for {_SMALLEST_SUBSET} to {rows:,}, which is all there are"
                raise self._document.error(recipe.layers.place("dataset", "subset"), problem)
            treatment["subset"] = count
        if "imbalance" not in treatment:
            treatment.pop("imbalance_profile", None)
            if "label_noise" not in treatment:
                treatment.pop("clean_validation", None)
        return treatment


def _shared(each: Sequence[Data], key: str) -> Data:
    """What the replicates' data sets have in common. They differ in the parameter `key`."""
    first = each[0]
    splits = {name: digest([data.splits.get(name) for data in each]) for name in first.splits}
    return replace(
        first,
        parameters={name: value for name, value in first.parameters.items() if name != key},
        fingerprint=digest([data.fingerprint for data in each]),
        splits=splits,
        groups={},
        variant=digest(splits),
    )
