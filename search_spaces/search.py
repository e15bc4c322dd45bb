"""What a study file's `search` describes: each method's axes, its draws, and the seeds that confirm its winner."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from search_spaces import distributions, draws, expansion, limits, paper, schema
from search_spaces.distributions import Distribution
from search_spaces.document import Document
from search_spaces.draws import Axes, Coordinates
from search_spaces.expansion import SPACE, Method, Point
from search_spaces.recipes import Layers

_LATEST_RUNG = 0.9  # of the epochs. Stopping a setting later would save next to nothing


@dataclass(frozen=True)
class Search:
    """Axes take the dimensions of the Sobol points by name, the shared ones first.

    So the order in the file does not matter, and no method's own axes change the shared values or another's draws.
    """

    document: Document
    keys: schema.Search
    tasks: dict[str, Layers]
    methods: dict[str, Method]
    distributions: dict[str, dict[str, Distribution]]  # by method, for each of its keys
    shared: Axes
    confirmation_seeds: list[int]
    sobol: list[list[float]]
    rungs: list[int]  # the epochs at which halving stops settings

    @classmethod
    def of(cls, document: Document, file: schema.StudyFile, keys: schema.Search) -> "Search":
        if keys.adaptive and not keys.draws:
            raise document.error(("search", "adaptive"), "proposals start from the draws: add draws, as in draws: 16")
        rungs = _rungs(document, keys, file.epochs, file.evaluate_every)
        tasks, methods = expansion.tasks(document), {each.label: each for each in expansion.methods(document, file)}
        shared = _varying({name: distributions.axis(document, (*SPACE, name), keys.space[name]) for name in keys.space})
        by_method = {
            label: {
                name: distributions.axis(document, (*method.parent(name), name), written)
                for name, written in method.written.items()
            }
            for label, method in methods.items()
        }
        search = cls(document, keys, tasks, methods, by_method, shared, confirmation_seeds=[], sobol=[], rungs=rungs)
        settings = sum(map(search.budget, methods)) if keys.draws else len(methods)
        trials = len(tasks) * (settings * len(file.seeds) + len(methods) * keys.confirm)
        expansion.check_size(document, ("search",), trials, "a smaller search")
        search = replace(search, confirmation_seeds=paper.confirmation_seeds(keys.confirm, file.seeds))
        if not keys.draws:
            return search
        if (dimensions := max(len(search._dimensions(method)) for method in methods)) > limits.AXES:
            raise document.error(("search",), f"a method has {dimensions} axes, past the limit of {limits.AXES}")
        return replace(search, sobol=draws.sobol(keys.seed, keys.draws, dimensions))

    def with_epochs(self, epochs: int, every: int) -> "Search":
        """A large table gets fewer epochs by default, which is known only once it is read."""
        return replace(self, rungs=_rungs(self.document, self.keys, epochs, every))

    def with_sobol(self, stored: Sequence[Sequence[float]]) -> "Search":
        """With the numbers that were stored for this seed, as far as they go."""
        rows = zip(self.sobol, itertools.chain(stored, itertools.repeat(())), strict=False)
        return replace(self, sobol=[[*old[: len(new)], *new[len(old) :]] for new, old in rows])

    def axes(self, method: str) -> Axes:
        return _varying(self.distributions[method])

    def budget(self, method: str) -> int:
        """The method's number of settings in the end."""
        size = draws.size(self.axes(method))
        return int(min(size, self.keys.draws + self.keys.adaptive) if self.keys.draws else size)

    @cached_property
    def drawn(self) -> dict[str, list[Coordinates]]:
        """By method. Every task has the same draws, and a grid has none."""
        seed, found = self.keys.seed, {}
        shared = draws.shared(self.shared, [dict(zip(self.shared, row, strict=False)) for row in self.sobol], seed)
        for label, method in self.methods.items():
            names = self._dimensions(label)
            given = [{name: each[name] for name in each if name in method.shared} for each in shared]
            points = [dict(zip(names, row, strict=False)) for row in self.sobol]
            found[label] = draws.of_method(self.axes(label), points, given, seed)
        return found

    def first_points(self) -> list[Point]:
        pairs = itertools.product(self.tasks, self.methods)
        return [point for task, method in pairs for point in self.points(task, method, self.drawn[method])]

    def points(self, task: str, method: str, places: Iterable[Coordinates]) -> list[Point]:
        names, every = list(self.axes(method)), self.distributions[method]
        by_name = (dict(zip(names, coordinates, strict=True)) for coordinates in places)
        values = ([axis.value(each.get(name, 0)) for name, axis in every.items()] for each in by_name)
        return list(expansion.points(self.document, task, self.tasks[task], self.methods[method], values))

    def extremes(self, task: str, method: str) -> dict[str, list[Point]]:
        """By axis, the first draw moved to each end or choice, so that a mistake is found before it is drawn."""
        first, found = self.drawn[method][0], {}
        for place, (name, axis) in enumerate(self.axes(method).items()):
            moved = [(*first[:place], extreme, *first[place + 1 :]) for extreme in axis.extremes]
            found[name] = self.points(task, method, moved)
        return found

    def _dimensions(self, method: str) -> list[str]:
        return list({**self.shared, **self.axes(method)})


def _rungs(document: Document, keys: schema.Search, epochs: int, every: int) -> list[int]:
    """Each is moved up to an epoch that is evaluated."""
    if keys.halving is None:
        return []
    if keys.adaptive:
        problem = "proposals need every setting's final score, and halving stops most before that: remove one"
        raise document.error(("search", "adaptive"), problem)
    first = keys.halving.first_epochs
    steps = (math.ceil(first * keys.halving.factor**step / every) * every for step in itertools.count())
    if rungs := list(dict.fromkeys(itertools.takewhile(lambda epoch: epoch <= _LATEST_RUNG * epochs, steps))):
        return rungs
    rounded = f" and evaluate_every: {every}" if first % every else ""
    problem = f"with {epochs} epochs{rounded} this would save next to nothing: lower it, or remove halving"
    raise document.error(("search", "halving", "first_epochs"), problem)


def _varying(axes: Axes) -> Axes:
    return {name: axes[name] for name in sorted(axes) if axes[name].size > 1}
