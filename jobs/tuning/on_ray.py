"""Trials on Ray Tune, each trained by a crew of Ray Train workers, with ASHA deciding which go on.

Tune would kill a trial that its scheduler stops, and its workers with it. Here the scheduler only
tells the workers, who wait for its verdict after each validation and then take the next trial.
"""

import logging
import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from cluster.nodes import on_this_node
from cluster.session import environment
from data_prep.errors import DamagedFile, LeaseLost, first_line
from jobs.crew import Crew, Task
from jobs.errors import StorageFailed
from jobs.events import Ended, Saved
from jobs.tuning.director import Director
from jobs.tuning.ledger import Trial
from jobs.tuning.relay import relay
from reid_models.scores import Scores

FIRST_RUNG, REDUCTION = 5, 3  # percent of a trial's steps; the best third goes on at 5, 15 and 45
DISABLED = ("AUTO_CALLBACK_LOGGERS", "SIGINT_HANDLER", "STRICT_METRIC_CHECKING")
NO_BANNER = {"RAY_AIR_NEW_OUTPUT": "0"}

type Test = Callable[[int | None, Path], Scores]  # on a split, of a model's folder


def run_trials(director: Director, at_once: int, test: Test | None) -> None:
    """With a `test`, every trial runs to its end and is then tested."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        environment({f"TUNE_DISABLE_{feature}": "1" for feature in DISABLED} | NO_BANNER),
        warnings.catch_warnings(action="ignore"),
        tempfile.TemporaryDirectory(prefix="gaitfuse-") as scratch,
        ExitStack() as crews,
    ):
        searcher = _Searcher(director, at_once, crews, test)
        tuner = tune.Tuner(
            # A trial only listens to its workers, who reserve their own resources. Tune
            # writes these onto the function, so it gets a copy.
            tune.with_resources(partial(relay), {"CPU": 0, **on_this_node()}),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=_Scheduler(searcher),
                num_samples=-1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(name="tune", storage_path=scratch, verbose=0),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:  # it wraps whatever the director raised
            raise error.__context__ or error from None
        finally:
            for _, crew in searcher.running.values():
                crew.dismiss()  # all at once, before any is waited for


class _Searcher(Searcher):
    def __init__(
        self, director: Director, at_once: int, crews: ExitStack, test: Test | None
    ) -> None:
        super().__init__(metric="score", mode="max")
        self.director, self.at_once, self.crews, self.test = director, at_once, crews, test
        self.running: dict[str, tuple[Trial, Crew]] = {}
        self.idle: list[Crew] = []
        self.is_finished = False

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self.at_once:
            return None
        if not (started := self.director.start_next()):
            self.is_finished = True
            self._dismiss_idle()
            return Searcher.FINISHED
        trial, plan = started
        crew = (
            self.idle.pop() if self.idle else self.crews.enter_context(Crew(self.director.workers))
        )
        checkpoints = self.director.study.trial_folder(trial).checkpoints.folder
        test = partial(self.test, trial.split) if self.test else None
        crew.assign(Task(plan.self_contained(), checkpoints, is_judged=not test, test=test))
        self.running[trial_id] = trial, crew
        return {"crew": crew.name}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if trial_id not in self.running:
            return
        trial, crew = self.running.pop(trial_id)
        if error:
            crew.close()
            self.director.end(trial, "Its process was lost.")
            return
        ended: Ended = result["events"][-1]
        if isinstance(ended.error, DamagedFile | LeaseLost | StorageFailed):
            raise ended.error  # no fault of this trial's, which goes on when the study does
        self.director.end(trial, first_line(ended.error) if ended.error else "", ended.test)
        self.idle.append(crew)
        if self.is_finished:
            self._dismiss_idle()

    def _dismiss_idle(self) -> None:
        while self.idle:
            self.idle.pop().close()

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
        self.judged: set[tuple[int, int]] = set()
        for trial in searcher.director.study.ledger.in_state("finished", "pruned"):  # earlier rungs
            earlier: Any = SimpleNamespace(trial_id=f"earlier-{trial.number}")
            self.on_trial_add(None, earlier)  # type: ignore[arg-type]
            for count in range(1, len(trial.curve) + 1):
                self._is_behind(earlier, trial, count)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        own, crew = self.searcher.running[trial.trial_id]
        for event in result.get("events", ()):
            if not isinstance(event, Ended):
                self.searcher.director.hear(own, event)
            is_scored = isinstance(event, Saved) and event.validation and not self.searcher.test
            if is_scored and (own.number, event.step) not in self.judged:
                self.judged.add((own.number, event.step))
                is_behind = self._is_behind(trial, own, len(own.curve))
                crew.judge(event.step, is_behind and own.number != 0)  # that is the yardstick
        return self.CONTINUE

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def _is_behind(self, handle: Any, trial: Trial, checkpoints: int) -> bool:
        steps, scores = zip(*trial.curve[:checkpoints], strict=True)
        so_far = {"percent": 100 * steps[-1] / trial.planned_steps, "score": max(scores)}
        return super().on_trial_result(None, handle, so_far) == self.STOP  # type: ignore[arg-type]
