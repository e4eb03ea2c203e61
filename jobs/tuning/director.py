"""The driver's side of a study: it starts trials, and keeps the ledger and MLflow true."""

import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from cluster.workers import Workers
from jobs.console import Bar, note
from jobs.tracking import Run, Tracker
from jobs.train import run_tags
from jobs.train_loop import Report, Saved
from jobs.train_monitor import Monitor
from jobs.train_plan import TrainingPlan
from jobs.tuning.ledger import Ledger, Trial
from jobs.tuning.proposals import Grid, Search, described
from reid_models.scores import Scores

STATUS = {"finished": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}  # MLflow has no others


@dataclass
class Director:
    ledger: Ledger
    folder: Path
    proposals: Search | Grid
    objective: str
    most_trials: int
    most_seconds: float
    workers: Workers
    tracker: Tracker
    parent: Run
    bar: Bar
    monitors: dict[int, Monitor] = field(default_factory=dict)  # of the trials that run now
    saved_at: float = field(default_factory=time.monotonic)

    def start_next(self) -> tuple[Trial, TrainingPlan] | None:
        """Any trial that was interrupted, and then new ones while the budget lasts."""
        self._save()
        if waiting := [t for t in self.ledger.in_state("running") if t.number not in self.monitors]:
            trial, plan = waiting[0], self.proposals.again(waiting[0])
            trial.curve, trial.steps, trial.score = [], 0, None
        elif len(self.ledger.trials) >= self.most_trials or self._is_out_of_time():
            return None
        elif proposal := self.proposals.next(self.ledger):
            trial, plan = proposal
            self.ledger.trials.append(trial)
        else:
            return None
        shutil.rmtree(self.trial_folder(trial), ignore_errors=True)
        self.trial_folder(trial).mkdir(parents=True)
        tags = run_tags(plan, self.workers) | {"trial.number": str(trial.number)}
        tags |= {"trial.variant": trial.variant} if trial.variant else {}
        run = self.tracker.begin(
            f"{self.folder.name}-{trial.number}", plan.recipe, plan.dataset, tags, self.parent
        )
        trial.run_id, trial.planned_steps = run.id, plan.steps

        def show(_: int, detail: str) -> None:
            self.bar.advance(0, f"trial {trial.number}: step {trial.steps}/{plan.steps}  {detail}")

        self.monitors[trial.number] = Monitor(run, show, plan.recipe.train.batch_shape.size)
        self._save()
        return trial, plan

    def hear(self, trial: Trial, event: Report | Saved) -> None:
        trial.steps = event.step
        self.monitors[trial.number].hear(event)
        if isinstance(event, Saved) and event.validation:
            trial.curve.append((event.step, getattr(event.validation, self.objective)))
            if event.is_best:
                trial.score, trial.mAP_by_person = (
                    trial.curve[-1][1],
                    event.validation.mAP_by_person,
                )
            self._save()

    def end(self, trial: Trial, failure: str = "", test: Scores | None = None) -> None:
        monitor, folder = self.monitors.pop(trial.number), self.trial_folder(trial)
        trial.state = (
            "failed" if failure else "pruned" if trial.steps < trial.planned_steps else "finished"
        )
        trial.reason, trial.test = failure, test
        if trial is self.ledger.best() and not test:
            monitor.best.folder.rename(folder / "model")
        monitor.flush()
        if test:
            monitor.run.log_metrics(
                [(trial.steps, {f"test/{k}": v for k, v in test.metrics().items()})]
            )
        elif trial.score is not None:
            monitor.run.log_metrics([(trial.steps, {"score": trial.score})])
        tags = {"trial.state": trial.state} | ({"trial.reason": failure[:1000]} if failure else {})
        monitor.run.end(STATUS[trial.state], tags)
        self._save()
        self.remove_old_checkpoints()
        note(_outcome(trial, self.objective))
        self.bar.advance(1)

    def abandon(self) -> None:
        """Closes the runs of trials that will start again when the study does."""
        for monitor in self.monitors.values():
            monitor.flush()
            monitor.run.end("KILLED", {"trial.state": "interrupted"})
        self._save()

    def trial_folder(self, trial: Trial) -> Path:
        return self.folder / "trials" / str(trial.number)

    def remove_old_checkpoints(self) -> None:
        """Of the trials that have ended, only the best one's model stays."""
        best = self.ledger.best()
        for trial in self.ledger.in_state(*STATUS):
            folder = self.trial_folder(trial)
            is_kept = trial is best and (folder / "model").exists()
            shutil.rmtree(folder / "checkpoints" if is_kept else folder, ignore_errors=True)

    def _is_out_of_time(self) -> bool:
        return bool(self.ledger.trials) and self.ledger.seconds >= self.most_seconds

    def _save(self) -> None:
        now = time.monotonic()
        self.ledger.seconds += now - self.saved_at
        self.saved_at = now
        self.ledger.save(self.folder)


def _outcome(trial: Trial, objective: str) -> str:
    what = trial.variant or ("untuned" if trial.number == 0 else described(trial.params))
    if trial.state == "failed":
        return f"Trial {trial.number} ({what}) failed: {trial.reason}"
    if trial.test:
        return f"Trial {trial.number} ({what}): test mAP {100 * trial.test.mAP:.1f}"
    score = 100 * (trial.score or 0)
    end = f"was pruned at step {trial.steps}" if trial.state == "pruned" else "finished"
    return f"Trial {trial.number} ({what}) {end}: validation {objective} {score:.1f}"
