"""Trains the winners of a pack again, and sets the results beside the packed ones.

They are trained from the packed plan, so no search is repeated, and no default of this version can differ.
"""

import io
import math
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from study.analysis import headline
from study.api import launch
from study.api.handle import Study
from study.checks import preflight
from study.core.errors import InputError, choices
from study.core.plan import Plan, Resources
from study.core.search import GRID
from study.core.splits import TEST
from study.data import readers
from study.host import allocation
from study.planning.planned import Planned
from study.sharing import local_files, received
from study.sharing.archive import MANIFEST, Archive
from study.store.store import Store

_UNPACKED = "pack"
_COLUMNS = ["task", "method", "metric", "packed", "ours", "difference", "std", "n", "mark", "agrees", "note"]
_ROUNDING = 1e-4  # relative, for results that every seed shares


def reproduce(
    file: Path,
    dir: str | os.PathLike[str] | None,
    methods: Collection[str],
    address: str | None,
    data: Path | None,
    is_trusted: bool,
    progress: bool,
) -> tuple[Study, pd.DataFrame]:
    archive = Archive(file)
    store = Store(f"studies/{file.stem}-reproduced" if dir is None else dir)
    folder = _folder(archive, store)
    whole = received.plan_in(archive, folder)
    packed = _table(archive, "by_seed", whole)
    plan = _winners(whole, set(_table(archive, "choices", whole)["trial_id"]), methods)
    if (code := dict(local_files.plugins_of(plan))) and not is_trusted:
        raise InputError(
            f"{file} runs code that came with it ({', '.join(code)}), which can do all that you can. Unzip it to read "
            "that code. If you trust it, add --trust-code (in Python, trust_code=True)"
        )
    archive.unpack(folder)
    plan = replace(received.with_data_at(plan, data), resources=_resources(plan.resources, address))
    done = launch.run_planned(_prepared(plan, folder), store, address, progress)
    return done, compared(plan, packed, done.select().by_seed)


def compared(plan: Plan, packed: pd.DataFrame, ours: pd.DataFrame) -> pd.DataFrame:
    """Both tables are a `Selection.by_seed`.

    Another machine rounds differently, and at worst that changes a training as much as a new seed would. So the means
    agree within two standard errors of the difference between two sets of seeds.
    """
    shown = [*headline.counterparts(plan, plan.rule), *headline.shown(plan, plan.rule)]
    metrics = dict.fromkeys(column.name for column in shown if column.role == TEST)
    rows = []
    for task, method in dict.fromkeys((setting.task, setting.method) for setting in plan.settings):
        tables = [
            each[(each["task"] == task) & (each["method"] == method)].set_index("seed") for each in (packed, ours)
        ]
        for metric in metrics:
            old, new = (table[metric].dropna().sort_index() for table in tables)
            if len(old):
                numbers = (old.mean(), new.mean(), new.mean() - old.mean(), new.std(), len(new))
                rows.append((task, method, metric, *numbers, *_judged(old, new)))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _judged(old: "pd.Series[float]", new: "pd.Series[float]") -> tuple[str, str, str]:
    """The mark, whether it is met, and a note."""
    if len(new) < len(old):
        return "", "no", f"no result on {len(old) - len(new)} of {len(old)} seeds"
    if old.to_dict() == new.to_dict():
        return "identical", "yes", ""
    allowed = max(_ROUNDING * abs(old.mean()), 2 * old.std() * math.sqrt(2 / len(old)) if len(old) > 1 else 0)
    is_met = abs(new.mean() - old.mean()) <= allowed
    if len(old) == 1 and not is_met:
        return "", "", "one seed cannot tell chance from a fault"
    return f"within {allowed:.2g}", "yes" if is_met else "no", ""


def _folder(archive: Archive, store: Store) -> Path:
    """Where the pack is unpacked. Results that were there before would be compared in place of new ones."""
    if store.files.folder is None:
        raise InputError(f"a pack cannot be unpacked into {store.location}: give --dir a folder")
    folder = store.files.folder / _UNPACKED
    is_taken = store.exists() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir())))
    if is_taken and store.files.read(f"{_UNPACKED}/{MANIFEST}") != archive.manifest:
        raise InputError(f"{store.location} holds another study or pack: give --dir a new folder")
    return folder


def _table(archive: Archive, name: str, plan: Plan) -> pd.DataFrame:
    """With the labels of the plan, which CSV may have read as numbers or as gaps."""
    labels = {trial.id: trial.setting for trial in plan.trials}
    try:
        table = pd.read_csv(io.BytesIO(archive.read(f"tables/{name}.csv")), dtype=str)  # every digit
        settings = [labels[trial_id] for trial_id in table["trial_id"]]
        table = table.astype({"seed": int} | {name: float for name in plan.goal.columns if name in table})
    except (KeyError, ValueError):
        raise archive.damaged(f"tables/{name}.csv cannot be read") from None
    return table.assign(task=[each.task for each in settings], method=[each.method for each in settings])


def _winners(plan: Plan, selected: Collection[str], methods: Collection[str]) -> Plan:
    """A plan without a search, in which each seed and fold of a method has only its selected setting."""
    trials = [trial for trial in plan.trials if trial.id in selected]
    known = dict.fromkeys(trial.setting.method for trial in trials)
    for method in (method for method in methods if method not in known):
        raise InputError(f"the pack has no results of a method {method!r}: {choices(method, known)}")
    trials = [trial for trial in trials if not methods or trial.setting.method in methods]
    plain = (replace(each, setting=replace(each.setting, stage=GRID, draw=None, round=None)) for each in trials)
    baseline = plan.baseline if any(trial.setting.method == plan.baseline for trial in trials) else None
    return replace(plan.only(plain), search=None, baseline=baseline).needing("tables")


def _resources(packed: Resources, address: str | None) -> Resources:
    """As many threads as the author had, since they decide the rounding, but no more than this machine has."""
    if address is not None:
        return packed
    cpu = min(packed.cpu, allocation.cores())
    workers = max(0, min(packed.loader_workers, int(cpu) - packed.threads))
    return Resources(cpu=cpu, gpu=None if packed.gpu else packed.gpu, loader_workers=workers)


def _prepared(plan: Plan, folder: Path) -> Planned:
    """Reads the data, which must be what the study was trained on, and tries a step of each method."""
    needed = {trial.specification.data.key: trial.specification.data for trial in plan.trials}
    examples = {key: readers.find_again(data, None, plan.resources.loader_workers) for key, data in needed.items()}
    firsts = {(trial.setting.task, trial.setting.method): trial for trial in reversed(plan.trials)}
    costs = {labels: preflight.try_method([trial], plan.goal, examples) for labels, trial in firsts.items()}
    return Planned(plan=plan, examples=examples, costs=costs, folder=folder)
