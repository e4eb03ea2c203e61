"""That speed costs no accuracy: against torchreid, and when a study prunes its trials."""

import json
from dataclasses import asdict
from statistics import fmean

import numpy as np

from data_prep.dataset import Dataset
from reid_models.intervals import lead
from tests.benchmarks.bench import APPEARANCE
from tests.benchmarks.runner import Result, call, gaitfuse

STEPS = 64
STUDY = """
recipe: gaitset-small
settings:
  seed: 1  # the rungs were chosen with seed 0
  model.channels: [8, 16, 32]
  model.strip_width: 32
  data.silhouettes: 6
  train.steps: 160
  train.checkpoint_every: 20
vary:
  optimizer.lr: {range: [1.0e-4, 3.0e-2], log: true}
  loss.margin: {range: [0.05, 1.0], log: true}
  augment.flip: {choices: [0, 0.5]}
"""


def accuracy(bench):
    """Each repeat is a seed. Both sides start from the same weights and have the same scorer."""
    peer, source = bench.torchreid_side("train_and_embed"), bench.kth_source()
    dataset, out = Dataset(bench.kth()), bench.work / "embeddings.npy"
    ours, theirs = [], []
    for seed in range(bench.rounds()):
        ours.append(
            _scored(call("quality.train_and_embed", dataset.path, STEPS, seed, out), dataset, out)
        )
        theirs.append(_scored(peer(source, "resnet18.a1_in1k", STEPS, seed, out), dataset, out))
    own, other = ([100 * scores.mAP for _, scores in side] for side in (ours, theirs))
    yield Result(
        f"mAP after {STEPS} steps",
        "mAP",
        fmean(own),
        max(run.GB for run, _ in ours),
        against="torchreid",
        peer=fmean(other),
        peer_GB=max(run.GB for run, _ in theirs),
    ).requiring(
        "no loss",
        fmean(own) >= fmean(other),
        ours=own,
        peer=other,
        lead=str(lead(_by_person(ours), _by_person(theirs))),
    )


def _scored(run, dataset, embeddings):
    from tests.support import cross_camera

    labels = [dataset.labels[i] for i in dataset.in_splits("test")]
    return run, cross_camera(labels, np.load(embeddings))


def _by_person(side):
    people = side[0][1].mAP_by_person
    return {person: fmean(scores.mAP_by_person[person] for _, scores in side) for person in people}


def study(bench, trials):
    dataset, storage, design = bench.kth(), bench.vacant("runs"), bench.work / "study.yaml"
    design.write_text(STUDY)
    how = "--name", "pruned", "--trials", trials, "--storage", storage
    tuned = gaitfuse("tune", design, "--data", dataset, *how, cwd=bench.work)
    ledger = json.loads((storage / "studies/pruned/study.json").read_text())["trials"]
    finished, pruned = ([t for t in ledger if t["state"] == s] for s in ("finished", "pruned"))
    rest = call("quality.run_to_end", design, dataset, [trial["params"] for trial in pruned])
    found, best = (
        max(among, key=lambda trial: trial["score"])
        for among in (finished, finished + rest.said["trials"])
    )
    steps, whole = (sum(trial[key] for trial in ledger) for key in ("steps", "planned_steps"))
    gap, against = lead(found["mAP_by_person"], best["mAP_by_person"]), "each run to its end"
    yield Result(
        f"study of {trials}",
        "steps",
        steps,
        tuned.GB,
        against=against,
        peer=whole,
        ratio=whole / steps,
    ).requiring("2x", 2 * steps <= whole, states=tuned.said["states"], seconds=tuned.seconds)
    yield Result(
        "its best score", "mAP", 100 * found["score"], against=against, peer=100 * best["score"]
    ).requiring("within noise", gap.is_within_noise, lead=asdict(gap))


# The rest runs in the measured processes.


def train_and_embed(path, steps, seed, out):
    from reid_models.embedder import Embedder
    from reid_models.precision import default_device
    from reid_models.protocols import TestOptions
    from tests.benchmarks.runs import trained

    dataset = Dataset(path)
    model = trained(f"{APPEARANCE} train.steps={steps}", dataset, seed)
    reader = model.description.reader
    embedder = Embedder(model.network, reader, TestOptions(), default_device(), "auto")
    np.save(out, embedder([dataset.footage(i) for i in dataset.in_splits("test")]))


def run_to_end(design, path, trials):
    from jobs.recipe import load_recipe
    from jobs.train_loop import training_events
    from jobs.train_plan import plan_training
    from jobs.tuning.study import load_study
    from reid_models.precision import default_device

    loaded, dataset, ended = load_study(design), Dataset(path), []
    for params in trials:
        recipe = load_recipe(loaded.recipe).changed(loaded.settings | params)
        *_, last = training_events(plan_training(recipe, dataset), default_device())
        scores = last.progress.best.validation
        ended.append({"score": scores.mAP, "mAP_by_person": scores.mAP_by_person})
    return {"trials": ended}
