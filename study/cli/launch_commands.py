"""The commands that start from a study file."""

import datetime
import shlex
from pathlib import Path
from typing import Annotated

import typer

import study
from study.cli import job_commands
from study.cli.output import Format, FormatOption, print_json, print_table
from study.cli.result_commands import ToExperiment, TrackingUri, describe_rule, note_failures
from study.redaction import redacted
from study.reporting.terminal import note

app = typer.Typer()
app.add_typer(job_commands.app, name="job")

File = Annotated[str, typer.Argument(metavar="FILE_OR_PRESET", help="A study file, or a preset such as demo.")]
Dir = Annotated[
    str | None, typer.Option("--dir", metavar="DIR", help="The study's folder.", show_default="studies/NAME")
]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the file. Repeatable.")
]
TakeOver = Annotated[
    bool, typer.Option("--take-over", help="Go on with the study in this folder, although another file wrote it.")
]
Curves = Annotated[
    bool, typer.Option("--curves", help="Train again to fill the curves of metrics that were added later.")
]


@app.command()
def run(
    file: File,
    dir: Dir = None,
    set: Set = None,
    address: Annotated[str | None, typer.Option(metavar="RAY", help="A Ray cluster, instead of this machine.")] = None,
    tracking_uri: TrackingUri = None,
    experiment: ToExperiment = None,
    curves: Curves = False,
    take_over: TakeOver = False,
    format: FormatOption = Format.table,
) -> None:
    """Train what is missing, then print the selection."""
    try:
        done = study.run(
            file,
            dir,
            set=set or (),
            address=address,
            tracking_uri=tracking_uri,
            experiment=experiment,
            curves=curves,
            take_over=take_over,
        )
    except KeyboardInterrupt:
        note("Interrupted. Run the same command again to go on from the checkpoints.")
        raise typer.Exit(130) from None
    chosen = done.select()
    note(f"\n{describe_rule(chosen.rule)}\n")
    print_table(chosen.headline if format.is_for_reading else chosen.summary, format)
    if format.is_for_reading and len(chosen.hyperparameters):
        print()
        print_table(chosen.hyperparameters, format)
    status = done.status()
    note_failures(status)
    if tracking_uri is None:
        note(f"\nTo browse the runs: study ui {_shortest(done.dir)}")
    if status.counts["complete"] + status.counts["diverged"] < status.trials:
        raise typer.Exit(1)


@app.command()
def plan(
    file: File,
    dir: Dir = None,
    set: Set = None,
    curves: Curves = False,
    take_over: TakeOver = False,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Also measure the time, memory and disk needed.")
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """Say what `run` would do, and why."""
    preview = study.plan(file, dir, set=set or (), curves=curves, take_over=take_over, estimate=estimate)
    if format is Format.json:
        print_json(vars(preview) | {"estimate": preview.estimate and vars(preview.estimate)})
        return
    print_table(preview.methods, format)
    note(
        f"\n{preview.name}: {preview.trials} trials of {preview.epochs} epochs in {preview.dir}; {preview.missing} "
        f"missing, which take {preview.trainings} trainings.\nThe collapse verdicts are numerical checks: see "
        "'study criteria collapse'."
    )
    if preview.to_measure:
        note(f"{preview.to_measure} finished trials will be measured on what is new, without training.")
    if preview.budgets:
        note(f"{preview.budgets} The key 'search' can make them equal.")
    if (needs := preview.estimate) is not None:
        note(
            f"\nAbout {datetime.timedelta(seconds=round(needs.seconds))}, {needs.memory_bytes / 1e9:.1f} GB of memory "
            f"and {needs.disk_bytes / 1e6:,.0f} MB of disk. This assumes:\n  " + "\n  ".join(needs.assumptions)
        )


@app.command()
def evaluate(
    file: File,
    dir: Dir = None,
    all: Annotated[bool, typer.Option("--all", help="Every complete trial, at its last epoch.")] = False,
    set: Set = None,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Train a trial again, here, where that is needed, and keep it.")
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """Measure the file's metrics on all its splits, from what the selected trials kept. No table changes."""
    print_table(study.evaluate(file, dir, all=all, set=set or (), retrain=retrain), format)


@app.command()
def submit(
    file: File,
    address: job_commands.Dashboard,
    dir: Dir = None,
    set: Set = None,
    tracking_uri: TrackingUri = None,
    experiment: ToExperiment = None,
    curves: Curves = False,
    take_over: TakeOver = False,
    follow: Annotated[bool, typer.Option("--follow", help="Print the job's output until it ends.")] = False,
) -> None:
    """Run the study on a cluster, as a Ray job that outlives this terminal. Prints the job's id."""
    job = study.submit(
        file,
        dir,
        address=address,
        set=set or (),
        tracking_uri=tracking_uri,
        experiment=experiment,
        curves=curves,
        take_over=take_over,
    )
    print(job.id, flush=True)
    for verb in ("follow", "stop"):
        note(f"To {verb} it: " + shlex.join(["study", "job", verb, job.id, "--address", redacted(address)]))
    if follow:
        job_commands.print_until_ended(job)


def _shortest(location: str) -> str:
    path = Path(location)
    return shlex.quote(str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else location)
