"""The driver's handle on a group of Ray Train workers, which trains one task after another."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from cluster.nodes import on_this_node
from cluster.workers import Workers
from data_prep.errors import RunFailed
from data_prep.storage import Location
from jobs.events import Ended, Notice, Report, Saved
from jobs.foreman import Foreman
from jobs.train_plan import TrainingPlan
from reid_models.scores import Scores

GATHERING_S = 0.5
LEAVING_S = 20


@dataclass(frozen=True)
class Task:
    """It goes on from any checkpoint that lies in `checkpoints`."""

    plan: TrainingPlan
    checkpoints: Location
    is_judged: bool = False  # after each validation, the workers wait for `Crew.judge`
    test: Callable[[Path], Scores] | None = None  # of the best checkpoint's folder, at the end


class Crew:
    """Use it as a context, or close it. Ray must be running."""

    def __init__(self, workers: Workers) -> None:
        self.name = f"gaitfuse-foreman-{secrets.token_hex(4)}"
        foreman: Any = ray.remote(Foreman)
        self.foreman = foreman.options(
            name=self.name, num_cpus=0, resources=on_this_node(), max_concurrency=workers.count + 5
        ).remote(workers)

    def assign(self, task: Task) -> None:
        ray.get(self.foreman.assign.remote([ray.put(task)]))

    def judge(self, step: int, stop: bool) -> None:
        ray.get(self.foreman.judge.remote(step, stop))

    def events(self) -> Iterator[Report | Saved | Notice]:
        """Up to the task's end. Raises its error."""
        while True:
            try:
                events = ray.get(self.foreman.hear.remote(GATHERING_S))
            except ray.exceptions.RayActorError as error:
                raise RunFailed("The process that supervises the workers was lost.") from error
            for event in events:
                if isinstance(event, Ended):
                    if event.error:
                        raise event.error
                    return
                yield event

    def dismiss(self) -> None:
        """Lets the workers go, without waiting for them."""
        self.foreman.close.remote()

    def close(self) -> None:
        """Workers in the middle of a task save a checkpoint first."""
        with suppress(ray.exceptions.RayError):
            # Killed any sooner, it would leave its workers' resources reserved.
            if ray.get(self.foreman.close.remote(), timeout=LEAVING_S):
                ray.kill(self.foreman)

    def __enter__(self) -> Crew:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
