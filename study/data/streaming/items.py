"""Reads the items of a user's `Dataset`, each under a seed of its own."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from study import plugins
from study.core.errors import InputError
from study.core.specification import Input, Plugin
from study.core.splits import SPLITS, TEST, TRAIN, is_further
from study.data import calls
from study.data.batches import Inputs, each_tensor
from study.data.hugging_face.rows import Rows
from study.data.hugging_face.splits import by_name
from study.data.options import ReadOptions
from study.data.streaming import seeding

TRAIN_EVAL = "train_eval"  # the examples of `train` as they are measured
_FORMS = "return one Dataset, a pair to train and to test on, or a dict of them by split"
_CONVERT = "give a tensor or a dict of tensors. For an image, end the transform with ToTensor()"


class Items(NamedTuple):
    """Labels and groups are Python's numbers, texts or lists. `groups` is empty if the items have none."""

    inputs: Inputs
    labels: list[Any]
    groups: list[Any]


def by_split(result: Any, function: str | None) -> dict[str, Any] | None:
    """The Datasets in a data function's result, or None if it has none."""
    if isinstance(result, Mapping):
        named = {str(name): value for name, value in result.items() if value is not None}
    else:
        parts = result if isinstance(result, tuple | list) else [result]
        named = dict(zip((TRAIN, TEST, "more"), parts, strict=False))
    if not any(isinstance(value, Dataset | DataLoader) for value in named.values()):
        return None
    if not isinstance(result, Mapping) and len(parts) > 2:
        raise InputError(f"{function} returned {len(parts)} values: {_FORMS}, as in {{'train': …, 'val': …}}")
    for name, value in named.items():
        if isinstance(value, DataLoader):
            raise InputError(f"{function} returned a DataLoader for {name}: return its .dataset")
        if not isinstance(value, Dataset):
            raise InputError(f"{function} returned a {type(value).__name__} for {name}, beside a Dataset: {_FORMS}")
        if isinstance(value, IterableDataset) or not hasattr(value, "__len__"):
            cure = "give it __len__ and __getitem__, so that its examples can be split, shuffled and repeated"
            raise InputError(f"{function}: the Dataset for {name} cannot be read by index: {cure}")
        if name not in (*SPLITS, TRAIN_EVAL) and not is_further(name):
            cure = f"call it {', '.join(SPLITS)} or {TRAIN_EVAL}, or begin its name with val_ or test_"
            raise InputError(f"{function}: a split cannot be called {name!r}: {cure}")
    if TRAIN not in named:
        raise InputError(f"{function} returned no Dataset called train (it has {', '.join(named)}): add one")
    return named


@dataclass
class Origin:
    """A data function's Datasets. They are never pickled: another process calls the function again.

    Without a `plugin` they were read from files and hold no code, so they are pickled.
    """

    plugin: Plugin | None
    folder: Path
    options: ReadOptions
    sizes: dict[str, int] = field(default_factory=dict)
    datasets: dict[str, Any] | None = None
    was_read: bool = False
    generators: dict[str, set[seeding.Generator]] = field(default_factory=dict)  # those that each Dataset draws from

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"datasets": None if self.plugin else self.datasets, "was_read": False, "generators": {}}

    def before_workers(self) -> None:
        """A Dataset may open a file at its first item. Workers that inherited it would move each other's position."""
        if self.was_read and self.plugin:
            self.datasets, self.was_read = None, False
        self._opened()

    def move(self, old: Path, new: Path) -> None:
        """The function may find its files by way of its working folder, or of `__file__`."""
        if self.folder.is_relative_to(old):
            self.folder = new / self.folder.relative_to(old)
        if self.plugin and (file := Path(self.plugin.path)).is_relative_to(old):
            self.plugin = replace(self.plugin, path=str(new / file.relative_to(old)))

    def read(self, split: str, items: Sequence[int], seeds: Sequence[int], like: Sequence[Input] = ()) -> Items:
        """Every item must have the tensors `like`. The global generators are left as they were."""
        dataset, generators = self._opened()[split], self.generators.setdefault(split, set())
        self.was_read = True

        def item(index: int) -> Any:
            try:
                return dataset[index]
            except (Exception, SystemExit) as error:
                cause = plugins.explain(error, [self.plugin] if self.plugin else [])
                raise self.error(split, index, f"cannot be read: {cause}") from error

        with self.in_its_folder(), _one_thread(), torch.no_grad():
            inputs, labels = [], []
            groups: list[Any] = []
            for index, found in zip(items, seeding.each_seeded(item, items, seeds, generators), strict=True):
                if not isinstance(found, tuple | list) or len(found) not in (2, 3):
                    given = f"{len(found)} values" if isinstance(found, tuple | list) else f"a {type(found).__name__}"
                    raise self.error(split, index, f"is {given}: return (x, y) or (x, y, group)")
                inputs.append(self._tensors(found[0], split, index, like))
                labels.append(_plain(found[1]))
                groups += map(_plain, found[2:])
            return Items(default_collate(inputs), labels, groups)

    def error(self, split: str, index: int, problem: str) -> InputError:
        return InputError(f"{self.options.function}: item {index} of {split} {problem}")

    def in_its_folder(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.chdir(self._folder_here())

    def _folder_here(self) -> Path:
        """A node that lacks the study's folder can still read data from absolute paths."""
        return self.folder if self.folder.is_dir() else Path.cwd()

    def _opened(self) -> dict[str, Any]:
        if self.datasets is None:
            assert self.plugin is not None
            function, result = self.options.function, calls.call(self.plugin, self._folder_here(), self.options)
            if (named := by_name(result, function, says=False)) is not None:
                result = {name: Rows(dataset, function) for name, dataset in named.items()}
            found = by_split(result, function) or {}
            with self.in_its_folder():
                sizes = {name: len(dataset) for name, dataset in found.items()}
            if sizes != self.sizes:
                problem = f"{function} gives splits of the sizes {sizes} here, and gave {self.sizes} to the plan"
                raise InputError(f"{problem}: give every node the same data, and leave it as it is during a run")
            self.datasets = found
        return self.datasets

    def _tensors(self, x: Any, split: str, index: int, like: Sequence[Input]) -> Inputs:
        try:
            x = each_tensor(_tensor, x)
        except (TypeError, ValueError, RuntimeError) as error:
            raise self.error(split, index, f"has an input that is no tensor ({error}): {_CONVERT}") from None
        if like and (found := described(x)) != like and set(found) != set(like):
            shapes = f"is {' and '.join(map(str, found))}, and the first item is {' and '.join(map(str, like))}"
            raise self.error(split, index, f"{shapes}: give all one type and shape. Resize images, and pad texts")
        return x


def described(x: Inputs) -> tuple[Input, ...]:
    named = x.items() if isinstance(x, dict) else [(None, x)]
    return tuple(Input(name, str(t.dtype).removeprefix("torch."), tuple(t.shape)) for name, t in named)


def _tensor(value: Any) -> Tensor:
    tensor = value if isinstance(value, Tensor) else torch.tensor(value.copy() if type(value) is np.ndarray else value)
    return tensor.float() if tensor.is_floating_point() else tensor


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """As in a loader worker. The number of threads affects the rounding of a transform's sums."""
    with contextlib.ExitStack() as stack:
        if (threads := torch.get_num_threads()) > 1:
            stack.callback(torch.set_num_threads, threads)
            torch.set_num_threads(1)
        yield
