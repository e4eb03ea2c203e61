"""The training loop on Ray Train. Workers send their reports to the driver, which owns MLflow."""

import logging
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchTrainer, get_device
from ray.util.queue import Queue

from cluster.workers import Workers
from data_prep.errors import Diverged, InputError, first_line
from jobs.checkpoint import Report, Restart, Saved
from jobs.run_folder import CHECKPOINTS
from jobs.train_loop import training_events
from jobs.train_plan import TrainingPlan


class WorkerFailed(Exception):
    """A failure that is not the input's, and that another attempt may not meet."""


def train_on_ray(
    plan: TrainingPlan,
    workers: Workers,
    folder: Path,
    listen: Callable[[Report | Saved], None],
    should_stop: Callable[[int], bool] = lambda step: False,
    resumable: bool = True,
) -> None:
    """Keeps the best and the latest checkpoint under `folder`, and goes on from any that is there.

    After each checkpoint, every worker calls `should_stop`, which must answer them all alike.
    """
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    events = Queue(actor_options={"num_cpus": 0})
    trainer = _Interruptible(
        _work,
        train_loop_config={
            "plan": ray.put(plan),
            "events": events,
            "resumable": resumable,
            "should_stop": should_stop,
        },
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers.count,
            use_gpu=workers.use_gpu,
            resources_per_worker={"CPU": workers.cpus, "GPU": int(workers.use_gpu)},
        ),
        run_config=ray.train.RunConfig(
            name=CHECKPOINTS,
            storage_path=str(folder),
            checkpoint_config=ray.train.CheckpointConfig(1, "preference"),
        ),
    )

    def relay() -> None:
        while (event := events.get()) is not None:
            listen(event)

    try:
        with ThreadPoolExecutor(1) as pool:
            relaying = pool.submit(relay)
            try:
                trainer.fit()
            finally:
                events.put(None)
    except ray.train.WorkerGroupError as error:
        raise _cause(error) from None
    finally:
        events.shutdown(force=True)  # any worker that is still running ends at its next report
    relaying.result()


class _Interruptible(TorchTrainer):
    def _register_sigint_handler(self, controller: object) -> None:
        """Ray Train's own handler ends the process at once, with the run still open in MLflow."""


def _work(config: dict[str, Any]) -> None:
    is_first = ray.train.get_context().get_world_rank() == 0
    torch.set_num_threads(int(ray.get_runtime_context().get_assigned_resources()["CPU"]))

    def tell(*events: Report | Saved | None) -> None:
        for event in filter(None, events if is_first else ()):
            config["events"].put(event)

    restart = None
    if latest := ray.train.get_checkpoint():
        with latest.as_directory() as folder:
            restart = Restart.read(Path(folder))
        tell(*restart.progress.reports, restart.progress.best, restart.progress.latest)
    for event in training_events(ray.get(config["plan"]), get_device(), restart):
        if isinstance(event, Report):
            tell(event)
            continue
        saved = event.progress.latest
        with tempfile.TemporaryDirectory() as scratch:
            if is_first:
                event.save(Path(scratch), config["resumable"])
            files = ray.train.Checkpoint(scratch) if is_first else None
            ray.train.report({"preference": saved.step if saved.is_best else -1}, files, saved.name)
        tell(saved)
        if config["should_stop"](saved.step):
            return


def _cause(error: ray.train.WorkerGroupError) -> Exception:
    """The failure that came first. The other workers only lost their connection to it."""
    failures = sorted(error.worker_failures.values(), key=lambda each: "Connection" in str(each))
    for failure in failures:
        if isinstance(failure, InputError | Diverged):
            return failure
    reason = first_line(failures[0] if failures else error)
    was_lost = "health check" in reason
    return WorkerFailed("A worker was lost, perhaps for lack of memory." if was_lost else reason)
