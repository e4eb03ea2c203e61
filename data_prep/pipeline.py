"""Writing planned shards in parallel with Ray Data."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
import ray.data

from data_prep.errors import InputError
from data_prep.shards import ShardPlan, WrittenShard, write_shard


def write_shards(plans: Sequence[ShardPlan], dataset: Path) -> Iterator[WrittenShard]:
    """Yields each shard's summary as it is finished. Ray must be running."""
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    # By reference, so that a task fetches its own file names and not the whole source's.
    references = [ray.put(plan) for plan in plans]

    def write(row: dict[str, Any]) -> dict[str, Any]:
        result: WrittenShard | InputError
        try:
            result = write_shard(ray.get(references[row["id"]]), dataset)
        except InputError as error:
            result = error  # raised in here, it would reach the user inside Ray's traceback
        return {"result": result}

    shards = ray.data.range(len(plans), override_num_blocks=len(plans)).map(write)
    for batch in shards.iter_batches(batch_size=None, prefetch_batches=0):
        for result in batch["result"]:
            if isinstance(result, InputError):
                raise result
            yield result
