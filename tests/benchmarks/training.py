"""Training speed of each recipe at its own batch, on rendered walkers. Needs no Ray or model hub.

python -m tests.benchmarks.training mie mtla gaitset fusion appearance
"""

import argparse
import gc
import tempfile
import time
from pathlib import Path
from statistics import median

import torch

from data_prep.walkers import write_walkers
from jobs.checkpoint import Report
from jobs.recipe import load_recipe
from jobs.train_loop import training_events
from jobs.train_plan import plan_training
from reid_models.precision import default_device
from tests.support import write_dataset

PATHS = {
    "float32, eager": ["train.precision=float32", "train.cuda_graph=false"],
    "bf16, eager": ["train.cuda_graph=false"],
    "default": [],
}


def measure(name, overrides, dataset, device, seconds):
    """Median tracklets a second, the share of time spent waiting for data, and GPU memory."""
    keys = load_recipe(name).flattened()
    random_weights = [f"{key}=random" for key in keys if key.endswith("weights")]
    endless = ["train.steps=1000000", "train.validation=none"]
    recipe = load_recipe(name, [*random_weights, *endless, *overrides])
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    events = training_events(plan_training(recipe, dataset), device)
    next(events), next(events)  # warm up, and use up what was read ahead meanwhile
    reports, end = [], time.perf_counter() + seconds
    while len(reports) < 2 or time.perf_counter() < end:
        reports.append(next(events))
    memory = torch.cuda.max_memory_allocated() / 1e9
    events.close()
    assert all(isinstance(report, Report) for report in reports)
    return (
        median(recipe.train.batch_shape.size * r.steps / r.seconds for r in reports),
        sum(r.waited for r in reports) / sum(r.seconds for r in reports),
        memory,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "recipes", nargs="+", help="each a name, then any KEY=VALUE, in one argument"
    )
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=list(PATHS))
    options, device = parser.parse_args(), default_device()
    on_gpu = device.type == "cuda"
    print(torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads")
    with tempfile.TemporaryDirectory() as folder:
        write_walkers(Path(folder), 16, 0, frames=32)
        dataset = write_dataset(Path(folder), Path(folder, "data"))
        for case in options.recipes:
            name, *overrides = case.split()
            for path in options.paths:
                if path == "bf16, eager" and not on_gpu:
                    continue  # that is the default there
                settings = [*overrides, *PATHS[path]]
                speed, wait, memory = measure(name, settings, dataset, device, options.seconds)
                row = f"{case} | {path} | {speed:.1f} tracklets/s | {wait:.1%} waiting"
                print(row + f" | {memory:.1f} GB" * on_gpu, flush=True)
                gc.collect()
                torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
