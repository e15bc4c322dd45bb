"""Checks that a node can do a launch's work: it sees the store and the data that streams, and has the libraries."""

import functools
import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

import ray

from study.core.errors import InputError, StoreError, StudyError
from study.data.stream import Stream
from study.scheduling import connection, runtime_env
from study.store import lease
from study.store.store import Store

_MUST_MATCH = ("torch", "numpy")
_NEEDED = ("filelock", "pandas", "psutil", "pyarrow", "safetensors")
_ANSWER_SECONDS = 300


def versions() -> dict[str, str]:
    """Without the build's tag: a driver may have torch for the CPU, and its workers the same release for CUDA."""
    return {name: (_version(name) or "missing").partition("+")[0] for name in _MUST_MATCH}


def check_all(node_ids: Iterable[str], store: str, token: str, streams: Sequence[Stream]) -> None:
    """A node that dies or does not answer is skipped, because each pack repeats the check where it runs."""
    arguments = store, token, versions(), streams, runtime_env.uploaded_folder()
    asked = [connection.on_node(node, _problem_at_start, *arguments) for node in node_ids]
    for answer in ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_SECONDS)[0] if asked else ():
        try:
            if found := ray.get(answer):
                raise InputError(found)
        except ray.exceptions.RayTaskError as error:
            raise InputError(
                f"a node cannot run risksweep ({error.cause!r}): install it there, as on this one"
            ) from None
        except ray.exceptions.RayError:
            continue


def living() -> set[str]:
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}


def _problem_at_start(
    location: str, token: str, expected: Mapping[str, str], streams: Sequence[Stream], uploaded: Path | None
) -> str | None:
    store = Store(location)
    if found := problem(store, expected):
        return found
    probe = f"leases/probe-{ray.get_runtime_context().get_node_id()[:16]}"
    try:
        # Only the real store has the driver's lease. A copy at the same path does not.
        if not lease.driver_wants_work(store, token):
            return _unshared(location)
        store.files.write(probe, b"")
        store.files.delete(probe)
    except StoreError as error:
        return f"on the node {platform.node()}, {error}"
    return unreadable(here(stream, uploaded) for stream in streams)


def here(stream: Stream, uploaded: Path | None) -> Stream:
    """Ray unpacks a job's files in another folder on each node. `uploaded` is that of the driver's node."""
    return stream if uploaded is None else stream.moved(uploaded, runtime_env.copy_here(uploaded))


def unreadable(streams: Iterable[Stream]) -> str | None:
    """Why this node cannot read the first item of each, if it cannot."""
    try:
        for stream in streams:
            stream.read(stream.items[:1])
    except InputError as error:
        return f"the node {platform.node()} cannot read the data, which every node must have: {error}"
    return None


def problem(store: Store, expected: Mapping[str, str]) -> str | None:
    """Why the node that this runs on cannot train, if it cannot. `expected` are the driver's `versions`."""
    found = versions()
    wrong = [f"{name} {found[name]} and not {version}" for name, version in expected.items() if found[name] != version]
    wrong += [f"no {name}" for name in _NEEDED if _version(name) is None]
    if wrong:
        return f"the node {platform.node()} has {', '.join(wrong)}: install the driver's versions on every node"
    try:
        return None if store.exists() else _unshared(store.location)
    except StudyError as error:
        return f"on the node {platform.node()}, {error}"


def _unshared(location: str) -> str:
    cure = "give --dir a folder that every node mounts at the same path, or s3://bucket/prefix"
    return f"the node {platform.node()} does not see the study's folder {location}: {cure}"


@functools.cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
