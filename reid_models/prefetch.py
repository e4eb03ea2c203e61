"""Making batches ahead of their use."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from data_prep.errors import InputError
from reid_models.batch import Batch

type Make = Callable[[Any], Batch]
type Batches = Generator[Batch]

AHEAD = 2  # batches, for each thread or process
MOST_PROCESSES = 8
WORTH_PROCESSES = 64  # batches; fewer are made sooner than the processes start


def prefetch(
    make: Make, tasks: Sequence[Any], device: torch.device, may_fork: bool = True
) -> Batches:
    """Yields each task's batch, in order and on `device`.

    A thread keeps up with a CPU. A GPU needs processes, since threads contend for the interpreter.
    Forking is unsafe while another thread of ours may hold a lock, as all through training.
    """
    cv2.setNumThreads(0)  # the images are too small to share out
    in_processes = may_fork and device.type == "cuda" and len(tasks) > WORTH_PROCESSES
    with closing((by_processes if in_processes else by_thread)(make, tasks)) as batches:
        for batch in batches:
            yield batch.to(device)


def by_thread(make: Make, tasks: Sequence[Any]) -> Batches:
    pending: deque[Future[Batch]] = deque()
    with ThreadPoolExecutor(1, "prefetch") as pool:
        for task in tasks:
            pending.append(pool.submit(make, task))
            if len(pending) > AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def by_processes(make: Make, tasks: Sequence[Any]) -> Batches:
    loader = DataLoader(
        _Tasks(make, tasks),
        batch_size=None,
        collate_fn=lambda made: made,
        num_workers=min(max(torch.get_num_threads() - 1, 1), MOST_PROCESSES),
        prefetch_factor=AHEAD,
        pin_memory=torch.cuda.is_available(),
        multiprocessing_context="fork",
    )
    for made in loader:
        if isinstance(made, InputError):
            raise made
        yield made


@dataclass
class _Tasks(Dataset[Batch | InputError]):
    make: Make
    tasks: Sequence[Any]

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, index: int) -> Batch | InputError:
        try:
            return self.make(self.tasks[index])
        except InputError as error:
            return error  # raised, it would come back with a traceback in its message
