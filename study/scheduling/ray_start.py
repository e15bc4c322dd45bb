"""`ray start` as deploy/bin/ray-node runs it: with the cores that it was given, and with no call to a cloud."""

import argparse
import re
import sys

from study.core.errors import InputError
from study.host import allocation
from study.scheduling import private_ray

# Ray's own choices would clash with another node's on this machine, or have the raylet wait for a slow agent.
_SERVERS = (
    "dashboard-agent-listen",
    "dashboard-agent-grpc",
    "metrics-export",
    "runtime-env-agent",
    "ray-client-server",
)


def own_ports(options: list[str]) -> list[str]:
    """Ray refuses a port that `options` give to another server or to workers. With none left, its defaults apply."""
    given = _read(options)
    taken = {*map(int, re.findall(r"\d+", " ".join(options))), *range(given.min_worker_port, given.max_worker_port + 1)}
    ports = private_ray.free_ports(len(_SERVERS), taken)
    return [f"--{name}-port={port}" for name, port in zip(_SERVERS, ports, strict=False)]


def _read(options: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("ray start", add_help=False, allow_abbrev=False)
    parser.add_argument("--temp-dir")
    parser.add_argument("--min-worker-port", type=int, default=10_002)
    parser.add_argument("--max-worker-port", type=int, default=19_999)
    return parser.parse_known_args(options)[0]


if __name__ == "__main__":
    from ray.scripts.scripts import main

    try:
        private_ray.check()
    except InputError as error:
        sys.exit(str(error))
    options = sys.argv[1:]
    # The last of an option counts.
    sys.argv = ["ray", "start", f"--num-cpus={allocation.cores()}", *own_ports(options), *options]
    with private_ray.quiet_node(), private_ray.address_written_to(_read(options).temp_dir):
        main()
