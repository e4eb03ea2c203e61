"""Trains on rendered walkers, fine-tunes on real ones, and holds the child against its parent.

python -m tests.benchmarks.fine_tuning DATASET mie-small
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from data_prep.walkers import write_walkers
from tests.support import gaitfuse_json


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("recipe")
    options = parser.parse_args()
    real = options.dataset.resolve()
    with tempfile.TemporaryDirectory() as folder:
        run = partial(gaitfuse_json, cwd=folder, timeout=None)
        write_walkers(Path(folder, "source"), 40, 0)
        run("prepare", "source", "rendered")
        parent = run("train", options.recipe, "--data", "rendered", "--register", "m")["model"]
        run("promote", "m", 1)
        child = run("train", options.recipe, "--data", real, "--init", parent, "--register", "m")
        print(run("promote", "m", 2, "--force")["reason"])
        for model in (parent, child["model"]):
            print(f"{model}: test mAP {100 * run('evaluate', model, '--data', real)['mAP']:.1f}")


if __name__ == "__main__":
    main()
