"""`gaitfuse demo`: the whole job, on rendered walkers."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cluster.session import ray_session
from data_prep.permissions import make_folder, restrict
from data_prep.storage import local_path
from data_prep.walkers import write_walkers
from jobs.console import note
from jobs.evaluate import evaluate
from jobs.inspect import Summary, inspect
from jobs.prepare import prepare
from jobs.train import TrainResult, train
from jobs.workspace import stamp, storage_folder
from reid_models.models.backbone import WeightsUnavailable
from reid_models.scores import Scores

TRAIN_PEOPLE, TEST_PEOPLE = 30, 10
RECIPE = "mie-small"
SETTINGS = ("train.steps=60", "train.checkpoint_every=20", "data.tracklet_length=2")
WITHOUT_HUB = ("model.weights=random", "model.view_estimator.weights=random")


@dataclass(frozen=True)
class DemoResult:
    dataset: Summary
    training: TrainResult
    scores: Scores
    pretrained: bool


def demo(*, storage: str | Path | None = None) -> DemoResult:
    """Leaves a dataset, a run and a version of the model `demo` in the storage folder."""
    root = local_path(str(storage_folder(storage)))
    make_folder(folder := root / f"demo-{stamp()}")
    source, dataset = folder / "source", folder / "walkers"
    note(f"Rendering {TRAIN_PEOPLE + TEST_PEOPLE} walking figures into {source}")
    write_walkers(source, TRAIN_PEOPLE, TEST_PEOPLE)
    restrict(source)
    run = partial(train, RECIPE, dataset, workers=2, device="cpu", register="demo", storage=root)
    with ray_session():
        prepare(source, dataset)
        try:
            training, pretrained = run(SETTINGS), True
        except WeightsUnavailable:
            note("The model hub is out of reach, so the demo goes on without pretrained weights.")
            training, pretrained = run(SETTINGS + WITHOUT_HUB), False
    scores = evaluate(training.model, dataset, storage=root)
    return DemoResult(inspect(dataset, storage=root), training, scores, pretrained)
