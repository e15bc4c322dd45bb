"""`study criteria`: list the criteria, check one for collapse, and assess the risks of models."""

from __future__ import annotations

import inspect
import math
import warnings
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from study.cli.criterion_arguments import CriterionBuilder, parse_risk, spelled
from study.cli.options import Data, FormatOption, TrustCode
from study.cli.output import Format, print_fitted, print_table
from study.reporting.terminal import note

if TYPE_CHECKING:
    from criteria.assessment import Assessment
    from criteria.collapse import Collapse

app = typer.Typer(help="List the criteria, check one for collapse, or assess models' risks.", no_args_is_help=True)

PlotOption = Annotated[Path | None, typer.Option(help="Also draw it, to this .png, .svg or .pdf file.")]


class Table(StrEnum):
    risks = "risks"
    excess = "excess"
    complexity = "complexity"


@app.command("list")
def list_criteria(format: FormatOption = Format.table) -> None:
    """The criteria and their parameters."""
    import pandas as pd

    import criteria
    from criteria.extras import OF_THE_DATA

    rows = []
    for name in criteria.names():
        kind = criteria.lookup(name)
        parameters = [
            parameter.name if parameter.default in (parameter.empty, None) else f"{parameter.name}={parameter.default}"
            for parameter in inspect.signature(kind).parameters.values()
            if parameter.name not in OF_THE_DATA
        ]
        summary = " ".join(inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].split())
        rows.append({"name": name, "parameters": ", ".join(parameters), "description": summary})
    print_fitted(pd.DataFrame(rows), format)


@app.command()
def collapse(
    name: Annotated[str, typer.Argument(help="A criterion's name, or ./file.py:Class.")],
    parameters: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Its parameters.")] = None,
    error_rates: Annotated[
        tuple[float, float], typer.Option(metavar="LEAST GREATEST", help="The error rates that models may have.")
    ] = (0.0, 1.0),
    plot: PlotOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Check numerically whether minimising a criterion on zero-one losses is just minimising the error."""
    import criteria

    name, pairs = parse_risk(name)
    pairs += parameters or []
    builder = CriterionBuilder()
    criterion = builder.build(name, pairs)
    with builder.reporting():
        found = criteria.check_collapse(criterion, error_rates)
        _draw(found, plot)
    row = {
        "criterion": spelled(name, pairs),
        "verdict": found.verdict,
        "plateau": ", ".join(f"{start:.8g} to {stop:.8g}" for start, stop in found.plateaus),
        "witness": ", ".join(f"{rate:.8g}" for rate in found.witness),
        "description": found.criterion,
    }
    _print([row], format)
    note(found.explain())


@app.command()
def assess(
    losses: Annotated[
        str, typer.Argument(help="A CSV file with a column for each model, an .npy, an .npz, or a study's folder.")
    ],
    risk: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[:KEY=VALUE,...]", help="Repeat for more.", show_default="mean, cvar:beta=0.95"),
    ] = None,
    delta: Annotated[float, typer.Option(help="The chance that any interval misses.")] = 0.05,
    bound: Annotated[float | None, typer.Option(help="The greatest loss possible. Most upper limits need it.")] = None,
    floor: Annotated[float | None, typer.Option(help="The least loss possible, if it is not 0.")] = None,
    table: Annotated[Table, typer.Option(help="Intervals, excess-risk bounds, or complexity measures.")] = Table.risks,
    decimal: Annotated[str | None, typer.Option(help="A CSV file's decimal mark, '.' or ',', if in doubt.")] = None,
    data: Data = None,
    trust_code: TrustCode = False,
    plot: PlotOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Any risks of one or more models, with confidence intervals that all hold at once."""
    import criteria

    builder = CriterionBuilder()
    risks = {text: builder.build(*parse_risk(text)) for text in risk or ["mean", "cvar:beta=0.95"]}
    with builder.reporting():
        models = _read(losses, decimal, data, trust_code)
        found = criteria.assess(models, risks, delta=delta, bound=bound, floor=floor)
        _draw(found, plot)
        if table is Table.complexity:
            _print([asdict(criteria.loss_complexity(models, delta=delta))], format)
            return
    rows = [asdict(row) for row in (found.rows if table is Table.risks else found.excess)]
    _print([row | {"description": risks[row["risk"]].describe()} for row in rows], format)

    sizes = " or ".join(f"{size:,}" for size in sorted({len(vector) for vector in models.values()}))
    note(f"Examples per model: {sizes}. All limits hold at once with {100 * (1 - delta):.10g}% confidence.")
    if any(math.isinf(row.lower) or math.isinf(row.upper) for row in found.rows):
        note(f"Some limits are unbounded: {_why_unbounded(found)}.")


def _why_unbounded(found: Assessment) -> str:
    if math.isinf(found.bound):
        return "state the greatest loss possible with --bound"
    if math.isinf(found.floor):
        return "some losses are negative, so state the least loss possible with --floor"
    return "those risks are not monotone in the losses, and have no Hölder constant on this range of losses"


def _read(source: str, decimal: str | None, data: str | None, trust_code: bool) -> dict[str, Any]:
    import criteria
    import study

    if "://" in source or Path(source).is_dir():
        return dict(study.load(source).test_losses(data=data, trust_code=trust_code))
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        models = criteria.read_losses(source, decimal=decimal)
    for warning in caught or []:
        note(f"{source}: {warning.message}.")
    return models


def _draw(found: Assessment | Collapse, path: Path | None) -> None:
    if path is not None:
        found.plot().savefig(path, format=path.suffix[1:].lower() or "png", dpi=150)


def _print(rows: list[dict[str, Any]], format: Format) -> None:
    import pandas as pd

    print_table(pd.DataFrame(rows), format)
