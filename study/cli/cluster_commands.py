"""The commands for a cluster: submit a study, follow or stop its job, and examine the machines."""

import itertools
import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

import study
from study.cli import output
from study.cli.options import (
    Curves,
    Dashboard,
    File,
    FormatOption,
    Hours,
    Set,
    TakeOver,
    ToDir,
    ToExperiment,
    TrackingUri,
)
from study.cli.output import Format, print_json, print_table
from study.redaction import redacted
from study.reporting.terminal import note

if TYPE_CHECKING:
    from study.scheduling.jobs import Job

app = typer.Typer()
jobs = typer.Typer(help="Follow or stop a study that was submitted to a cluster.", no_args_is_help=True)
app.add_typer(jobs, name="job")

Id = Annotated[str, typer.Argument(metavar="JOB_ID", help="What 'study submit' printed.")]


@app.command()
def submit(
    file: File,
    address: Dashboard,
    dir: ToDir = None,
    set: Set = None,
    tracking_uri: TrackingUri = None,
    experiment: ToExperiment = None,
    curves: Curves = False,
    take_over: TakeOver = False,
    hours: Hours = None,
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
        hours=hours,
    )
    print(job.id, flush=True)
    for verb in ("follow", "stop"):
        note(f"To {verb} it: " + shlex.join(["study", "job", verb, job.id, "--address", redacted(address)]))
    if follow:
        _print_until_ended(job)


@jobs.command()
def status(id: Id, address: Dashboard) -> None:
    """Print pending, running, succeeded, failed or stopped."""
    print(study.job(id, address=address).status())


@jobs.command()
def follow(id: Id, address: Dashboard) -> None:
    """Print the job's output until it ends. Ctrl-C leaves the job running."""
    _print_until_ended(study.job(id, address=address))


@jobs.command()
def stop(id: Id, address: Dashboard) -> None:
    """Let the trials save, and end the job."""
    study.job(id, address=address).stop()
    note("The job has ended. Submit the study again to go on from its checkpoints.")


@app.command()
def doctor(
    address: Annotated[str | None, typer.Option(metavar="RAY", help="Each node of a Ray cluster.")] = None,
    seconds: Annotated[float, typer.Option(help="No check is begun after this time.")] = 30,
    format: FormatOption = Format.table,
) -> None:
    """Show the device and the versions, check each fast path against the plain one, and time them."""
    found = study.doctor(address, seconds=seconds)
    if format is Format.json:
        print_json(vars(found))
    elif format is Format.csv:
        print_table(found.checks, format)
    else:
        by_fact = found.nodes.set_index("node").fillna("").map(str).T.rename_axis("node").reset_index()
        for table in (by_fact, found.checks, found.rates):
            if len(table):
                print_table(table if address or table is by_fact else table.drop(columns="node"), format)
                print()
        rest = f" {found.unchecked} paths were not checked: raise --seconds." if found.unchecked else ""
        print("\n".join(f"Problem: {each}" for each in found.problems) or f"No problem was found.{rest}")
    if found.problems:
        note("\n".join(f"error: {each}" for each in found.problems) if format is Format.csv else "A check failed.")
        raise typer.Exit(1)


def _print_until_ended(job: "Job") -> None:
    for text in job.follow():
        for is_printed, lines in itertools.groupby(
            text.removesuffix("\n").split("\n"), lambda line: line.startswith(output.PRINTED)
        ):
            print(*lines, sep="\n", file=sys.stderr if is_printed else sys.stdout, flush=True)
        output.exit_if_output_ended()
    raise typer.Exit({"succeeded": 0, "stopped": 130}.get(job.status(), 1))
