"""Embedding blocks of tracklets in a pool of Ray Data actors."""

from collections.abc import Iterator, Sequence
from typing import Any

import ray
import ray.data
import torch

from cluster.workers import Workers
from data_prep.dataset import Tracklets
from data_prep.errors import InputError
from data_prep.pipeline import RETRIES, numbered_rows, results_of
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

    class Embedding:
        def __init__(self) -> None:
            torch.set_num_threads(workers.cpus)
            model, self.dataset, self.blocks = ray.get(shared)
            reader = model.description.reader
            self.embed = Embedder(model.network, reader, options, default_device(), precision)

        def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
            try:
                footage = [self.dataset.footage(i) for i in self.blocks[row["id"]]]
                return {"done": self.embed(footage).tobytes(), "error": ""}
            except InputError as error:
                return {"done": b"", "error": str(error)}

    rows = numbered_rows(len(blocks))
    rows.context.execution_options.preserve_order = True
    embedded = rows.map(
        Embedding,
        compute=ray.data.ActorPoolStrategy(size=min(workers.count, len(blocks))),
        num_cpus=workers.cpus,
        num_gpus=int(workers.use_gpu),
        max_restarts=RETRIES,
        max_task_retries=RETRIES,
    )
    for block, raw in zip(blocks, results_of(embedded), strict=True):
        yield torch.frombuffer(bytearray(raw), dtype=torch.float32).view(len(block), -1).numpy()
