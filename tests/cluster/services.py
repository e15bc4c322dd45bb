"""Real servers on loopback: a Ray cluster, MLflow, PostgreSQL and an S3 server. Each ends with its `ExitStack`."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from study.tracking.address import SILENT
from tests.processes import BIN, Family, free_port, listening, private_environment

SERVICES = Path(__file__).parents[2] / ".services" / "bin"

# `ray start` lets a node join only in the mode in which it rewrites 127.0.0.1 to the LAN address and listens there.
_RAY_ON_LOOPBACK = """
import os, ray, runpy
from ray._private import ray_constants, services
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda *_: "127.0.0.1"
if ray.__version__ < "2.55":  # all nodes then use the head's folder, and delete each other's copies of a job's files
    ray_constants.DEFAULT_RUNTIME_ENV_DIR_NAME += f"-{os.getpid()}"
runpy.run_module("study.scheduling.ray_start", run_name="__main__")
"""


def find(program):
    """On the path, where `.ci/run` installs it, or where Debian keeps PostgreSQL's programs."""
    folders = [os.environ["PATH"], SERVICES, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    return shutil.which(program, path=os.pathsep.join(map(str, folders)))


class Lab:
    """`environment` is that of a user who holds the credentials of every server started so far."""

    def __init__(self, stack):
        self._stack = stack
        # Short, for Ray's sockets, and open, for PostgreSQL's own user.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)))
        self.folder.chmod(0o755)
        self.secrets = []
        self._plain = private_environment(self.folder / "home") | SILENT
        self._plain |= {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_AUTH_TOKEN": self._secret(),
            "RAY_worker_niceness": "0",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.environment = dict(self._plain)

    def start(self, command, environment=None, **options):
        log = self.folder / f"{Path(command[0]).name}-{secrets.token_hex(4)}.log"
        return self._stack.enter_context(
            Family(command, environment or self.environment, log, **{"cwd": self.folder} | options)
        )

    def study(self, *arguments, cwd=None, **variables):
        environment = self.environment | variables
        command = [BIN / "study", *map(str, arguments)]
        return subprocess.run(
            command, env=environment, cwd=cwd or self.folder, capture_output=True, text=True, timeout=600, check=False
        )

    def head(self, *options, **variables):
        """It holds no pack. Sets `address` and `dashboard`."""
        port, dashboard = free_port(), free_port()
        self.address, self.dashboard = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}"
        own = [
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            f"--ray-client-server-port={free_port()}",
        ]
        return self._ray(["--head", "--num-cpus=0", *own, *options], variables)

    def node(self, wrapper=(), options=(), **variables):
        """It has the cluster's token and no other credential: those must come with the work."""
        return self._ray([f"--address={self.address}", "--num-cpus=1", *options], variables, wrapper)

    def _ray(self, options, variables, wrapper=()):
        common = ["--block", "--node-ip-address=127.0.0.1", "--object-store-memory=100000000", "--disable-usage-stats"]
        (folder := self.folder / secrets.token_hex(2)).mkdir(exist_ok=True)
        common.append(f"--temp-dir={folder}")
        # Ports that it picked by itself might be those of a node that starts beside it.
        agents = ("dashboard-agent-grpc", "dashboard-agent-listen", "metrics-export", "runtime-env-agent")
        ports = ["--min-worker-port=0", "--max-worker-port=0", *(f"--{agent}-port={free_port()}" for agent in agents)]
        node = self.start(
            [*wrapper, sys.executable, "-c", _RAY_ON_LOOPBACK, *common, *ports, *options],
            self._plain | {"PYTHONUNBUFFERED": "1", "RAY_AUTH_MODE": "token"} | variables,
        )
        node.until(lambda: (folder / "ray_current_cluster").exists())  # which deploy/bin/ray-node waits for
        return node

    def postgres(self):
        """Returns the address of an empty database. Its password is in `PGPASSWORD`."""
        folder, port = self.folder / "postgres", free_port()
        folder.mkdir()
        self.environment["PGPASSWORD"] = self._secret()
        (folder / "password").write_text(self.environment["PGPASSWORD"])
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if user:
            shutil.chown(folder, **user)
        create = [
            find("initdb"),
            "-D",
            folder / "data",
            "-U",
            "mlflow",
            "-A",
            "scram-sha-256",
            f"--pwfile={folder}/password",
            "-N",
            "-E",
            "UTF8",
        ]
        subprocess.run(create, check=True, capture_output=True, cwd=folder, **user)
        server = self.start(
            [find("postgres"), "-D", folder / "data", "-h", "127.0.0.1", "-p", port, "-k", folder], **user
        )
        server.until(
            lambda: (
                subprocess.run([find("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)], check=False).returncode
                == 0
            )
        )
        return f"postgresql://mlflow@127.0.0.1:{port}/postgres"

    def s3(self, *buckets):
        """Returns a client. The keys and the address are in the `AWS_` variables."""
        import boto3

        key, secret, port = self._secret(), self._secret(), free_port()
        identity = {"name": "lab", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        (self.folder / "s3").mkdir()
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = [
            f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        ports += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        small = ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=10MiB", "-master.peers=none"]
        places = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={self.folder}/s3", f"-s3.config={self.folder}/s3.json"]
        server = self.start([find("weed"), "server", "-s3", "-master.telemetry=false", *places, *ports, *small])
        server.until(lambda: listening(port))
        endpoint = f"http://127.0.0.1:{port}"
        self.environment |= {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_REGION": "us-east-1",
        }
        client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=key, aws_secret_access_key=secret
        )
        for bucket in buckets:
            client.create_bucket(Bucket=bucket)
        return client

    def mlflow(self, port, database, artifacts, authenticated=False):
        """Returns as soon as the process is started."""
        options, variables = [], {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        if authenticated:
            password = self._secret()
            self.environment |= {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": password}
            settings = {
                "default_permission": "NO_PERMISSIONS",
                "database_uri": database,
                "admin_username": "admin",
                "auth_cache_ttl_seconds": 60,
            }
            (self.folder / "auth.ini").write_text(
                "[mlflow]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())
            )
            options = ["--app-name", "basic-auth"]
            variables |= {
                "MLFLOW_AUTH_ADMIN_PASSWORD": password,
                "MLFLOW_AUTH_CONFIG_PATH": str(self.folder / "auth.ini"),
                "MLFLOW_FLASK_SERVER_SECRET_KEY": self._secret(),
            }
        places = [
            "--host",
            "127.0.0.1",
            "--port",
            port,
            "--backend-store-uri",
            database,
            "--artifacts-destination",
            artifacts,
        ]
        return self.start([BIN / "mlflow", "server", "--workers", "1", *places, *options], self.environment | variables)

    def _secret(self):
        self.secrets.append(secrets.token_hex(16))
        return self.secrets[-1]
