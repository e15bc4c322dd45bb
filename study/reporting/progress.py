"""Progress on standard error: a bar on a terminal, and a plain line now and then elsewhere."""

import datetime
import time
from collections import Counter
from typing import Self

from rich import progress
from rich.console import Console

from study.core.records import STATUSES, Status
from study.reporting.terminal import ignoring_closed_stderr, note

_LINE_SECONDS = (10.0, 300.0)  # the first wait and the longest: a week's log stays readable


class Progress:
    def __init__(self, shown: bool = True) -> None:
        console = Console(stderr=True)
        self._lines = shown and not console.is_interactive
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.description}", markup=False),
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

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            with ignoring_closed_stderr():
                self._bar.stop()
        self._print()

    def update(self, counts: Counter[Status], done: float) -> None:
        """`counts` are of the plan's trials, and `done` is the fraction of this launch's work."""
        now = time.monotonic()
        if self._first is None and done > 0:
            self._first = now, done  # the time left is estimated from here on, without the start-up
        words = ", ".join(f"{counts[status]} {status}" for status in sorted(STATUSES) if counts[status])
        if self._first is not None and self._first[1] < done < 1:
            left = (1 - done) * (now - self._first[0]) / (done - self._first[1])
            words += f"; {datetime.timedelta(seconds=round(left))} left"
        self._bar.update(self._task, description=words, total=1, completed=done)
        self._latest = f"{int(done * 100):3}%  {words}"
        if now >= self._next_line:
            self._wait = min(self._wait * 1.1, _LINE_SECONDS[1])
            self._next_line = now + self._wait
            self._print()

    def _print(self) -> None:
        if self._lines and self._latest:
            note(self._latest)
            self._latest = ""
