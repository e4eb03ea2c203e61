"""The driver's side of a study: it starts trials, and keeps the ledger and MLflow true."""

import time
from dataclasses import dataclass, field

from cluster.workers import Workers
from data_prep.storage import remove_folder
from jobs.console import Bar, note
from jobs.events import Notice, Report, Saved
from jobs.train import run_tags
from jobs.train_monitor import Monitor
from jobs.train_plan import TrainingPlan
from jobs.tuning.context import OpenStudy, end_run
from jobs.tuning.ledger import Ledger, Trial
from jobs.tuning.proposals import Grid, Proposal, Search, described
from reid_models.scores import Scores


@dataclass(frozen=True)
class Budget:
    trials: int
    seconds: float

    def is_spent(self, ledger: Ledger) -> bool:
        is_late = bool(ledger.trials) and ledger.seconds >= self.seconds
        return is_late or len(ledger.trials) >= self.trials


@dataclass
class Director:
    study: OpenStudy
    proposals: Search | Grid
    budget: Budget
    workers: Workers
    bar: Bar
    monitors: dict[int, Monitor] = field(default_factory=dict)  # of the trials that run now
    swept: set[int] = field(default_factory=set)  # trials of which nothing is left in storage
    saved_at: float = field(default_factory=time.monotonic)

    def start_next(self) -> Proposal | None:
        """Any trial that was interrupted, and then new ones while the budget lasts."""
        self._save()
        ledger = self.study.ledger
        if waiting := [t for t in ledger.in_state("running") if t.number not in self.monitors]:
            trial, plan = waiting[0], self.proposals.again(waiting[0])
        elif not self.budget.is_spent(ledger) and (proposal := self.proposals.next(ledger)):
            trial, plan = proposal
            ledger.trials.append(trial)
        else:
            return None
        self._begin(trial, plan)
        self._save()
        return trial, plan

    def hear(self, trial: Trial, event: Report | Saved | Notice) -> None:
        self.monitors[trial.number].hear(event)
        if not isinstance(event, Notice):
            trial.steps = event.step
        if isinstance(event, Saved) and (scores := event.validation):
            # A restarted trial tells its history again.
            earlier = [point for point in trial.curve if point[0] < event.step]
            trial.curve = [*earlier, (event.step, getattr(scores, self.study.design.objective))]
            if event.is_best:
                trial.score, trial.mAP_by_person = trial.curve[-1][1], scores.mAP_by_person
            self._save()

    def end(self, trial: Trial, failure: str = "", test: Scores | None = None) -> None:
        monitor, best = self.monitors[trial.number], self.study.ledger.best()
        figures = {f"test/{name}": value for name, value in test.metrics().items()} if test else {}
        figures |= {"score": trial.score} if trial.score is not None else {}
        monitor.outbox.add(trial.steps, figures)
        # Both come before the ledger, so that an interruption loses neither metrics nor model.
        monitor.outbox.close()
        is_whole = not failure and trial.steps == trial.planned_steps
        if is_whole and not test and (not best or trial.standing >= best.standing):
            self.study.trial_folder(trial).keep_model(monitor.best.step)
        trial.reason, trial.test = failure, test
        trial.state = "finished" if is_whole else "failed" if failure else "pruned"
        self._save()
        self._remove_old_checkpoints()
        end_run(monitor.run, trial)
        del self.monitors[trial.number]
        note(_outcome(trial, self.study.design.objective))
        self.bar.advance(1)

    def close(self) -> None:
        """Ends the runs of trials that will go on when the study does."""
        self._save()
        ended = {trial.number: trial for trial in self.study.ledger.ended()}
        for number, monitor in self.monitors.items():
            monitor.outbox.abandon()
            end_run(monitor.run, ended.get(number))
        self._remove_old_checkpoints()

    def _begin(self, trial: Trial, plan: TrainingPlan) -> None:
        study = self.study
        if trial.run_id:
            run, _ = study.setup.tracker.reopen(trial.run_id)
        else:
            remove_folder(study.trial_folder(trial).path)
            tags = run_tags(plan, self.workers) | {"trial.number": str(trial.number)}
            tags |= {"trial.variant": trial.variant} if trial.variant else {}
            name = f"{study.folder.name}-{trial.number}"
            run = study.setup.tracker.begin(name, plan.recipe, plan.dataset, tags, study.run)
        trial.run_id, trial.planned_steps = run.id, plan.steps
        trial.curve, trial.steps, trial.score = [], 0, None

        def show(_: int, detail: str) -> None:
            self.bar.advance(0, f"trial {trial.number}: step {trial.steps}/{plan.steps}  {detail}")

        self.monitors[trial.number] = Monitor(run, show, plan.recipe.train.batch_shape.size)

    def _remove_old_checkpoints(self) -> None:
        """Of the trials that have ended, only the best one's model stays."""
        best = self.study.ledger.best()
        for trial in self.study.ledger.ended():
            folder = self.study.trial_folder(trial)
            if trial is best:
                remove_folder(folder.checkpoints.folder)
            elif trial.number not in self.swept:
                remove_folder(folder.path)
                self.swept.add(trial.number)

    def _save(self) -> None:
        now = time.monotonic()
        self.study.ledger.seconds += now - self.saved_at
        self.saved_at = now
        self.study.save()


def _outcome(trial: Trial, objective: str) -> str:
    what = trial.variant or ("untuned" if trial.number == 0 else described(trial.params))
    if trial.state == "failed":
        return f"Trial {trial.number} ({what}) failed: {trial.reason}"
    if trial.test:
        return f"Trial {trial.number} ({what}): test mAP {100 * trial.test.mAP:.1f}"
    score = 100 * (trial.score or 0)
    end = f"was pruned at step {trial.steps}" if trial.state == "pruned" else "finished"
    return f"Trial {trial.number} ({what}) {end}: validation {objective} {score:.1f}"
