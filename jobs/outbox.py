"""Metrics on their way to MLflow. They wait out its outages, and training never waits for them."""

import time
from collections import deque
from collections.abc import Mapping
from itertools import islice
from threading import Event, Thread

from mlflow.entities import Metric
from mlflow.exceptions import MlflowException

from data_prep.errors import LeaseLost, RunFailed
from data_prep.locks import check_leases
from jobs.console import note
from jobs.tracking import Run, metrics_at

SENDING_EVERY_S = 5
PATIENCE_S = 600  # at the end of a run
STEPS_AT_ONCE = 50  # they fit one request, so that a step is logged whole or not at all
LASTING = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST")


class Outbox:
    def __init__(self, run: Run) -> None:
        self.run, self.closing, self.deadline = run, Event(), 0.0
        self.refusal = ""  # an answer that waiting will not change
        self.lost: LeaseLost | None = None
        # With their timestamps, by which MLflow knows a metric that it is sent twice.
        self.waiting: deque[list[Metric]] = deque()
        self.sender = Thread(target=self._keep_sending, daemon=True)
        self.sender.start()

    def add(self, step: int, values: Mapping[str, float]) -> None:
        if self.lost:
            raise self.lost
        self.waiting.append(metrics_at(step, values))

    def close(self) -> None:
        """Waits until MLflow has everything."""
        self.abandon(PATIENCE_S)
        if self.lost:
            raise self.lost
        if self.waiting and self.refusal:
            raise RunFailed(
                f"MLflow refuses the run's metrics ({self.refusal}). If the run was deleted, bring "
                f"it back: mlflow runs restore --run-id {self.run.id}"
            )
        if self.waiting:
            raise RunFailed(
                f"MLflow has not taken the metrics for {PATIENCE_S // 60} minutes. They are kept "
                "with the checkpoints."
            )

    def abandon(self, seconds: float = SENDING_EVERY_S) -> None:
        """What is not sent by then, a resumed run sends."""
        self.deadline = time.monotonic() + seconds
        self.closing.set()
        self.sender.join(seconds)

    def _keep_sending(self) -> None:
        is_away = False
        while not self.closing.is_set() or (self.waiting and time.monotonic() < self.deadline):
            self.closing.wait(SENDING_EVERY_S)
            try:
                while batch := list(islice(self.waiting.copy(), STEPS_AT_ONCE)):
                    check_leases()
                    self.run.client.log_batch(self.run.id, [m for step in batch for m in step])
                    for _ in batch:
                        self.waiting.popleft()
                is_away, self.refusal = False, ""
            except LeaseLost as error:
                self.lost = error
                return
            except MlflowException as error:
                self.refusal = error.error_code if error.error_code in LASTING else ""
                if self.refusal and self.closing.is_set():
                    return
                if not is_away:
                    note(f"MLflow did not take the metrics ({error.error_code}). Trying on.")
                is_away = True
                time.sleep(1)
