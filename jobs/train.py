"""`gaitfuse train`: from a recipe and a dataset to a tracked, and optionally registered, model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from cluster.session import ray_session
from cluster.workers import Device, Workers, cluster_nodes, plan_workers, running_gpus
from data_prep.errors import Diverged, RunFailed
from jobs.console import note, progress
from jobs.divisions import Data
from jobs.model_card import write_card
from jobs.registry import Registry
from jobs.run_folder import RESULT, RunFolder
from jobs.tracking import Run, Tracker
from jobs.train_monitor import Monitor
from jobs.train_plan import TrainingPlan
from jobs.train_setup import Setup, check_model
from jobs.workspace import RUN_ID_FILE, run_folder, run_name
from reid_models.saved_model import weights_sha256

ATTEMPTS = 3


@dataclass(frozen=True)
class TrainResult:
    run_id: str
    name: str
    model: str  # usable as MODEL
    steps: int
    best_step: int  # the checkpoint that became the model
    losses: dict[str, float]  # means over the last ten steps
    validation: dict[str, float]  # of the model; empty with train.validation=none
    tracklets_per_second: float
    data_wait: float  # the share of training time
    weights_sha256: str
    mlflow_ui: str  # the command or the address that opens it


STORED = TypeAdapter(TrainResult)


def train(
    recipe: str | Path,
    data: Data,
    overrides: Sequence[str] = (),
    *,
    protocol: str | None = None,
    split: int | None = None,
    init: str | Path | None = None,
    name: str | None = None,
    workers: int | None = None,
    device: Device = "auto",
    register: str | None = None,
    storage: str | Path | None = None,
) -> TrainResult:
    """`overrides` are `KEY=VALUE` strings. The `name` of an unfinished run resumes it."""
    setup = Setup.of(recipe, data, overrides, protocol, init, workers, device, register, storage)
    folder = RunFolder(run_folder(setup.storage, run_name(recipe, name)))
    plan = setup.plan(setup.recipe, split)
    folder.check(plan)
    check_model(plan)
    tracker = Tracker(setup.storage)
    with ray_session():
        return run_training(plan, folder, setup, tracker)


def run_training(
    plan: TrainingPlan, folder: RunFolder, setup: Setup, tracker: Tracker, parent: Run | None = None
) -> TrainResult:
    """Starts the run, resumes it, or gives its result if it has finished. Ray must be running."""
    if finished := folder.read(RESULT):
        return STORED.validate_json(finished)
    description, counts = plan.description, plan.recipe.train.batch_shape.worker_counts()
    group = plan_workers(cluster_nodes(), running_gpus(), setup.workers, setup.device, counts)
    if not parent and not group.is_free():
        note(f"The cluster has no room for {group} just now. Waiting for it.")
    name, tags = folder.path.name, run_tags(plan, group)
    with folder.opened(plan):
        earlier = folder.read(RUN_ID_FILE)
        note(
            f"{'Resuming' if earlier else 'Run'} {name} ({tags['protocol']}): {group}, "
            f"{len(description.trained_on)} people to train on and {len(description.validated_on)} "
            "to validate on."
        )
        run = (
            tracker.reopen(earlier)[0]
            if earlier
            else tracker.begin(name, plan.recipe, plan.dataset, tags, parent)
        )
        with run:
            folder.write(RUN_ID_FILE, run.id)
            monitor = _monitored(plan, group, folder, run)
            folder.keep_as_model(best := monitor.best)
            if setup.register:
                write_card(folder.model, plan.dataset, gpus=group.count if group.use_gpu else None)
            result = TrainResult(
                run_id=run.id,
                name=name,
                model=Registry(tracker).log(run, folder.model, setup.register),
                steps=plan.steps,
                best_step=best.step,
                losses=monitor.recent_losses(),
                validation=best.validation.metrics() if best.validation else {},
                tracklets_per_second=monitor.tracklets_per_second(),
                data_wait=monitor.data_wait(),
                weights_sha256=weights_sha256(folder.model),
                mlflow_ui=tracker.ui(),
            )
        folder.finish(STORED.dump_json(result).decode())
    return result


def run_tags(plan: TrainingPlan, workers: Workers) -> dict[str, str]:
    description = plan.description
    return {
        "protocol": ", ".join(map(str, description.divisions.values())),
        "workers": str(workers),
        "view_angles": str(list(description.angles) or "none"),
        **({"parent": description.parent} if description.parent else {}),
    }


def _monitored(plan: TrainingPlan, workers: Workers, folder: RunFolder, run: Run) -> Monitor:
    with progress("Training", plan.steps) as bar:
        monitor = Monitor(run, bar.advance, plan.recipe.train.batch_shape.size)
        monitor.skip_what_is_logged()
        try:
            _train_until_done(plan, workers, folder, monitor)
        except Diverged as error:
            raise Diverged(f"{error} {_remains(folder, monitor)} Lower optimizer.lr.") from None
        except KeyboardInterrupt:
            note(f"{_remains(folder, monitor)} Resume with --name {folder.path.name}.")
            raise
        finally:
            monitor.flush()
    return monitor


def _train_until_done(
    plan: TrainingPlan, workers: Workers, folder: RunFolder, monitor: Monitor
) -> None:
    """Restarts after a failure, until that stops getting anywhere."""
    from jobs.train_on_ray import WorkerFailed, train_on_ray

    failures, reached = 0, None
    while True:
        try:
            return train_on_ray(plan, workers, folder.path, monitor.hear)
        except WorkerFailed as error:
            failures, reached = 1 + failures * (monitor.latest == reached), monitor.latest
            if failures == ATTEMPTS:
                raise RunFailed(
                    f"Training failed {ATTEMPTS} times without reaching a new checkpoint: {error}\n"
                    f"Once the cause is mended, resume with --name {folder.path.name}."
                ) from error
            note(f"{error} Starting again from the last checkpoint.")


def _remains(folder: RunFolder, monitor: Monitor) -> str:
    if not monitor.latest:
        return "No checkpoint had been saved yet."
    return f"The last good checkpoint, usable as a MODEL, is {folder.checkpoint(monitor.latest)}."
