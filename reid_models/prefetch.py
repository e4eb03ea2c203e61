"""Making batches ahead of their use, on threads: Parquet and OpenCV release the interpreter."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2
import torch

from reid_models.batch import Batch

Task = TypeVar("Task")

GPU_THREADS = 3  # more would only contend for the interpreter


def prefetch(
    make: Callable[[Task], Batch], tasks: Iterable[Task], device: torch.device
) -> Generator[Batch, None, None]:
    """Yields each task's batch, in order and on `device`."""
    cv2.setNumThreads(0)  # the images are too small to share out
    on_gpu = device.type == "cuda"
    threads = GPU_THREADS if on_gpu else 1

    def make_pinned(task: Task) -> Batch:
        with torch.cuda.device(device):
            return make(task).pinned()

    pending: deque[Future[Batch]] = deque()
    pool = ThreadPoolExecutor(threads, "prefetch")
    try:
        for task in tasks:
            pending.append(pool.submit(make_pinned if on_gpu else make, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result().to(device)
        while pending:
            yield pending.popleft().result().to(device)
    finally:
        pool.shutdown(cancel_futures=True)
