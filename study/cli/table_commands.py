"""The commands that list trials, epochs, classes, groups, verdicts and predictions."""

from enum import StrEnum
from typing import Annotated, Any

import typer

import study
from study.cli.output import Format, FormatOption, print_table
from study.cli.result_commands import (
    Data,
    Epoch,
    Experiment,
    Metric,
    OptionalDir,
    Per,
    Prefer,
    Retrain,
    TrackingUri,
    TrustCode,
    Within,
)
from study.reporting.terminal import note

app = typer.Typer()

Task = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this task. Repeatable.")]
Method = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this method. Repeatable.")]
Seed = Annotated[list[int] | None, typer.Option(metavar="N", help="Only this seed. Repeatable.")]
Setting = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only such settings. Repeatable.")]


class Table(StrEnum):
    classes = "classes"
    trials = "trials"


class Tests(StrEnum):
    comparison = "comparison"
    intervals = "intervals"


@app.command()
def verdicts(
    dir: OptionalDir = None,
    table: Annotated[
        Tests, typer.Option(case_sensitive=False, help="Each method against the baseline, or its own results.")
    ] = Tests.comparison,
    baseline: Annotated[
        str | None, typer.Option(metavar="METHOD", help="What to compare with.", show_default="plain ERM")
    ] = None,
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
        print_table(done.intervals(retrain=retrain, data=data, trust_code=trust_code), format)
        return
    rows = done.verdicts(baseline=baseline, retrain=retrain, data=data, trust_code=trust_code)
    if format.is_for_reading and len(rows):
        note(f"Each method minus {' or '.join(rows['baseline'].unique())}, with the 95% interval:")
        rows = rows[["task", "method", "metric", "n", "difference", "lower", "upper", "p_holm", "verdict", "note"]]
    print_table(rows, format)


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


def setting_values(pairs: list[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for pair in pairs or []:
        name, _, text = (part.strip() for part in pair.partition("="))
        if not name or not text:
            raise study.InputError(f"--setting {pair}: write KEY=VALUE, as in --setting beta=0.5")
        values.setdefault(name, []).append(text)
    return values


def _print(rows: Any, format: Format) -> None:
    print_table(rows, format)
    if rows.empty:
        note("No row meets all the conditions, or none has been trained yet.")
