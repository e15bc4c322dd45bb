"""Grows the plan of a search: from its draws to each adaptive round or rung of halving, and then to the confirmation.

Each step is a function of the study file and of finished trials' validation scores. So every launch begins again at
the draws and takes the same steps, which cost nothing where the store has their trials.
"""

import contextlib
import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import search_spaces.search
from search_spaces import StudyFileError
from search_spaces.distributions import Distribution, Range
from search_spaces.draws import Coordinates
from study.analysis import baseline, halving, selection
from study.core.columns import SEARCH_KEYS
from study.core.errors import InputError
from study.core.plan import Goal, Plan, Setting, Trial
from study.core.records import Outcome, by_trial
from study.core.search import ADAPTIVE, CONFIRM, DRAW, Axis, Search, Unplanned
from study.planning import proposals
from study.planning.settings import Bound, Settings
from study.store.store import Store

log = logging.getLogger(__name__)


@dataclass
class _Method:
    """One method's search on one task, so far. `bound` and `places` have an entry for each setting that it tried.

    Each fold searches by itself, because its test rows are among the other folds' validation rows.
    """

    task: str
    label: str
    fold: int
    bound: list[Bound]
    places: list[Coordinates]
    trials: list[Trial] = field(default_factory=list)
    rounds: int = 0
    is_over: bool = False
    problem: str = ""

    @property
    def contenders(self) -> list[Trial]:
        """Those that train to a rung of halving which is not decided yet."""
        return [trial for trial in self.trials if trial.until and not trial.is_stopped]


class Stages:
    def __init__(self, written: search_spaces.search.Search, settings: Settings, store: Store | None) -> None:
        self._settings, self._keys = settings, written.keys
        self._stored: dict[str, list[list[float]]] = {}
        for earlier in reversed(_stored_searches(store)):
            self._stored |= earlier.proposals
            if earlier.seed == written.keys.seed:
                written = written.with_sobol(earlier.sobol)
        self.written = written
        self._used: dict[str, list[list[float]]] = {}
        self._methods: list[_Method] = []
        self._axes = {
            label: {name: _stored_axis(axis, name in method.shared) for name, axis in written.axes(label).items()}
            for label, method in written.methods.items()
        }

    def check(self) -> None:
        """Refuses an axis with an end or a choice that cannot be trained, and reads the data that any choice names."""
        document = self.written.document
        for label, method in self.written.methods.items():
            for name in method.written.keys() & set(SEARCH_KEYS):
                problem = f"in a search, {name!r} is a column of the tables: rename the parameter"
                raise document.error(("methods", label, name), problem)
            for task in self.written.tasks if self._keys.draws else ():
                for name, points in self.written.extremes(task, label).items():
                    if len({repr(each.values[name]) for each in self._settings.bind(points)}) < len(points):
                        raise document.error((*method.parent(name), name), "this lists one value twice: remove one")

    def start(self, plan: Plan, bound: Sequence[Bound]) -> Plan:
        """`plan` has the trials of the grid or the draws, which were made from `bound`."""
        methods: dict[tuple[str, str, int], _Method] = {}
        self._epochs, self.written = plan.goal.epochs, self.written.with_epochs(plan.goal.epochs, plan.goal.every)
        for trial in plan.trials:
            if (key := (trial.setting.task, trial.setting.method, trial.tested_fold)) not in methods:
                own = [each for each in bound if (each.point.task, each.point.method) == key[:2]]
                methods[key] = _Method(*key, own, list(self.written.drawn[key[1]]))
            methods[key].trials.append(trial)
        self._methods = list(methods.values())
        for method in self._methods if self._keys.draws else ():
            method.trials = self._labelled(method.trials, DRAW, first=0)
        for method in self._methods if self.written.rungs else ():
            settings = {trial.setting for trial in method.trials}
            # An estimator is fitted at once, so nothing can be saved on it.
            if len(settings) > 1 and not any(setting.specification.estimator for setting in settings):
                method.trials = [replace(trial, until=self.written.rungs[0]) for trial in method.trials]
        self._warn(plan)
        return self._plan(plan)

    def advance(self, plan: Plan, outcomes: Mapping[str, Outcome]) -> Plan:
        """Takes one step for each method whose trials have all finished. If there is none, it returns `plan` itself.

        `outcomes` are by training. A failed trial is not finished, so its method waits for a later launch.
        """
        due = [m for m in self._methods if not m.problem and (m.contenders or self._unplanned(m).trials)]
        due = [m for m in due if all(outcomes[t.training].is_finished for t in m.trials if not t.is_stopped)]
        for method in due:
            alone = plan.only(trial for trial in method.trials if not trial.is_stopped)
            own = by_trial(alone, outcomes)
            if method.contenders:
                rung = method.contenders[0].until or 0
                self._halve(method, *halving.at_rung(alone, own, rung), baseline.reference(plan, method.task))
                continue
            if not self._unplanned(method).settings:
                self._confirm(method, selection.winner(alone, own), plan.goal)
                continue
            try:
                self._add_round(method, _scores(alone, own), plan.goal)
            except (StudyFileError, InputError) as error:  # values that are allowed one by one, but not together
                method.problem = f"a proposed setting cannot be trained ({error})"
        return self._plan(plan) if due else plan

    def _halve(self, method: _Method, at_rung: Plan, outcomes: Mapping[str, Outcome], kept: Setting | None) -> None:
        """`kept` goes on whatever its score, as verdicts need it. It takes a place, though never the only one."""
        ranked = [setting for setting, _ in halving.ranked(at_rung, outcomes)]
        places, later = (
            math.ceil(len(ranked) / self._factor),
            [e for e in self.written.rungs if e > at_rung.goal.epochs],
        )
        going = set(ranked[:places])
        if kept in ranked[places:]:
            going = {*ranked[: max(1, places - 1)], kept}
        until = later[0] if later and len(going) > 1 else None
        method.trials = [
            replace(trial, until=until) if trial.setting in going else replace(trial, is_stopped=True)
            for trial in method.trials
        ]

    @property
    def _factor(self) -> int:
        return self._keys.halving.factor if self._keys.halving else 0

    def _later_epochs(self, method: _Method) -> int:
        if not (trials := method.contenders):
            return 0
        settings, epochs = len({trial.setting for trial in trials}), 0
        rungs, each = [e for e in self.written.rungs if e >= (trials[0].until or 0)], len(trials) // settings
        for start, end in itertools.pairwise([*rungs, self._epochs]):
            settings = math.ceil(settings / self._factor)
            epochs += settings * each * (end - start)
        return epochs

    def _add_round(self, method: _Method, scores: list[float], goal: Goal) -> None:
        seed = [self._keys.seed, method.task, method.label, method.rounds + 1]
        given = self.written.axes(method.label), dict(zip(method.places, scores, strict=True)), self._keys.round, seed
        key = proposals.key(*given)
        # A last round that is cut short is still proposed whole, so that a larger `adaptive` keeps its settings.
        self._used[key] = self._stored.get(key) or [list(place) for place in proposals.propose(*given)]
        places = [tuple(place) for place in self._used[key][: self._unplanned(method).settings]]
        bound = self._settings.bind(self.written.points(method.task, method.label, places))
        trials = [each for each in self._settings.trials(bound, goal) if each.tested_fold == method.fold]
        method.rounds += 1
        method.trials += self._labelled(trials, ADAPTIVE, len(method.places), method.rounds)
        method.bound += bound
        method.places += places

    def _confirm(self, method: _Method, winner: Setting | None, goal: Goal) -> None:
        method.is_over = True
        if winner is not None:
            bound = next(each for each in method.bound if repr(each.values) == repr(winner.values))
            trials = self._settings.trials([bound], goal, self.written.confirmation_seeds)
            setting = replace(winner, stage=CONFIRM, round=None)
            method.trials += [replace(trial, setting=setting) for trial in trials if trial.fold == method.fold]

    def _labelled(self, trials: Sequence[Trial], stage: str, first: int, round: int | None = None) -> list[Trial]:
        settings: dict[Setting, Setting] = {}
        for setting in (trial.setting for trial in trials):
            if setting not in settings:
                edge = any(axis.is_edge(setting.values[name]) for name, axis in self._axes[setting.method].items())
                settings[setting] = replace(setting, stage=stage, draw=first + len(settings), round=round, edge=edge)
        return [replace(trial, setting=settings[trial.setting]) for trial in trials]

    def _unplanned(self, method: _Method) -> Unplanned:
        settings = self.written.budget(method.label) - len(method.places) if self._keys.draws else 0
        trials = settings * len({trial.replicate for trial in method.trials if trial.setting.stage != CONFIRM}) + (
            0 if method.is_over else self._keys.confirm
        )
        return Unplanned(
            task=method.task,
            method=method.label,
            settings=settings,
            trials=trials,
            epochs=self._later_epochs(method),
            problem=method.problem,
        )

    def _plan(self, plan: Plan) -> Plan:
        unplanned, trials = [], list[Trial]()
        for _, of_folds in itertools.groupby(self._methods, lambda method: (method.task, method.label)):
            methods = list(of_folds)
            own = list(map(self._unplanned, methods))
            furthest = max(own, key=lambda each: (bool(each.problem), each.settings))
            unplanned.append(replace(furthest, trials=sum(e.trials for e in own), epochs=sum(e.epochs for e in own)))
            by_setting = defaultdict(list)
            for trial in (trial for method in methods for trial in method.trials):
                by_setting[trial.setting].append(trial)
            trials += itertools.chain(*by_setting.values())
        search = Search(
            draws=self._keys.draws or 0,
            adaptive=self._keys.adaptive,
            round_size=self._keys.round,
            seed=self._keys.seed,
            confirmation_seeds=self.written.confirmation_seeds,
            axes=self._axes,
            sobol=self.written.sobol,
            proposals=dict(sorted(self._used.items())),
            rungs=self.written.rungs,
            factor=self._factor,
            unplanned=tuple(each for each in unplanned if each.trials or each.epochs),
        )
        return self._settings.with_data(replace(plan, trials=tuple(trials), search=search))

    def _warn(self, plan: Plan) -> None:
        wanted = (self._keys.draws or 0) + self._keys.adaptive
        counts = {label: self.written.budget(label) for label in self.written.methods}
        if few := [f"{label} has only {n} setting{'s' * (n != 1)}" for label, n in counts.items() if n < wanted]:
            log.warning(
                "%s, and the search asks for %d: each is tried once. For equal tuning, give a range, as with "
                "'search: {space: {optimizer.lr: {loguniform: [1e-3, 1]}}}'.",
                *(", ".join(few), wanted),
            )
        if self._keys.confirm and any(baseline.reference(plan, task) for task in self.written.tasks):
            log.warning(
                "Only each method's winner is confirmed, so plain ERM will have no fresh seeds to be compared on. "
                "Add the method 'mean: {}'."
            )


def _scores(plan: Plan, outcomes: Mapping[str, Outcome]) -> list[float]:
    """Of each setting, under the plan's rule."""
    found, by_setting = selection.scores(plan, outcomes), defaultdict(list)
    for trial in (trial for trial in plan.trials if not trial.only_selects):
        by_setting[trial.setting].append(found.get(trial.id, math.nan))
    return list(map(proposals.mean_score, by_setting.values()))


def _stored_axis(axis: Distribution, is_shared: bool) -> Axis:
    if isinstance(axis, Range):
        values = [axis.low, axis.high]
    else:
        values = [axis.values[0], axis.values[-1]] if axis.kind == "integers" else list(axis.values)
    return Axis(kind=axis.kind, values=values, is_shared=is_shared)


def _stored_searches(store: Store | None) -> list[Search]:
    """The latest first. The earlier ones count too, as a search may have shrunk in between."""
    found = []
    with contextlib.suppress(InputError):  # a damaged plan is about to be replaced
        for plan in store.plans() if store else ():
            found += [plan.search] if plan.search else []
    return found
