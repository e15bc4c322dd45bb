"""The arguments and options that several commands share."""

from typing import Annotated

import typer

from study.cli.output import Format
from study.core.errors import InputError

FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="CSV and JSON keep every digit.")]

# Of the commands that start from a study file
File = Annotated[str, typer.Argument(metavar="FILE_OR_PRESET", help="A study file, or a preset such as demo.")]
ToDir = Annotated[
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
Hours = Annotated[
    float | None, typer.Option(metavar="H", help="Stop in good order after so long. The same command goes on.")
]
ToExperiment = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The MLflow experiment. It is remembered.", show_default="the study's name"),
]
Dashboard = Annotated[str, typer.Option("--address", metavar="URL", help="Ray's dashboard, as http://HOST:8265.")]

# Of those that start from results
Dir = Annotated[str, typer.Argument(metavar="DIR", help="The study's folder.")]
OptionalDir = Annotated[str | None, typer.Argument(metavar="[DIR]", help="The study's folder.")]
TrackingUri = Annotated[str | None, typer.Option(metavar="URI", help="MLflow's address.", show_default="DIR/mlflow.db")]
Experiment = Annotated[str | None, typer.Option(metavar="NAME", help="With --tracking-uri, in place of DIR.")]
Data = Annotated[str | None, typer.Option(metavar="PATH", help="Where the data set is now, if it has moved.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Let the plugins stored with the study run.")]
Retrain = Annotated[
    bool, typer.Option("--retrain", help="Compute or train again the selected trials' outputs that are not stored.")
]
Metric = Annotated[str | None, typer.Option(metavar="M", help="A validation metric, such as val_acc.")]
Epoch = Annotated[str | None, typer.Option(metavar="E", help="last, best, or an epoch's number.")]
Per = Annotated[str | None, typer.Option(metavar="P", help="seed: a setting for each seed. mean: one for all.")]
Within = Annotated[float | None, typer.Option(help="Scores this close to the best are tied with it.")]
Prefer = Annotated[str | None, typer.Option(metavar="M", help="What decides a tie: norm, or a validation metric.")]


def setting_values(pairs: list[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for pair in pairs or []:
        name, _, text = (part.strip() for part in pair.partition("="))
        if not name or not text:
            raise InputError(f"--setting {pair}: write KEY=VALUE, as in --setting beta=0.5")
        values.setdefault(name, []).append(text)
    return values
