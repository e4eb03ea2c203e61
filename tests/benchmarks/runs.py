"""Training and scoring in this process, on a GPU if there is one, for the accuracy benchmarks."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from scipy import stats

from jobs.recipe import load_recipe
from jobs.train_loop import training_events
from jobs.train_plan import plan_training
from reid_models.embedder import Embedder
from reid_models.precision import default_device
from tests.support import cross_camera


def trained(case, dataset, seed):
    """`case` is a recipe and its overrides. Uses every training person, and the last step."""
    name, *overrides = case.split()
    whole = [f"seed={seed}", "train.validation=none", "train.checkpoint_every=1000000"]
    plan = plan_training(load_recipe(name, whole + overrides), dataset)
    *_, checkpoint = training_events(plan, default_device())
    return checkpoint.model


def scored(model, dataset, *settings):
    """A score for each of `settings`, which must agree on how clips are averaged."""
    tracklets, reader = dataset.in_splits("test"), model.description.reader
    embedder = Embedder(model.network, reader, settings[0], default_device(), "auto")
    embeddings = embedder([dataset.footage(i) for i in tracklets])
    labels = [dataset.labels[i] for i in tracklets]
    return [cross_camera(labels, embeddings, options) for options in settings]


def in_parallel(function, jobs, processes):
    context, threads = (
        multiprocessing.get_context("spawn"),
        max(1, torch.get_num_threads() // processes),
    )
    with ProcessPoolExecutor(processes, context, torch.set_num_threads, (threads,)) as pool:
        return dict(zip(jobs, pool.map(function, *zip(*jobs, strict=True)), strict=True))


def spread(fractions):
    """Mean and standard deviation, in points."""
    return f"{100 * np.mean(fractions):.1f} ± {100 * np.std(fractions, ddof=1):.1f}"


def by_person(runs):
    """Each person's mAP, as a mean over the runs that tested them."""
    people = sorted({person for run in runs for person in run.mAP_by_person})
    values = [[run.mAP_by_person.get(person, np.nan) for run in runs] for person in people]
    return np.nanmean(values, axis=1)


def interval(values):
    """The mean of one value a person, with its 95% t interval, in points."""
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    return f"{100 * np.mean(values):.1f} ({100 * low:.1f} to {100 * high:.1f})"
