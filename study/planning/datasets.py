"""Reads each of a study's data sets once."""

import json
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from search_spaces import schema
from search_spaces.loader import SearchSpace
from search_spaces.recipes import Recipe
from study.core.errors import InputError
from study.core.plan import Sizes
from study.core.specification import Data, digest
from study.core.splits import TRAIN, VAL
from study.data import channels, readers
from study.data.conditions import Conditions
from study.data.examples import TIMES, Examples
from study.data.memory import require_room
from study.data.options import ReadOptions
from study.planning import held_out
from study.planning.binder import Binder
from study.planning.data_keys import DataKeys

_SMALLEST_SUBSET = 10
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BoundData:
    """A setting's data. Under `per_seed` each seed has its own, and `shared` leads to no examples."""

    shared: Data
    by_seed: dict[int, Data] = field(default_factory=dict)


class Datasets:
    """`examples` holds all that has been read, by `Data.key`, and `sizes` is `Plan.sizes` for it."""

    def __init__(self, space: SearchSpace, binder: Binder) -> None:
        self.examples: dict[str, Examples] = {}
        self.sizes: dict[str, dict[str, Sizes]] = {}
        self._file, self._document, self._binder = space.file, space.document, binder
        self._seeds = [*space.file.seeds, *(space.search.confirmation_seeds if space.search else ())]
        self._read: dict[str, Data] = {}
        self._bound: dict[Recipe, BoundData] = {}

    def bind(self, recipe: Recipe) -> BoundData:
        if recipe not in self._bound:  # the settings of a grid share their recipe
            keys = DataKeys(recipe, self._document, self._binder)
            try:
                self._bound[recipe] = self._bind(recipe, *keys.bound())
            except InputError as error:
                raise self._document.error(keys.key, str(error)) from None
            bound = self._bound[recipe]
            read = {data.key: self.examples[data.key] for data in bound.by_seed.values() or [bound.shared]}
            if read.keys() - self.sizes.keys():
                self.sizes |= held_out.sizes(read)
        return self._bound[recipe]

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

        if not data.parameters.get("per_seed"):
            return BoundData(treated(data))
        by_seed = {}
        for seed in self._seeds:
            by_seed[seed] = treated(replace(data, parameters=data.parameters | {"seed": seed}))
            require_room(sum(each.nbytes for each in self.examples.values()), "the seeds' data", "use fewer seeds")
        fingerprints = [each.fingerprint for each in by_seed.values()]
        if len(by_seed) > 1 and len({each.key for each in by_seed.values()}) == 1:
            origin = data.parameters.get(readers.FUNCTION, data.name)
            raise InputError(
                f"{origin} gives the same data for every seed: draw from its argument seed, as with "
                "numpy.random.default_rng(seed), or remove per_seed"
            )
        first = by_seed[self._file.seeds[0]]
        splits = {name: digest([each.splits.get(name) for each in by_seed.values()]) for name in first.splits}
        shared_keys = {name: value for name, value in first.parameters.items() if name != "seed"}
        shared = replace(first, parameters=shared_keys, splits=splits, groups={}, variant=digest(splits))
        return BoundData(replace(shared, fingerprint=digest(fingerprints)), by_seed)

    def _described(self, data: Data) -> Data:
        """With the fingerprints and the shape of its examples, which are read if they have not been."""
        if (known := json.dumps([data.name, data.path, data.parameters])) not in self._read:
            path = None if data.path is None else Path(data.path)
            options = ReadOptions(**data.parameters, loader_workers=self._file.resources.loader_workers)
            examples = readers.read(data.name, path, options, data.plugin, data.corruption_plugins)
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
