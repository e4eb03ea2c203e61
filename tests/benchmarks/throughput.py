"""Steady speed: of training, of making batches, and of embedding."""

import socket
import sys
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.bench import APPEARANCE, loader_settings
from tests.benchmarks.runner import (
    call,
    compare,
    cores,
    gaitfuse,
    measure,
    steady_rate,
)

MOST_WAIT = 0.05
UNDER_RAY = "gaitset-small train.steps=60 train.checkpoint_every=60 train.validation=none"
EMBEDDED_COPIES = 3


def appearance(bench, backbone):
    peer, source, dataset = bench.torchreid_side("train"), bench.kth_source(), bench.kth()
    name, case = backbone.partition(".")[0], f"{APPEARANCE} model.backbone={backbone}"

    def side(precision):
        ours = f"{case} train.precision={precision}"
        return partial(call, "throughput.train", ours, dataset, bench.seconds)

    theirs = partial(peer, source, backbone, bench.seconds)
    sides = side("auto"), side("float32")
    return _training(bench, name, *sides, "torchreid", theirs, loader_settings()[:2])


def model(bench, case):
    def side(path):
        options = "--one", case, "--path", path, "--seconds", bench.seconds
        return partial(measure, sys.executable, "-m", "tests.benchmarks.training", *options)

    sides = side("default"), side("float32")
    return _training(bench, case, *sides, "plain eager float32", lambda _: side("plain")())


def _training(bench, name, default, float32, *peer):
    ours = {f"train {name}": (default, 2), f"train {name}, float32": (float32, 1.3)}
    for result in compare(bench.rounds(), "tracklets/s", _tracklets_per_second, ours, *peer):
        wait = max(said["data_wait"] for said in result.details["ours"])
        yield result.requiring(f"waits under {MOST_WAIT:.0%}", wait < MOST_WAIT, data_wait=wait)


def batches(bench):
    peer = partial(bench.torchreid_side("batches"), bench.kth_source(), bench.seconds)
    side = partial(call, "throughput.make_batches", bench.kth(), bench.seconds)
    # Between operations, PyTorch's other threads spin on the core that the reader needs.
    ours = {
        "batches": (side, 3),
        "batches, PyTorch on one thread": (partial(side, OMP_NUM_THREADS="1"), None),
    }

    def rate(run):
        return run.said["clips_per_second"]

    return compare(bench.rounds(), "clips/s", rate, ours, "torchreid", peer, loader_settings())


def embedding(bench):
    """Ours also opens the dataset, loads the model and writes the table. Imports count for none."""
    peer, source = bench.torchreid_side("embed"), bench.kth_source(EMBEDDED_COPIES)
    dataset = bench.kth(EMBEDDED_COPIES)
    saved = bench.made("model", lambda path: call("throughput.save_model", dataset, path))

    def side(precision):
        out = bench.work / "embeddings.parquet"
        return partial(call, "throughput.embed", saved, dataset, out, precision)

    def rate(run):
        return run.said["tracklets"] / run.said["seconds"]

    ours = {"embed": (side("auto"), 2), "embed, float32": (side("float32"), None)}
    theirs = partial(peer, source, "resnet18.a1_in1k")
    return compare(
        bench.rounds(), "tracklets/s", rate, ours, "torchreid", theirs, loader_settings()[:2]
    )


def under_ray(bench):
    dataset, (recipe, *overrides) = bench.kth(), UNDER_RAY.split()

    def ours():
        how = "--workers", 2, "--device", "cpu", "--storage", bench.vacant("runs")
        return gaitfuse("train", recipe, "--data", dataset, *how, *overrides, cwd=bench.work)

    def torchrun(_):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
        environment = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": str(max(cores() // 2, 1))}
        return call("throughput.train_as_rank", dataset, launcher=launcher, **environment)

    rows = {"train under Ray": (ours, 0.95)}
    return compare(bench.rounds(), "tracklets/s", _tracklets_per_second, rows, "torchrun", torchrun)


def _tracklets_per_second(run):
    return run.said["tracklets_per_second"]


# The rest runs in the measured processes.


def train(case, dataset, seconds):
    from jobs.train_loop import training_events
    from reid_models.precision import default_device

    plan = _plan(f"{case} train.steps=1000000 train.validation=none", dataset)
    events, reports = training_events(plan, default_device()), []
    rate = steady_rate(map(reports.append, events), seconds)
    events.close()
    return {
        "tracklets_per_second": plan.recipe.train.batch_shape.size * reports[-1].steps * rate,
        "data_wait": sum(r.waited for r in reports[2:]) / sum(r.seconds for r in reports[2:]),
    }


def train_as_rank(dataset):
    """Counts as `train` does: every report but the first."""
    import torch

    from jobs.events import Report
    from jobs.train_loop import training_events

    torch.distributed.init_process_group("gloo")
    plan, is_first = _plan(UNDER_RAY, dataset), torch.distributed.get_rank() == 0
    _, *reports = (e for e in training_events(plan, torch.device("cpu")) if isinstance(e, Report))
    torch.distributed.destroy_process_group()
    tracklets = plan.recipe.train.batch_shape.size * sum(report.steps for report in reports)
    speed = tracklets / sum(report.seconds for report in reports)
    return {"tracklets_per_second": speed} if is_first else None


def make_batches(dataset, seconds):
    """Up to the network's first layer, since torchreid's loader normalises too."""
    from reid_models.augment import augment
    from reid_models.precision import default_device
    from reid_models.prefetch import prefetch

    plan, device = _plan(f"{APPEARANCE} train.validation=none", dataset), default_device()
    normalise = plan.trainer(plan.initial_model(), device).model.backbone.normalise
    stream = prefetch(plan.batches().read, range(10**6), device)
    augmented = (augment(batch.as_floats(), plan.recipe.augment) for batch in stream)
    rate = steady_rate((normalise(b.frames.flatten(0, 1)) for b in augmented), seconds, warm_up=8)
    stream.close()
    return {"clips_per_second": plan.recipe.train.batch_shape.size * rate}


def save_model(dataset, folder):
    from data_prep.dataset import Dataset
    from tests.benchmarks.runs import trained

    trained(f"{APPEARANCE} train.steps=1", Dataset(dataset), seed=0).save(Path(folder))


def embed(model, dataset, out, precision):
    from jobs.embed import embed

    started = time.perf_counter()
    result = embed(
        model, dataset, out, precision=precision, overwrite=True, storage=Path(out).parent
    )
    return {"tracklets": result.tracklets, "seconds": time.perf_counter() - started}


def _plan(case, dataset):
    from data_prep.dataset import Dataset
    from jobs.recipe import load_recipe
    from jobs.train_plan import plan_training

    name, *overrides = case.split()
    return plan_training(load_recipe(name, overrides), Dataset(dataset))
