"""All that decides a training's numbers besides its seed, with every default filled in."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Literal, NamedTuple, Self

from study.core.code import Code
from study.core.secret_arguments import hidden
from study.core.splits import GROUPS, TEST, role

# With the groups, what an algorithm may read beyond the training examples.
VALIDATION, FIRST, EPOCHS = "validation", "first", "epochs"
_OWN_OPTIMIZERS = ("sgd", "sam", "adam", "adamw")


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """A user's function or class, with its source. A library's has none, and its `module` must be installed."""

    attribute: str
    revision: str  # stands for its code in identities
    path: str  # where its file was, for messages
    module: str | None = None
    source: str | None = None  # of a plugin that was stored as one file, whose revision is the hash of this
    code: Code | None = None
    code_key: str | None = None  # what `code` was stored under

    @property
    def files(self) -> Code | None:
        """Its source, in whichever form it was stored."""
        return self.code if self.source is None else Code(files={PurePath(self.path).name: self.source})


@dataclass(frozen=True)
class Component:
    """A model, loss, optimizer, criterion or learner. The name, and any parameter, may be the reference of a plugin."""

    name: str
    parameters: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", hidden(self.parameters))


class Input(NamedTuple):
    """One tensor of an example. It has a name if the example is a dict. `dtype` is as in torch, such as `int64`."""

    name: str | None
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{'' if self.name is None else f'{self.name}: '}{self.dtype} of shape {self.shape}"


class ByColumn(NamedTuple):
    """A column that a metric names: its values, and its fingerprint in each split that has it."""

    values: list[str]
    splits: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Data:
    """`fingerprint` says which data is trained on. `path` is only a hint at where to find it.

    Attributes:
        inputs: The tensors of an example, if the data is a user's torch Dataset.
        streamed: Whether the inputs were read batch by batch where the study was planned.
        splits: A fingerprint of each split that is only measured: a given `val`, and any further ones.
        groups: A fingerprint of the groups of each split that has any.
        variant: A hash of those two and of the groups' names, or nothing if there are none.
    """

    name: str
    fingerprint: str
    path: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)  # how it is read, which the fingerprint covers
    treatment: dict[str, Any] = field(default_factory=dict)  # its conditions, such as label noise, without defaults
    input_shape: list[int] = field(default_factory=list)  # with `outputs`, enough to build a model without the data
    outputs: int = 0
    inputs: tuple[Input, ...] = ()
    streamed: bool = False
    read_by: str = ""  # the earlier release that read a user's data, if one did. It may have read it differently
    splits: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    by: dict[str, ByColumn] = field(default_factory=dict)
    variant: str = ""
    numbering: str = ""  # a hash of the examples' rows and units, which stored outputs carry
    decided: tuple[str, ...] = ()  # the keys of `parameters` that the reader chose, and the study file does not have
    remarks: tuple[str, ...] = ()  # what a reader of the results must know about the data, such as a possible leak
    plugin: Plugin | None = None  # the function that makes it, which is stored with the specification's plugins
    corruption_plugins: dict[str, Plugin] = field(default_factory=dict)  # by reference, and stored in the same way

    @property
    def plugins(self) -> dict[str, Plugin]:
        """The users' code that makes the data, by reference. It counts only by what it returns."""
        return ({self.parameters["function"]: self.plugin} if self.plugin else {}) | self.corruption_plugins

    @property
    def corruptions(self) -> dict[str, tuple[str, float | None]]:
        """For each split that is a corrupted copy, the corruption's name or reference, and any severity."""
        splits = self.parameters.get("splits", {}).items()
        return {name: (keys["corruption"], keys.get("severity")) for name, keys in splits if "corruption" in keys}

    @property
    def key(self) -> str:
        """Tells apart data sets that train alike and are measured differently."""
        return self.fingerprint + self.variant

    @property
    def has_folds(self) -> bool:
        """Whether it is cross-validated, so that a seed's results are pooled over its folds."""
        return "folds" in self.parameters

    @property
    def domain(self) -> str | None:
        """Under `leave_out`, the one that is tested."""
        return self.parameters.get("test_domain")

    def is_divided(self, split: str) -> bool:
        """Whether each fold has other examples in a split, so that together they have each once."""
        return self.has_folds and (split == TEST or (role(split) == TEST and split in self.corruptions))

    @property
    def regression(self) -> bool:
        return bool(self.parameters.get("regression"))

    def to_json(self) -> dict[str, Any]:
        """Most data sets lack most fields, which are then left out."""
        added = {"read_by": "", "splits": {}, "groups": {}, "variant": "", "inputs": [], "streamed": False}
        added |= {"numbering": "", "decided": [], "remarks": [], "by": {}}
        stored = {name: value for name, value in vars(self).items() if name not in ("plugin", "corruption_plugins")}
        stored["inputs"] = [[name, dtype, list(shape)] for name, dtype, shape in self.inputs]
        stored |= {"decided": list(self.decided), "remarks": list(self.remarks)}
        stored["by"] = {name: list(each) for name, each in self.by.items()}
        return {name: value for name, value in stored.items() if name not in added or value != added[name]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], plugins: Mapping[str, Plugin]) -> Self:
        inputs = tuple(Input(name, dtype, tuple(shape)) for name, dtype, shape in stored.get("inputs", ()))
        tuples = {name: tuple(stored.get(name, ())) for name in ("decided", "remarks")}
        parameters = dict(stored.get("parameters", {}))
        parameters |= hidden({name: parameters[name] for name in ("arguments", "splits") if name in parameters})
        by = {name: ByColumn(*each) for name, each in stored.get("by", {}).items()}
        data = cls(**{**stored, **tuples, "by": by, "inputs": inputs, "parameters": parameters})
        corruptions = {name: plugins[name] for name, _ in data.corruptions.values() if name in plugins}
        return replace(data, plugin=plugins.get(data.parameters.get("function", "")), corruption_plugins=corruptions)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The single values of a training, under their keys in the study file."""

    balance: Literal["none", "groups", "classes"] = "none"
    over: Literal["examples", "groups"] = "examples"
    deterministic: bool = False
    normalize: bool | Literal["imagenet"] = False
    normalize_labels: bool = False
    crop: int = 0
    flip: bool = False
    freeze: bool | tuple[str, ...] = False
    extras: tuple[str, ...] = ()  # what the criterion is given beside the losses. Planning fills it in
    average: tuple[str, float] | None = None  # "ema" and its decay, or "swa" and its first epoch
    uses: tuple[str, ...] = ()  # what its algorithm reads: see `Algorithm.uses`. Planning fills it in, and the next
    predicts: bool = False  # whether its algorithm has a `predict` of its own

    @property
    def is_of_losses_alone(self) -> bool:
        """Whether the criterion is given each example's loss, and nothing else."""
        return self.over == "examples" and not self.extras

    def without_criterion(self) -> Self:
        """Trainings that agree in these see the same batches."""
        return replace(self, over="examples", extras=())

    def to_json(self) -> dict[str, Any]:
        """Defaults are left out."""
        changed = {name: value for name, value in vars(self).items() if value != getattr(Options, name)}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in changed.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        return cls(**values)


class Parent(NamedTuple):
    """An earlier training on the same examples, which a training starts from or learns from."""

    specification: "Specification"
    epochs: int


@dataclass(frozen=True, kw_only=True)
class Specification:
    """It has at most one of `algorithm`, `estimator` and `learner`. An estimator's model and optimizer are "none"."""

    data: Data
    model: Component
    optimizer: Component
    criterion: Component
    loss: Component = field(default_factory=lambda: Component("cross_entropy"))
    batch_size: int | str = 200  # or "full"
    precision: str = "tf32"
    options: Options = Options()
    plugins: dict[str, Plugin] = field(default_factory=dict)  # by reference, as the study file wrote it
    learner: Component | None = None
    algorithm: Component | None = None
    estimator: Component | None = None
    parent: Parent | None = None

    @property
    def trainer(self) -> Component | None:
        """What trains in place of the plain step on the criterion, if anything."""
        return self.algorithm or self.estimator or self.learner

    @property
    def is_default(self) -> bool:
        """Whether the default learner trains it, which alone has fast paths."""
        has_own_optimizer = self.optimizer.name in _OWN_OPTIMIZERS and "sam" not in self.optimizer.parameters
        return self.trainer is None and has_own_optimizer and self.options.average is None

    @property
    def uses_groups(self) -> bool:
        """Whether its training sees them."""
        options = self.options
        seen = {options.balance, options.over, *options.extras, *options.uses}
        return bool(seen & {GROUPS, "num_groups", "group_sizes"}) and bool(self.data.groups or self.data.variant)

    def on(self, data: Data) -> Self:
        """With its parent, on other data."""
        parent = self.parent and Parent(self.parent.specification.on(data), self.parent.epochs)
        return replace(self, data=data, parent=parent)

    @property
    def trained_plugins(self) -> dict[str, Plugin]:
        """Those whose code is in the identity. The data's count only by what they return."""
        return {reference: plugin for reference, plugin in self.plugins.items() if reference not in self.data.plugins}

    @property
    def predicting_plugins(self) -> dict[str, Plugin]:
        """Those that a trained model needs."""
        parts = filter(None, [self.model, self.estimator, self.algorithm if self.options.predicts else None])
        used = [each for part in parts for each in (part.name, *part.parameters.values())]
        return {reference: plugin for reference, plugin in self.plugins.items() if reference in used}

    def to_json(self) -> dict[str, Any]:
        """Plugins' sources are left out: a plan holds each once."""
        parts = {name: dict(vars(part)) if isinstance(part, Component) else part for name, part in vars(self).items()}
        parts |= {"data": self.data.to_json(), "options": self.options.to_json()}
        if self.parent is not None:
            parts["parent"] = {"specification": self.parent.specification.to_json(), "epochs": self.parent.epochs}
        parts["plugins"] = plugins_to_json(self.plugins)
        return {name: part for name, part in parts.items() if part is not None}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], sources: Mapping[str, str]) -> Self:
        named = ("model", "optimizer", "criterion", "loss", "learner", "algorithm", "estimator")
        parts: dict[str, Any] = {name: Component(**stored[name]) for name in named if name in stored}
        if parent := stored.get("parent"):
            parts["parent"] = Parent(cls.from_json(parent["specification"], sources), parent["epochs"])
        plugins = plugins_from_json(stored["plugins"], sources)
        data = Data.from_json(stored["data"], plugins)
        options = Options.from_json(stored.get("options", {}))
        return cls(**{**stored, **parts, "data": data, "options": options, "plugins": plugins})


@dataclass(frozen=True, kw_only=True)
class Risk:
    """A criterion whose value is measured as a metric."""

    key: str  # a hash of the definition
    criterion: Component
    plugins: dict[str, Plugin] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"key": self.key, "criterion": vars(self.criterion), "plugins": plugins_to_json(self.plugins)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], sources: Mapping[str, str]) -> Self:
        plugins = plugins_from_json(stored["plugins"], sources)
        return cls(key=stored["key"], criterion=Component(**stored["criterion"]), plugins=plugins)


def plugins_to_json(plugins: Mapping[str, Plugin]) -> dict[str, Any]:
    return {
        reference: {name: getattr(plugin, name) for name in ("attribute", "revision", "path", "module")}
        | ({"code_key": plugin.code_key} if plugin.code_key else {})
        for reference, plugin in plugins.items()
    }


def plugins_from_json(stored: Mapping[str, Any], sources: Mapping[str, str]) -> dict[str, Plugin]:
    return {
        reference: Plugin(**plugin, code=Code.from_sources(plugin["code_key"], sources))
        if "code_key" in plugin
        else Plugin(**plugin, source=None if plugin["module"] else sources.get(plugin["revision"]))
        for reference, plugin in stored.items()
    }


def sources_of(plugins: Iterable[Plugin]) -> dict[str, str]:
    """The texts that `plugins_from_json` needs, by their hashes."""
    sources: dict[str, str] = {}
    for plugin in plugins:
        if plugin.code is not None:
            sources |= plugin.code.sources
        elif plugin.source is not None:
            sources[plugin.revision] = plugin.source
    return sources


def digest(value: Any, length: int = 16) -> str:
    """A hash of JSON data that does not depend on the order of keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:length]
