"""torchreid's side of each row, through its own classes. It runs in the peers' interpreter."""

import csv
import multiprocessing
import time
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import torch
import torchreid

from tests.benchmarks.runner import steady_rate

BATCH, STEPS_PER_EPOCH = 32, 8
COPIES = 100  # of the training set, so that no timing includes an epoch's start

multiprocessing.set_start_method("fork")  # what it was written for, and the quickest


def train(source, backbone, seconds, setting):
    engine = _engine(_manager(source, setting, COPIES), backbone)
    engine.set_model_mode("train")
    steps = map(engine.forward_backward, engine.train_loader)
    return {"tracklets_per_second": BATCH * steady_rate(steps, seconds)}


def batches(source, seconds, setting):
    loader = _manager(source, setting, COPIES).train_loader
    return {"clips_per_second": BATCH * steady_rate(_endless(loader), seconds, warm_up=8)}


def embed(source, backbone, setting):
    manager = _manager(source, setting, tested=("train", "test"))
    engine = _engine(manager, backbone)
    started = time.perf_counter()
    count = len(_features(engine))
    return {"tracklets": count, "seconds": time.perf_counter() - started}


def train_and_embed(source, backbone, steps, seed, out):
    """Writes the test tracklets' embeddings, in the order of their names."""
    torchreid.utils.set_random_seed(seed)
    epochs = steps // STEPS_PER_EPOCH
    engine = _engine(_manager(source, "workers=0"), backbone, epochs)
    stream, engine.max_epoch = _endless(engine.train_loader), epochs
    for _ in range(epochs):
        engine.train_loader = list(islice(stream, STEPS_PER_EPOCH))  # its own vary in length
        engine.train()
    np.save(out, _features(engine))


def score(arrays):
    if not torchreid.metrics.rank.IS_CYTHON_AVAI:
        raise SystemExit("torchreid's Cython evaluator is not built, and its fallback is no peer.")
    given = dict(np.load(arrays))
    queries, gallery = (torch.from_numpy(given[name]) for name in ("queries", "gallery"))
    started = time.perf_counter()
    distances = torchreid.metrics.compute_distance_matrix(queries, gallery, "cosine").numpy()
    labels = [
        given[f"{side}_{label}"]
        for label in ("person", "camera")
        for side in ("queries", "gallery")
    ]
    _, mean_precision = torchreid.metrics.evaluate_rank(distances, *labels)
    return {"seconds": time.perf_counter() - started, "mAP": float(mean_precision)}


def _manager(source, setting, copies=1, tested=("test",)):
    with Path(source, "tracklets.csv").open() as table:
        rows = sorted(csv.DictReader(table), key=lambda row: row["frames"])

    def tracklets(splits):
        kept = [row for row in rows if row["split"] in splits]
        people, cameras = (sorted({row[key] for row in kept}) for key in ("person", "camera"))
        return [
            (
                tuple(sorted(map(str, Path(source, row["frames"]).iterdir()))),
                people.index(row["person"]),
                cameras.index(row["camera"]),
            )
            for row in kept
        ]

    training, test = tracklets(["train"]) * copies, tracklets(tested)

    class Walkers(torchreid.data.VideoDataset):
        def __init__(self, mode, sample_method, **options):
            method = sample_method if mode == "train" else "evenly"
            super().__init__(training, test, test, mode=mode, sample_method=method, **options)

    torchreid.data.register_video_dataset("walkers", Walkers)
    return torchreid.data.VideoDataManager(
        sources="walkers",
        height=128,
        width=64,
        transforms=["random_flip", "random_crop", "random_erase"],
        batch_size_train=BATCH,
        batch_size_test=8,
        workers=int(setting.removeprefix("workers=")),
        train_sampler="RandomIdentitySampler",
        num_instances=4,
        seq_len=4,
        sample_method="random",
    )


def _engine(manager, backbone, epochs=1):
    """Starts from the same timm weights as gaitfuse, whose layers have the same names."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    name, people = backbone.partition(".")[0], manager.num_train_pids
    model = torchreid.models.build_model(name, people, "triplet", pretrained=False)
    weights = load_file(hf_hub_download(f"timm/{backbone}", "model.safetensors"))
    missing, _ = model.load_state_dict(weights, strict=False)
    assert all(key.startswith("classifier.") for key in missing), missing
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torchreid.optim.build_optimizer(model, "adam", lr=3e-4, weight_decay=5e-4)
    scheduler = torchreid.optim.build_lr_scheduler(optimizer, "cosine", max_epoch=epochs)
    return torchreid.engine.VideoTripletEngine(manager, model, optimizer, scheduler=scheduler)


@torch.no_grad()
def _features(engine):
    engine.set_model_mode("eval")
    device = next(engine.model.parameters()).device
    clips = (batch["img"].to(device) for batch in engine.test_loader["walkers"]["gallery"])
    return torch.cat([engine.extract_features(each).cpu() for each in clips]).numpy()


def _endless(loader):
    return chain.from_iterable(repeat(loader))
