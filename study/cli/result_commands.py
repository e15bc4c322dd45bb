"""The commands that start from a study's results."""

from __future__ import annotations

import contextlib
import sys
import threading
import webbrowser
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

import study
from study.cli import output
from study.cli.options import (
    Data,
    Dir,
    Epoch,
    Experiment,
    FormatOption,
    Metric,
    OptionalDir,
    Per,
    Prefer,
    Retrain,
    ToExperiment,
    TrackingUri,
    TrustCode,
    Within,
)
from study.cli.output import Format, print_table
from study.reporting.formats import printable
from study.reporting.terminal import note

if TYPE_CHECKING:
    from study.core.plan import Rule

app = typer.Typer()


class Table(StrEnum):
    summary = "summary"
    hyperparameters = "hyperparameters"
    choices = "choices"
    by_seed = "by_seed"
    folds = "folds"


@app.command()
def select(
    dir: OptionalDir = None,
    table: Annotated[Table, typer.Option(case_sensitive=False, help="Which table to print.")] = Table.summary,
    metric: Metric = None,
    epoch: Epoch = None,
    per: Per = None,
    within: Within = None,
    prefer: Prefer = None,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    format: FormatOption = Format.table,
) -> None:
    """Pick each method's best setting on validation, under the file's rule or any other."""
    done = study.load(dir, tracking_uri=tracking_uri, experiment=experiment)
    if table is Table.summary and format is Format.table:
        print(done.answer(metric, epoch, per, within=within, prefer=prefer, width=output.width()), end="")
        return
    chosen = done.select(metric, epoch, per, within=within, prefer=prefer)
    note(describe_rule(chosen.rule))
    if table is Table.folds:
        output.print_fitted(chosen.folds, format, ["task"])
    else:
        print_table(
            chosen.headline if table is Table.summary and format.is_for_reading else getattr(chosen, table), format
        )
    if table is not Table.summary:
        for row in chosen.summary[chosen.summary["note"] != ""].to_dict("records"):
            note(f"{row['task']}, {row['method']}: {row['note']}")


@app.command()
def rerun(
    arguments: Annotated[
        list[str], typer.Argument(metavar="[DIR] TRIAL_ID", help="The id of a trial, or of its MLflow run.")
    ],
    data: Data = None,
    trust_code: TrustCode = False,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    format: FormatOption = Format.table,
) -> None:
    """Train one trial again, here and without Ray, and compare it with the stored curve."""
    *dir, trial_id = arguments
    if len(dir) != (experiment is None):
        raise study.InputError(
            "write 'study rerun DIR TRIAL_ID', or 'study rerun --tracking-uri URI --experiment NAME TRIAL_ID'"
        )
    done = study.load(*dir, tracking_uri=tracking_uri, experiment=experiment)
    again = done.rerun(trial_id, data=data, trust_code=trust_code)
    print_table(again.history, format)
    note(again.message)
    raise typer.Exit(0 if again.matches else 1)


@app.command()
def report(
    dir: OptionalDir = None,
    out: Annotated[str | None, typer.Option(metavar="FOLDER", help="Where to.", show_default="DIR/report")] = None,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    retrain: Retrain = False,
    data: Data = None,
    trust_code: TrustCode = False,
) -> None:
    """Write one HTML page with the study's figures and tables, each also as a file for a paper."""
    done = study.load(dir, tracking_uri=tracking_uri, experiment=experiment)
    print(done.report(out, retrain=retrain, data=data, trust_code=trust_code))


@app.command()
def export(
    dir: Dir,
    trial_id: Annotated[str, typer.Argument(metavar="TRIAL_ID", help="The id of a trial, or of its MLflow run.")],
    out: Annotated[str, typer.Option(metavar="FOLDER", help="Where to. It must be new or empty.")],
    register: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also put it in MLflow's model registry, linked to its run.")
    ] = None,
    epoch: Annotated[
        int | None, typer.Option(metavar="N", help="Whose weights.", show_default="the one that selection reports")
    ] = None,
    typed: Annotated[
        bool, typer.Option("--typed", help="Give a table's columns types, which CSV requests and Spark need.")
    ] = False,
    data: Data = None,
    trust_code: TrustCode = False,
    tracking_uri: TrackingUri = None,
) -> None:
    """Write a trial as an MLflow model, which takes raw rows or images and loads without risksweep."""
    done = study.load(dir, tracking_uri=tracking_uri)
    model = done.export(trial_id, out, register=register, epoch=epoch, typed=typed, data=data, trust_code=trust_code)
    note(f"Exported the weights of epoch {model.epoch} to {model.folder}. It takes {model.takes}.")
    print(model.uri)


@app.command()
def ui(
    dir: Dir,
    port: Annotated[
        int | None, typer.Option(metavar="N", help="The port on 127.0.0.1.", show_default="5000, or a free one")
    ] = None,
    tracking_uri: TrackingUri = None,
    browser: Annotated[bool, typer.Option(help="Open the page, when run from a terminal.")] = True,
) -> None:
    """Browse the study's runs in MLflow's UI."""
    done = study.load(dir, tracking_uri=tracking_uri)
    note("Starting MLflow…")
    with done.ui(port) as link:
        print(link, flush=True)
        output.check_output()
        for task, curves in link.curves.items():
            note(f"\nCurves of {printable(task)}, each in its method's colour:\n{curves}")
        if link.summary:
            note(f"\nThe summary, with the results and the report:\n{link.summary}")
        note("\nAfter a reload, choose 'All trials' at MLflow's top right for the columns. Ctrl-C ends this.")
        if browser and sys.stdout.isatty():
            threading.Thread(target=_open, args=[link], daemon=True).start()
        threading.Event().wait()


@app.command()
def sync(dir: Dir, tracking_uri: TrackingUri = None, experiment: ToExperiment = None) -> None:
    """Bring an MLflow up to date with the study's folder. It may be a new one."""
    study.load(dir).sync(tracking_uri, experiment=experiment)
    note("MLflow is up to date.")


@app.command()
def prune(
    dir: Dir,
    keep: Annotated[str, typer.Option(metavar="all|selected|none", help="Whose weights stay.")],
    all_studies: Annotated[
        bool, typer.Option("--all-studies", help="Also delete the weights of other studies in the folder.")
    ] = False,
) -> None:
    """Delete weights. Tables, verdicts and predictions stay, and weights that are wanted later are trained again."""
    note(f"Freed {study.load(dir).prune(keep, all_studies=all_studies) / 1e6:,.1f} MB.")


def describe_rule(rule: Rule) -> str:
    epoch = f"the {rule.epoch} epoch" if isinstance(rule.epoch, str) else f"epoch {rule.epoch}"
    per = "for each seed" if rule.per == "seed" else "on the mean over seeds"
    near = f"Within {rule.within:g} of the best" if rule.within else "Among ties"
    ties = (
        f" {near}, {f'{rule.prefer}' if rule.prefer else 'the order of the grid'} decides."
        if rule.within or rule.prefer
        else ""
    )
    oracle = " The test results are too good for new data. The honest columns select on validation." * rule.oracle
    return f"Selected {'on test, ' * rule.oracle}by {rule.metric} at {epoch}, {per}.{ties}{oracle}"


def _open(link: str) -> None:
    with contextlib.suppress(webbrowser.Error):
        # A browser in the terminal cannot show the page, and would take the terminal over.
        if type(found := webbrowser.get()) is not webbrowser.GenericBrowser and not isinstance(
            found, webbrowser.Elinks
        ):
            found.open(link)
