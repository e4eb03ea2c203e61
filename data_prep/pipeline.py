"""Writing and segmenting shards in parallel with Ray Data. Ray must be running."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
import ray.data
from ray.exceptions import OutOfMemoryError, RayActorError, WorkerCrashedError

from data_prep import masking, shards
from data_prep.errors import InputError, first_line
from data_prep.planning import ShardPlan
from data_prep.segmentation import CROPS_AT_ONCE, Segment
from data_prep.shards import Receipt
from data_prep.storage import Location, explaining_s3

Row = dict[str, Any]

RETRIES = 3  # after a lost worker; Ray Data would try for ever what can never fit in memory


@dataclass(frozen=True)
class Pool:
    """The segmentation actors."""

    model: str
    load: Callable[[str], Segment]
    size: int
    cpus: int  # each
    gpus: int  # each


def write_shards(tasks: Sequence[Sequence[ShardPlan]], dataset: Location) -> Iterator[int]:
    """Yields each task's number of moments as it is finished."""

    def write(plans: Sequence[ShardPlan]) -> int:
        shards.write_shards(plans, dataset)
        return sum(map(len, plans))

    # By reference, so that a task fetches its own file names and not the whole source's.
    references = [ray.put(task) for task in tasks]
    rows = numbered_rows(len(tasks)).map(
        lambda row: _attempt(dataset, write, references[row["id"]]), max_retries=RETRIES
    )
    return results_of(rows)


def segment_shards(receipts: Mapping[int, Receipt], dataset: Location, pool: Pool) -> Iterator[int]:
    """Yields each shard's number of crops as it is finished."""
    references = [ray.put(item) for item in receipts.items()]

    class Segmenting:
        def __init__(self) -> None:
            self.segment = pool.load(pool.model)

        def __call__(self, row: Row) -> Row:
            return _attempt(dataset, self.add_masks, references[row["id"]])

        def add_masks(self, shard: tuple[int, Receipt]) -> int:
            masking.add_masks(dataset, *shard, self.segment, pool.model)
            return masking.crops_to_segment(shard[1])

    size = min(pool.size, len(receipts))
    actors = ray.data.ActorPoolStrategy(size=size, max_tasks_in_flight_per_actor=1)
    rows = numbered_rows(len(receipts)).map(
        Segmenting,
        compute=actors,
        max_restarts=RETRIES,
        max_task_retries=RETRIES,
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    )
    return results_of(rows)


def crops_per_second(pool: Pool) -> float:
    """One actor's speed. A model that cannot be loaded is found out here, before any work."""

    @ray.remote(num_cpus=pool.cpus, num_gpus=pool.gpus, max_calls=1)
    def measure() -> float | InputError:
        try:
            segment = pool.load(pool.model)
        except InputError as error:
            return error
        sheet = [np.zeros((128, 64, 3), np.uint8)] * CROPS_AT_ONCE
        segment(sheet)  # the first is slower
        started = time.perf_counter()
        segment(sheet)
        return CROPS_AT_ONCE / (time.perf_counter() - started)

    if isinstance(rate := ray.get(measure.remote()), InputError):
        raise rate
    return rate


def numbered_rows(count: int) -> ray.data.Dataset:
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    return ray.data.from_items([{"id": i} for i in range(count)], override_num_blocks=count)


def _attempt(dataset: Location, work: Callable[[Any], int], argument: ray.ObjectRef) -> Row:
    """Raised in a worker, a fault would reach the user inside Ray's traceback."""
    try:
        with explaining_s3(dataset):
            return {"done": work(ray.get(argument)), "error": ""}
    except (InputError, OSError) as error:
        return {"done": 0, "error": str(error)}


def results_of(rows: ray.data.Dataset) -> Iterator[Any]:
    """Each row's `done`, or its `error` raised."""
    try:
        batches: Iterable[Any] = rows.iter_batches(
            batch_size=None, prefetch_batches=0, batch_format="pyarrow"
        )
        for row in (row for batch in batches for row in batch.to_pylist()):
            if row["error"]:
                raise InputError(row["error"])
            yield row["done"]
    except (RayActorError, OutOfMemoryError, WorkerCrashedError) as lost:
        raise InputError(
            f"A worker was lost, again and again: {first_line(lost)}\nIf it ran out of memory, use "
            "larger nodes. Then run the same command again."
        ) from lost
