"""`gaitfuse embed`: one vector a tracklet, as an embedding table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cluster.workers import cluster_nodes, plan_pool, plan_workers, running_cpus, running_gpus
from data_prep.dataset import Dataset, Tracklets
from data_prep.errors import InputError, suggest
from data_prep.labels import SPLITS, TEST_SPLITS, Labels
from data_prep.storage import output_file, written_whole
from jobs.console import progress
from jobs.divisions import choose_divisions, divided, division_key
from jobs.embedding_table import ROWS_AT_ONCE, Embeddings, Provenance, write_table
from jobs.model_source import load_model
from jobs.preflight import Needs, checked_session
from jobs.selection import seen_test_people, usable
from jobs.shipment import shipment
from jobs.workspace import storage_folder
from reid_models.embedder import Embedder
from reid_models.precision import Precision, default_device
from reid_models.protocols import TestOptions
from reid_models.saved_model import SavedModel

BLOCKS_PER_WORKER = 4  # at least, so that none waits long for the last
MOST_WORKERS = 16  # by default; more take longer to start than to embed a benchmark


@dataclass(frozen=True)
class EmbedResult:
    out: str
    tracklets: int
    left_out: int  # for lacking what the model needs
    dimensions: int
    options: list[str]


def embed(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    protocol: str | None = None,
    splits: Sequence[str] = (),
    all_clips: bool | None = None,
    flip: bool | None = None,
    precision: Precision = "auto",
    workers: int | None = None,
    overwrite: bool = False,
    storage: str | Path | None = None,
) -> EmbedResult:
    """Embeds `splits`, or all of them. What is left at None is as the model was trained."""
    path, stored = output_file(out, overwrite), Dataset(data)
    for split in set(splits) - set(SPLITS):
        raise InputError(f"There is no split '{split}'. {suggest(split, SPLITS)}")
    found = load_model(model, storage_folder(storage))
    description = found.model.description
    trained = description.divisions.get(division_key(stored))
    division, *_ = choose_divisions(stored, protocol, None, trained)
    dataset = divided(stored, division)
    splits = splits or list(dict.fromkeys(label.split for label in dataset.labels))
    if not (asked := dataset.in_splits(*splits)):
        raise InputError(f"{dataset.name} has no {'/'.join(splits)} tracklets. Leave out --split.")
    tracklets = usable(dataset, asked, description.reader, "/".join(splits))
    left_out = set(asked) - set(tracklets)
    options = description.test.changed(all_clips=all_clips, flip=flip)
    provenance = Provenance(
        weights_sha256=found.weights_sha256,
        model=found.address,
        dataset=dataset.name,
        dataset_fingerprint=dataset.fingerprint,
        options=options,
        division=division,
        seen_test_people=seen_test_people(dataset, description),
        left_out=len(left_out & set(dataset.in_splits(*TEST_SPLITS))),
    )
    needs = Needs([stored.path])
    with embedding_session(workers, needs) as count, written_whole(path) as partial:
        blocks = embedded_blocks(found.model, dataset, tracklets, options, precision, count)
        width = write_table(partial, blocks, provenance)
    applied = options.changed(rerank=False, remove_camera_mean=False).names()
    return EmbedResult(str(path), len(tracklets), len(left_out), width, applied)


@contextmanager
def embedding_session(workers: int | None, needs: Needs) -> Iterator[int | None]:
    """How many workers embed, if any. A submitted job takes the cluster, and not just its head."""
    if not (workers or shipment().is_submitted):
        yield None
        return
    with checked_session(needs):
        cluster = cluster_nodes(), running_cpus(), running_gpus()
        yield workers or plan_pool(*cluster, "auto", MOST_WORKERS).count


def embedded_blocks(
    model: SavedModel,
    dataset: Tracklets,
    tracklets: Sequence[int],
    options: TestOptions,
    precision: Precision,
    workers: int | None = None,
) -> Iterator[tuple[list[Labels], Embeddings]]:
    """In this process, or with `workers` in Ray, which must then be running."""
    size = (
        min(ROWS_AT_ONCE, -(-len(tracklets) // (BLOCKS_PER_WORKER * workers)))
        if workers
        else ROWS_AT_ONCE
    )
    blocks = [tracklets[start : start + size] for start in range(0, len(tracklets), size)]
    with progress("Embedding tracklets", len(tracklets)) as bar:
        if workers:
            from jobs.embed_on_ray import embed_on_ray

            group = plan_workers(
                cluster_nodes(), running_gpus(), workers, "auto", range(1, workers + 1)
            )
            results = embed_on_ray(model, dataset, blocks, options, precision, group)
        else:
            embedder = Embedder(
                model.network, model.description.reader, options, default_device(), precision
            )
            results = (embedder([dataset.footage(i) for i in each], bar.advance) for each in blocks)
        for block, embeddings in zip(blocks, results, strict=True):
            if not np.isfinite(embeddings).all():
                raise InputError("The model gives embeddings that are not finite. Train it again.")
            if workers:
                bar.advance(len(block))
            yield [dataset.labels[i] for i in block], embeddings
