"""The driver's view of a run: it turns workers' events into a progress bar and MLflow metrics."""

import time
from collections.abc import Callable
from statistics import fmean

from jobs.tracking import Run
from jobs.train_loop import Report, Saved

FLUSH_EVERY_S = 10
RECENT_STEPS = 10


class Monitor:
    def __init__(self, run: Run, advance: Callable[[int, str], None], batch_size: int) -> None:
        self.run, self.advance, self.batch_size = run, advance, batch_size
        self.reports: list[Report] = []
        self.checkpoints: list[Saved] = []
        self.unsent: list[tuple[int, dict[str, float]]] = []
        self.flushed = time.monotonic()

    def hear(self, event: Report | Saved) -> None:
        if isinstance(event, Saved):
            self.checkpoints.append(event)
            figures = event.validation.metrics() if event.validation else {}
            metrics = {f"validation/{name}": value for name, value in figures.items()}
        else:
            self.reports.append(event)
            speed = event.steps * self.batch_size / event.seconds
            metrics = {f"loss/{name}": value for name, value in event.losses.items()} | {
                "lr": event.rate,
                "tracklets_per_second": speed,
                "data_wait": event.waited / event.seconds,
            }
            detail = f"loss {event.losses['total']:.2f}  {speed:.0f} tracklets/s"
            if self.checkpoints and (scores := self.checkpoints[-1].validation):
                detail += f"  val mAP {100 * scores.mAP:.1f}"
            self.advance(event.steps, detail)
        self.unsent.append((event.step, metrics))
        if time.monotonic() - self.flushed > FLUSH_EVERY_S:
            self.flush()

    def flush(self) -> None:
        if self.run.log_metrics(self.unsent):
            self.unsent = []
        self.flushed = time.monotonic()

    @property
    def best(self) -> Saved:
        return [checkpoint for checkpoint in self.checkpoints if checkpoint.is_best][-1]

    def remains(self) -> str:
        if not self.checkpoints:
            return "No checkpoint had been saved yet."
        return f"The last good checkpoint, usable as a MODEL, is {self.checkpoints[-1].folder}."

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
