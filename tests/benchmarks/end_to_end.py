"""Times prepare, train and evaluate as a user types them, with the memory of all their processes.

python -m tests.benchmarks.end_to_end SOURCE mie-small --seeds 0 1 2
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import gaitfuse_json


def measured(*arguments, cwd):
    """A command's result, with its seconds and its peak memory (shared pages counted once)."""
    started, peak = time.perf_counter(), 0
    with ThreadPoolExecutor(1) as pool:
        command = pool.submit(gaitfuse_json, *arguments, cwd=cwd, timeout=None)
        while not wait([command], timeout=1).done:
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                peak = max(peak, sum(child.memory_full_info().pss for child in children))
    return command.result() | {"seconds": time.perf_counter() - started, "GB": peak / 1e9}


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
