"""`study status`, once or for as long as the study runs."""

from __future__ import annotations

import datetime
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

import study
from study.cli import output
from study.cli.options import Dir, FormatOption
from study.cli.output import Format, print_json, print_table
from study.reporting.terminal import for_stream

if TYPE_CHECKING:
    from study.analysis.status import StudyStatus

app = typer.Typer()
_PAUSE_SECONDS = 2.0  # on a terminal
_PAUSE_IN_A_LOG = 10.0
_CLEAR = "\x1b[H\x1b[2J"


@app.command()
def status(
    dir: Dir,
    tracebacks: Annotated[bool, typer.Option("--tracebacks", help="Print each failure's traceback.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Follow the study until its run ends.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Count the trials in each state, and give the time left, each method's leader and cost, and why any failed."""
    found = _after_its_run(study.load(dir), format) if watch else study.load(dir).status()
    if format is Format.json:
        fields = {"name": found.name, "trials": found.trials, **found.counts, "failures": found.failures}
        fields |= {"unfinished": list(found.unfinished)} if found.unfinished else {}
        print_json(fields | {name: getattr(found, name) for name in ("methods", "is_running", "seconds_left")})
        return
    if format is Format.table:
        print(_overview(found), end="")
    else:
        import pandas as pd

        print_table(pd.DataFrame(found.counts.items(), columns=["status", "trials"]), format)
    stream = sys.stdout if format is Format.table else sys.stderr
    for line in found.unfinished:
        print(for_stream(line, stream), file=stream)
    for failure in found.failures.to_dict("records"):
        text = f"\n{failure['trial_id']} ({failure['task']}, {failure['method']}, seed {failure['seed']}) failed: "
        whole = f"{text}\n{failure['traceback']}" if tracebacks else for_stream(text + failure["cause"], stream)
        print(whole, file=stream)


def _after_its_run(watched: study.Study, format: Format) -> StudyStatus:
    """Shows each change meanwhile. A terminal is drawn anew, and a store that is slow to read is read less often."""
    from study.store import lease, plans
    from study.store.store import Store

    stream, shown = sys.stdout if format is Format.table else sys.stderr, ""
    clear, pause = (_CLEAR, _PAUSE_SECONDS) if stream.isatty() else ("", _PAUSE_IN_A_LOG)
    store = Store(watched.dir)
    while plans.latest(store.files) is None and lease.holder(store, lease.DRIVER):  # a new study is starting Ray
        time.sleep(_PAUSE_SECONDS)
    while True:
        began = time.monotonic()
        if not (found := watched.status()).is_running:
            print(clear if shown else "", end="", file=stream)
            return found
        if (text := _overview(found)) != shown:
            print(clear + (shown := text), file=stream)
            output.exit_if_output_ended()
        time.sleep(max(pause, 5 * (time.monotonic() - began)))


def _overview(found: StudyStatus) -> str:
    from study.reporting import text_table
    from study.reporting.formats import printable

    counts = ", ".join(f"{count} {status}" for status, count in sorted(found.counts.items()) if count)
    if found.seconds_left is not None:
        state = f" About {datetime.timedelta(seconds=round(found.seconds_left))} left."
    elif found.is_running:
        state = " It is running, and cannot tell the time left yet."
    else:
        state = " It is not running: 'study run' goes on with it." if found.counts["pending"] else ""
    methods = found.methods.round({"cpu_hours": 4, "gpu_hours": 4})
    idle = ["gpu_hours"] * (not methods["gpu_hours"].any()) + ["task"] * (methods["task"].nunique() == 1)
    table = text_table.of_frame(methods.drop(columns=idle), output.width(), ["task"])
    summary = f"{printable(found.name)}: {found.trials} trial{'s' * (found.trials != 1)}, {counts}.{state}"
    return f"{for_stream(summary, sys.stdout)}\n\n{table}\n"
