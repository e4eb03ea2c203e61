"""One Ray Train worker. The first of them saves the checkpoints and speaks for all."""

import gc
from contextlib import closing
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray.train.torch import get_device

from data_prep.errors import RunFailed
from data_prep.storage import local_copy
from jobs.checkpoint import Progress, Restart
from jobs.checkpoint_store import CheckpointStore
from jobs.crew import Task
from jobs.errors import Diverged
from jobs.events import Ended, Event, Notice, Report
from jobs.train_loop import training_events
from reid_models.distributed import total, worker_rank
from reid_models.model_files import DESCRIPTION, WEIGHTS


def work(foreman: Any) -> None:
    torch.set_num_threads(int(ray.get_runtime_context().get_assigned_resources()["CPU"]))
    if worker_rank() == 0:
        ray.get(foreman.arrive.remote())
    number = 0
    while offer := ray.get(foreman.take.remote(number)):
        number, tasks = offer
        for task in tasks:
            if not _Attempt(ray.get(task), foreman, get_device()).run():
                return
            _free_memory()


def _free_memory() -> None:
    gc.collect()  # a trainer refers to itself
    torch.cuda.empty_cache()


class _Attempt:
    def __init__(self, task: Task, foreman: Any, device: torch.device) -> None:
        self.task, self.foreman, self.device = task, foreman, device
        self.store, self.is_first = CheckpointStore(task.checkpoints), worker_rank() == 0
        self.should_leave = False

    def run(self) -> bool:
        """Whether the task has ended. If not, other workers are to go on with it."""
        try:
            ended = self._train()
            if isinstance(ended, Progress):  # tested here, where nothing holds the trainer's memory
                ended = self._tested(ended)
        except Diverged as error:  # all workers find that out together
            ended = Ended(error)
        except torch.OutOfMemoryError as error:
            raise RunFailed(
                "A GPU ran out of memory. Raise train.accumulate, or use more workers."
            ) from error
        finally:
            self.store.wait()
        if ended:
            self._tell(ended)
        return bool(ended)

    def _train(self) -> Progress | Ended | None:
        """The progress if it trained to the end, `Ended` if it was stopped, or None if it left."""
        plan, restart = self.task.plan, self._restart()
        progress = restart.progress if restart else None
        if progress:
            self._tell(*progress.history())
            if self._is_stopped(progress):
                return Ended()
        events = training_events(plan, self.device, restart, lambda: self.should_leave)
        del restart
        with closing(events):
            for event in events:
                if isinstance(event, Report):
                    self._tell(event)
                    continue
                if self.is_first:
                    self.store.put(event)
                self._tell((progress := event.progress).latest)
                if self._is_stopped(progress):
                    return Ended()
                if self._agreed(self.should_leave) and progress.latest.step < plan.steps:
                    return None
        return progress or Ended()

    def _restart(self) -> Restart | None:
        """The first worker reads it and passes it on, so that storage serves it once."""
        found = self.store.newest(lambda text: self._tell(Notice(text))) if self.is_first else None
        parts = [found.weights, found.optimizer] if found else []
        outline: list[Any] = [found and found.progress]
        outline += [[{name: (x.shape, x.dtype) for name, x in part.items()} for part in parts]]
        dist.broadcast_object_list(outline)
        progress, layouts = outline
        parts = parts or [{} for _ in layouts]
        for part, layout in zip(parts, layouts, strict=True):
            for name, (shape, dtype) in layout.items():
                tensor = part[name] if self.is_first else torch.empty(shape, dtype=dtype)
                dist.broadcast(tensor := tensor.to(self.device), 0)
                part[name] = tensor.cpu()
        return Restart(parts[0], parts[1], progress) if progress else None

    def _is_stopped(self, progress: Progress) -> bool:
        if not (self.task.is_judged and progress.latest.validation):
            return False
        verdict = None
        while self.is_first and verdict is None:
            verdict = ray.get(self.foreman.verdict.remote(progress.latest.step))
        return self._agreed(bool(verdict))

    def _tested(self, progress: Progress) -> Ended:
        if not (self.is_first and self.task.test and progress.best):
            return Ended()
        self.store.wait()
        _free_memory()
        with local_copy(self.store.place(progress.best.step), (WEIGHTS, DESCRIPTION)) as model:
            return Ended(test=self.task.test(model))

    def _tell(self, *events: Event) -> None:
        if self.is_first:
            self.should_leave = ray.get(self.foreman.tell.remote(*events))

    def _agreed(self, is_true: bool) -> bool:
        """As the first worker has it."""
        return bool(total(torch.tensor(int(is_true and self.is_first), device=self.device)))
