"""Which commit a study file comes from."""

import contextlib
import os
import subprocess
from pathlib import Path

VARIABLE = "RISKSWEEP_COMMIT"  # how a Ray job learns it, since the job runs in a copy without the repository


def commit(folder: Path) -> str | None:
    """The commit of the repository around `folder`, if any, with `-dirty` if tracked files have changed."""
    if VARIABLE in os.environ:
        return os.environ[VARIABLE] or None
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return None
