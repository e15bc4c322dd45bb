"""What is decided before Ray starts: its version, the platform, and what it may use."""

import re
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray._private import node, resource_and_label_spec, services
from ray._private.accelerators import tpu

from study.core.errors import InputError
from study.core.plan import Resources
from study.host import allocation, environment
from study.scheduling import cluster, connection, local, private_ray

GIB = 2**30


@pytest.mark.parametrize("version", ["2.52.1", "2.9.3", "3.0.0.dev0"])
def test_a_ray_outside_the_range_is_refused_with_the_range_that_pip_is_given(monkeypatch, version):
    monkeypatch.setattr(ray, "__version__", version)
    with pytest.raises(InputError, match=f"Ray {version} is installed") as refused:
        cluster.check(None, Resources())
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert str(refused.value).split("'")[1] in project["dependencies"]


def test_a_later_ray_is_taken_unless_it_cannot_be_kept_silent(monkeypatch):
    monkeypatch.setattr(ray, "__version__", "2.99.0")
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.delattr(node.Node, "start_log_monitor")
    cluster.check(None, Resources())
    with private_ray._patched(private_ray._OPTIONAL):
        assert not hasattr(node.Node, "start_log_monitor") and node.Node.start_monitor(None) is None
    monkeypatch.delattr(node.Node, "start_api_server")
    with pytest.raises(InputError, match=r"lacks ray\._private\.node\.Node\.start_api_server.*give its --address"):
        cluster.check(None, Resources())
    cluster.check("auto", Resources())


def test_this_ray_has_every_private_name_that_is_used():
    names = re.findall(r'"(ray\.(?:_|tune\.execution)[\w.]+)"', Path(private_ray.__file__).read_text())
    assert len(names) > 10 and [name for name in names if private_ray._find(name) is None] == []


def test_ray_on_macos_takes_more_than_two_gibibytes_of_data(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delenv("RAY_ENABLE_MAC_LARGE_OBJECT_STORE", raising=False)  # the shared Ray may be running
    with pytest.raises(ValueError, match="Mac"):
        services.determine_plasma_store_config(2 * GIB + 1, str(tmp_path))
    with environment.changed(private_ray._ENVIRONMENT):
        assert services.determine_plasma_store_config(2 * GIB + 1, str(tmp_path))[2] == 2 * GIB + 1


def test_ray_finds_no_tpu_to_ask_googles_metadata_address_about(monkeypatch):
    monkeypatch.setattr(tpu.TPUAcceleratorManager, "get_current_node_num_accelerators", staticmethod(lambda: 4))
    monkeypatch.delenv("TPU_VISIBLE_CHIPS", raising=False)
    find = resource_and_label_spec.ResourceAndLabelSpec._get_current_node_accelerator
    assert find(0, {})[1] == 4
    with environment.changed(private_ray._ENVIRONMENT):
        assert find(0, {})[1] == 0


def test_no_more_workers_start_than_the_memory_holds(monkeypatch, caplog):
    monkeypatch.setattr(allocation, "memory", lambda: 40 * GIB)
    roomy, tight = local.workers_in_memory(0), local.workers_in_memory(25 * GIB)
    assert (roomy - tight, local.workers_in_memory(40 * GIB)) == (64, 1)  # 25 GiB hold 64 workers of 400 MiB

    here = {"Alive": True, "NodeID": "here", "Resources": {"CPU": 32.0, "workers in memory": 5.0}}
    monkeypatch.setattr(ray, "nodes", lambda: [here])
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(get_node_id=lambda: "here"))
    monkeypatch.setattr(connection, "own_node", dict)  # as if the node had been joined, so it must be checked
    assert cluster.capacity(Resources(cpu=8)) == cluster.Capacity({"CPU": 8}, 4, ("here",))
    monkeypatch.setattr(connection, "own_node", lambda: {connection.GCS: None})
    assert cluster.capacity(Resources()) == cluster.Capacity({"CPU": 1, "workers in memory": 1}, 5)
    assert caplog.messages == ["This process may use 42.9 GB of memory, so it starts 5 of 32 workers."]


@pytest.mark.parametrize(("card", "gpus"), [("M2", None), ("M3-Max", None), ("M60", 1), ("H100", 1)])
def test_a_gpu_of_apples_that_ray_counts_is_not_asked_for(monkeypatch, card, gpus):
    node = {"Alive": True, "NodeID": "mac", "Resources": {"CPU": 8.0, "GPU": 1.0, f"accelerator_type:{card}": 1.0}}
    monkeypatch.setattr(ray, "nodes", lambda: [node])
    monkeypatch.setattr(connection, "own_node", dict)
    found = cluster.capacity(Resources())
    assert (found.request.get("GPU"), found.slots) == (gpus, gpus or 8)


def test_windows_is_told_to_use_wsl(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="use WSL"):
        cluster.check(None, Resources())
