"""Trials on Ray Tune, each a Ray Train run, with ASHA deciding which of them go on.

Tune kills a trial that its scheduler stops, and the trial's workers then keep their CPUs and GPUs
unless Ray's dashboard finds them. So here the scheduler only tells the workers, who wait for its
verdict after each checkpoint and end by themselves.
"""

import asyncio
import logging
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from cluster.session import environment
from cluster.workers import Workers
from data_prep.errors import first_line
from jobs.checkpoint import Report, Saved
from jobs.run_folder import RunFolder
from jobs.train_monitor import FLUSH_EVERY_S
from jobs.train_on_ray import train_on_ray
from jobs.train_plan import TrainingPlan
from jobs.tuning.director import Director
from jobs.tuning.ledger import Trial
from reid_models.scores import Scores

FIRST_RUNG, REDUCTION = 25, 2  # percent of a trial's steps; the better half goes on at 25 and 50
DISABLED = ("AUTO_CALLBACK_LOGGERS", "SIGINT_HANDLER", "STRICT_METRIC_CHECKING")
NO_BANNER = {"RAY_AIR_NEW_OUTPUT": "0"}

Test = Callable[[Path, int | None], Scores]  # of a model's folder, on a split


@dataclass(frozen=True)
class _Job:
    number: int
    split: int | None
    plan: TrainingPlan
    workers: Workers
    folder: Path
    test: Test | None


def run_trials(director: Director, at_once: int, test: Test | None) -> None:
    """With a `test`, every trial runs to its end and is then tested."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    desk = _Desk.remote()  # type: ignore[attr-defined]
    searcher = _Searcher(director, at_once, desk, test)
    with (
        environment({f"TUNE_DISABLE_{feature}": "1" for feature in DISABLED} | NO_BANNER),
        warnings.catch_warnings(action="ignore"),
        tempfile.TemporaryDirectory(prefix=".tune-", dir=director.study.folder) as scratch,
    ):
        tuner = tune.Tuner(
            # A trial only waits for its workers, who reserve their own resources.
            tune.with_resources(
                lambda config: _trial(config["number"], desk), {"CPU": 0, "memory": 1}
            ),
            tune_config=tune.TuneConfig(
                search_alg=searcher, scheduler=_Scheduler(searcher), num_samples=-1
            ),
            run_config=tune.RunConfig(name="tune", storage_path=scratch, verbose=0),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:  # it wraps whatever the director raised
            raise error.__context__ or error from None


@ray.remote(num_cpus=0)
class _Desk:
    """Where trials fetch their jobs, and workers their verdicts."""

    def __init__(self) -> None:
        self.jobs: dict[int, _Job] = {}
        self.answers: dict[tuple[int, int], asyncio.Future[bool]] = defaultdict(asyncio.Future)

    async def offer(self, job: _Job) -> None:
        self.jobs[job.number] = job

    async def take(self, number: int) -> _Job:
        return self.jobs.pop(number)

    async def give(self, number: int, step: int, stop: bool) -> None:
        self.answers[number, step].set_result(stop)

    async def wait(self, number: int, step: int) -> bool:
        return await asyncio.shield(self.answers[number, step])


class _Searcher(Searcher):
    def __init__(self, director: Director, at_once: int, desk: Any, test: Test | None) -> None:
        super().__init__(metric="score", mode="max")
        self.director, self.at_once, self.desk, self.test = director, at_once, desk, test
        self.running: dict[str, Trial] = {}

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self.at_once:
            return None
        if not (started := self.director.start_next()):
            return Searcher.FINISHED
        trial, plan = started
        folder, workers = self.director.study.trial_folder(trial), self.director.workers
        job = _Job(trial.number, trial.split, plan, workers, folder, self.test)
        ray.get(self.desk.offer.remote(job))
        self.running[trial_id] = trial
        return {"number": trial.number}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if trial_id in self.running:
            trial = self.running.pop(trial_id)
            failure = "Its process was lost." if error else result["failure"]
            self.director.end(trial, failure, None if error else result["test"])

    def save(self, checkpoint_path: str) -> None:
        """The ledger is the state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings for a restore that we never ask of it


class _Scheduler(ASHAScheduler):
    def __init__(self, searcher: _Searcher) -> None:
        super().__init__(
            "percent", "score", "max", 100, FIRST_RUNG, REDUCTION, stop_last_trials=False
        )
        self.searcher = searcher
        for trial in searcher.director.study.ledger.in_state("finished", "pruned"):  # earlier rungs
            earlier: Any = SimpleNamespace(trial_id=f"earlier-{trial.number}")
            self.on_trial_add(None, earlier)  # type: ignore[arg-type]
            for count in range(1, len(trial.curve) + 1):
                self._is_behind(earlier, trial, count)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        own = self.searcher.running[trial.trial_id]
        for event in result.get("events", ()):
            self.searcher.director.hear(own, event)
            if isinstance(event, Saved):
                is_judged = event.validation and not self.searcher.test
                is_behind = is_judged and self._is_behind(trial, own, len(own.curve))
                stop = bool(is_behind) and own.number != 0  # the untuned recipe is the yardstick
                self.searcher.desk.give.remote(own.number, event.step, stop)
        return self.CONTINUE

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def _is_behind(self, handle: Any, trial: Trial, checkpoints: int) -> bool:
        steps, scores = zip(*trial.curve[:checkpoints], strict=True)
        so_far = {"percent": 100 * steps[-1] / trial.planned_steps, "score": max(scores)}
        return super().on_trial_result(None, handle, so_far) == self.STOP  # type: ignore[arg-type]


def _trial(number: int, desk: Any) -> None:
    job: _Job = ray.get(desk.take.remote(number))
    unsent: list[Report | Saved] = []
    sent_at, best = time.monotonic(), job.folder

    def pass_on(event: Report | Saved) -> None:
        nonlocal unsent, sent_at, best
        unsent.append(event)
        if isinstance(event, Saved) and event.is_best:
            best = RunFolder(job.folder).checkpoint(event)
        if isinstance(event, Saved) or time.monotonic() - sent_at > FLUSH_EVERY_S:
            tune.report({"events": unsent})
            unsent, sent_at = [], time.monotonic()

    failure, scores = "", None
    try:
        train_on_ray(
            job.plan,
            job.workers,
            job.folder,
            pass_on,
            lambda step: ray.get(desk.wait.remote(number, step)),
            resumable=False,
        )
        if job.test:
            needs = _test.options(num_cpus=job.workers.cpus, num_gpus=int(job.workers.use_gpu))
            scores = ray.get(needs.remote(job.test, best, job.split, job.workers.cpus))
    except Exception as error:  # whatever ends one trial must not end the study
        failure = first_line(getattr(error, "cause", error))
    tune.report({"events": unsent, "failure": failure, "test": scores})


@ray.remote(max_calls=1, scheduling_strategy="DEFAULT")  # outside the trial's empty reservation
def _test(test: Test, model: Path, split: int | None, threads: int) -> Scores:
    torch.set_num_threads(threads)
    return test(model, split)
