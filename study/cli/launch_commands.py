"""The commands that write a study file, or start from one."""

import bdb
import datetime
import logging
import shlex
import traceback
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import study
from study import plugins
from study.cli import output
from study.cli.options import (
    Curves,
    Data,
    Dir,
    File,
    FormatOption,
    Hours,
    Set,
    TakeOver,
    ToDir,
    ToExperiment,
    TrackingUri,
    TrustCode,
    setting_values,
)
from study.cli.output import Format, print_json, print_table
from study.cli.result_commands import describe_rule
from study.reporting.terminal import note

if TYPE_CHECKING:
    from study.analysis.status import StudyStatus
    from study.planning.preview import Preview

app = typer.Typer()
_FAILURES_SHOWN = 5
_FILES_SHOWN = 12


@app.command()
def init(folder: Annotated[str, typer.Argument(metavar="[FOLDER]", help="Where to write.")] = ".") -> None:
    """Write a commented study file and a plugin to start from. Nothing is overwritten."""
    from study.api import scaffold

    paths = scaffold.init(folder)
    note(f"Wrote {', '.join(map(str, paths))}.\nNext: study run {shlex.quote(str(paths[0]))}")


@app.command()
def schema() -> None:
    """Print the study file's JSON Schema, which gives editors completion."""
    from study.api import scaffold

    print_json(scaffold.schema())


@app.command()
def run(
    file: File,
    dir: ToDir = None,
    set: Set = None,
    address: Annotated[str | None, typer.Option(metavar="RAY", help="A Ray cluster, instead of this machine.")] = None,
    tracking_uri: TrackingUri = None,
    experiment: ToExperiment = None,
    curves: Curves = False,
    take_over: TakeOver = False,
    hours: Hours = None,
    format: FormatOption = Format.table,
) -> None:
    """Train what is missing, then print the results and the answer."""
    (warnings := logging.getLogger("study.api.launch")).addFilter(_is_not_in_the_tables)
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
            hours=hours,
        )
    except KeyboardInterrupt:
        note("Interrupted. Run the same command again to go on from the checkpoints.")
        raise typer.Exit(130) from None
    finally:
        warnings.removeFilter(_is_not_in_the_tables)
    status, place = done.status(), _shortest(done.dir)
    _note_failures(status)
    note(f"\nTo write the report: study report {place}")
    note(f"To browse the runs: study ui {place}\n" if tracking_uri is None else "")
    if format is Format.table:
        print(done.answer(width=output.width()), end="")
    else:
        _print_selection(done, format)
    if status.counts["failed"] or (status.counts["pending"] and hours is None):
        raise typer.Exit(1)


@app.command()
def pack(
    dir: Dir,
    out: Annotated[str, typer.Option(metavar="FILE.zip", help="The file to write.")],
    anonymous: Annotated[bool, typer.Option("--anonymous", help="Leave out local paths, user and host names.")] = False,
    with_data: Annotated[bool, typer.Option("--with-data", help="Add the data.")] = False,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="A name that an anonymous pack may have. Repeatable.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Write one file from which a co-author or a reviewer can reproduce the study."""
    path = study.load(dir).pack(out, anonymous=anonymous, with_data=with_data, allow=allow, trust_code=trust_code)
    with zipfile.ZipFile(path) as written:
        own = [name for name in written.namelist() if name.startswith(("files/", "elsewhere/"))]
    note(f"Wrote {out} ({max(0.1, path.stat().st_size / 1e6):,.1f} MB), with the results and these files of yours:")
    note("\n".join(f"  {line}" for line in abridged(own)))
    note("Its README.md says how to reproduce it.")


@app.command()
def reproduce(
    file: Annotated[str, typer.Argument(metavar="PRESET_OR_PACK", help="A paper's preset or study file, or a pack.")],
    dir: ToDir = None,
    method: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Train only this method. Repeatable.")
    ] = None,
    set: Set = None,
    address: Annotated[str | None, typer.Option(metavar="RAY", help="A Ray cluster, instead of this machine.")] = None,
    take_over: TakeOver = False,
    data: Data = None,
    trust_code: TrustCode = False,
    format: FormatOption = Format.table,
) -> None:
    """Train the winning settings of a paper or a pack, and print our results beside theirs."""
    found = study.reproduce(
        file,
        dir,
        method=method or (),
        set=set or (),
        address=address,
        take_over=take_over,
        data=data,
        trust_code=trust_code,
    )
    note(f"\n{found.source}\n")
    table, verdicts = found.table, found.table["agrees"].value_counts()
    met, unmet, is_pack = verdicts.get("yes", 0), verdicts.get("no", 0), "packed" in table
    if format.is_for_reading:  # so that `agrees` fits on the line of its result
        unneeded = [*["std", "n"] * is_pack, *["task"] * (table["task"].nunique() == 1)]
        table = table.drop(columns=unneeded + ["note"] * (not table["note"].any()))
    output.print_fitted(table, format)
    if is_pack:
        same = (table["mark"] == "identical").sum()
        note(f"\n{met} of {len(table)} results agree with the packed ones, and {same} are identical on every seed.")
    elif met + unmet:
        note(f"\n{met} of {met + unmet} marks are met.")
    _note_failures(status := found.study.status())
    if status.counts["failed"] or (is_pack and unmet):
        raise typer.Exit(1)


@app.command()
def plan(
    file: File,
    dir: ToDir = None,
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
    if format.is_for_reading:
        _print_methods(preview, format)
    else:
        print_table(preview.methods, format)
    note(f"\n{preview}.")
    if preview.to_measure:
        note(f"{preview.to_measure} finished trials will be measured on what is new, without training.")
    if preview.to_repeat:
        note(f"{preview.to_repeat} selected trials will be trained again to their selected epoch, which was not kept.")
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
    dir: ToDir = None,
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
def debug(
    file: File,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="The method.", show_default="the first of your own")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Any seed.", show_default="the file's first")] = None,
    setting: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A hyperparameter's value. Repeatable.")
    ] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="The task.", show_default="the first")] = None,
    set: Set = None,
    pdb: Annotated[bool, typer.Option("--pdb", help="Open the debugger where an exception is raised.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Train one trial in this process, with the code as it is now, so that breakpoint() works. Stores nothing."""
    try:
        history = study.debug(file, method=method, seed=seed, setting=setting_values(setting), task=task, set=set or ())
    except bdb.BdbQuit:
        raise typer.Exit(130) from None
    except study.StudyError:
        raise
    except Exception as error:
        own = plugins.users_traceback(error)
        shown = own or (None if isinstance(error, SyntaxError) else error.__traceback__)
        note("".join(traceback.format_exception(type(error), error, shown)).rstrip())
        if pdb:
            from pdb import post_mortem

            post_mortem(own or error.__traceback__)
        raise typer.Exit(1) from None
    print_table(history, format)


def abridged(names: list[str]) -> list[str]:
    """Many files of one kind in one folder become one line. Code is always named, as its author should read it."""
    alike: dict[Path, list[str]] = {}
    for name in names:
        path = Path(name)
        suffix = path.suffix if path.suffix[1:2].isalpha() else ""  # part.001 and part.002 are of one kind
        pattern = path if suffix == ".py" else Path(*path.parent.parts[:2], "**", f"*{suffix}")
        alike.setdefault(pattern, []).append(name)
    lines = []
    for pattern, own in alike.items():
        lines += own if len(own) <= _FILES_SHOWN else [f"{pattern} ({len(own):,} files)"]
    return lines


def _is_not_in_the_tables(record: logging.LogRecord) -> bool:
    """Python's `run` prints no table, so it warns of what the tables' notes say."""
    return not hasattr(record, "is_a_note")


def _print_methods(preview: "Preview", format: Format) -> None:
    from study.planning.preview import in_words

    methods = preview.methods.rename(columns={"missing": "to train"})
    output.print_fitted(methods.drop(columns="collapse"), format, ["task"])
    if len(favoured := in_words(methods)):
        note(
            "\nSuppose that the loss is 0 for a right answer and 1 for a wrong one. This table shows which model\n"
            "each method then favours. For details, see 'study criteria collapse'.\n"
        )
        output.print_fitted(favoured, format)


def _print_selection(done: "study.Study", format: Format) -> None:
    chosen = done.select()
    note(f"{describe_rule(chosen.rule)}\n")
    print_table(chosen.headline if format.is_for_reading else chosen.summary, format)
    if format.is_for_reading and len(by_domain := done.domains()):
        note("\nEach domain as the test split, their mean and their worst:\n")
        print_table(by_domain, format)
    if format.is_for_reading and len(chosen.hyperparameters):
        print()
        print_table(chosen.hyperparameters, format)


def _note_failures(found: "StudyStatus") -> None:
    if found.counts["failed"]:
        causes = found.failures["cause"].value_counts()[:_FAILURES_SHOWN]
        note("".join(f"\n{count} trial{'s' * (count > 1)} failed: {cause}" for cause, count in causes.items()))
        note("'study status DIR --tracebacks' says more. The next run tries them again.")


def _shortest(location: str) -> str:
    path = Path(location)
    return shlex.quote(str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else location)
