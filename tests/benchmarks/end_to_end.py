"""Times prepare, train and evaluate as a user types them, with the memory of all their processes.

python -m tests.benchmarks.end_to_end SOURCE mie-small --seeds 0 1 2
"""

import argparse
import json
import tempfile
from pathlib import Path

from tests.benchmarks.runner import gaitfuse


def measured(*arguments, cwd):
    run = gaitfuse(*arguments, cwd=cwd)
    return run.said | {"seconds": run.seconds, "GB": run.GB}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--seeds", nargs="+", default=["0"])
    parser.add_argument("--workers", default="2")
    options = parser.parse_args()

    def show(command, result, *keys):
        print(
            command, json.dumps({key: result[key] for key in ("seconds", "GB", *keys)}), flush=True
        )

    with tempfile.TemporaryDirectory() as folder:
        prepared = measured("prepare", options.source.resolve(), "data", cwd=folder)
        show("prepare", prepared, "tracklets", "frames")
        for recipe in options.recipes:
            for seed in options.seeds:
                how = ["--workers", options.workers, "--register", recipe, f"seed={seed}"]
                trained = measured("train", recipe, "--data", "data", *how, cwd=folder)
                keys = ("tracklets_per_second", "data_wait", "best_step", "losses")
                show(f"train {recipe} seed={seed}", trained, *keys)
                scores = measured("evaluate", trained["model"], "--data", "data", cwd=folder)
                show(f"evaluate {trained['model']}", scores, "mAP", "rank1", "options")


if __name__ == "__main__":
    main()
