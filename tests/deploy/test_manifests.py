"""The image, the Compose file and the Kubernetes manifests, as their own tools read them."""

import json
import re
import shutil
import tomllib
from importlib import metadata

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

SECRET = re.compile("PASSWORD|TOKEN|KEY")


@pytest.fixture
def pins(deploy):
    lines = (deploy / "image" / "requirements.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def with_secrets(shell, folder, copy, name):
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.env"))
    shell("new-secrets", copy / name).check_returncode()
    return dict(line.split("=") for line in (copy / name).read_text().split())


def test_pins_satisfy_the_project(deploy, pins):
    project = tomllib.loads((deploy.parent / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"] + project["optional-dependencies"]["cluster"]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier, f"{wanted}: run deploy/image/pin.py"


def test_pin_follows_extras_and_leaves_out_development_tools(deploy, shell):
    printed = shell("python", deploy / "image" / "pin.py").stdout.splitlines()
    for extra in ("psycopg-binary", "flask-wtf", "aiohttp-cors", "tensorboardx"):
        assert f"{extra}=={metadata.version(extra)}" in printed
    assert not [line for line in printed if line.startswith(("pytest=", "ruff=", "risksweep="))]


def test_the_image_gets_what_it_copies_and_no_secrets_file(deploy):
    rules = [line for line in (deploy.parent / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    sent = {rule[1:] for rule in rules if rule.startswith("!")}
    wheel = tomllib.loads((deploy.parent / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    copied = re.findall(r"^COPY (deploy/\S+?)/? ", (deploy / "image" / "Dockerfile").read_text(), re.MULTILINE)
    assert rules[0] == "*"
    assert sent == {"LICENSE", "README.md", "pyproject.toml", *wheel["packages"], *copied}


def test_the_image_finds_gkes_driver_and_needs_no_compiler(deploy):
    variables = dict(
        re.findall(r"^(?:ENV|   ) (\w+)=(\S+)", (deploy / "image" / "Dockerfile").read_text(), re.MULTILINE)
    )
    assert "/usr/local/nvidia/lib64" in variables["LD_LIBRARY_PATH"].split(":")
    assert variables["TORCH_DISABLE_NATIVE_JIT"] == "1"


def test_images_of_others_have_a_version(deploy):
    texts = "".join(path.read_text() for path in (*deploy.glob("*/*.yaml"), deploy / "image" / "Dockerfile"))
    images = set(re.findall(r"(?:^FROM|\bimage:) (\S+)", texts, re.MULTILINE)) - {"risksweep"}
    assert len(images) == 3
    assert all(re.search(r":\d+\.\d+", image) for image in images)


def test_dockerfile_passes_hadolint(deploy, shell, needs):
    needs("hadolint")
    checked = shell("hadolint", deploy / "image" / "Dockerfile")
    assert checked.returncode == 0, checked.stdout


class TestCompose:
    @pytest.fixture(autouse=True)
    def project(self, deploy, shell, needs, tmp_path):
        needs("docker-compose")
        self.folder = tmp_path / "compose"
        self.secrets = with_secrets(shell, deploy / "compose", self.folder, ".env")

    def config(self, shell, *files, **variables):
        named = [word for file in ("compose.yaml", *files) for word in ("--file", self.folder / file)]
        return shell("docker-compose", *named, "--profile=command", "config", "--format=json", **variables)

    def services(self, shell, *files):
        return json.loads(self.config(shell, *files).stdout)["services"]

    def test_no_secret_may_be_empty(self, shell):
        for name in self.secrets:
            refused = self.config(shell, **{name: ""})
            assert refused.returncode
            assert name in refused.stderr

    def test_secrets_come_from_the_file_and_are_on_no_command_line(self, shell):
        for service in self.services(shell).values():
            held = {value for name, value in service["environment"].items() if SECRET.search(name)}
            assert held
            assert held <= set(self.secrets.values())
            commands = str([service.get(key) for key in ("command", "entrypoint", "healthcheck")])
            assert not [secret for secret in self.secrets.values() if secret in commands]

    def test_ports_are_published_on_loopback_alone(self, shell):
        services = self.services(shell, "compose.gpu.yaml")
        published = {(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", ())}
        assert published == {("head", "127.0.0.1"), ("mlflow", "127.0.0.1"), ("s3", "127.0.0.1")}
        assert not [name for name, each in services.items() if "network_mode" in each]

    def test_gpus_belong_to_one_worker(self, shell):
        worker = self.services(shell, "compose.gpu.yaml")["worker"]["deploy"]
        assert worker["replicas"] == 1
        assert worker["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


class TestKubeRay:
    @pytest.fixture
    def cluster(self, deploy):
        return yaml.safe_load((deploy / "kuberay" / "ray-cluster.yaml").read_text())

    def test_ray_is_the_images_and_asks_for_a_token(self, cluster, pins):
        assert cluster["spec"]["rayVersion"] == pins["ray"]
        assert cluster["spec"]["authOptions"] == {"mode": "token"}

    def test_rays_autoscaler_finds_gpu_workers_that_scale_from_none(self, cluster):
        from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

        cluster["metadata"]["namespace"] = "risksweep"
        groups = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]
        assert groups["headgroup"]["resources"]["CPU"] == 0
        assert groups["gpu"]["resources"]["GPU"] == 1
        assert groups["gpu"]["min_workers"] == 0 < groups["gpu"]["max_workers"]
        assert cluster["spec"]["autoscalerOptions"]["version"] == "v2"

    def test_nothing_is_exposed_and_every_secret_is_generated(self, deploy, shell, needs, tmp_path):
        needs("kubectl")
        secrets = with_secrets(shell, deploy / "kuberay", tmp_path / "kuberay", "secrets.env")
        objects = list(yaml.safe_load_all(shell("kubectl", "kustomize", tmp_path / "kuberay").stdout))
        parts = list(mappings(objects))
        variables = [variable for part in parts for variable in part.get("env", ()) if SECRET.search(variable["name"])]
        assert {each["valueFrom"]["secretKeyRef"]["key"] for each in variables} == secrets.keys() - {"RAY_AUTH_TOKEN"}
        assert {each["spec"].get("type") for each in objects if each["kind"] == "Service"} == {None}
        assert not [part for part in parts if part.keys() & {"hostPort", "hostNetwork", "serviceType", "enableIngress"}]
        assert "risksweep" not in {part.get("image") for part in parts}  # a registry would supply a stranger's

        (tmp_path / "kuberay" / "secrets.env").unlink()
        assert "secrets.env" in shell("kubectl", "kustomize", tmp_path / "kuberay").stderr


def mappings(tree):
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from mappings(branch)
