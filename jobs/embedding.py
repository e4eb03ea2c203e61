"""Embedding a dataset's tracklets block by block, in this process or on Ray."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np

from cluster.workers import (
    Workers,
    cluster_nodes,
    plan_pool,
    plan_workers,
    running_cpus,
    running_gpus,
)
from data_prep.dataset import Tracklets
from data_prep.errors import InputError
from data_prep.labels import Labels
from jobs.console import progress
from jobs.embedding_table import Embeddings
from jobs.preflight import Needs, checked_session
from jobs.shipment import shipment
from reid_models.embedder import Embedder
from reid_models.precision import Precision, default_device
from reid_models.protocols import TestOptions
from reid_models.saved_model import SavedModel

ROWS_AT_ONCE = 1024
ROWS_ON_A_GPU = 8192  # enough batches to be worth starting its decoding processes
BLOCKS_PER_WORKER = 4  # at least, so that none waits long for the last
MOST_WORKERS = 16  # by default; more take longer to start than to embed a benchmark


@contextmanager
def embedding_session(workers: int | None, needs: Needs) -> Iterator[Workers | None]:
    """The workers that embed, if any."""
    with checked_session(needs) if workers or shipment().is_submitted else nullcontext():
        if not workers:
            yield pool_if_submitted()
            return
        yield plan_workers(cluster_nodes(), running_gpus(), workers, "auto", range(1, workers + 1))


def pool_if_submitted() -> Workers | None:
    """A submitted job takes the cluster, and not just its head."""
    if not shipment().is_submitted:
        return None
    return plan_pool(cluster_nodes(), running_cpus(), running_gpus(), "auto", MOST_WORKERS)


def embedded_blocks(
    model: SavedModel,
    dataset: Tracklets,
    tracklets: Sequence[int],
    options: TestOptions,
    precision: Precision,
    workers: Workers | None = None,
) -> Iterator[tuple[list[Labels], Embeddings]]:
    """In this process, or with `workers` in Ray, which must then be running."""
    on_gpu = workers.use_gpu if workers else default_device().type == "cuda"
    size = ROWS_ON_A_GPU if on_gpu else ROWS_AT_ONCE
    if workers:
        size = min(size, -(-len(tracklets) // (BLOCKS_PER_WORKER * workers.count)))
    blocks = [tracklets[start : start + size] for start in range(0, len(tracklets), size)]
    with dataset.in_use(), progress("Embedding tracklets", len(tracklets)) as bar:
        if workers:
            from jobs.embed_on_ray import embed_on_ray

            results = embed_on_ray(model, dataset, blocks, options, precision, workers)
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
