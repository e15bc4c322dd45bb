"""`ray start` as deploy/bin/ray-node runs it: with the cores that it was given, and with no call to a cloud."""

import argparse
import sys

from ray.scripts.scripts import main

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

if __name__ == "__main__":
    try:
        private_ray.check()
    except InputError as error:
        sys.exit(str(error))
    ports = [
        f"--{name}-port={port}" for name, port in zip(_SERVERS, private_ray.free_ports(len(_SERVERS)), strict=True)
    ]
    sys.argv = [
        "ray",
        "start",
        f"--num-cpus={allocation.cores()}",
        *ports,
        *sys.argv[1:],
    ]  # the last of an option counts
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--temp-dir")
    with private_ray.quiet_node(), private_ray.address_written_to(parser.parse_known_args()[0].temp_dir):
        main()
