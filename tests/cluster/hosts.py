"""Separate hosts on one machine, made of Linux's namespaces. Their network has no way out, and needs root to make.

Each host has its own network, name, process ids, /tmp, /dev/shm and home. It sees this checkout and the folder
`shared`. The user's files are under the machine's /tmp, which only the host called `laptop` sees.
"""

import re
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from study.tracking.address import SILENT
from tests.cluster.services import SERVICES, find
from tests.processes import BIN, Family, private_environment

CHECKOUT = Path(__file__).parents[2]
ADDRESSES = {name: f"10.213.0.{number}" for number, name in enumerate(("laptop", "head", "steady", "flaky"), 1)}
DASHBOARD = f"http://{ADDRESSES['head']}:8265"
_OWN = ("--net", "--mount", "--uts", "--pid")
_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # A silent node is dead after about 20 s, and not after a minute. Less would kill the nodes of a busy machine.
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_timeout_ms": "4500",
    "RAY_health_check_failure_threshold": "4",
    "RAY_raylet_liveness_self_check_interval_ms": "2000",
    "RAY_memory_monitor_refresh_ms": "0",  # the hosts share the machine's memory with other tests
}
# The first process of a host. It ends with its standard input, and Linux then ends all the others.
_BOOT = """
set -e
name=$1 own=$2
shift 2
hostname "$name"
ip link set lo up
mount --bind "$own/hosts" /etc/hosts
mount -t tmpfs tmpfs /dev/shm
if [[ $name != laptop ]]; then
    for folder; do
        mkdir -p "$own/${folder#/tmp/}"
        mount --rbind "$folder" "$own/${folder#/tmp/}"
    done
    mount --rbind "$own" /tmp
fi
echo up
cat
"""
_SITECUSTOMIZE = '''
import os, sys, time
from importlib.machinery import SourceFileLoader

if os.path.exists("/tmp/busy") and any(word.endswith("dashboard/agent.py") for word in sys.orig_argv):
    os.unlink("/tmp/busy")
    time.sleep(17)  # a raylet would wait for 15 s


def exec_module(self, module, run=SourceFileLoader.exec_module):
    """Each of Ray's processes would look up its route to a public DNS server, to learn its own address."""
    run(self, module)
    if module.__name__.startswith("ray.") and "node_ip_address_from_perspective" in vars(module):
        module.node_ip_address_from_perspective = lambda *_: os.environ["ADDRESS_OF_THIS_HOST"]


SourceFileLoader.exec_module = exec_module
'''
_MAKE_BUCKET = """
import boto3, botocore.exceptions, time
client = boto3.client("s3")
for _ in range(120):
    try:
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket="studies")
        client.put_object(Bucket="studies", Key="probe", Body=b"a write needs the volume server too" * 100)
        break
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
        time.sleep(1)
else:
    raise SystemExit("the S3 server did not start")
"""


def why_impossible():
    """None where hosts can be made."""
    trial = "hostname x && mount -t tmpfs tmpfs /dev/shm && mount --bind /etc/hosts /etc/hosts && nsenter --version"
    trial += " && ip link add switch type bridge && ip link add one type veth peer name other"
    try:
        subprocess.run(["unshare", *_OWN, "--fork", "--mount-proc", "sh", "-c", trial], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        return f"needs iproute2, and the right to make namespaces: {getattr(error, 'stderr', error)}"
    return None


class Hosts:
    """All of `ADDRESSES`, on a switch in the laptop's network. They end with the `ExitStack`."""

    def __init__(self, stack):
        self._stack, self._first = stack, {}
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)))
        self.shared, self.files, site = (self.folder / name for name in ("shared", "files", "site"))
        for folder in (self.shared, self.files, site):
            folder.mkdir()
        (site / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        self._environment = private_environment(self.folder / "home") | SILENT | _RAY
        self._environment |= {
            "PYTHONPATH": f"{site}:{CHECKOUT}",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "AWS_EC2_METADATA_DISABLED": "true",
            "TMPDIR": "/tmp",
        }
        self._keys = {}
        needed = [CHECKOUT, sys.prefix, sys.base_prefix, SERVICES, self.shared, site]
        in_tmp = {each for path in map(Path, needed) for each in (path, path.resolve()) if each.is_relative_to("/tmp")}
        outermost = [path for path in in_tmp if path.exists() and not in_tmp.intersection(path.parents)]
        for name in ADDRESSES:
            self._boot(name, outermost)
        self._connect()

    def temporary(self, name):
        """Where this process finds the /tmp of a host."""
        return self.folder / name

    def start(self, name, *command):
        log = self.folder / f"{name}-{secrets.token_hex(4)}.log"
        return self._stack.enter_context(Family(self._on(name, command), self._variables(name), log))

    def run(self, name, *command):
        words = [str(word) for word in self._on(name, command)]
        return subprocess.run(
            words, env=self._variables(name), capture_output=True, text=True, timeout=400, check=False
        )

    def study(self, *arguments):
        """As the user, on the laptop and among their files."""
        return self.run("laptop", BIN / "study", *arguments)

    def ray_node(self, name):
        """Returns as soon as the script is started. The head holds no pack."""
        head = ["--head", "--port=6379", f"--dashboard-host={ADDRESSES['head']}", "--num-cpus=0"]
        worker = [f"--address={ADDRESSES['head']}:6379", "--num-cpus=1"]
        common = [f"--node-ip-address={ADDRESSES[name]}", "--object-store-memory=100000000"]
        return self.start(name, CHECKOUT / "deploy/bin/ray-node", *common, *(head if name == "head" else worker))

    def s3(self):
        """Serves the bucket `studies` from the laptop, which alone gets the keys."""
        here = ADDRESSES["laptop"]
        self._keys = {"AWS_ACCESS_KEY_ID": secrets.token_hex(8), "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
        self._keys |= {"AWS_ENDPOINT_URL": f"http://{here}:8333", "AWS_REGION": "us-east-1"}
        (self.folder / "s3").mkdir()
        small = ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=10MiB", "-master.peers=none"]
        places = [f"-ip={here}", f"-ip.bind={here}", f"-dir={self.folder}/s3", "-s3.port.iceberg=0"]
        server = self.start("laptop", find("weed"), "server", "-s3", "-master.telemetry=false", *places, *small)
        made = self.run("laptop", sys.executable, "-c", _MAKE_BUCKET)
        assert made.returncode == 0, made.stderr + server.output[-3000:]

    def cut_off(self, name):
        """The switch drops its packets, and tells no one."""
        self._ip("laptop", f"link set to-{name} nomaster")

    def heal(self, name):
        self._ip("laptop", f"link set to-{name} master eth0")

    def power_off(self, name):
        """No connection is closed in good order."""
        self.cut_off(name)
        self._first[name].kill()

    def _boot(self, name, mounted):
        (own := self.temporary(name)).mkdir()
        (own / "home").mkdir()
        (own / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{ip} {n}\n" for n, ip in ADDRESSES.items()))
        command = ["unshare", *_OWN, "--fork", "--kill-child", "--mount-proc", "bash", "-c", _BOOT, "boot", name, own]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        outer = self._stack.enter_context(subprocess.Popen([*command, *mounted], **pipes))
        assert outer.stdout.readline() == b"up\n"
        [self._first[name]] = psutil.Process(outer.pid).children()
        self._stack.callback(outer.kill)  # a process that a test has forked may hold its standard input open

    def _connect(self):
        hardware = {name: f"02:00:00:00:00:{number:02x}" for number, name in enumerate(ADDRESSES, 1)}
        self._ip("laptop", f"link add eth0 address {hardware['laptop']} type bridge")
        for name in list(ADDRESSES)[1:]:
            peer = f"peer name eth0 address {hardware[name]} netns {self._first[name].pid}"
            self._ip("laptop", f"link add to-{name} type veth {peer}", f"link set to-{name} master eth0 up")
        for name, address in ADDRESSES.items():
            # With these fixed, a host that is cut off stays silent, and is never reported as unreachable.
            others = [f"neighbour add {ADDRESSES[n]} lladdr {hardware[n]} dev eth0" for n in ADDRESSES if n != name]
            self._ip(name, f"address add {address}/24 dev eth0", "link set eth0 up", *others)

    def _ip(self, name, *lines):
        command = ["nsenter", f"--target={self._first[name].pid}", "--net", "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)

    def _on(self, name, command):
        folder = self.files if name == "laptop" else "/tmp"
        return ["nsenter", f"--target={self._first[name].pid}", *_OWN, "env", f"--chdir={folder}", *command]

    def _variables(self, name):
        own = self._keys if name == "laptop" else {"HOME": "/tmp/home"}
        return self._environment | own | {"ADDRESS_OF_THIS_HOST": ADDRESSES[name]}


def starts(node):
    """How often `ray-node` has said that its host is in the cluster."""
    return len(re.findall(r"is (?:ready|back) in the cluster", node.output))
