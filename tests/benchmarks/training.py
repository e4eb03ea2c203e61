"""Training speed of each recipe at its own batch, on rendered walkers. Needs no Ray or model hub.

python -m tests.benchmarks.training mie mtla gaitset fusion appearance
python -m tests.benchmarks.training --one 'mie-small train.accumulate=4' --path plain
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from statistics import median

import torch

from data_prep.dataset import Dataset
from data_prep.walkers import write_walkers
from jobs.recipe import load_recipe
from jobs.train_loop import training_events
from jobs.train_plan import plan_training
from reid_models.precision import default_device
from tests.benchmarks.training_plain import plain_pytorch
from tests.support import ROOT, write_dataset

PATHS = {"plain": [], "float32": ["train.precision=float32"], "default": []}
ENDLESS = ["train.steps=1000000", "train.checkpoint_every=1000000", "train.validation=none"]


@contextmanager
def walkers(path=None):
    """The dataset at `path`, or else one that is rendered for the purpose."""
    if path:
        yield Dataset(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        write_walkers(Path(folder), 16, 0, frames=32)
        yield write_dataset(Path(folder), Path(folder, "data"))


def endless_plan(case, dataset, *overrides):
    name, *changes = case.split()
    keys = load_recipe(name, changes).flattened()
    random_weights = [f"{key}=random" for key in keys if key.endswith("weights")]
    settings = [*random_weights, *ENDLESS, *changes, *overrides]
    return plan_training(load_recipe(name, settings), dataset)


def measure(case, path, dataset, seconds):
    plan, device = endless_plan(case, dataset, *PATHS[path]), default_device()
    with (
        plain_pytorch() if path == "plain" else nullcontext(),
        closing(training_events(plan, device)) as events,
    ):
        next(events), next(events)  # warm up, and use up what was read ahead meanwhile
        reports, end, cpu_start = [], time.perf_counter() + seconds, time.process_time()
        while len(reports) < 2 or time.perf_counter() < end:
            reports.append(next(events))
        cpu_seconds = time.process_time() - cpu_start
    size = plan.recipe.train.batch_shape.size
    return {
        "tracklets_per_second": median(size * r.steps / r.seconds for r in reports),
        "tracklets_per_cpu_second": size * sum(r.steps for r in reports) / cpu_seconds,
        "data_wait": sum(r.waited for r in reports) / sum(r.seconds for r in reports),
        "peak_gpu_gb": torch.cuda.max_memory_reserved() / 1e9 if device.type == "cuda" else None,
    }


def measure_apart(case, path, dataset, seconds):
    """In a process of its own, since the tuned path changes settings of the whole process."""
    options = ["--one", case, "--path", path, "--data", dataset.path, "--seconds", seconds]
    command = [sys.executable, "-m", "tests.benchmarks.training", *map(str, options)]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(printed.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="each a recipe and any KEY=VALUE, in one argument")
    parser.add_argument("--one", metavar="CASE", help="measure one path, and print JSON")
    parser.add_argument("--path", choices=PATHS, default="default", help="for --one")
    parser.add_argument("--data", help="a dataset to use in place of rendered walkers")
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    if bool(options.one) == bool(options.cases):
        parser.error("give either cases or --one")
    with walkers(options.data) as dataset:
        if options.one:
            print(json.dumps(measure(options.one, options.path, dataset, options.seconds)))
        for case in options.cases:
            for path in PATHS:
                figures = measure_apart(case, path, dataset, options.seconds)
                speed, wait = figures["tracklets_per_second"], figures["data_wait"]
                print(f"{case} | {path} | {speed:.1f} tracklets/s | {wait:.1%} waiting", flush=True)


if __name__ == "__main__":
    main()
