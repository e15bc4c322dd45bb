"""What a process may use, under each way in which a lab limits it."""

import os

import psutil
import pytest

from study.host import allocation, environment

GIB = 2**30


@pytest.fixture
def node(tmp_path, monkeypatch):
    """A node of 64 cores. Takes the lines of /proc/self/cgroup, and the files under /sys/fs/cgroup."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(allocation, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(allocation, "_CGROUPS", tmp_path)
    for name in list(os.environ):
        if name.startswith(("SLURM_", "NSLOTS", "LSB_", "NCPUS")):
            monkeypatch.delenv(name)

    def limit(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return limit


@pytest.mark.parametrize(
    ("own", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, None),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": GIB}, 2, GIB),  # a container
        ("0::/", {"cpu.max": "50000 100000"}, 1, None),
        (  # the job's limit is above the step's cgroup, and another job's is not ours
            "0::/slurm/job_7/step_0",
            {
                "slurm/job_7/step_0/cpu.max": "max 100000",
                "slurm/job_7/step_0/memory.max": 3 * GIB,
                "slurm/job_7/cpu.max": "400000 100000",
                "slurm/job_7/memory.max": 2 * GIB,
                "slurm/job_8/cpu.max": "100000 100000",
            },
            4,
            2 * GIB,
        ),
        (
            "4:memory:/job\n3:cpuset:/job\n2:cpu,cpuacct:/job\n0::/",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "cpu,cpuacct/job/cpu.cfs_quota_us": 150000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 50000,
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/job/memory.limit_in_bytes": GIB,
            },
            3,
            GIB,
        ),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": GIB}, 64, GIB),  # only its own cgroup is mounted
    ],
)
def test_the_tightest_cgroup_counts(node, own, files, cores, memory):
    node(own, files)
    assert (allocation.cores(), allocation.memory()) == (cores, memory or psutil.virtual_memory().total)


@pytest.mark.parametrize(
    ("variables", "cores", "memory"),
    [
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "2048"}, 4, 2 * GIB),
        ({"SLURM_CPUS_ON_NODE": "2", "SLURM_MEM_PER_CPU": "512"}, 2, GIB),
        ({"SLURM_CPUS_ON_NODE": "128", "SLURM_MEM_PER_NODE": "0"}, 64, None),
        ({"NSLOTS": "3", "NCPUS": "all"}, 3, None),
    ],
)
def test_a_batch_systems_grant_counts_where_nothing_enforces_it(node, variables, cores, memory):
    with environment.changed(variables):
        assert (allocation.cores(), allocation.memory()) == (cores, memory or psutil.virtual_memory().total)


def test_only_the_variables_that_were_changed_are_put_back(monkeypatch):
    for name in ("KEPT", "REMOVED", "THEIRS"):
        monkeypatch.setenv(name, "before")
    with environment.changed({"KEPT": "ours", "REMOVED": None, "ADDED": "ours"}):
        assert [os.environ.get(name) for name in ("KEPT", "REMOVED", "ADDED")] == ["ours", None, "ours"]
        os.environ["THEIRS"] = "after"
    found = [os.environ.get(name) for name in ("KEPT", "REMOVED", "ADDED", "THEIRS")]
    assert found == ["before", "before", None, "after"]
