"""Which commit a study file comes from, and which libraries its plugins ran on."""

import contextlib
import functools
import os
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from study.core.specification import Plugin
from study.plugins import installed

VARIABLE = "RISKSWEEP_COMMIT"  # how a Ray job learns it, since the job runs in a copy without the repository


def commit(folder: Path) -> str | None:
    """The commit of the repository around `folder`, if any, with `-dirty` if tracked files have changed."""
    if VARIABLE in os.environ:
        return os.environ[VARIABLE] or None
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return None


def libraries(plugins: Iterable[Plugin]) -> dict[str, str]:
    """An entry for an attempt's environment: the versions here of the libraries that the plugins import, if any."""
    names = {name for plugin in plugins for name in _imported(plugin)}
    pins = " ".join(f"{name}=={version}" for name in sorted(names) if (version := _version(name)))
    return {"libraries": pins} if pins else {}


def _imported(plugin: Plugin) -> Iterable[str]:
    if plugin.module is not None:
        return installed.versions(plugin.module.partition(".")[0])
    return plugin.code.libraries if plugin.code else ()


@functools.cache
def _version(distribution: str) -> str | None:
    """A worker may lack what only a data function imports."""
    return next((found.version for found in metadata.distributions(name=distribution)), None)
