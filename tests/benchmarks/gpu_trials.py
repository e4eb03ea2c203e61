"""The measurements of `tests.benchmarks.gpu`. Takes TRIAL CASE DATASET SECONDS, and prints JSON."""

import gc
import json
import os
import sys
import time
from contextlib import nullcontext
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode
from torchvision.io import ImageReadMode, decode_jpeg

from data_prep.dataset import Dataset
from reid_models import cpu_kernels
from reid_models.cuda_graph import WARM_UP_STEPS
from reid_models.embedder import Embedder
from reid_models.precision import default_device
from reid_models.protocols import TestOptions
from tests.benchmarks.gpu_opengait import opengait_step
from tests.benchmarks.training import PATHS, endless_plan, measure

DEVICE = default_device()
MATRIX_SIDE = {"cpu": 512, "cuda": 8192}
CONTEXT_GB = 1  # an allowance for CUDA's own memory, which PyTorch does not count
CALLS_AHEAD = 10  # of the device
RATE = 1e-4


def calls_per_second(call, seconds):
    wait = torch.get_device_module(DEVICE).synchronize
    for _ in range(WARM_UP_STEPS + 2):
        call()
    wait()
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() < start + seconds:
        for _ in range(CALLS_AHEAD):
            call()
        wait()
        calls += CALLS_AHEAD
    return calls / (time.perf_counter() - start)


def trainer_and_batch(plan):
    return plan.trainer(plan.initial_model(), DEVICE), plan.batches().read(0).to(DEVICE)


def step_speed(trainer, batch, seconds):
    """Tracklets a second, of one batch that is already on the device."""
    return len(batch.people) * calls_per_second(partial(trainer.step, batch, RATE), seconds)


def free_memory():
    gc.collect()
    if DEVICE.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def recipe(case, dataset, seconds):
    by_path = {}
    for path in PATHS:  # plain is first, and so finds PyTorch's settings untouched
        by_path[path] = measure(case, path, dataset, seconds)
        free_memory()
    speeds = {path: each["tracklets_per_second"] for path, each in by_path.items()}

    plan = endless_plan(case, dataset, "train.cuda_graph=false")
    trainer, batch = trainer_and_batch(plan)
    with FlopCounterMode(display=False) as counter:
        trainer.step(batch, RATE)
    achieved = counter.get_total_flops() / len(batch.people) * speeds["default"]
    side = MATRIX_SIDE[DEVICE.type]
    matrix = torch.randn(side, side, device=DEVICE, dtype=torch.bfloat16)
    possible = 2 * side**3 * calls_per_second(lambda: matrix @ matrix, seconds / 10)

    tracklets, reader = [dataset.footage(i) for i in plan.training[:8]], plan.description.reader
    bf16, float32 = (
        Embedder(trainer.model, reader, TestOptions(), DEVICE, precision)(tracklets)
        for precision in ("bf16", "float32")
    )
    return speeds | {
        "over_plain": speeds["default"] / speeds["plain"],
        "data_wait": by_path["default"]["data_wait"],
        "peak_gb": by_path["default"]["peak_gpu_gb"],
        "matrix_tflops": possible / 1e12,
        "share_of_matrix_rate": achieved / possible,
        "least_bf16_cosine": float((bf16 * float32).sum(axis=1).min()),
    }


def fit(case, dataset, seconds):
    peak = measure(case, "default", dataset, 0)["peak_gpu_gb"]
    return {"peak_gb": peak and peak + CONTEXT_GB}


def opengait(case, dataset, seconds):
    plan = endless_plan(case, dataset)
    trainer, batch = trainer_and_batch(plan)
    ours = step_speed(trainer, batch, seconds)
    step = opengait_step(os.environ["OPENGAIT"], plan.recipe, batch)
    theirs = len(batch.people) * calls_per_second(step, seconds)
    return {"default": ours, "opengait": theirs, "over_opengait": ours / theirs}


def jpeg(case, dataset, seconds):
    """Decoding alone on the device, against all that one loading process does for a batch."""
    plan = endless_plan(case, dataset)
    batches, length = plan.batches(), plan.recipe.data.tracklet_length
    clips = [dataset.footage(i).take({"frames": range(length)}) for _, i in batches.members(0)]
    files = [
        torch.frombuffer(bytearray(each), dtype=torch.uint8)
        for clip in clips
        for each in clip["frames"]
    ]
    calls = {
        "one_loading_process": partial(batches.read, 0),
        "decode_jpeg_alone": partial(decode_jpeg, files, ImageReadMode.RGB, DEVICE),
    }
    return {name: len(clips) * calls_per_second(call, seconds) for name, call in calls.items()}


def compiled(case, dataset, seconds):
    plan = endless_plan(case, dataset)
    default = step_speed(*trainer_and_batch(plan), seconds)
    free_memory()
    trainer, batch = trainer_and_batch(plan)
    cpu_kernels._Replacing = nullcontext  # the compiler cannot trace it, and has its own kernels
    trainer.model, start = torch.compile(trainer.model), time.perf_counter()
    float(trainer.step(batch, RATE)["total"])
    compiling = time.perf_counter() - start
    speed = step_speed(trainer, batch, seconds)
    saved = len(batch.people) * (1 / default - 1 / speed)
    return {
        "default": default,
        "compiled": speed,
        "compile_seconds": compiling,
        "pays_after_steps": round(compiling / saved) if saved > 0 else None,
    }


if __name__ == "__main__":
    trials = {"recipe": recipe, "fit": fit, "opengait": opengait, "jpeg": jpeg, "compile": compiled}
    trial, case, path, seconds = sys.argv[1:]
    print(json.dumps(trials[trial](case, Dataset(path), float(seconds))))
