"""Installations outside the checkout, without the model hub."""

import json
import shutil
import site
import subprocess
import sys
import venv

import pytest

from tests.support import ROOT, gaitfuse

PACKAGES = ["cluster", "data_prep", "jobs", "reid_models"]
PROJECT = [*PACKAGES, "pyproject.toml", "README.md"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]


def wheel(copy):
    subprocess.run([sys.executable, "-m", "pip", "wheel", *OFFLINE, "."], cwd=copy, check=True)
    return next(copy.glob("*.whl"))


def git_url(copy):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *words], cwd=copy, check=True)
    return f"git+{copy.as_uri()}"


def installed(build, folder):
    copy, environment = folder / "copy", folder / "environment"
    copy.mkdir(parents=True)
    for name in PROJECT:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)
    # The dependencies are borrowed. A plain path does not activate the checkout's editable hook.
    venv.create(environment, symlinks=True)
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    pip = [environment / "bin/python", "-m", "pip", "install", "--ignore-installed", *OFFLINE]
    subprocess.run([*pip, build(copy)], cwd=folder, check=True)
    shutil.rmtree(copy)
    return environment


def files_of(environment):
    packages = next(environment.glob("lib/*/site-packages"))
    paths = [path for name in PACKAGES for path in (packages / name).rglob("*.*")]
    return {str(p.relative_to(packages)): p.read_bytes() for p in paths if p.suffix != ".pyc"}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return installed(wheel, tmp_path_factory.mktemp("wheel"))


def test_a_git_url_installs_what_the_wheel_does(environment, tmp_path):
    from_git = installed(git_url, tmp_path)
    assert "jobs/recipes/mie-small.yaml" in files_of(from_git)
    assert files_of(from_git) == files_of(environment)
    assert "prepare" in gaitfuse("--help", cwd=tmp_path, program=from_git / "bin/gaitfuse").stdout


@pytest.mark.ray
def test_the_demo_runs_in_a_folder_with_its_own_packages(environment, tmp_path):
    work = tmp_path / "work"
    for name in PACKAGES:
        (work / name).mkdir(parents=True)
        (work / name / "__init__.py").write_text("raise SystemExit('the wrong package')")

    no_hub = {"HF_HOME": str(tmp_path / "no-weights"), "HF_HUB_OFFLINE": "1"}
    result = gaitfuse("demo", "--json", cwd=work, program=environment / "bin/gaitfuse", **no_hub)
    assert result.returncode == 0, result.stderr
    assert "Starting from random weights" in result.stderr
    demo = json.loads(result.stdout)
    assert (demo["pretrained"], demo["training"]["model"]) == (False, "models:/demo/1")
    assert "mlflow ui --backend-store-uri" in demo["training"]["mlflow_ui"]
    assert demo["scores"]["mAP"] > 0.4  # a random ranking gives 0.13
