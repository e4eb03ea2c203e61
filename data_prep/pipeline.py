"""Work on shards, in parallel with Ray Data. Ray must be running."""

import logging
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
import ray
import ray.data
from ray.exceptions import OutOfMemoryError, RayActorError, WorkerCrashedError
from ray.util.annotations import RayDeprecationWarning

from data_prep import masking, shards
from data_prep.errors import InputError, RunFailed, first_line
from data_prep.planning import ShardPlan
from data_prep.segmentation import CROPS_AT_ONCE, Segment
from data_prep.storage import Location, explaining_s3

type Row = dict[str, Any]

ATTEMPTS = 3  # after lost workers; Ray Data would try for ever what can never fit in memory


@dataclass(frozen=True)
class Pool:
    size: int
    cpus: int  # each
    gpus: int  # each


def write_shards(
    tasks: Sequence[Sequence[ShardPlan]], sources: Sequence[Location], dataset: Location
) -> Iterator[int]:
    """Yields each task's number of moments as it is finished."""
    # By reference, so that a task fetches its own file names and not the whole source's.
    references = [ray.put(task) for task in tasks]

    def write(number: int) -> int:
        cv2.setNumThreads(0)  # the other cores have tasks of their own
        with explaining_s3(*sources, dataset):
            shards.write_shards(plans := ray.get(references[number]), dataset)
        return sum(map(len, plans))

    return _results(
        len(tasks), lambda rows: rows.map(lambda row: _attempt(write, row), max_retries=0)
    )


def segment_shards(
    copies: Sequence[tuple[str, str]],
    dataset: Location,
    model: str,
    load: Callable[[str], Segment],
    pool: Pool,
) -> Iterator[int]:
    """`copies` pairs shards with names for them with masks. Yields each finished one's place."""

    def add_masks(segment: Segment, place: int) -> int:
        with explaining_s3(dataset):
            masking.add_masks(dataset, *copies[place], segment, model)
        return place

    return in_actors(lambda: partial(add_masks, load(model)), len(copies), pool)


def crops_per_second(model: str, load: Callable[[str], Segment], pool: Pool) -> float:
    """One actor's speed. A model that cannot be loaded is found out here, before any work."""

    @ray.remote(num_cpus=pool.cpus, num_gpus=pool.gpus, max_calls=1)
    def measure() -> float | InputError:
        try:
            segment = load(model)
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


def in_actors[Result](
    start: Callable[[], Callable[[int], Result]], count: int, pool: Pool, in_order: bool = False
) -> Iterator[Result]:
    """Each actor calls `start` once, and then what it returned for some of `count` numbers."""

    class Actor:
        def __init__(self) -> None:
            self.work: Callable[[int], Result] = start()

        def __call__(self, row: Row) -> Row:
            return _attempt(self.work, row)

    def mapped(rows: ray.data.Dataset) -> ray.data.Dataset:
        rows.context.execution_options.preserve_order = in_order
        actors = ray.data.ActorPoolStrategy(
            size=min(pool.size, count), max_tasks_in_flight_per_actor=1
        )
        return rows.map(
            Actor, compute=actors, num_cpus=pool.cpus, num_gpus=pool.gpus, max_restarts=0
        )

    return _results(count, mapped)


def _attempt(work: Callable[[int], Any], row: Row) -> Row:
    """Raised in a worker, a fault would reach the user inside Ray's traceback."""
    try:
        return row | {"result": work(row["number"]), "error": ""}
    except (InputError, OSError) as error:
        return row | {"result": None, "error": str(error) or type(error).__name__}


def _results(count: int, mapped: Callable[[ray.data.Dataset], ray.data.Dataset]) -> Iterator[Any]:
    """Starts again with what is left when a worker is lost, until that stops getting anywhere."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    left, failures = set(range(count)), 0
    while left:
        rows = ray.data.from_items(
            [{"number": n} for n in sorted(left)], override_num_blocks=len(left)
        )
        # Only `max_retries` and `max_restarts` stop endless retries, and Ray 2.61 has no successor.
        with warnings.catch_warnings(action="ignore", category=RayDeprecationWarning):
            work = mapped(rows)
        batches: Iterable[Any] = work.iter_batches(
            batch_size=None, prefetch_batches=0, batch_format="pyarrow"
        )
        try:
            for row in (row for batch in batches for row in batch.to_pylist()):
                if row["error"]:
                    raise InputError(row["error"])
                left.remove(row["number"])
                failures = 0
                yield row["result"]
        except (RayActorError, OutOfMemoryError, WorkerCrashedError) as lost:
            if (failures := failures + 1) == ATTEMPTS:
                raise RunFailed(
                    f"A worker was lost {ATTEMPTS} times in a row: {first_line(lost)}\nIf it ran "
                    "out of memory, use larger nodes. Then run the same command again."
                ) from lost
