"""`doctor`: what this machine or a cluster's nodes will train on."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from study.core.errors import InputError
from study.core.plan import Resources
from study.scheduling import runtime_env

if TYPE_CHECKING:
    from study.checks.doctor import Findings

_CHECKS = ["node", "work", "path", "status", "error", "allowed"]
_RATES = ["node", "work", "batch_size", "together", "examples_per_second", "plain_path", "speedup"]
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """Each table has the column `node`, which is `local` or the start of a node's id in Ray.

    Attributes:
        nodes: A row for each node, with its device and its libraries' versions.
        checks: A row for each fast path that a kind of training would take, with its `error` against the plain path.
        rates: The examples a second that each kind trains on, on one core or one card, beside the plain path's.
        problems: What is wrong, in words. It is empty if nothing is.
        unchecked: How many of the checks had no time left.
    """

    nodes: pd.DataFrame
    checks: pd.DataFrame
    rates: pd.DataFrame
    problems: tuple[str, ...]
    unchecked: int


def doctor(address: str | None = None, *, seconds: float = 30) -> Diagnosis:
    """Checks the fast paths of this machine, or of each node of the Ray cluster at `address`, and times them.

    It needs no data and stores nothing. No check is begun after `seconds`: the rest are listed as not checked.
    """
    if not 0 <= seconds <= 3600:
        raise InputError(f"seconds must be from 0 to 3600, and is {seconds}")

    from study.checks.doctor import NO_TIME, examine

    if address is None:
        log.info("Checking this machine for up to %g s …", seconds)
        found, problems = {"local": examine(seconds)}, []
    else:
        runtime_env.import_ray_to_join()

        from study.scheduling import cluster, nodes, survey

        cluster.check(address, Resources())
        with cluster.joined(address):
            log.info("Checking each node for up to %g s …", seconds)
            found = survey.examine_all(seconds)
        problems = list(_other_versions(found, nodes.versions()))
    problems += [f"{_name(node, each)}: {problem}" for node, each in found.items() for problem in each.problems]

    def rows(table: str) -> list[dict[str, Any]]:
        return [{"node": node} | row for node, each in found.items() for row in getattr(each, table)]

    return Diagnosis(
        nodes=pd.DataFrame([{"node": node} | each.facts for node, each in found.items()], dtype=object),
        checks=pd.DataFrame(rows("checks"), columns=_CHECKS),
        rates=pd.DataFrame(rows("rates"), columns=_RATES),
        problems=tuple(problems),
        unchecked=sum(row["status"] == NO_TIME for row in rows("checks")),
    )


def _other_versions(found: Mapping[str, Findings], ours: Mapping[str, str]) -> Iterator[str]:
    """A launch from this machine would be refused for these."""
    for node, each in found.items():
        for name, version in ours.items():
            if (theirs := each.facts.get(name, version).partition("+")[0]) != version:
                yield f"{_name(node, each)}: it has {name} {theirs} and not {version}: install the same on every node"


def _name(node: str, found: Findings) -> str:
    return f"{found.facts['host']} ({node})"
