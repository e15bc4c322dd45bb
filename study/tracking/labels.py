"""How a trial's run explains itself: its name, its method's colour, and a description with the command to rerun it."""

import shlex
import textwrap
from collections.abc import Iterable

from study.analysis import colours
from study.core.history import last_epoch
from study.core.metrics import NORM
from study.core.plan import Plan, Trial
from study.core.records import Outcome, exception_line
from study.redaction import redacted
from study.reporting.formats import printable
from study.store.store import Store
from study.tracking import address
from study.tracking.edits import Labels

GREY = "#888888"  # of a run without a method of the plan
_BAD_ENDS = {"diverged": "diverged", "failed": "failed", "pending": "interrupted", "stopped": "stopped"}
_LONGEST_NAME = 250
_LONGEST_LINE = 80  # fits a window of 1280 pixels
_RERUN = "To train this trial again, and compare it with the stored curve:"


class Labeller:
    def __init__(self, store: Store, uri: str, experiment: str, plan: Plan) -> None:
        self._colours = colours.of_methods(plan)
        self._folder, self._measuring = store.location, plan.goal.plugins
        self._from_mlflow = None
        if address.is_elsewhere(store, uri):  # its readers may not have the folder
            self._from_mlflow = address.arguments(uri, experiment)

    def of(self, trial: Trial, outcome: Outcome) -> Labels:
        """A trial that ends well keeps the labels that it had while running, which saves a call for each run."""
        plugins = [*trial.setting.specification.plugins, *self._measuring]
        trust = ["--trust-code"] if plugins else []
        parts = [_opening(outcome)]
        parts.append(block(shlex.join(["study", "rerun", self._folder, trial.id, *trust])))
        if self._from_mlflow:
            command = shlex.join(["study", "rerun", *self._from_mlflow, trial.id, *trust])
            parts += ["Or without the study's folder:", block(command)]
        if plugins:
            parts.append("`--trust-code` runs this code from the study, so use it only if you trust its authors:")
            parts.append(block("\n".join(printable(redacted(each)) for each in plugins)))
        return Labels(name(trial, outcome), self._colours.get(trial.setting.method, GREY), "\n\n".join(parts))


def name(trial: Trial, outcome: Outcome) -> str:
    """A bad end comes first, because the UI cuts names short and gives a diverged run a green tick."""
    state = "waiting" if outcome.is_waiting else _BAD_ENDS.get(outcome.status)
    end = [f"{state}:"] if state else []
    seed = f" seed={trial.seed}" + f" fold={trial.fold}" * bool(trial.fold or trial.specification.data.has_folds)
    return (
        printable(" ".join([*end, trial.setting.task, trial.setting.method, *trial.setting.assignments]))[
            : _LONGEST_NAME - len(seed)
        ]
        + seed
    )


def block(text: str) -> str:
    """Markdown that shows a text as it is. Unlike a fence, indentation cannot be ended by anything in the text."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def wrapped(paragraphs: Iterable[str]) -> str:
    """A `block` of running text. The UI does not wrap its lines."""
    return block(
        "\n".join(textwrap.fill(printable(each), _LONGEST_LINE, subsequent_indent="  ") for each in paragraphs)
    )


def _opening(outcome: Outcome) -> str:
    """Short, because the UI folds a description away after four lines, and the command should be among them."""
    if outcome.status == "failed":
        line = exception_line(redacted(outcome.cause or ""))[:300]
        epoch = outcome.record.reached if outcome.record else None
        when = f" in epoch {epoch}" if epoch else "" if outcome.history else " before its first epoch"
        text = f"**This trial failed{when}.** The tag `cause` has more, and the next `study run` tries it again."
        return "\n\n".join([text, wrapped([line]), _RERUN])
    if outcome.status == "stopped":
        return f"**Halving stopped this trial,** as the selection rule ranked other settings higher. {_RERUN}"
    if outcome.status != "diverged":
        return _RERUN
    text = f"**This trial diverged:** {outcome.cause}. Selection leaves it out."
    last = [(name, outcome.history[name][-1]) for name in ("train_loss", NORM.name) if outcome.history.get(name)]
    if values := " and ".join(f"`{name}` was {value:.4g}" for name, value in last if value is not None):
        text += f" Its metrics are those of epoch {last_epoch(outcome.history)}, when {values}."
    return f"{text} The usual cause is too large a step size. To see it happen again:"
