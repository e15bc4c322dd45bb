"""A real MLflow server, reached through a gateway that is busy or that keeps the rules of a hosted service."""

import contextlib
import json
import os
import random
from dataclasses import replace

import pandas as pd
import pytest
from mlflow.tracking._tracking_service.utils import _tracking_store_registry

import study
from study.store.lease import DRIVER, Lease
from study.tracking import address, client
from study.tracking.writer import Writer
from tests.cluster.services import Lab
from tests.faulty import study_with
from tests.processes import free_port, healthy
from tests.stored import add_record, assert_in_step, history, make_store, mlflow_runs
from tests.tracking.gateway import Gateway, Rules

pytestmark = pytest.mark.services

SIX = {"m": [{1: [0.1, 0.5], 2: [0.2, 0.4]}, {1: [0.1, 0.6], 2: [0.1]}], "other": [{1: [0.3, 0.3], 2: [0.2, 0.7]}]}
AZURE = Rules(
    token="a-token-for-azure",
    name=r"[a-zA-Z0-9][\w-]*",
    metrics_per_call=250,
    metric_names=50,
    tags=50,
    longest_tag=1000,
    longest_parameter=500,
)
DATABRICKS = Rules(token="a-token-for-databricks", name="/.+", tags=1600)
PLUGIN = """
import os
from mlflow.store.tracking.rest_store import RestStore
from mlflow.utils.rest_utils import MlflowHostCreds

def store(store_uri, artifact_uri=None):
    return RestStore(lambda: MlflowHostCreds(os.environ["GATEWAY"], token=os.environ["MLFLOW_TRACKING_TOKEN"]))
"""


@pytest.fixture(scope="module")
def port(empty_mlflow):
    with contextlib.ExitStack() as stack:
        lab, port = Lab(stack), free_port()
        (lab.folder / "mlflow.db").write_bytes(empty_mlflow.read_bytes())
        lab.mlflow(port, f"sqlite:///{lab.folder}/mlflow.db", lab.folder / "artifacts").until(lambda: healthy(port))
        yield port


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(client, "PAUSES", [0] * len(client.PAUSES))


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Installs a store for a scheme, as the package of a service does. It leads to the gateway."""

    def install(scheme, gateway, token):
        (about := tmp_path / "site" / "hosted-1.dist-info").mkdir(parents=True)
        (about / "METADATA").write_text("Name: hosted\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[mlflow.tracking_store]\n{scheme} = hosted:store\n")
        (tmp_path / "site" / "hosted.py").write_text(PLUGIN)
        monkeypatch.syspath_prepend(tmp_path / "site")
        monkeypatch.setitem(_tracking_store_registry._registry, scheme, __import__("hosted").store)
        monkeypatch.setenv("GATEWAY", gateway.uri)
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", token)

    return install


def assert_each_once(folder, port, experiment):
    """Deleted runs count too: a second run must never be made, and not only be hidden afterwards."""
    assert_in_step(folder, f"http://127.0.0.1:{port}", experiment)
    client, _ = mlflow_runs(f"http://127.0.0.1:{port}", experiment)
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id], run_view_type=3)
    found = sorted(run.data.tags.get("trial_id", "summary") for run in runs)
    assert found == sorted(["summary", *study.load(folder).trials()["trial_id"]])


@pytest.mark.usefixtures("no_pauses")
@pytest.mark.parametrize("every", [10, 3])
def test_sync_ui_and_history_get_through_a_busy_server(tmp_path, port, command, every):
    make_store(tmp_path, SIX, name=(name := f"busy-{every}"))
    with Gateway(port, busy_every=every) as gateway:
        assert command("sync", tmp_path, "--tracking-uri", gateway.uri).code == 0
        with study.load(tmp_path, tracking_uri=gateway.uri).ui() as link:
            assert link.startswith(gateway.uri)
        tracked = study.load(tracking_uri=gateway.uri, experiment=name).history()
    pd.testing.assert_frame_equal(tracked, study.load(tmp_path).history())
    assert {turn[:2] for turn in gateway.busy} == {(429, False), (429, True), (503, False), (503, True)}
    assert every == 10 or "runs/create" in [call for _, is_done, call in gateway.busy if is_done]
    assert_each_once(tmp_path, port, name)


@pytest.mark.slow
@pytest.mark.usefixtures("shared_ray")
def test_a_study_ends_with_every_run_once_through_a_busy_server(tmp_path, port, command):
    (tmp_path / "study.yaml").write_text(json.dumps(study_with(tmp_path / "faults", levels=6, seeds=3)))
    (tmp_path / "faults" / "slow").touch()  # so that runs are copied while they train
    with Gateway(port, busy_every=10) as gateway:
        places = ["--dir", tmp_path / "out", "--tracking-uri", gateway.uri, "--experiment", "ours"]
        ended = command("run", tmp_path / "study.yaml", *places)
    assert (ended.code, "MLflow may lack" in ended.err, "cannot be used" in ended.err) == (0, False, False), ended.err
    assert len(gateway.busy) >= 8
    assert_each_once(tmp_path / "out", port, "ours")


@pytest.mark.usefixtures("no_pauses")
def test_a_server_that_stays_busy_is_given_up_in_one_line(tmp_path, port, command):
    make_store(tmp_path, SIX)
    with Gateway(port, busy_every=1) as gateway:
        ended = command("sync", tmp_path, "--tracking-uri", gateway.uri)
    assert (ended.code, ended.err.count("\n"), len(gateway.busy)) == (1, 1, len(client.PAUSES) + 1)


def test_the_callers_own_settings_for_mlflow_stay(tmp_path, port, monkeypatch):
    make_store(tmp_path, {"m": [{1: [0.1, 0.5]}]}, name="guest")
    for name in address.environment().keys() - address.SILENT.keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
    before = dict(os.environ)
    study.load(tmp_path).sync(uri := f"http://127.0.0.1:{port}")
    assert len(study.load(tracking_uri=uri, experiment="guest").history()) == 3
    assert dict(os.environ) == before


@pytest.mark.slow
def test_databricks_takes_a_path_as_the_name_and_its_own_credentials(tmp_path, port, command, monkeypatch):
    store, name = make_store(folder := tmp_path / "out", SIX), "/Users/me@example.org/mine"
    with Gateway(port, DATABRICKS, busy_every=10, artifacts=tmp_path / "artifacts") as gateway:
        monkeypatch.setenv("DATABRICKS_HOST", gateway.uri)
        monkeypatch.setenv("DATABRICKS_TOKEN", DATABRICKS.token)
        ended = command("sync", folder, "--tracking-uri", "databricks")
        assert (ended.code, "--experiment, such as /Users/" in ended.err) == (2, True)
        assert command("sync", folder, "--tracking-uri", "databricks", "--experiment", name).code == 0
        with Lease(store, DRIVER), Writer(store, "databricks", "study sync") as writer:  # it finds the name by itself
            pass
        assert writer._process.returncode == 0
        tracked = study.load(tracking_uri="databricks", experiment=name).select().summary
    pd.testing.assert_frame_equal(tracked, study.load(folder).select().summary)
    assert (gateway.refused, bool(gateway.busy)) == ([], True)
    assert_each_once(folder, port, name)


def test_a_large_study_keeps_within_the_limits_of_azure(tmp_path, port, command, plugin):
    store = make_store(folder := tmp_path / "out", {"m": [{1: None}, {1: None}]}, epochs=8, name="my study")
    plan, wide = store.plan(), {f"extra_{number}": [0.5] * 9 for number in range(60)}
    long = replace(plan.trials[0].setting, values={"level": "x" * 600})
    trials = (replace(plan.trials[0], setting=long), plan.trials[1])
    store.save_plan(replace(plan, trials=trials, text=random.Random(0).randbytes(30_000).hex("\n", 40)))
    add_record(store, trials[0].training, wide | history([0.1] * 9))
    add_record(store, trials[1].training, {}, status="failed", error='  File "mine.py"\n' * 100 + "ValueError: no")
    uri = "azureml://region.example.org/mlflow/v1.0/subscriptions/s/workspaces/w"
    with Gateway(port, AZURE, artifacts=tmp_path / "artifacts") as gateway:
        plugin("azureml", gateway, AZURE.token)
        ended = command("sync", folder, "--tracking-uri", uri)
        assert (ended.code, "such as my-study" in ended.err) == (2, True)
        ended = command("sync", folder, "--tracking-uri", uri, "--experiment", "my-study")
        assert (ended.code, "takes 50 metrics for a run, so it lacks 17" in ended.err) == (0, True), ended.err
        tracked = study.load(tracking_uri=uri, experiment="my-study")
        pd.testing.assert_frame_equal(tracked.select().summary, study.load(folder).select().summary)
        assert list(tracked.status().failures["cause"]) == ["ValueError: no"]
        assert gateway.refused == []
        # The same study breaks these rules where the product does not know that they hold.
        assert command("sync", folder, "--tracking-uri", gateway.uri, "--experiment", "plain").code == 1
        assert gateway.refused


def test_an_address_of_sagemaker_is_passed_to_its_plugin(tmp_path, port, command, plugin, monkeypatch):
    make_store(folder := tmp_path / "out", {"m": [{1: [0.1, 0.5]}]}, name="on-aws")
    arn = "arn:aws:sagemaker:eu-west-1:000000000000:mlflow-tracking-server/lab"
    ended = command("sync", folder, "--tracking-uri", arn)
    assert (ended.code, "pip install sagemaker-mlflow" in ended.err) == (2, True)
    with Gateway(port, Rules(token="a-token-for-aws"), artifacts=tmp_path / "artifacts") as gateway:
        plugin("arn", gateway, "not-the-token")
        ended = command("sync", folder, "--tracking-uri", arn)
        assert (ended.code, "the token is wrong" in ended.err) == (1, True)
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "a-token-for-aws")
        assert command("sync", folder, "--tracking-uri", arn).code == 0
    assert_each_once(folder, port, "on-aws")
