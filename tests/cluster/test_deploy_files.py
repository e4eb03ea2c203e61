"""What can be checked of the deployment files without a cluster or a container engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import pytest
import yaml

from cluster.workers import MOST_CPUS

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "cluster" / "deploy"
FILES = sorted(path.name for path in DEPLOY.iterdir() if path.is_file())
SLURM = DEPLOY / "slurm.sh"
GIB = 2**30


def text(name: str) -> str:
    return (DEPLOY / name).read_text()


def load(name: str) -> dict:
    return yaml.safe_load(text(name))


def shared(kind: str) -> dict:
    documents = yaml.safe_load_all(text("kubernetes-namespace.yaml"))
    (found,) = (document for document in documents if document["kind"] == kind)
    return found


def gibibytes(quantity: str) -> int:
    return int(quantity.removesuffix("Gi"))


@pytest.mark.parametrize("name", FILES)
def test_nothing_is_open_to_the_world(name):
    assert not re.search(
        r"0\.0\.0\.0|::/0|LoadBalancer|NodePort|hostNetwork|hostPort|enableIngress", text(name)
    )


@pytest.mark.parametrize("name", FILES)
def test_no_file_holds_a_credential(name):
    assert not re.search(r"(_TOKEN|_PASSWORD|_ACCESS_KEY)[=:]|kind: Secret", text(name))


@pytest.mark.parametrize("name", FILES)
def test_the_guide_names_every_file_and_placeholder(name):
    guide = (ROOT / "docs" / "deploying.md").read_text()
    for word in {name, *re.findall(r"EDIT_\w+", text(name))}:
        assert f"`{word}`" in guide


@pytest.mark.parametrize("name", ["Dockerfile", "slurm.sh"])
def test_a_node_requires_a_token_and_reports_nothing(name):
    for setting in [
        "RAY_AUTH_MODE=token",
        "RAY_USAGE_STATS_ENABLED=0",
        "RAY_USAGE_STATS_REPORT_URL=disabled",
        "MLFLOW_DISABLE_TELEMETRY=true",
        "ray_bootstrap_config.yaml",
    ]:
        assert setting in text(name)


def test_the_image_is_pinned_and_does_not_run_as_root():
    dockerfile = text("Dockerfile")
    installs = re.findall(r"pip install.*", dockerfile)
    assert installs
    assert all("--constraint constraints.txt" in install for install in installs)
    # Kubernetes can verify runAsNonRoot only of a number.
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["1000:1000"]


def test_every_file_names_the_same_python():
    version = (ROOT / ".python-version").read_text().strip()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"].startswith(f">={version},")
    assert f"FROM python:{version}-" in text("Dockerfile")
    for name in ("raycluster.yaml", "rayjob.yaml", "aws-cluster.yaml", "slurm.sh"):
        assert f"Python {version}" in text(name)


def test_the_build_context_holds_the_packages_and_nothing_else():
    rules = [line for line in text("Dockerfile.dockerignore").splitlines() if line[:1] != "#"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = {
        name.rstrip("*") for name in project["tool"]["setuptools"]["packages"]["find"]["include"]
    }
    assert rules[0] == "*"
    admitted = {rule[1:] for rule in rules if rule.startswith("!")}
    assert admitted == packages | {"README.md", "constraints.txt", "pyproject.toml"}


@pytest.fixture(params=["raycluster.yaml", "rayjob.yaml"])
def kuberay(request) -> dict:
    manifest = load(request.param)
    assert manifest["metadata"]["namespace"] == shared("NetworkPolicy")["metadata"]["namespace"]
    return manifest["spec"].get("rayClusterSpec", manifest["spec"])


def test_kuberay_requires_a_token_of_the_pinned_ray(kuberay):
    assert kuberay["authOptions"] == {"mode": "token"}
    assert f"ray=={kuberay['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_a_kuberay_head_has_room_for_the_driver_and_none_for_workers(kuberay):
    head = kuberay["headGroupSpec"]
    limits = head["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert head["rayStartParams"]["num-cpus"] == "0"
    assert "nvidia.com/gpu" not in limits
    assert gibibytes(limits["memory"]) >= 16


def test_a_kuberay_worker_has_what_its_gpus_need(kuberay):
    for group in kuberay["workerGroupSpecs"]:
        pod = group["template"]["spec"]
        limits = pod["containers"][0]["resources"]["limits"]
        gpus = int(limits["nvidia.com/gpu"])
        assert int(limits["cpu"]) >= MOST_CPUS["gpu"] * gpus

        volumes = {volume["name"]: volume["emptyDir"] for volume in pod["volumes"]}
        at = {m["mountPath"]: volumes[m["name"]] for m in pod["containers"][0]["volumeMounts"]}
        store = int(group["rayStartParams"]["object-store-memory"]) / GIB
        assert at["/dev/shm"]["medium"] == "Memory"
        assert gibibytes(at["/dev/shm"]["sizeLimit"]) >= store + 2 * gpus
        settings = shared("ConfigMap")["data"]
        cache = at[settings["GAITFUSE_CACHE"]]
        assert gibibytes(cache["sizeLimit"]) > int(settings["GAITFUSE_CACHE_GB"])


def test_every_pod_is_unprivileged_and_has_the_same_environment(kuberay):
    for group in [kuberay["headGroupSpec"], *kuberay["workerGroupSpecs"]]:
        pod = group["template"]["spec"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["serviceAccountName"] == shared("ServiceAccount")["metadata"]["name"]
        assert pod["containers"][0]["envFrom"] == [
            {"configMapRef": {"name": shared("ConfigMap")["metadata"]["name"]}},
            {"secretRef": {"name": "gaitfuse-credentials"}},
        ]


def test_a_rayjob_resumes_when_retried_and_has_a_gpu_for_each_worker():
    job = load("rayjob.yaml")["spec"]
    words = shlex.split(job["entrypoint"])
    assert "--name" in words
    (group,) = job["rayClusterSpec"]["workerGroupSpecs"]
    assert int(words[words.index("--workers") + 1]) == group["replicas"]


def test_only_the_operator_gets_into_the_namespace_and_only_to_the_dashboard():
    policy = shared("NetworkPolicy")["spec"]
    assert policy["podSelector"] == {}
    assert "Ingress" in policy["policyTypes"]
    inside, operator = policy["ingress"]
    assert inside == {"from": [{"podSelector": {}}]}
    (peer,) = operator["from"]  # two entries would admit either, not both
    assert peer["namespaceSelector"]["matchLabels"]
    assert peer["podSelector"]["matchLabels"]
    assert operator["ports"] == [{"protocol": "TCP", "port": 8265}]


def test_the_launcher_file_fits_rays_schema():
    # Ray is not imported: it would read its network settings before the tests that start it.
    path = distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    schema, config = json.loads(path.read_text()), load("aws-cluster.yaml")
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"auth_mod": "token"}, schema)


def test_the_launcher_falls_back_on_none_of_rays_open_defaults():
    config = load("aws-cluster.yaml")
    assert config["auth_mode"] == "token"
    assert config["setup_commands"] == config["head_setup_commands"] == []
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    made = [part["Properties"] for part in load("aws-stack.yaml")["Resources"].values()]
    profiles = [part["InstanceProfileName"] for part in made if "InstanceProfileName" in part]
    for node in config["available_node_types"].values():
        assert node["node_config"]["SecurityGroupIds"]
        assert node["node_config"]["IamInstanceProfile"]["Name"] in profiles
    assert f'ray-cluster-name": {config["cluster_name"]}}}' in text("aws-stack.yaml")


def test_the_aws_head_is_on_demand_and_its_workers_are_spot_gpus():
    config = load("aws-cluster.yaml")
    workers = config["available_node_types"]
    head = workers.pop(config["head_node_type"])
    assert head["resources"] == {"CPU": 0}
    assert "InstanceMarketOptions" not in head["node_config"]
    shm = int(re.search(r"--shm-size=(\d+)g", str(config["docker"]["run_options"]))[1])
    store = int(re.search(r"store-memory=(\d+)", config["worker_start_ray_commands"][-1])[1])
    for worker in workers.values():
        assert worker["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
        assert shm >= store / GIB + 2 * worker["resources"]["GPU"]


@pytest.mark.parametrize(("prefix", "allowed"), [(32, True), (16, True), (8, False), (0, False)])
def test_the_stack_refuses_ssh_from_a_wide_range(prefix, allowed):
    pattern = load("aws-stack.yaml")["Parameters"]["SshFrom"]["AllowedPattern"]
    assert bool(re.fullmatch(pattern, f"203.0.113.7/{prefix}")) == allowed


@pytest.mark.parametrize("checker", [["bash", "-n"], ["shellcheck"]], ids=lambda words: words[0])
def test_the_slurm_script_is_sound_shell(checker):
    if not shutil.which(checker[0]):
        pytest.skip(f"{checker[0]} is not installed")
    subprocess.run([*checker, SLURM], check=True)


@pytest.mark.parametrize(
    ("change", "token_mode", "remedy"),
    [
        ({"SLURMD_NODENAME": ""}, 0o600, "sbatch"),
        ({"VERSION": "3.15.1"}, 0o600, "python is not 3.14"),
        ({"GAITFUSE_STORAGE": ""}, 0o600, "Set GAITFUSE_STORAGE"),
        ({"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}, 0o600, "Set MLFLOW_TRACKING_URI"),
        ({}, None, "ray get-auth-token --generate"),
        ({}, 0o640, "chmod 600"),
        ({}, 0o600, "no address that other nodes could reach"),
    ],
)
def test_the_slurm_script_refuses_before_it_starts_ray(tmp_path, change, token_mode, remedy):
    for name in ["ray", "srun", "scancel"]:
        (tmp_path / name).write_text("#!/bin/sh\nexit 99\n")
        (tmp_path / name).chmod(0o700)
    (tmp_path / "python").write_text('#!/bin/sh\necho "Python ${VERSION:-3.14.8}"\n')
    (tmp_path / "python").chmod(0o700)
    token = tmp_path / "token"
    if token_mode:
        token.write_text("made up")
        token.chmod(token_mode)
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "SLURMD_NODENAME": "127.0.0.1",
        "RAY_AUTH_TOKEN_PATH": str(token),
        "GAITFUSE_STORAGE": str(tmp_path),
        "MLFLOW_TRACKING_URI": "https://tracker.example",
    }
    result = subprocess.run(
        ["bash", SLURM], env=environment | change, capture_output=True, text=True, timeout=30
    )
    assert result.returncode == 2
    assert remedy in result.stderr
