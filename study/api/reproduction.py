"""Trains the winning settings of a paper or a pack, and sets our results beside the published or packed ones."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from study.analysis import inline, optimum, selection, tables
from study.api.handle import Study
from study.api.launch import run
from study.api.lookup import StoreReader
from study.core.errors import InputError, choices
from study.core.plan import Plan
from study.planning.study_file import Overrides, StudyFile, as_input_error, open_study
from study.sharing.archive import is_pack

if TYPE_CHECKING:
    from search_spaces.schema import Published, Result

_COLUMNS = ["task", "method", "metric", "published", "ours", "difference", "std", "n", "mark", "agrees", "note"]


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    """A paper's or a pack's results beside ours.

    Attributes:
        source: The paper and its table, or the pack.
        table: A row for each published number or claim: `ours` is the mean over `n` seeds, `mark` says what counts as
            agreement, and `agrees` is yes, no, or empty without a mark. A method of your own has the same metrics.
            For a pack, the column `published` is called `packed`.
        study: The study that was trained.
    """

    source: str
    table: pd.DataFrame
    study: Study

    def _repr_html_(self) -> str:
        return inline.shown(self.source, self.table)


def reproduce(
    file: StudyFile,
    dir: str | os.PathLike[str] | None = None,
    *,
    method: str | Iterable[str] = (),
    set: Overrides = (),
    address: str | None = None,
    take_over: bool = False,
    data: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
    progress: bool = True,
) -> Reproduction:
    """Trains the winning settings of a pack, or of a preset or study file that has `published`, and compares.

    Args:
        file: The path of a pack. Or else it is as for `run`, and so are the arguments that are not listed here.
        dir: The study's folder. `run` can go on in it with the whole grids. For the pack `NAME.zip` the default is
            `studies/NAME-reproduced`.
        method: Trains only these methods, such as one that `set` adds. The others keep their published numbers.
        set: Changes to the file, as `{"methods.mine": {"algorithm": "./mine.py:Mine"}}`. A pack takes none.
        data: Where your copy of the data is, for a pack without it. For several data sets, the folder that has them.
        trust_code: Allows the code in a pack to run. It can do all that you can.
    """
    methods = [method] if isinstance(method, str) else list(method)
    if not isinstance(file, Mapping) and is_pack(file):
        if set or take_over:
            cure = "to change the study, unzip the pack and run its study file"
            raise InputError(f"a pack is reproduced as it is, so --set and --take-over do not apply: {cure}")
        from study.api import from_pack

        path, moved = Path(file).expanduser(), None if data is None else Path(data).expanduser().resolve()
        done, table = from_pack.reproduce(path, dir, methods, address, moved, trust_code, progress)
        return Reproduction(source=f"The study {done.name} in {path.name}", table=table, study=done)
    if data is not None:
        raise InputError("--data is only for a pack: give a study file's data with --set dataset.path or dataset.root")

    from search_spaces import overrides

    with as_input_error():
        changes = dict(
            set if isinstance(set, Mapping) else map(overrides.split, [set] if isinstance(set, str) else set)
        )
    space, store = open_study(file, dir, changes)
    if (published := space.file.published) is None:
        raise InputError(f"{space.document.origin} has no key published, so there is nothing to compare with: use run")
    changes["published.only"] = methods
    done = run(file, dir, set=changes, address=address, take_over=take_over, progress=progress)
    reader = StoreReader(store)
    plan = reader.plan()
    table = compared(published, plan, reader.outcomes(plan, True), done.select().by_seed)
    return Reproduction(source=published.source, table=table, study=done)


def compared(published: "Published", plan: Plan, outcomes: tables.Outcomes, chosen: pd.DataFrame) -> pd.DataFrame:
    gaps = optimum.gaps(plan, tables.evaluated_history(plan, outcomes), outcomes)
    chosen = chosen.merge(gaps[["trial_id", "epoch", optimum.GAP]], how="left")
    trained = dict.fromkeys((setting.task, setting.method) for setting in plan.settings)
    results = [each.model_copy(update={"task": each.task or next(iter(trained))[0]}) for each in published.results]
    for task, method in (labels for labels in trained if all(labels[1] != each.method for each in results)):
        metrics = dict.fromkeys(each.metric for each in results if each.task == task)
        results += [type(results[0])(task=task, method=method, metric=metric) for metric in metrics]
    seeds = len({trial.seed for trial in plan.trials})

    def values(result: "Result", method: str) -> "pd.Series[float]":
        own = chosen[(chosen["task"] == result.task) & (chosen["method"] == method)]
        if result.metric not in chosen and len(own):
            raise InputError(
                f"published: there is no column {result.metric!r}: {choices(result.metric, plan.goal.columns)}"
            )
        return own[result.metric].dropna() if len(own) else pd.Series(dtype=float)

    rows = []
    for result in results:
        ours = values(result, result.method)
        marks = _marks(result, ours.mean(), lambda method: values(result, method).mean())  # noqa: B023 (called at once)
        is_trained = (result.task, result.method) in trained
        notes = [f"no result on {seeds - len(ours)} of {seeds} seeds"] * (is_trained and len(ours) < seeds)
        known = [each for each in marks.values() if each is not None] + [False] * bool(marks and notes)
        agrees = "" if not known else "yes" if all(known) else "no"
        notes += [selection.ON_TEST] * plan.rule.oracle if is_trained else ["not trained"]
        published_value = math.nan if result.value is None else result.value
        spread = (ours - ours.min()).std()  # exactly 0 for equal values
        numbers = (published_value, ours.mean(), ours.mean() - published_value, spread, len(ours))
        rows.append((result.task, result.method, result.metric, *numbers, ", ".join(marks), agrees, "; ".join(notes)))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _marks(result: "Result", ours: float, of_method: Any) -> dict[str, bool | None]:
    """Each in words, and whether it is met. None if a number for it is lacking."""
    slack = {}
    if result.within is not None and result.value is not None:
        slack[f"within {result.within:g}"] = result.within - abs(ours - result.value)
    for word, sign, bound in (("above", 1, result.above), ("below", -1, result.below)):
        if bound is not None:
            name, number = (bound, of_method(bound)) if isinstance(bound, str) else (f"{bound:g}", bound)
            slack[f"{f'{result.by:g} ' * bool(result.by)}{word} {name}"] = sign * (ours - number) - result.by
    return {words: None if math.isnan(each) else bool(each > 0) for words, each in slack.items()}
