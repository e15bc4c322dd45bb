"""The commands that list trials, epochs, classes, groups, domains, verdicts and predictions, or compare studies."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

import study
from study.cli.options import (
    Data,
    Epoch,
    Experiment,
    FormatOption,
    Metric,
    OptionalDir,
    Per,
    Prefer,
    Retrain,
    TrackingUri,
    TrustCode,
    Within,
    setting_values,
)
from study.cli.output import Format, print_fitted, print_json, print_table
from study.reporting.terminal import note

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer()
_SECTIONS = ("data", "task", "metric")

Task = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this task. Repeatable.")]
Method = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this method. Repeatable.")]
Baseline = Annotated[str | None, typer.Option(metavar="METHOD", help="What to compare with.", show_default="plain ERM")]
Seed = Annotated[list[int] | None, typer.Option(metavar="N", help="Only this seed. Repeatable.")]
Setting = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only such settings. Repeatable.")]


class Table(StrEnum):
    classes = "classes"
    trials = "trials"


class Tests(StrEnum):
    comparison = "comparison"
    intervals = "intervals"


class Compared(StrEnum):
    files = "files"
    summary = "summary"
    differences = "differences"


@app.command()
def verdicts(
    dir: OptionalDir = None,
    table: Annotated[
        Tests, typer.Option(case_sensitive=False, help="Each method against the baseline, or its own results.")
    ] = Tests.comparison,
    baseline: Baseline = None,
    retrain: Retrain = False,
    data: Data = None,
    trust_code: TrustCode = False,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    format: FormatOption = Format.table,
) -> None:
    """Whether each method is better than the baseline, for new seeds and new test examples together."""
    done = study.load(dir, tracking_uri=tracking_uri, experiment=experiment)
    if table is Tests.intervals:
        print_fitted(done.intervals(retrain=retrain, data=data, trust_code=trust_code), format, _SECTIONS)
        return
    rows = done.verdicts(baseline=baseline, retrain=retrain, data=data, trust_code=trust_code)
    if format.is_for_reading and len(rows):
        note(f"Each method minus {' or '.join(rows['baseline'].unique())} (the baseline), with the 95% interval:")
        rows = rows[["task", "method", "metric", "n", "difference", "lower", "upper", "p_holm", "verdict", "note"]]
    print_fitted(rows, format, _SECTIONS)


@app.command()
def across_tasks(
    dir: OptionalDir = None,
    baseline: Baseline = None,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    format: FormatOption = Format.table,
) -> None:
    """Each method's mean rank over the tasks, and its wins, losses and mean difference against the baseline."""
    rows = study.load(dir, tracking_uri=tracking_uri, experiment=experiment).across_tasks(baseline=baseline)
    if rows.empty:
        raise study.InputError("there is nothing to rank: that takes two tasks with results in the same test metric")
    print_fitted(rows.drop(columns="p") if format.is_for_reading else rows, format, _SECTIONS)


@app.command()
def domains(
    dir: OptionalDir = None,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    format: FormatOption = Format.table,
) -> None:
    """Under leave_out, each method's result on each domain, their mean and their worst."""
    rows = study.load(dir, tracking_uri=tracking_uri, experiment=experiment).domains()
    if rows.empty:
        raise study.InputError("this takes results on two domains or more: give the dataset leave_out, and run it")
    print_fitted(rows, format, _SECTIONS)


@app.command()
def predictions(
    dir: OptionalDir = None,
    task: Task = None,
    method: Method = None,
    seed: Seed = None,
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this split. Repeatable.")] = None,
    data: Data = None,
    trust_code: TrustCode = False,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    format: FormatOption = Format.table,
) -> None:
    """The selected trials' label, prediction and loss for each example of the validation and test splits."""
    done = study.load(dir, tracking_uri=tracking_uri, experiment=experiment)
    rows = done.predictions(task=task, method=method, seed=seed, split=split, data=data, trust_code=trust_code)
    print_table(rows, format)


@app.command()
def trials(
    dir: OptionalDir = None,
    task: Task = None,
    method: Method = None,
    seed: Seed = None,
    setting: Setting = None,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    format: FormatOption = Format.table,
) -> None:
    """A row for each trial, at its last epoch."""
    done = study.load(dir, tracking_uri=tracking_uri, experiment=experiment)
    _print(done.trials(task=task, method=method, seed=seed, setting=setting_values(setting)), format)


@app.command()
def history(
    dir: OptionalDir = None,
    task: Task = None,
    method: Method = None,
    seed: Seed = None,
    setting: Setting = None,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    format: FormatOption = Format.table,
) -> None:
    """A row for each trial and epoch."""
    done = study.load(dir, tracking_uri=tracking_uri, experiment=experiment)
    _print(done.history(task=task, method=method, seed=seed, setting=setting_values(setting)), format)


@app.command()
def classes(
    dir: OptionalDir = None,
    table: Annotated[
        Table, typer.Option(case_sensitive=False, help="Each class's accuracy, or each trial's class metrics.")
    ] = Table.classes,
    data: Data = None,
    trust_code: TrustCode = False,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    format: FormatOption = Format.table,
) -> None:
    """The selected trials' test accuracy by class; or balanced and worst-class accuracy and calibration error."""
    done = study.load(dir, tracking_uri=tracking_uri, experiment=experiment)
    print_table(getattr(done.classes(data=data, trust_code=trust_code), table), format)


@app.command()
def groups(
    dir: OptionalDir = None,
    metric: Metric = None,
    epoch: Epoch = None,
    per: Per = None,
    within: Within = None,
    prefer: Prefer = None,
    data: Data = None,
    trust_code: TrustCode = False,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    format: FormatOption = Format.table,
) -> None:
    """The selected trials' loss and accuracy by group, on every split that has groups."""
    done = study.load(dir, tracking_uri=tracking_uri, experiment=experiment)
    print_table(done.groups(metric, epoch, per, within=within, prefer=prefer, data=data, trust_code=trust_code), format)


@app.command()
def compare(
    dirs: Annotated[list[str], typer.Argument(metavar="DIR DIR...", help="The later ones are set against the first.")],
    table: Annotated[
        Compared | None, typer.Option(case_sensitive=False, help="Which table to print.", show_default="all three")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Set every method against this one of the first study.")
    ] = None,
    metric: Metric = None,
    epoch: Epoch = None,
    per: Per = None,
    within: Within = None,
    prefer: Prefer = None,
    trust_code: TrustCode = False,
    format: FormatOption = Format.table,
) -> None:
    """What differs between studies' files, and their selected results side by side, paired by seed."""
    if table is None and format is Format.csv:
        raise study.InputError("a CSV file holds one table: add --table files, summary or differences")
    found = study.compare(
        *dirs,
        baseline=baseline,
        metric=metric,
        epoch=epoch,
        per=per,
        within=within,
        prefer=prefer,
        trust_code=trust_code,
    )
    if table is None and format is Format.json:
        print_json(vars(found))
        return
    first = found.files.columns[-len(dirs)]
    headings = {
        Compared.files: "What differs between the files:",
        Compared.summary: "The selected trials:",
        Compared.differences: f"Each minus {baseline or 'the same method'} in {first}, paired by seed:",
    }
    for place, name in enumerate([table] if table else Compared):
        if place:
            print(flush=True)
        if name is Compared.files and found.files.empty and format.is_for_reading:
            note("The files do not differ, and nor do their data and code.")
            continue
        note(headings[name])
        rows = getattr(found, name)
        rows = _briefly(rows) if name is Compared.differences and format.is_for_reading else rows
        print_fitted(rows, format, () if name is Compared.files else ["task"])


def _briefly(rows: "pd.DataFrame") -> "pd.DataFrame":
    """One row for a method that cannot be compared in any metric, for one reason."""
    keys = ["task", "method", "study"]
    by_method = rows.groupby(keys)
    is_void = (by_method["n"].transform("max") == 0) & (by_method["note"].transform("nunique") == 1)
    return (
        rows.assign(metric=rows["metric"].mask(is_void, "all"))
        .drop_duplicates([*keys, "metric"])
        .drop(columns=["primary", "basis", "needs"])
    )


def _print(rows: "pd.DataFrame", format: Format) -> None:
    print_table(rows, format)
    if rows.empty:
        note("No row meets all the conditions, or none has been trained yet.")
