"""`gaitfuse evaluate`: a model's scores on a dataset's test people."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from data_prep.dataset import Dataset
from data_prep.labels import TEST_SPLITS
from jobs.embed import embedded_blocks
from jobs.model_source import load_model
from jobs.score import refuse_seen_people
from jobs.selection import seen_test_people, usable
from jobs.workspace import storage_folder
from reid_models.precision import Precision
from reid_models.protocols import CROSS_CAMERA, CrossCamera, Scores, check_protocol


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    protocol: str = CROSS_CAMERA,
    all_clips: bool | None = None,
    flip: bool | None = None,
    rerank: bool | None = None,
    remove_camera_mean: bool | None = None,
    precision: Precision = "auto",
    storage: str | Path | None = None,
) -> Scores:
    """An option left at None is as the model's recipe had it. A tracked run gets the scores."""
    check_protocol(protocol)
    dataset = Dataset(data)
    found = load_model(model, storage_folder(storage))
    description = found.model.description
    refuse_seen_people(seen_test_people(dataset, description))
    tracklets = usable(dataset, TEST_SPLITS, description.reader)
    ranking = CrossCamera([dataset.labels[i] for i in tracklets])
    options = description.test.changed(
        all_clips=all_clips, flip=flip, rerank=rerank, remove_camera_mean=remove_camera_mean
    )
    blocks = embedded_blocks(found.model, dataset, tracklets, options, precision)
    scores = ranking.score(np.concatenate([embeddings for _, embeddings in blocks]), options)
    if found.run:
        # Scores on other data, or with other options, must not pass for the same metric.
        parts = ["test", dataset.manifest.fingerprint[:8], protocol, *scores.options]
        named = {"/".join([*parts, name]): value for name, value in scores.metrics().items()}
        found.run.log_metrics([(description.step, named)])
    return replace(scores, left_out=len(dataset.in_splits(*TEST_SPLITS)) - len(tracklets))
