"""The scripts in deploy/bin, which every target calls."""

import os
import re
import shutil
import socket
import stat
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.processes import Family, free_port, listening, wait_for

KEYS = {"AWS_ACCESS_KEY_ID": "a-test-key", "AWS_SECRET_ACCESS_KEY": "a-test-secret"}
MLFLOW = {"MLFLOW_AUTH_ADMIN_PASSWORD": "a-test-password", "MLFLOW_FLASK_SERVER_SECRET_KEY": "a-test-key"}


def hosts_listened_on(family):
    sockets = [each for process in family.members() for each in process.net_connections()]
    return {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}


def answer_to_a_stranger(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        return error.code


def test_every_script_passes_shellcheck(deploy, shell, needs):
    needs("shellcheck")
    scripts = [path for path in deploy.glob("*/*") if path.is_file() and path.read_bytes().startswith(b"#!")]
    assert len(scripts) == 7
    assert all(path.stat().st_mode & stat.S_IXUSR for path in scripts)
    checked = shell("shellcheck", *scripts)
    assert checked.returncode == 0, checked.stdout


def test_secrets_are_random_private_and_never_overwritten(shell, tmp_path):
    for name in ("a", "b"):
        shell("new-secrets", name).check_returncode()
    first = (tmp_path / "a").read_text()
    assert len(set(re.findall(r"=([0-9a-f]{40})\n", first + (tmp_path / "b").read_text()))) == 12
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o600
    assert shell("new-secrets", "a").returncode == 2
    assert (tmp_path / "a").read_text() == first


@pytest.mark.parametrize(
    ("command", "secrets"),
    [
        (["ray-node", "--head"], {"RAY_AUTH_TOKEN": "a-test-token"}),
        (["mlflow-server", "sqlite:///mlflow.db", "artifacts"], MLFLOW),
        (["s3-server", "data", "127.0.0.1:8333", "studies"], KEYS),
    ],
)
def test_no_server_starts_without_its_secrets(shell, program, tmp_path, command, secrets):
    for server in ("python", "mlflow", "weed"):
        program(server, f"touch {tmp_path}/started")
    for missing in secrets:
        refused = shell(*command, **secrets | {missing: ""})
        assert refused.returncode
        assert missing in refused.stderr
    assert not (tmp_path / "started").exists()


def test_mlflow_gets_authentication_and_no_password_on_its_command_line(shell, program, tmp_path):
    program("mlflow", 'echo "$* $MLFLOW_DISABLE_TELEMETRY"; cat "$MLFLOW_AUTH_CONFIG_PATH"')
    variables = MLFLOW | {"TMPDIR": str(tmp_path)}
    started = shell(
        "mlflow-server", "postgresql://mlflow@db:5432/mlflow", "s3://mlflow", "--port=1", **variables
    ).stdout
    assert re.match(r"server --app-name=basic-auth .* --port=1 true\n", started)
    assert "database_uri = postgresql://mlflow@db:5432/mlflow\n" in started
    assert "a-test" not in started
    for database in ("postgresql://mlflow:hunter2@db/mlflow", "postgresql://db/mlflow?password=hunter2"):
        refused = shell("mlflow-server", database, "s3://mlflow", **variables)
        assert (refused.returncode, refused.stdout) == (2, "")
        assert "PGPASSWORD" in refused.stderr


@pytest.mark.services
@pytest.mark.slow
def test_a_ray_node_is_quiet_asks_for_its_token_keeps_the_home_and_leaves_nothing(environment, tmp_path):
    dashboard = free_port()
    small = ["--object-store-memory=100000000", "--node-ip-address=127.0.0.1"]
    one_core = ["taskset", "--cpu-list", max(os.sched_getaffinity(0))]
    ports = [f"--dashboard-port={dashboard}", "--port=0", "--min-worker-port=20000", "--max-worker-port=31000"]
    command = [*one_core, "ray-node", "--head", *ports, *small]
    with Family(command, environment | {"RAY_AUTH_TOKEN": "a-test-token"}, tmp_path / "log") as node:
        folder = Path(node.until(lambda: re.search(r"is ready .* Logs: (\S+)\n", node.output))[1])
        assert answer_to_a_stranger(f"http://127.0.0.1:{dashboard}/api/jobs/") == 401
        assert hosts_listened_on(node) == {"127.0.0.1"}
        assert not node.titled("a-test-token")
        (raylet,), (api_server,) = node.titled("raylet/raylet "), node.titled("dashboard/dashboard.py")
        assert raylet.environ()["HOME"] == environment["HOME"]  # which its workers inherit
        assert ",CPU,1," in " ".join(raylet.cmdline())
        assert api_server.environ()["RAY_USAGE_STATS_REPORT_URL"] == "disabled"
        own_home = Path(api_server.environ()["HOME"])
        assert (own_home.parent, (own_home / "ray_bootstrap_config.yaml").read_text()) == (folder, "{}\n")

        node.process.terminate()
        assert node.wait() == 0
        wait_for(lambda: not node.members(), 30)
        assert not folder.exists()
    assert [path.name for path in Path(environment["HOME"]).iterdir()] == ["ray_bootstrap_config.yaml"]


def test_a_failed_ray_node_says_why_and_keeps_its_logs(shell, quick_ray):
    failed = shell("ray-node", "--wrong", RAY_AUTH_TOKEN="a-test-token")
    assert failed.returncode == 1
    assert "No such option: --wrong" in failed.stderr
    shutil.rmtree(re.search(r"kept in (/tmp/ray-node\.\w+)\n", failed.stderr)[1])


def test_a_worker_that_loses_its_cluster_waits_for_the_head_and_joins_again(environment, quick_ray, tmp_path):
    port = free_port()
    command = ["ray-node", f"--address=127.0.0.1:{port}"]
    with Family(command, environment | {"RAY_AUTH_TOKEN": "a-test-token"}, tmp_path / "log") as node:
        node.until(lambda: "is ready" in node.output)
        psutil.Process(int(quick_ray.read_text().split()[0])).kill()
        node.until(lambda: "has lost the cluster" in node.output)
        assert len(quick_ray.read_text().splitlines()) == 1
        with socket.create_server(("127.0.0.1", port)):
            node.until(lambda: "is back in the cluster" in node.output)
        node.process.terminate()
        assert node.wait() == 0
    folders = set(re.findall(r"Logs: (\S+)", node.output))
    assert len(folders) == 2 and not any(map(os.path.exists, folders))


def test_a_start_that_times_out_is_tried_three_times(shell, ray_start, tmp_path):
    ray_start("echo >>tries; echo 'Exception: The current node timed out during startup.'; exit 1")
    failed = shell("ray-node", "--head", RAY_AUTH_TOKEN="a-test-token")
    assert (failed.returncode, (tmp_path / "tries").read_text()) == (1, "\n" * 3)
    shutil.rmtree(re.search(r"kept in (/tmp/ray-node\.\w+)\n", failed.stderr)[1])


@pytest.mark.services
def test_the_s3_server_makes_its_buckets_and_asks_for_its_keys(environment, needs, tmp_path):
    import boto3

    needs("weed", "socat")
    if taken := [port for port in (8080, 8334, 8888, 9333) if listening(port)]:
        pytest.skip(f"SeaweedFS's own ports are taken: {taken}")
    port = free_port()
    command = ["s3-server", tmp_path / "data", f"127.0.0.1:{port}", "studies", "mlflow"]
    with Family(command, environment | KEYS, tmp_path / "log") as server:
        server.until(lambda: listening(port))
        keys = {name.lower(): value for name, value in KEYS.items()}
        client = boto3.client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", **keys)
        assert {bucket["Name"] for bucket in client.list_buckets()["Buckets"]} == {"studies", "mlflow"}
        assert answer_to_a_stranger(f"http://127.0.0.1:{port}/studies") == 403
        assert hosts_listened_on(server) == {"127.0.0.1"}
        assert server.titled("-master.telemetry=false")
