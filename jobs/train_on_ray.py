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
from data_prep.errors import Diverged, InputError
from jobs.train_loop import Report, Saved, training_events
from jobs.train_plan import TrainingPlan

CHECKPOINTS = "checkpoints"


def train_on_ray(
    plan: TrainingPlan,
    workers: Workers,
    folder: Path,
    listen: Callable[[Report | Saved], None],
    should_stop: Callable[[int], bool] = lambda step: False,
) -> None:
    """Keeps the best and the latest checkpoint under `folder`.

    After each checkpoint, every worker calls `should_stop`, which must answer them all alike.
    """
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    events = Queue(actor_options={"num_cpus": 0})
    trainer = _Interruptible(
        _work,
        train_loop_config={
            "plan": ray.put(plan),
            "events": events,
            "folder": folder / CHECKPOINTS,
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
    context = ray.train.get_context()
    is_first = context.get_world_rank() == 0
    torch.set_num_threads(int(ray.get_runtime_context().get_assigned_resources()["CPU"]))
    for event in training_events(ray.get(config["plan"]), get_device()):
        if isinstance(event, Report):
            if is_first:
                config["events"].put(event)
            continue
        step = event.model.description.step
        name, metrics = f"step-{step:06d}", {"preference": step if event.is_best else -1}
        with tempfile.TemporaryDirectory() as scratch:
            if is_first:
                event.model.save(Path(scratch))
            ray.train.report(metrics, ray.train.Checkpoint(scratch) if is_first else None, name)
        if is_first:
            config["events"].put(
                Saved(step, config["folder"] / name, event.validation, event.is_best)
            )
        if config["should_stop"](step):
            return


def _cause(error: ray.train.WorkerGroupError) -> Exception:
    """The failure that the user can act on. The other workers only lost their connection."""
    for failure in error.worker_failures.values():
        if isinstance(failure, InputError | Diverged):
            return failure
    return error
