"""`study job`: follow or stop a study that was submitted to a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import study
from study.cli import streams
from study.reporting.terminal import note

if TYPE_CHECKING:
    from study.scheduling.jobs import Job

app = typer.Typer(help="Follow or stop a study that was submitted to a cluster.", no_args_is_help=True)

Id = Annotated[str, typer.Argument(metavar="JOB_ID", help="What 'study submit' printed.")]
Dashboard = Annotated[str, typer.Option("--address", metavar="URL", help="Ray's dashboard, as http://HOST:8265.")]


@app.command()
def status(id: Id, address: Dashboard) -> None:
    """Print pending, running, succeeded, failed or stopped."""
    print(study.job(id, address=address).status())


@app.command()
def follow(id: Id, address: Dashboard) -> None:
    """Print the job's output until it ends. Ctrl-C leaves the job running."""
    print_until_ended(study.job(id, address=address))


@app.command()
def stop(id: Id, address: Dashboard) -> None:
    """Let the trials save, and end the job."""
    study.job(id, address=address).stop()
    note("The job has ended. Submit the study again to go on from its checkpoints.")


def print_until_ended(job: Job) -> None:
    for output in job.follow():
        print(output, end="", flush=True)
        streams.exit_if_output_ended()
    raise typer.Exit({"succeeded": 0, "stopped": 130}.get(job.status(), 1))
