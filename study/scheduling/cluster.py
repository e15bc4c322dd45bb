"""Connects to the Ray that a study will run on, and checks that its nodes can hold a pack."""

import contextlib
import logging
import math
import platform
import re
import socket
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import ray

from study.core.errors import InputError
from study.core.plan import Resources
from study.host import allocation, environment
from study.learners import machine
from study.redaction import one_line, remember
from study.scheduling import connection, private_ray, runtime_env
from study.scheduling.local import ROOM, LocalRay, Needs

# KubeRay and Ray's cluster launcher put each node in a group. Ray does not tell a driver what else they could start.
_GROUP = "ray.io/node-group"
_CARD = "accelerator_type:"  # and the model, as in "accelerator_type:H100"
_APPLES_CARD = re.compile(rf"{_CARD}M\d(-\w+)?")  # as in M2 or M3-Max
_ASSUMED_SLOTS = 8
_OTHER_VERSION = re.compile(r"cluster was started with:\s+Ray: (?P<ray>\S+)\s+Python: (?P<python>\S+)")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Capacity:
    request: dict[str, float]  # of one pack
    slots: int  # packs at once, with a guess at what an autoscaler will add
    nodes: tuple[str, ...] = ()  # the ids of the nodes that can hold a pack now, but for this process's own Ray


def check(address: str | None, resources: Resources, early: LocalRay | None = None) -> None:
    """Refuses what can be known to fail before Ray is started or joined."""
    allocation.refuse_windows()
    connection.check_version()
    if address is not None:
        _check_address(address)
    elif early or not ray.is_initialized():
        private_ray.check()
        names, fault = machine.usable_gpus(are_asked_for=bool(resources.gpu))
        if fault and resources.gpu and resources.gpu > len(names):
            raise InputError(f"resources: a pack asks for {resources.gpu:g} GPU, but {fault}")
        if fault and resources.gpu != 0:
            log.warning("A GPU is left idle, because %s.", fault)
        asked = {"CPU": resources.cpu, "GPU": resources.gpu or 0}
        here = {"CPU": allocation.cores(), "GPU": len(names)}
        if any(asked[name] > here[name] for name in asked):
            raise InputError(
                f"resources: a pack asks for {_words(asked)}, and this machine has {_words(here)} for this process: "
                "ask for less, or start it with more"
            )


def place(address: str | None, resources: Resources, early: LocalRay | None = None) -> str:
    """Where the trials will train, in words. A cluster's devices are not known until it is joined."""
    if address is not None or (ray.is_initialized() and not early):
        return "a Ray cluster"
    cards = machine.usable_gpus()[0] if resources.gpu != 0 else []
    return _counted(Counter(cards)) or f"the CPU, {machine.processor()}"


def devices(request: Mapping[str, float]) -> str:
    """What the cluster's nodes that can hold a pack have for it now, in words."""
    found: Counter[str] = Counter()
    for shape in (node["Resources"] for node in ray.nodes() if node["Alive"] and _packs(node["Resources"], request)):
        kind = "GPU" if "GPU" in request else "CPU"
        model = next((name.removeprefix(_CARD) for name in shape if kind == "GPU" and name.startswith(_CARD)), kind)
        found[model] += int(shape[kind])
    return _counted(found)


def _counted(devices: Mapping[str, int]) -> str:
    return " and ".join(f"{count} × {name}" for name, count in devices.items())


def _check_address(address: str) -> None:
    """Checked here, because Ray takes minutes to give up on an address that nothing listens at."""
    if "://" in remember(address) or any(sign in address for sign in "@?"):
        cure = (
            "give the head's HOST:PORT from a node of the cluster, or use 'study submit' with the dashboard's address"
        )
        raise InputError(f"--address {address} is not one that this command can join: {cure}")
    if address == "auto":
        return
    try:
        place = urlsplit(f"//{address}")
        if place.hostname is None or place.port is None:
            raise ValueError("write HOST:PORT, or auto")
        socket.create_connection((place.hostname, place.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address} ({error}): check --address") from None


@contextlib.contextmanager
def connected(address: str | None, store: str, needs: Needs, early: LocalRay | None = None) -> Iterator[None]:
    """A Ray that the caller has already started is used, and left running. One that was started `early` is ended."""
    if address is not None:
        with joined(address, store):
            yield
    elif ray.is_initialized() and not early:
        yield
    else:
        with early or LocalRay() as local, private_ray.tune_takes_ready_workers():
            # Counted by torch, because Ray would include a card that this torch cannot use.
            local.start(replace(needs, gpus=len(machine.usable_gpus()[0])))
            yield


@contextlib.contextmanager
def joined(address: str, store: str = "") -> Iterator[None]:
    """The nodes get this package, and the credentials that the `store` needs."""
    if ray.is_initialized():
        raise InputError("this process is already connected to Ray: leave out the address, or call ray.shutdown()")
    with tempfile.TemporaryDirectory() as empty, contextlib.ExitStack() as stack:
        # Without a working folder, Ray would put ours first on the workers' path, where a study.py hides this package.
        Path(empty, "README").write_text("The working folder of risksweep's workers.\n")
        # A job already has its runtime environment, and Ray refuses a second.
        sent = None if runtime_env.is_in_a_job() else runtime_env.of_store(store) | {"working_dir": empty}
        stack.enter_context(environment.changed(runtime_env.to_join()))
        stack.enter_context(contextlib.redirect_stdout(connection.WithoutNotices(sys.stdout)))
        try:
            stack.enter_context(connection.connected(address, runtime_env=sent))
        except Exception as error:
            raise InputError(f"the Ray cluster at {address} cannot be joined{_why(error)}") from None
        yield


def _why(error: Exception) -> str:
    if theirs := _OTHER_VERSION.search(str(error)):
        return (
            f": it has Ray {theirs['ray']} and Python {theirs['python']}, and this process has {ray.__version__} and "
            f"{platform.python_version()}. With that Python, pip install 'ray[default,tune]=={theirs['ray']}'"
        )
    token = "RAY_AUTH_TOKEN, which must be set before Ray is imported"
    return f" ({one_line(error, 500)}): check --address and {token}, and that the cluster has this Python and this Ray"


def capacity(resources: Resources) -> Capacity:
    """Refuses a pack that fits on no node, which Tune would leave pending for ever."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    present = {node["NodeID"]: node["Resources"] for node in alive}
    can_grow = any(node.get("Labels", {}).get(_GROUP) for node in alive)
    gpu = float(any(map(has_cuda, present.values()))) if resources.gpu is None else resources.gpu
    request = {"CPU": resources.cpu} | ({"GPU": gpu} if gpu else {})
    now = sum(_packs(shape, request) for shape in present.values())
    if not can_grow and not any(shape.get("CPU") for shape in present.values()):
        raise InputError(
            "no worker has joined the cluster yet, and its head offers no CPU: start Ray on a worker, or wait until "
            "one is ready, and give the same command again"
        )
    if not now and not can_grow:
        most = _words({name: max(shape.get(name, 0) for shape in present.values()) for name in request})
        raise InputError(
            f"resources: a pack asks for {_words(request)}, and no node has more than {most}: ask for less, or wait "
            "until a node with more has joined"
        )
    if can_grow and resources.gpu is None and not gpu:
        log.warning("No node has a GPU now, so none is asked for. If the autoscaler can add some, set resources.gpu.")
    if not now:
        log.warning("%s", why_waiting(request, busy=False))
    if (room := int(min(shape.get(ROOM, now) for shape in present.values()))) < now:
        given = allocation.memory() / 1e9
        log.warning("This process may use %.1f GB of memory, so it starts %d of %d workers.", given, room, now)
        request, now = request | {ROOM: 1}, room
    # A node that this process did not start may have other libraries and mounts, even on this machine.
    own = ray.get_runtime_context().get_node_id() if connection.GCS in connection.own_node() else None
    return Capacity(
        request,
        max(now, _ASSUMED_SLOTS if can_grow else 0),
        tuple(n for n, shape in present.items() if n != own and _packs(shape, request)),
    )


def has_cuda(shape: Mapping[str, float]) -> bool:
    """Whether a node with these resources has a GPU to train on. Ray counts Apple's too."""
    return bool(shape.get("GPU")) and not any(map(_APPLES_CARD.fullmatch, shape))


def some_node_holds(request: Mapping[str, float]) -> bool:
    return any(_packs(node["Resources"], request) for node in ray.nodes() if node["Alive"])


def why_waiting(request: Mapping[str, float], busy: bool) -> str:
    """Why no pack runs, and how to end the wait. KubeRay labels a cluster of fixed size as it does one that grows."""
    end = "press Ctrl-C, or use 'study job stop' for a submitted study"
    if busy:
        return f"The nodes that have {_words(request)} are busy or still starting a worker. To stop waiting, {end}."
    return (
        f"No node has {_words(request)} yet: waiting for the cluster's autoscaler to add one. If it has none, or none "
        f"that can, {end}, and ask for less under resources."
    )


def _packs(shape: Mapping[str, float], request: Mapping[str, float]) -> int:
    """How many packs a node holds. A fraction of a GPU must fit on one card."""
    return min(
        math.floor(shape.get(name, 0) / amount + 1e-9)
        if name == "CPU" or amount >= 1
        else int(shape.get(name, 0)) * math.floor(1 / amount + 1e-9)
        for name, amount in request.items()
    )


def _words(amounts: Mapping[str, float]) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in amounts.items())
