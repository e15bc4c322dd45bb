"""Asks a cluster which of this machine's files all of its nodes have too, so that a job need not upload them.

The question runs there as `python -m study.scheduling.shared_files MOST_BYTES PATH...`.
"""

import hashlib
import json
import os
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from study.scheduling import jobs, runtime_env

_ANSWER = "the nodes have: "
_ANSWER_SECONDS = 120


def among(paths: Sequence[Path], address: str, most_bytes: int) -> set[Path]:
    """Those that are the same on every node. Only their first `most_bytes` are compared, as no more could be sent."""
    output = jobs.output_of(address, __name__, [str(most_bytes), *map(str, paths)])
    found = re.search(f"^{_ANSWER}(.*)$", output, re.MULTILINE)
    answers = json.loads(found[1]) if found else []
    host, ours = _listings(paths, most_bytes)
    if all(other == host for other, _ in answers):  # this says nothing of the workers that may yet join
        return set()
    return {path for place, path in enumerate(paths) if all(theirs[place] == ours[place] for _, theirs in answers)}


def _listings(paths: Sequence[Path], most_bytes: int) -> tuple[str, list[str]]:
    return platform.node(), [_listing(path, most_bytes) for path in paths]


def _listing(path: Path, most_bytes: int) -> str:
    """A hash of each file's name, size and time. An older copy at the same path gives another."""
    state = hashlib.sha256()
    for folder, folders, names in os.walk(path, followlinks=True) if path.is_dir() else [("", [], [str(path)])]:
        folders.sort()
        for file in (Path(folder, name) for name in sorted(names)):
            if os.access(file, os.R_OK):
                found = file.stat()
                state.update(repr((str(file), found.st_size, int(found.st_mtime))).encode())
                if (most_bytes := most_bytes - found.st_size) < 0:
                    return state.hexdigest()
    return state.hexdigest()


def _answer(most_bytes: int, paths: Sequence[Path]) -> None:
    """If any node fails to answer there is no answer, and so all is uploaded."""
    runtime_env.import_ray_to_join()

    import ray

    from study.scheduling import connection

    with connection.connected("auto"):
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
        asked = [connection.on_node(node, _listings, paths, most_bytes) for node in nodes]
        print(f"\n{_ANSWER}{json.dumps(ray.get(asked, timeout=_ANSWER_SECONDS))}", flush=True)


if __name__ == "__main__":
    _answer(int(sys.argv[1]), [Path(each) for each in sys.argv[2:]])
