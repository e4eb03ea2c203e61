"""The actor between a driver and its Ray Train workers. It keeps them running, whatever is lost.

Workers outlive a task and take the next, since starting them takes longer than a short trial.
Checkpoints are ours and not Ray Train's, which would end a run when storage is briefly away.
"""

from contextlib import ExitStack
from functools import partial
from threading import Condition, Thread
from typing import Any

import ray

from cluster.elastic import count_that_fits, watching_for_room
from cluster.workers import Workers
from data_prep.errors import InputError, RunFailed, first_line
from jobs.events import Ended, Event, Notice, Report, Saved

ATTEMPTS = 3
ANSWERING_S = 5  # at most, or the calls of lost workers would use up the actor's threads


class Foreman:
    def __init__(self, workers: Workers) -> None:
        self.workers, self.changed = workers, Condition()
        self.task: list[ray.ObjectRef] = []  # in a list, or Ray would fetch it, and PyTorch with it
        self.number, self.is_closing = 0, False
        self.events: list[Event] = []
        self.verdicts: dict[int, bool] = {}
        self.failures = self.furthest = self.count = 0
        self.is_resizing = self.have_arrived = False
        self.while_running = ExitStack()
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

    def close(self) -> bool:
        """Whether the workers are gone. Those that have yet to arrive are not waited for."""
        with self.changed:
            self.is_closing = True
            self.changed.notify_all()
        self.thread.join(None if self.have_arrived else 0.1)
        return not self.thread.is_alive()

    # For the workers.

    def take(self, after: int) -> tuple[int, list[ray.ObjectRef]] | None:
        """The next task and its number, or none of them yet. None tells the worker to leave."""
        with self.changed:
            is_due = self.changed.wait_for(
                lambda: self.is_closing or (self.task and self.number > after), ANSWERING_S
            )
            return None if self.is_closing else (self.number, self.task) if is_due else (after, [])

    def arrive(self) -> None:
        self.have_arrived = True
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

    def verdict(self, step: int) -> bool | None:
        """None if there is none yet."""
        with self.changed:
            self.changed.wait_for(lambda: self.is_closing or step in self.verdicts, ANSWERING_S)
            return self.verdicts.get(step, self.is_closing or None)

    def _resize(self) -> None:
        self.is_resizing = True

    def _keep_running(self, handle: Any) -> None:
        while offer := self.take(after=0):
            try:
                if offer[1]:
                    self._run_workers(handle)
            except Exception as error:
                self._fail(_cause(error))

    def _run_workers(self, handle: Any) -> None:
        from cluster.ray_train import run_on_workers  # the driver need not import Ray Train

        earlier, self.count = self.count or self.workers.count, count_that_fits(self.workers)
        if self.count != earlier:
            self.tell(Notice(f"The cluster has room for {self.workers.only(self.count)} now."))
        # If their room has gone again, more than the fewest workers must not wait for it.
        may_wait = self.count == min(self.workers.counts)
        self.is_resizing = self.have_arrived = False
        with self.while_running:
            run_on_workers(partial(_work, handle), self.workers.only(self.count), may_wait)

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


def _work(foreman: Any) -> None:
    from jobs.train_worker import work  # which only the workers need to import

    work(foreman)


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
