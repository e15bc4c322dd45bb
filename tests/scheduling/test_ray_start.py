import pytest

from study.scheduling.private_ray import PORTS
from study.scheduling.ray_start import own_ports

MOST, REST = PORTS[:-100], PORTS[-100:]


@pytest.mark.parametrize(
    "options",
    [
        [f"--min-worker-port={MOST[0]}", "--max-worker-port", str(MOST[-1])],
        [f"--max-worker-port={MOST[-1]}"],
        [f"--worker-port-list={','.join(map(str, MOST))}"],
        [f"--runtime-env-agent-port={port}" for port in MOST],
    ],
    ids=["range", "end of a range", "list", "servers"],
)
def test_a_node_picks_no_port_that_its_options_give_to_something_else(options):
    picked = {int(option.partition("=")[2]) for option in own_ports(options)}
    assert len(picked) == 5
    assert picked <= set(REST)


def test_rays_defaults_apply_where_the_workers_have_every_port():
    assert own_ports(["--max-worker-port=40000"]) == []
