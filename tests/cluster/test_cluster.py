"""A study as a job on a Ray cluster, with MLflow on PostgreSQL and everything else on S3."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import yaml

from study.core.errors import InputError, StoreError
from study.store.files import Files
from study.store.lease import DRIVER, Lease
from study.store.store import Store
from study.store.watcher import Watcher
from tests import faulty
from tests.cluster.services import Lab, find
from tests.processes import BIN, connections, free_port, healthy, wait_for
from tests.stored import add_record, assert_in_step, history, make_store, resumed

pytestmark = pytest.mark.services
ONE_TRIAL = ["demo", "--set", "seeds=1", "--set", "epochs=1", "--set", "methods={mean: {}}"]


@pytest.fixture(scope="module")
def lab():
    with contextlib.ExitStack() as stack:
        lab = Lab(stack)
        lab.head_node = lab.head()
        yield lab


@pytest.fixture(scope="module")
def bucket(lab):
    if not find("weed"):
        pytest.skip("needs SeaweedFS, which .ci/run installs")
    return lab.s3("studies", "artifacts", "scratch")


@pytest.fixture
def credentials(lab, bucket, monkeypatch):
    """Lets this process use the lab's servers."""

    def take():
        for name, value in lab.environment.items():
            if name.startswith(("AWS_", "MLFLOW_TRACKING_")):
                monkeypatch.setenv(name, value)

    return take


def leave(*nodes):
    """In good order, so that the cluster knows at once."""
    for node in nodes:
        node.process.terminate()
    for node in nodes:
        node.wait()


def table(ended):
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


@pytest.mark.skipif(os.geteuid() != 0, reason="hiding a folder from a node needs root")
@pytest.mark.slow
def test_an_unfit_node_is_found_before_training(lab):
    (lab.folder / "unshared").mkdir()
    hiding = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs tmpfs {lab.folder}/unshared && exec "$@"', "sh"]
    # The node finds this first, as it would an older installation.
    site = lab.folder / "site" / "numpy-1.0.dist-info"
    site.parent.mkdir()
    with lab.node(hiding, PYTHONPATH=str(site.parent)) as node:
        ended = lab.study("run", *ONE_TRIAL, "--dir", "unshared/out", "--address", lab.address)
        assert (ended.returncode, "does not see the study's folder" in ended.stderr) == (2, True), ended.stderr
        site.mkdir()
        (site / "METADATA").write_text("Name: numpy\nVersion: 1.0\n")
        ended = lab.study("run", *ONE_TRIAL, "--dir", "shared", "--address", lab.address)
        assert (ended.returncode, f"has numpy 1.0 and not {np.__version__}" in ended.stderr) == (2, True), ended.stderr
        leave(node)
    assert ((lab.folder / "shared").exists(), list((lab.folder / "unshared").iterdir())) == (False, [])


@pytest.mark.slow
def test_on_a_cluster_that_can_grow_the_wait_for_a_gpu_is_visible(lab):
    """The group's name is what an autoscaler gives its nodes. The GPU is only a label, which its worker finds out."""
    command = [BIN / "study", "run", *ONE_TRIAL, "--set", "resources.gpu=1", "--address", lab.address]
    with lab.node(RAY_NODE_TYPE_NAME="small") as small, lab.start(command) as driver:
        driver.until(lambda: "No node has 1 CPU and 1 GPU yet" in driver.output)
        with lab.node(options=["--num-gpus=1"], CUDA_VISIBLE_DEVICES="99") as large:
            assert (driver.wait(), "torch cannot use the GPU of the node" in driver.output) == (1, True), driver.output
            leave(small, large)


def test_a_wrong_token_is_refused(lab):
    ended = lab.study("submit", *ONE_TRIAL, "--address", lab.dashboard, RAY_AUTH_TOKEN="not-the-token")
    assert (ended.returncode, "RAY_AUTH_TOKEN" in ended.stderr, "Traceback" in ended.stderr) == (2, True, False)


def test_a_launch_that_is_refused_leaves_nothing_in_the_bucket(bucket, credentials):
    credentials()
    store = Store("s3://scratch/refused/one")
    with pytest.raises(InputError), store.created(), Lease(store, DRIVER):
        raise InputError("no node can hold a pack")
    assert bucket.list_objects_v2(Bucket="scratch", Prefix="refused")["KeyCount"] == 0


def test_an_old_record_that_is_read_under_its_new_stamp_is_read_again(credentials, monkeypatch):
    credentials()
    store = make_store("s3://scratch/late", {"m": [{1: None}]})
    training, watcher = store.plan().trials[0].training, Watcher(store, store.plan())
    with Lease(store, DRIVER) as driver:
        old = add_record(store, training, history([0]), status="running", launch=driver.token)
        store.save_record(training, replace(old, status="complete", history=history([0, 0.5, 0.6])))
        with monkeypatch.context() as late:
            late.setattr(store, "record", lambda *_: old)
            assert watcher.outcomes()[training].status == "running"
        wait_for(lambda: watcher.outcomes()[training].status == "complete", 10)


def test_a_record_that_grows_on_s3_is_never_read_torn(credentials):
    credentials()
    files = Files("s3://scratch/growing")
    files.write_json("record.json", [])

    def grow():
        for length in range(40):
            files.write_json("record.json", [0] * length)
            time.sleep(0.05)

    with ThreadPoolExecutor() as pool:
        writing, lengths = pool.submit(grow), []
        while not writing.done():
            lengths.append(len(files.read_json("record.json")))
    # A torn read raises. The order is the server's affair: SeaweedFS may give an older record after a newer one.
    assert set(lengths) <= set(range(40)) and len(set(lengths)) > 5
    wait_for(lambda: len(files.read_json("record.json")) == 39, 10)


@pytest.mark.skipif(not find("socat"), reason="needs socat, which .ci/run installs")
@pytest.mark.slow
def test_a_worker_waits_out_an_outage_of_s3_and_a_command_does_not(lab, credentials, monkeypatch):
    credentials()
    port = free_port()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    with ThreadPoolExecutor() as pool:
        retrying = pool.submit(Files("s3://scratch/outage", retry_while=lambda: True).write, "file", b"whole")
        for _ in range(2):  # by the second failure, the one that retries has had its first
            with pytest.raises(StoreError, match="cannot write other"):
                Files("s3://scratch/outage").write("other", b"")
        server = lab.environment["AWS_ENDPOINT_URL"].removeprefix("http://")
        with lab.start(["socat", f"TCP-LISTEN:{port},bind=127.0.0.1,fork", f"TCP:{server}"]):
            retrying.result()
            assert Files("s3://scratch/outage").read("file") == b"whole"


@pytest.mark.skipif(not find("postgres"), reason="needs PostgreSQL, which .ci/run installs")
@pytest.mark.slow
def test_a_submitted_study_on_three_nodes_with_real_services(lab, bucket, credentials, tmp_path):
    database, port = lab.postgres(), free_port()
    server = lab.mlflow(port, database, "s3://artifacts", authenticated=True)
    uri, first = f"http://127.0.0.1:{port}", lab.node()

    laptop, faults = tmp_path / "laptop", lab.folder / "faults"
    (laptop / "code").mkdir(parents=True)
    shutil.copy(faulty.__file__, laptop / "code" / "study.py")
    x = np.random.default_rng(0).normal(size=(1500, 5))
    np.savez(tmp_path / "mine.npz", x=x, y=x[:, 0] > 0)
    file = faulty.study_with(
        faults, levels=3, epochs=100, tasks=[{}, {"dataset": {"path": "../mine.npz"}}], checkpoint={}
    )
    file["methods"] = {"faulty": file["methods"]["faulty"] | {"criterion": "./code/study.py:Faulty"}, "mean": {}}
    (laptop / "study.yaml").write_text(yaml.safe_dump(file, sort_keys=False))
    (faults / "slow").write_text("0.08")  # so that work is left when a second node has started, on a busy machine too
    (faults / "places.log").touch()

    def submit(*flags):
        places = ["--address", lab.dashboard, "--dir", "s3://studies/one", "--tracking-uri", uri]
        return lab.study("submit", "study.yaml", *places, *flags, cwd=laptop)

    def places():
        return [line.split() for line in (faults / "places.log").read_text().splitlines()]

    submitted = submit()
    assert submitted.returncode == 0, submitted.stderr
    job = [submitted.stdout.strip(), "--address", lab.dashboard]
    aside = laptop.rename(tmp_path / "aside"), (tmp_path / "mine.npz").rename(tmp_path / "moved.npz")
    follower = lab.start([BIN / "study", "job", "follow", *job])
    follower.until(places)
    second = lab.node()
    follower.until(lambda: len({node for node, _ in places()}) == 2)  # the node that joined gets work
    assert all("py_modules_files" in package for _, package in places())
    listeners = [
        c
        for node in (lab.head_node, first, second, server)
        for p in node.members()
        for c in connections(p)
        if c.status == "LISTEN"
    ]
    assert {c.laddr.ip.removeprefix("::ffff:") for c in listeners} <= {"127.0.0.1", "::1"}

    assert lab.study("job", "stop", *job).returncode == 0
    assert (follower.wait(), "Interrupted" in follower.output) == (130, True), follower.output
    (faults / "slow").unlink()
    aside[0].rename(laptop), aside[1].rename(tmp_path / "mine.npz")
    server.until(lambda: healthy(port))
    finished = submit("--follow")
    assert (finished.returncode, "8 complete" in finished.stdout) == (0, True), finished.stdout
    assert "MLflow may lack" not in finished.stdout and "is damaged" not in follower.output + finished.stdout
    credentials()
    assert resumed("s3://studies/one") > 0
    assert_in_step("s3://studies/one", uri)

    # A folder with nothing in it, and no key to the bucket.
    (tmp_path / "empty").mkdir()
    alone = {"cwd": tmp_path / "empty", "AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none"}
    tracked = ["--tracking-uri", uri, "--experiment", "faulty", "--format", "json"]
    choices = table(lab.study("select", "--table", "choices", *tracked, **alone))
    assert choices == table(lab.study("select", "s3://studies/one", "--table", "choices", "--format", "json"))
    assert [(row["task"], row["method"]) for row in choices] == [
        (t, m) for t in ("digits", "mine") for m in ("faulty", "mean")
    ]
    for row, flags in ((choices[1], []), (choices[2], ["--trust-code", "--data", tmp_path / "mine.npz"])):
        assert {
            line["difference"] for line in table(lab.study("rerun", row["trial_id"], *flags, *tracked, **alone))
        } == {0}
    refused = lab.study("select", *tracked, **alone, MLFLOW_TRACKING_PASSWORD="not-the-password")
    assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)

    files = {
        item["Key"]: bucket.get_object(Bucket=name, Key=item["Key"])["Body"].read()
        for name in ("studies", "artifacts")
        for item in bucket.list_objects_v2(Bucket=name)["Contents"]
    }
    assert any(key.endswith("artifacts/summary.csv") for key in files)
    dump = subprocess.run([find("pg_dump"), database], env=lab.environment, capture_output=True, check=True).stdout
    said = "".join(ended.stdout + ended.stderr for ended in (submitted, finished, refused)).encode()
    assert [secret for secret in lab.secrets if secret.encode() in b"".join([*files.values(), dump, said])] == []
