"""Examines every node of a cluster at once, for `study doctor`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from study.checks import doctor
from study.checks.doctor import Findings
from study.learners import machine
from study.redaction import one_line
from study.scheduling import cluster

_START_SECONDS = 120  # for a first import of torch, which may come from a network disk
_SPARE_SECONDS = 30  # for a worker's start on a GPU, and the check that is under way when the time is up


def examine_all(seconds: float) -> dict[str, Findings]:
    """By the start of each node's id. Ray must be connected. A node without a CPU holds no pack, and is not checked."""
    alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
    # The versions are asked for first, so that a node whose GPUs are all taken still gives them.
    found = _ask(dict.fromkeys(alive, 0), _facts, _START_SECONDS)
    able = [node for node, each in found.items() if not each.problems and alive[node]["Resources"].get("CPU")]
    gpus = {node: int(cluster.has_cuda(alive[node]["Resources"])) for node in able}
    for node, each in _ask(gpus, lambda gpu: _examine(seconds, gpu), seconds + _SPARE_SECONDS).items():
        found[node] = each if each.facts else replace(each, facts=found[node].facts)
    return {node[:8]: replace(each, facts=_of_ray(alive[node]) | each.facts) for node, each in found.items()}


def _of_ray(node: Mapping[str, Any]) -> dict[str, Any]:
    offered = {f"ray_{name.lower()}s": round(node["Resources"].get(name, 0)) for name in ("CPU", "GPU")}
    return {"host": node["NodeManagerHostname"]} | offered


def _ask(gpus: Mapping[str, int], function: Callable[[bool], Findings], seconds: float) -> dict[str, Findings]:
    """Calls the function on each node, with so many of its GPUs."""
    task, asked = ray.remote(function), {}
    for node, count in gpus.items():
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        placed = task.options(num_cpus=0, num_gpus=count, max_retries=0, scheduling_strategy=there)
        asked[node] = placed.remote(count > 0)
    if asked:
        ray.wait(list(asked.values()), num_returns=len(asked), timeout=seconds)
    return {node: _answer(reference, seconds) for node, reference in asked.items()}


def _answer(reference: Any, seconds: float) -> Findings:
    try:
        found: Findings = ray.get(reference, timeout=0)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(reference, force=True)
        problem = f"it did not answer in {seconds:g} s: it is overloaded, or other work holds all its GPUs"
    except ray.exceptions.RayTaskError as error:
        problem = f"it cannot run risksweep ({one_line(error.cause)}): install it there, as on this machine"
    except ray.exceptions.RayError as error:
        problem = f"its worker or the node was lost ({one_line(error)}): run 'study doctor' on that node"
    else:
        return found
    return Findings(facts={}, problems=[problem])


def _facts(_gpu: bool) -> Findings:
    return Findings(facts=doctor.facts())


def _examine(seconds: float, gpu: bool) -> Findings:
    machine.keep_freed_memory()  # as in a worker
    return doctor.examine(seconds, gpu)
