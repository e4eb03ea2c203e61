"""The people on whom finished models are compared and calibrated. They are never test people."""

import json
from collections.abc import Sequence

import numpy as np

from cluster.workers import Workers
from data_prep.dataset import Tracklets, combine
from data_prep.errors import InputError
from data_prep.labels import shuffled
from jobs.console import note
from jobs.divisions import Data, choose_divisions, divided, division_key, open_datasets
from jobs.embedding import embedded_blocks
from jobs.folds import held_out_people
from jobs.model_source import FoundModel
from jobs.recipe import TrainConfig
from jobs.selection import as_test, people_shown_in
from reid_models.postprocessing import Vectors
from reid_models.ranking import Ranking
from reid_models.saved_model import Description, SavedModel
from reid_models.scores import Scores, scores_of

MOST_TRACKLETS = 4_000  # thresholds take every pair of them


class NoValidationSet(InputError):
    """The dataset has no people on whom the model can be judged fairly."""


def data_for(found: FoundModel, data: Data) -> Tracklets:
    """The datasets named, or else those that the model's run trained on, divided as it did."""
    if not data and found.run:
        tags = found.run.tags()
        data = json.loads(tags.get("dataset.locations", "[]")) or tags["dataset.path"]
    try:
        datasets = open_datasets(data)
    except InputError as error:
        raise InputError(f"{error}\nName the validation data with --data.") from error
    trained = found.model.description.divisions
    return combine(
        [
            divided(each, choose_divisions(each, None, None, trained.get(division_key(each)))[0])
            for each in datasets
        ]
    )


def validation_set(dataset: Tracklets, models: dict[str, Description]) -> list[int]:
    """The `val` split, or the training people whom the first model held out, or a run would.

    Those whom any of the models was trained on are left out.
    """
    tracklets = dataset.in_splits("val")
    if not tracklets:
        training, first = dataset.in_splits("train"), next(iter(models.values()))
        usual = TrainConfig(steps=1)
        people = set(people_shown_in(dataset, training, first.validation_footage()))
        people = people or held_out_people(dataset, training, usual.fold, usual.folds)
        tracklets = [i for i in training if dataset.labels[i].person in people]
    for name, model in models.items():
        if known := people_shown_in(dataset, tracklets, model.training_footage()):
            seen = f"{name} was trained on {len(known)} of the validation people"
            tracklets = [i for i in tracklets if dataset.labels[i].person not in known]
            if len({dataset.labels[i].person for i in tracklets}) < 2:
                raise NoValidationSet(
                    f"{seen}, such as '{known[0]}'. Name a dataset whose 'val' people it has not "
                    "seen, with --data."
                )
            note(f"{seen}, who are left out.")
    # Not screened by quality, which would give each model a set of its own.
    needed = {
        column for model in models.values() for column in model.reader.inputs.required_columns
    }
    tracklets = [i for i in tracklets if all(dataset.has(i, column) for column in needed)]
    order = {p: n for n, p in enumerate(shuffled({dataset.labels[i].person for i in tracklets}, 0))}
    tracklets = sorted(tracklets, key=lambda i: order[dataset.labels[i].person])[:MOST_TRACKLETS]
    try:
        if len(order) < 2:
            raise InputError(f"It has {len(order)} with what the model needs.")
        Ranking(as_test(dataset, tracklets))
    except InputError as error:
        raise NoValidationSet(
            f"{dataset.name} lacks two validation people and a match across cameras. {error}"
        ) from error
    return tracklets


def validate(
    model: SavedModel, dataset: Tracklets, tracklets: Sequence[int], workers: Workers | None = None
) -> tuple[Scores, Vectors]:
    """Embeds as the served model does, in this process or in Ray's `workers`."""
    options = model.description.test.for_embedding()
    blocks = embedded_blocks(model, dataset, tracklets, options, "auto", workers)
    embeddings = np.concatenate([embeddings for _, embeddings in blocks])
    return scores_of(
        [Ranking(as_test(dataset, tracklets)).outcome(embeddings, options)]
    ), embeddings
