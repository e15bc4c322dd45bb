"""The tables that account for single trials: those that were selected, and those that are not complete."""

import shlex
from collections.abc import Sequence

import pandas as pd

from study.analysis.loss_definitions import depends_on_loss
from study.core.columns import FOLD
from study.reporting.report import columns, names, numerals
from study.reporting.report.results import Results
from study.reporting.report.table import Cell, Column, Table, words


def choices(results: Results, study: Sequence[str]) -> Table | None:
    """`study` is the arguments that name the study to a command."""
    chosen = results.selection.choices
    data = chosen[chosen["method"] != results.reference].reset_index(drop=True)
    if data.empty:
        return None
    trials = [results.trials[trial_id] for trial_id in data["trial_id"]]
    has_risk_code = bool(results.plan.goal.plugins)
    trust = [["--trust-code"] if has_risk_code or trial.setting.specification.plugins else [] for trial in trials]
    commands = [shlex.join(["study", "rerun", *study, t.id, *flag]) for t, flag in zip(trials, trust, strict=True)]
    column = results.selected_on
    scores = data[column.name] * names.scale(column)
    losses = data["trial_id"].map(results.loss_names(str(column.split)))
    has_several = depends_on_loss(column) and (losses.groupby(data["task"]).nunique() > 1).any()
    groups = [each for _, each in scores.groupby(losses)] if has_several else [scores]
    places = max(columns.decimals(column, each, [each.std()]) for each in groups)
    flags = [", ".join(flag for flag in ("tied", "edge") if row[flag]) for row in data.to_dict("records")]
    meaning = (
        "won by being tried first, and one on the edge has a value at or near an end of an axis"
        if results.is_drawn
        else "won by coming first in its grid, and one on the edge has the least or greatest value of an axis"
    )
    return Table(
        name="choices",
        caption=(
            "The selected trials. Each command trains one again and compares it with its stored curve. A tied trial "
            f"{meaning}."
        ),
        data=data.assign(rerun=commands),
        columns=[
            *columns.tasks(results, data),
            columns.methods(results, data),
            words("Seed", list(data["seed"]), True, "key"),
            *([words("Fold", list(data[FOLD]), True, "key")] if len(results.selection.folds) else []),
            words("Setting", [names.setting(trial.setting) for trial in trials]),
            *([words("Epoch", list(data["epoch"]), numeric=True)] if results.plan.rule.epoch == "best" else []),
            *([words("Loss", list(losses))] if has_several else []),
            words(names.brief_heading(column), [numerals.fixed(s, places) for s in scores], True),
            words("Flags", flags),
            Column("Rerun", [Cell(command, code=True) for command in commands]),
        ],
        groups=list(zip(data["task"], data["method"], strict=True)),
    )


def incomplete(results: Results) -> Table | None:
    """Trials that diverged or failed have a row for each setting and cause, and the others one for each method."""
    groups: dict[tuple[str, str, str, str, str], list[int]] = {}
    readable = {"": ""}
    for trial in results.whole_plan.trials:
        outcome = results.outcomes[trial.id]
        if outcome.status != "complete":
            setting = (
                "" if outcome.status in ("pending", "running", "stopped") else names.as_written(trial.setting.values)
            )
            readable.setdefault(setting, names.setting(trial.setting))
            key = trial.setting.task, trial.setting.method, setting, outcome.status, names.cause(outcome.cause or "")
            groups.setdefault(key, []).append(trial.seed)
    rows = [(*key[:4], len(seeds), " ".join(map(str, dict.fromkeys(seeds))), key[4]) for key, seeds in groups.items()]
    later = results.whole_plan.unplanned.items()
    rows += [(*method, "", "pending", count, "", "a later stage of the search") for method, count in later if count]
    if not rows:
        return None
    rows.sort(key=lambda row: results.tasks.index(row[0]))
    data = pd.DataFrame(rows, columns=["task", "method", "setting", "status", "trials", "seeds", "cause"])
    shown = data.assign(setting=data["setting"].map(readable))
    details = [words(name.capitalize(), list(shown[name]), name == "trials") for name in data.columns[2:]]
    return Table(
        name="incomplete",
        caption="The trials that are not complete. None of them can be selected, or counts in any mean."
        + " Those that are stopped were ended early by halving." * bool(results.totals["stopped"]),
        data=data,
        columns=[
            *columns.tasks(results, data),
            columns.methods(results, data),
            *(column for column in details if any(cell.text for cell in column.cells)),
        ],
        groups=list(data["task"]),
    )
