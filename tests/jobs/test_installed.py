"""The demo, from installations outside the checkout, without the model hub."""

import json
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import ROOT, gaitfuse

pytestmark = pytest.mark.ray

PROJECT = ["cluster", "data_prep", "jobs", "reid_models", "pyproject.toml", "README.md"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]


def wheel(copy):
    subprocess.run([sys.executable, "-m", "pip", "wheel", *OFFLINE, "."], cwd=copy, check=True)
    return next(copy.glob("*.whl"))


def git_url(copy):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *words], cwd=copy, check=True)
    return f"git+{copy.as_uri()}"


@pytest.mark.parametrize("build", [wheel, git_url])
def test_the_demo_runs_in_a_folder_with_its_own_packages(build, tmp_path):
    copy, environment, work = (tmp_path / name for name in ("copy", "environment", "work"))
    copy.mkdir()
    for name in PROJECT:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)
    # The dependencies are borrowed. A plain path does not activate the checkout's editable hook.
    venv.create(environment, symlinks=True)
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    pip = [environment / "bin/python", "-m", "pip", "install", "--ignore-installed", *OFFLINE]
    subprocess.run([*pip, build(copy)], cwd=tmp_path, check=True)
    shutil.rmtree(copy)
    assert Path(packages, "jobs/recipes/mie-small.yaml").is_file()
    for name in PROJECT[:4]:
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
