"""The GPU benchmark runs, at a tiny size, on whatever device there is."""

import json
import os
import subprocess
import sys

from tests.benchmarks.gpu import table
from tests.support import ROOT


def test_it_runs_without_ray_and_mlflow(tmp_path):
    for name in ("ray", "mlflow"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    options = ["--tiny", "--seconds", "0", "--recipes", "mtla", "--trials", "recipe", "jpeg"]
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.benchmarks.gpu", *options],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        text=True,
    )
    recipe, jpeg = json.loads(printed.splitlines()[-1])["rows"]
    assert all(recipe[name] > 0 for name in ("plain", "float32", "default", "share_of_matrix_rate"))
    assert recipe["least_bf16_cosine"] > 0.99
    assert jpeg["decode_jpeg_alone"] > 0
    assert table([recipe]) in printed
