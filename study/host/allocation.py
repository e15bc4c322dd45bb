"""The cores and memory that this process may use, which on a shared machine are less than the machine has.

Python, Ray and joblib look only at the topmost cgroup, which is a container's. Slurm and systemd limit one below it.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from study.core.errors import InputError

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# A batch system may grant cores without enforcing them. These are Slurm's two, Grid Engine's, LSF's and PBS's.
_GRANTED_CORES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NSLOTS", "LSB_DJOB_NUMPROC", "NCPUS")


def refuse_windows() -> None:
    if sys.platform == "win32":
        raise InputError("risksweep does not train on Windows itself: use WSL ('wsl --install'), and install it there")


def cores() -> int:
    """The least that the processor affinity, the cgroups and the batch system allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += filter(None, map(_granted, _GRANTED_CORES))
    for folder in _cgroups("cpu"):
        quota = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if quota and quota[0] > 0:
            limits.append(quota[0] // quota[1])
    return max(1, min(limits))


def memory() -> int:
    """In bytes: the least that the machine, the cgroups and Slurm allow."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else sys.maxsize]
    megabytes = _granted("SLURM_MEM_PER_NODE") or _granted("SLURM_MEM_PER_CPU") * _granted("SLURM_CPUS_ON_NODE")
    if megabytes:
        limits.append(megabytes * 2**20)
    for folder in _cgroups("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def _granted(variable: str) -> int:
    """0 if it is not a number, as Slurm writes for no limit."""
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it. Version 2 names no controller."""
    with contextlib.suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_CGROUPS / controllers / folder for folder in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """Nothing if a file is missing, or says `max`."""
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
