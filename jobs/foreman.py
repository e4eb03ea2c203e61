"""The actor between a driver and its Ray Train workers. It keeps them running, whatever is lost.

Workers outlive a task and take the next, since starting them takes longer than a short trial.
Checkpoints are ours and not Ray Train's, which would end a run when storage is briefly away.
"""

import os
import tempfile
from contextlib import ExitStack
from threading import Condition, Thread
from typing import Any

import ray

from cluster.elastic import count_that_fits, watching_for_room
from cluster.workers import Workers
from data_prep.errors import InputError, RunFailed, first_line
from jobs.events import Ended, Event, Notice, Report, Saved

ATTEMPTS = 3
TRAIN_SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # a failure, or the end, waits for one such poll
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one more process, whose warnings nothing reads
}


class Foreman:
    def __init__(self, workers: Workers) -> None:
        self.workers, self.changed = workers, Condition()
        self.task: list[ray.ObjectRef] = []  # in a list, or Ray would fetch it, and PyTorch with it
        self.number, self.is_closing = 0, False
        self.events: list[Event] = []
        self.verdicts: dict[int, bool] = {}
        self.failures = self.furthest = self.count = 0
        self.is_resizing, self.while_running = False, ExitStack()
        self.thread = Thread(target=self._keep_running, args=[_own_handle()], daemon=True)
        self.thread.start()

    # For the driver.

    def assign(self, task: list[ray.ObjectRef]) -> None:
        with self.changed:
            self.task, self.number, self.verdicts = task, self.number + 1, {}
            self.failures = self.furthest = 0
            self.changed.notify_all()

    def hear(self, seconds: float) -> list[Event]:
        """What has been told, up to a task's end. Reports alone are gathered for `seconds`."""
        with self.changed:
            self.changed.wait_for(lambda: any(type(e) is not Report for e in self.events), seconds)
            ends = [i + 1 for i, event in enumerate(self.events) if isinstance(event, Ended)]
            count = min(ends, default=len(self.events))
            events, self.events = self.events[:count], self.events[count:]
        return events

    def judge(self, step: int, stop: bool) -> None:
        with self.changed:
            self.verdicts[step] = stop
            self.changed.notify_all()

    def close(self) -> None:
        """Returns once the workers have given back what they reserved."""
        with self.changed:
            self.is_closing = True
            self.changed.notify_all()
        self.thread.join()

    # For the workers.

    def take(self, after: int) -> tuple[int, list[ray.ObjectRef]] | None:
        with self.changed:
            self.changed.wait_for(lambda: self.is_closing or (self.task and self.number > after))
            return None if self.is_closing else (self.number, self.task)

    def arrive(self) -> None:
        watching = watching_for_room(self.workers, self.count, self._resize)
        self.while_running.enter_context(watching)

    def tell(self, *events: Event) -> bool:
        """Answers whether the workers should save a checkpoint and leave."""
        with self.changed:
            self.events += events
            for event in events:
                if isinstance(event, Saved) and event.step > self.furthest:
                    self.failures, self.furthest = 0, event.step
                elif isinstance(event, Ended):
                    self.task = []
                if not isinstance(event, Report):
                    self.changed.notify_all()
            return self.is_resizing or self.is_closing

    def verdict(self, step: int) -> bool:
        with self.changed:
            self.changed.wait_for(lambda: self.is_closing or step in self.verdicts)
            return self.verdicts.get(step, True)

    def _resize(self) -> None:
        self.is_resizing = True

    def _keep_running(self, handle: Any) -> None:
        """The first workers start at once, so that they are ready when the driver is."""
        while not self.is_closing:
            try:
                self._run_workers(handle)
            except Exception as error:
                self._fail(_cause(error))
            if not self.take(after=0):
                return

    def _run_workers(self, handle: Any) -> None:
        os.environ.update(TRAIN_SETTINGS | dict(os.environ))
        from ray import train
        from ray.train.torch import TorchTrainer
        from ray.train.v2.api.config import FailureConfig

        earlier, self.count = self.count or self.workers.count, count_that_fits(self.workers)
        if self.count != earlier:
            self.tell(Notice(f"The cluster has room for {self.workers.only(self.count)} now."))
        # If their room has gone again, more than the fewest workers must not wait for it.
        may_wait = self.count == min(self.workers.counts)
        self.is_resizing = False
        with tempfile.TemporaryDirectory(prefix="gaitfuse-") as scratch, self.while_running:
            TorchTrainer(
                _work,
                train_loop_config={"foreman": handle},
                scaling_config=train.ScalingConfig(
                    num_workers=self.count,
                    use_gpu=self.workers.use_gpu,
                    resources_per_worker=self.workers.bundle,
                ),
                run_config=train.RunConfig(
                    name="gaitfuse",
                    storage_path=scratch,
                    failure_config=FailureConfig(controller_failure_limit=-may_wait),
                ),
            ).fit()

    def _fail(self, error: Exception) -> None:
        with self.changed:
            if not self.task:
                return
            self.failures += 1
            if isinstance(error, InputError | RunFailed):
                self.tell(Ended(error))
            elif self.failures < ATTEMPTS:
                self.tell(Notice(f"{error} Starting again from the last checkpoint."))
            else:
                tries = f"Training failed {ATTEMPTS} times without reaching a new checkpoint"
                self.tell(Ended(RunFailed(f"{tries}: {error}")))


def _own_handle() -> Any:
    return ray.get_runtime_context().current_actor


def _work(config: dict[str, Any]) -> None:
    from jobs.train_worker import work  # which only the workers need to import

    work(config["foreman"])


def _cause(error: Exception) -> Exception:
    """The failure that came first. The other workers only lost their connection to it."""
    of_workers = getattr(error, "worker_failures", {}).values()
    failures = sorted(of_workers, key=lambda each: "Connection" in str(each))
    for failure in failures:
        if isinstance(failure, InputError | RunFailed):
            return failure
    reason = first_line(failures[0] if failures else error)
    if "health check" in reason or "Connection" in reason:
        reason = "A worker was lost, perhaps with its node or for lack of memory."
    return RuntimeError(reason)
