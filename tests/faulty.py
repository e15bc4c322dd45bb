"""Criteria that are CVaR, and that make things go wrong when a file in the folder `faults` says so.

A file called `ACTION-LEVEL` holds the step in which the criterion of that level acts. Unless the action is `raise` or
`crash`, it acts once. The numbers are the same whatever happens, so a broken study can be compared with a whole one.
While `slow` exists each step waits, for the seconds that it holds or a moment. `memory.log` and `places.log` get a line
for each training if they exist.
"""

import contextlib
import os
import signal
import time
from pathlib import Path

import psutil
import torch

import criteria

__files__ = []  # no number depends on the files that it reads


class Faulty(criteria.Criterion):
    def __init__(self, faults: str, level: int = 0):
        super().__init__()
        self.faults, self.level = Path(faults), level
        self.cvar = criteria.create("cvar", beta=0.1 + level / 100)
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, losses):
        self.steps += 1
        for path in self.faults.glob(f"*-{self.level}"):
            if int(path.read_text()) == self.steps:
                self.act(path.name.partition("-")[0], path)
        with contextlib.suppress(FileNotFoundError):
            time.sleep(float((self.faults / "slow").read_text() or 0.02))
        if self.steps == 2 and (self.faults / "memory.log").exists():
            with (self.faults / "memory.log").open("a") as log:
                print(os.getpid(), psutil.Process().memory_info().rss, file=log)
        if self.steps == 2 and (self.faults / "places.log").exists():
            with (self.faults / "places.log").open("a") as log:
                print(os.environ.get("RAY_RAYLET_PID"), criteria.__file__, file=log)
        return self.cvar(losses)

    def act(self, action, path):
        if action == "raise":
            raise ArithmeticError("the plugin's own fault")
        if action != "crash":
            path.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def killing_loss(outputs, labels, countdown: str):
    """The cross-entropy. While the file `countdown` exists, a worker is killed after the calls that it holds."""
    if "RAY_RAYLET_PID" in os.environ and (path := Path(countdown)).exists():
        if not (left := int(path.read_text())):
            path.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        path.write_text(str(left - 1))
    return torch.nn.functional.cross_entropy(outputs, labels, reduction="none")


def study_with(faults, levels, **changes):
    """On digits an epoch has six steps."""
    faults.mkdir(exist_ok=True)
    method = {"criterion": f"{__file__}:Faulty", "faults": str(faults), "level": list(range(levels))}
    fixed = {"name": "faulty", "dataset": "digits", "model": {"hidden": 16}, "seeds": 1, "epochs": 4}
    return fixed | {"checkpoint": {"seconds": 0}, "methods": {"faulty": method}} | changes
