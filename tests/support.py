"""What tests and benchmarks share."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch

from data_prep.dataset import Dataset
from data_prep.draft import Draft
from data_prep.images import decode_mask
from data_prep.layouts import read_source
from data_prep.shards import write_shards
from data_prep.storage import names_in
from jobs.train_loop import training_events
from jobs.train_setup import Setup
from reid_models.protocols import TestOptions
from reid_models.ranking import Ranking
from reid_models.scores import scores_of

ROOT = Path(__file__).parents[1]
GAITFUSE = Path(sys.executable).with_name("gaitfuse")

# Each model at a size that trains in a second or two, from random weights.
_CNN = ["model.backbone=test_resnet", "model.weights=random", "data.size=[128,64]"]
_VIT = ["model.backbone=test_vit", "model.weights=random", "data.size=[64,32]"]
_GAITSET = ["model.gaitset.channels=[4,8,8]", "model.gaitset.strip_width=8"]
_VIEWS = ["model.view_estimator.backbone=test_resnet", "model.view_estimator.weights=random"]
TINY = {
    "appearance": _CNN,
    "fusion": [*_VIT, *_GAITSET, "model.stripes=2", "model.stage=1", "train.whitening_batches=4"],
    "gaitset": ["model.channels=[4,8,8]", "model.strip_width=8"],
    "mie": [*_CNN, *_VIEWS, "model.stripes=4", "model.width=16"],
    "mtla": [*_VIT, *_GAITSET, "model.tokens=null"],
}

# On WARD this short `fusion-small` scores 0.92, and its pretrained backbone untrained 0.48.
SHORT_FUSION = ["train.steps=20", "train.whitening_batches=8", "train.validation=none"]
SHORT_FUSION += ["test.all_clips=false", "test.flip=false"]
LEAST_WARD_MAP = 0.88


def tiny(recipe, *overrides):
    common = ["data.tracklet_length=2", "data.silhouettes=3", "train.batch=[4,2]", "train.steps=3"]
    return [*TINY[recipe.removesuffix("-small")], *common, *overrides]


def write_dataset(source, target):
    """What `prepare` writes for a source that names its splits, without starting Ray."""
    found, draft = read_source(source), Draft(target)
    with draft.opened():
        for task in draft.plan(found, None):
            write_shards(task, draft.folder)
        draft.seal(found)
    return Dataset(target)


def shard_file(dataset, number=0):
    (name,) = (n for n in names_in(dataset / "shards") if n.startswith(f"{number:05d}"))
    return dataset / "shards" / name


def cross_camera(labels, embeddings, options=None):
    return scores_of([Ranking(labels).outcome(embeddings, options or TestOptions())])


def unpack(archive, folder):
    """Unpacks NAME.tar.gz, which holds one folder NAME."""
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return Path(folder, Path(archive).name.removesuffix(".tar.gz"))


def gaitfuse(*arguments, cwd, program=GAITFUSE, timeout=600, **environment):
    return subprocess.run(
        [program, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def gaitfuse_json(*arguments, **options):
    """Fails unless standard output is one JSON object and nothing else."""
    result = gaitfuse(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def mask_overlaps(first, second, tracklet, column):
    """Each moment's intersection over union, of the `masks` or the aligned `silhouettes`."""
    decode = (
        decode_mask if column == "masks" else lambda raw: np.frombuffer(raw or bytes(2816), "u1")
    )
    wanted = {column: second.footage(tracklet).positions("silhouettes")}
    pairs = zip(
        *(each.footage(tracklet).take(wanted)[column] for each in (first, second)), strict=True
    )
    bodies = ((decode(a) > 127, decode(b) > 127) for a, b in pairs)
    return np.array([(a & b).sum() / (a | b).sum() for a, b in bodies])


def kill_a_worker(command):
    """As the kernel does when memory runs out."""
    for process in psutil.Process(command.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "RayTrainWorker" in " ".join(process.cmdline()):
                return process.kill()
    raise AssertionError("no worker is running")


def trained_without_ray(recipe, data, storage, *overrides, init=None, register=None):
    """What `train` leaves in MLflow, at a tiny size. Returns the model's address."""
    from jobs.model_card import write_card  # the GPU tests run without MLflow
    from jobs.registry import Registry
    from jobs.tracking import Tracker

    setup = Setup.of(
        recipe, data, tiny(recipe, *overrides), None, init, 1, "cpu", register, storage
    )
    plan, tracker = setup.plan(setup.recipe, None), Tracker(setup.storage)
    with (
        tempfile.TemporaryDirectory() as scratch,
        tracker.begin("run", plan.recipe, plan.dataset) as run,
    ):
        *_, last = training_events(plan, torch.device("cpu"))
        last.model.save(folder := Path(scratch, "model"))
        if register:
            write_card(folder, plan.dataset)
        return Registry(tracker).log(run, folder, register)
