"""Progress on standard error: a bar on a terminal, and a plain line now and then elsewhere."""

import datetime
import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from rich import progress
from rich.console import Console
from rich.table import Column

from study.core.plan import Trial
from study.core.records import STATUSES, Status
from study.core.search import ADAPTIVE, CONFIRM, DRAW, GRID, Search
from study.reporting import notebook
from study.reporting.terminal import ignoring_closed_stderr, note

_LINE_SECONDS = (10.0, 300.0)  # the first wait and the longest: a week's log stays readable
_LATE_SECONDS = 10.0  # how long the study may stand still past the time that was left, before no time is given
_WAITS_NAMED = 5
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Wait:
    """A running trial that has not finished an epoch for some time. Unless it has stalled, the epoch may be long."""

    trial: Trial
    seconds: float
    has_stalled: bool

    @property
    def since(self) -> str:
        moment = datetime.datetime.now() - datetime.timedelta(seconds=self.seconds)
        return moment.strftime("%H:%M:%S" if self.seconds < 12 * 3600 else "%Y-%m-%d %H:%M")


def stages(search: Search | None, trials: Iterable[Trial]) -> str:
    """The stages, rounds and rungs of the trials that are under way."""
    if search is None:
        return ""
    going = list(trials)
    found = {(trial.setting.stage, trial.setting.round or 0) for trial in going}
    if rungs := [trial.until for trial in going if trial.until]:
        return f"halving at epoch {min(rungs)}"
    rounds = sorted(round for stage, round in found if stage == ADAPTIVE)
    which = f"rounds {rounds[0]} to {rounds[-1]}" if len(rounds) > 1 else f"round {max(rounds, default=0)}"
    names = {GRID: "grid", DRAW: "draws", ADAPTIVE: f"adaptive {which} of {search.rounds}", CONFIRM: "confirmation"}
    return " and ".join(name for stage, name in names.items() if stage in dict(found))


class Progress:
    def __init__(self, shown: bool = True) -> None:
        console = Console(stderr=True)
        self._inline = notebook.Bar("starting Ray") if shown and notebook.is_running() else None
        shown = shown and self._inline is None
        self._lines = shown and not console.is_interactive
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False)),
            console=console,
            disable=self._lines or not shown,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("starting Ray", total=None)
        self._first: tuple[float, float] | None = None
        self._wait = _LINE_SECONDS[0]
        self._next_line = time.monotonic() + self._wait
        self._latest = ""
        self.seconds_left: float | None = None
        self._done, self._expected_end = 0.0, 0.0
        self._since: dict[tuple[str, bool], str] = {}  # of the current waits, so that each is announced once

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            with ignoring_closed_stderr():
                self._bar.stop()
        self._print()

    def hide(self) -> None:
        """For a launch that has failed, whose trials only seem to be running."""
        self._lines = False
        self._bar.update(self._task, visible=False)
        if self._inline:
            self._inline.update("stopped", self._done)

    def update(self, counts: Counter[Status], done: float, waits: Sequence[Wait] = (), stage: str = "") -> None:
        """`counts` are of the plan's trials, and `done` is the fraction of this launch's work."""
        now = time.monotonic()
        if self._first is None and done > 0:
            self._first = now, done  # the time left is estimated from here on, without the start-up
        words = ", ".join(f"{counts[status]} {status}" for status in sorted(STATUSES) if counts[status])
        words = f"{stage}: {words}" if stage else words
        self.seconds_left = left = None if waits else self._seconds_left(done, now)
        if waits:
            words += f"; {self._describe(waits)}"
        elif left is not None:
            words += f"; {datetime.timedelta(seconds=round(left))} left"
        self._since = self._since if waits else {}
        self._bar.update(self._task, description=words, total=1, completed=done)
        if self._inline:
            self._inline.update(words, done)
        self._latest = f"{int(done * 100):3}%  {words}"
        if now >= self._next_line:
            self._wait = min(self._wait * 1.1, _LINE_SECONDS[1])
            self._next_line = now + self._wait
            self._print()

    def _seconds_left(self, done: float, now: float) -> float | None:
        if self._first is None or not self._first[1] < done < 1:
            return None
        left = (1 - done) * (now - self._first[0]) / (done - self._first[1])
        if done != self._done:
            self._done, self._expected_end = done, now + left
        return left if now < self._expected_end + _LATE_SECONDS else None

    def _describe(self, waits: Sequence[Wait]) -> str:
        """Names the first. Each new stall also gets a warning, which stays on the screen and has the cure."""
        before = self._since
        current = {(wait.trial.id, wait.has_stalled): wait.since for wait in waits}
        self._since = {key: before.get(key, since) for key, since in current.items()}
        for wait in waits[:_WAITS_NAMED]:
            if wait.has_stalled and (wait.trial.id, True) not in before:
                setting = wait.trial.setting
                log.warning(
                    "Trial %s (%s, %s, seed %d) has stalled since %s: this epoch is taking far longer than any before. "
                    "If a plugin hangs, press Ctrl-C twice, mend it, and run again.",
                    *(wait.trial.id, setting.task, setting.method, wait.trial.seed, self._since[wait.trial.id, True]),
                )
        first = waits[0]
        if (key := (first.trial.id, first.has_stalled)) not in before:
            self._next_line = 0.0
        state = "has stalled" if first.has_stalled else "has been in one epoch"
        others = f", and {len(waits) - 1} more" if len(waits) > 1 else ""
        return f"trial {first.trial.id} {state} since {self._since[key]}{others}"

    def _print(self) -> None:
        if self._lines and self._latest:
            note(self._latest)
            self._latest = ""
