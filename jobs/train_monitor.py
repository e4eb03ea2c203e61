"""The driver's view of a run: it turns workers' events into a progress bar and MLflow metrics."""

from collections.abc import Callable
from statistics import fmean

from jobs.console import note
from jobs.events import Notice, Report, Saved
from jobs.outbox import Outbox
from jobs.tracking import Run

RECENT_STEPS = 10


class Monitor:
    """After a restart it hears the run's whole history again, and logs only what is new."""

    def __init__(self, run: Run, advance: Callable[[int, str], None], batch_size: int) -> None:
        self.run, self.advance, self.batch_size = run, advance, batch_size
        self.reports: list[Report] = []
        self.best, self.validated = Saved(0, None, False), ""
        self.logged = {Report: run.last_step("lr"), Saved: run.last_step("validation/mAP")}
        self.outbox = Outbox(run)

    def hear(self, event: Report | Saved | Notice) -> None:
        if isinstance(event, Notice):
            note(event.text)
            return
        metrics = self._saved(event) if isinstance(event, Saved) else self._reported(event)
        if metrics and event.step > self.logged[type(event)]:
            self.logged[type(event)] = event.step
            self.outbox.add(event.step, metrics)

    def _saved(self, event: Saved) -> dict[str, float]:
        if event.is_best:
            self.best = event
        if not event.validation:
            return {}
        self.validated = f"  val mAP {100 * event.validation.mAP:.1f}"
        return {f"validation/{name}": value for name, value in event.validation.metrics().items()}

    def _reported(self, event: Report) -> dict[str, float]:
        speed = event.steps * self.batch_size / event.seconds
        if (new_steps := event.step - (self.reports[-1].step if self.reports else 0)) > 0:
            self.reports.append(event)
            loss = event.losses["total"]
            self.advance(new_steps, f"loss {loss:.2f}  {speed:.0f} tracklets/s{self.validated}")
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
