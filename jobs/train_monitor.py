"""The driver's view of a run: it turns workers' events into a progress bar and MLflow metrics."""

import time
from collections.abc import Callable
from statistics import fmean

from jobs.checkpoint import Report, Saved
from jobs.tracking import Run

FLUSH_EVERY_S = 10
RECENT_STEPS = 10


class Monitor:
    def __init__(self, run: Run, advance: Callable[[int, str], None], batch_size: int) -> None:
        self.run, self.advance, self.batch_size = run, advance, batch_size
        self.reports: list[Report] = []
        self.checkpoints: dict[int, Saved] = {}
        self.unsent: list[tuple[int, dict[str, float]]] = []
        self.logged = {Report: 0, Saved: 0}  # the last step of each; a restart repeats some
        self.flushed = time.monotonic()

    def skip_what_is_logged(self) -> None:
        self.logged = {
            Report: self.run.last_step("lr"),
            Saved: self.run.last_step("validation/mAP"),
        }

    def hear(self, event: Report | Saved) -> None:
        metrics = self._saved(event) if isinstance(event, Saved) else self._reported(event)
        if metrics and event.step > self.logged[type(event)]:
            self.logged[type(event)] = event.step
            self.unsent.append((event.step, metrics))
        # A checkpoint holds the reports since the one before, so no more than those may wait.
        if isinstance(event, Saved) or time.monotonic() - self.flushed > FLUSH_EVERY_S:
            self.flush()

    def flush(self) -> None:
        if self.run.log_metrics(self.unsent):
            self.unsent = []
        self.flushed = time.monotonic()

    @property
    def best(self) -> Saved:
        return self.checkpoints[
            max(step for step, each in self.checkpoints.items() if each.is_best)
        ]

    @property
    def latest(self) -> Saved | None:
        return self.checkpoints[max(self.checkpoints)] if self.checkpoints else None

    def _saved(self, event: Saved) -> dict[str, float]:
        self.checkpoints[event.step] = event
        figures = event.validation.metrics() if event.validation else {}
        return {f"validation/{name}": value for name, value in figures.items()}

    def _reported(self, event: Report) -> dict[str, float]:
        speed = event.steps * self.batch_size / event.seconds
        if (new_steps := event.step - (self.reports[-1].step if self.reports else 0)) > 0:
            self.reports.append(event)
            detail = f"loss {event.losses['total']:.2f}  {speed:.0f} tracklets/s"
            if validated := [
                each.validation for each in self.checkpoints.values() if each.validation
            ]:
                detail += f"  val mAP {100 * validated[-1].mAP:.1f}"
            self.advance(new_steps, detail)
        return {f"loss/{name}": value for name, value in event.losses.items()} | {
            "lr": event.rate,
            "tracklets_per_second": speed,
            "data_wait": event.waited / event.seconds,
        }

    def recent_losses(self) -> dict[str, float]:
        recent = [r for r in self.reports if r.step > self.reports[-1].step - RECENT_STEPS]
        weights = [report.steps for report in recent]
        return {name: fmean([r.losses[name] for r in recent], weights) for name in recent[0].losses}

    def tracklets_per_second(self) -> float:
        steady = self._steady()
        return self.batch_size * sum(r.steps for r in steady) / sum(r.seconds for r in steady)

    def data_wait(self) -> float:
        steady = self._steady()
        return sum(report.waited for report in steady) / sum(report.seconds for report in steady)

    def _steady(self) -> list[Report]:
        """The first report includes the warm-up."""
        return self.reports[1:] or self.reports
