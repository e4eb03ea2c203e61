"""Embedding blocks of tracklets in a pool of Ray Data actors."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import ray
import torch

from cluster.workers import Workers
from data_prep.dataset import Tracklets
from data_prep.pipeline import Pool, in_actors
from jobs.embedding_table import Embeddings
from reid_models.embedder import Embedder
from reid_models.precision import Precision, default_device
from reid_models.protocols import TestOptions
from reid_models.saved_model import SavedModel


def embed_on_ray(
    model: SavedModel,
    dataset: Tracklets,
    blocks: Sequence[Sequence[int]],
    options: TestOptions,
    precision: Precision,
    workers: Workers,
) -> Iterator[Embeddings]:
    """Yields each block's embeddings, in order. Ray must be running."""
    shared = ray.put((model, dataset, blocks))

    def start() -> Callable[[int], bytes]:
        torch.set_num_threads(workers.cpus)
        model, dataset, blocks = ray.get(shared)
        reader = model.description.reader
        embed = Embedder(model.network, reader, options, default_device(), precision)
        return lambda number: embed([dataset.footage(i) for i in blocks[number]]).tobytes()

    pool = Pool(workers.count, workers.cpus, int(workers.use_gpu))
    for block, raw in zip(blocks, in_actors(start, len(blocks), pool, in_order=True), strict=True):
        yield np.frombuffer(raw, np.float32).reshape(len(block), -1)
