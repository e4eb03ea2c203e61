"""`gaitfuse train`: from a recipe and a dataset to a tracked, and optionally registered, model."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster.session import ray_session
from cluster.workers import Device, Workers, cluster_nodes, plan_workers, running_gpus
from data_prep.errors import Diverged
from jobs.console import note, progress
from jobs.divisions import Data
from jobs.model_card import write_card
from jobs.registry import Registry
from jobs.tracking import Run, Tracker
from jobs.train_monitor import Monitor
from jobs.train_plan import TrainingPlan
from jobs.train_setup import Setup, check_model
from jobs.workspace import RUN_ID_FILE, run_name
from reid_models.saved_model import weights_sha256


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
    """`overrides` are `KEY=VALUE` strings. `register` names the model in MLflow's registry."""
    setup = Setup.of(recipe, data, overrides, protocol, init, workers, device, register, storage)
    folder, plan = setup.new_folder(run_name(recipe, name)), setup.plan(setup.recipe, split)
    check_model(plan)
    tracker = Tracker(setup.storage)
    with ray_session():
        return run_training(plan, folder, setup, tracker)


def run_training(
    plan: TrainingPlan, folder: Path, setup: Setup, tracker: Tracker, parent: Run | None = None
) -> TrainResult:
    """Ray must be running."""
    description, counts = plan.description, plan.recipe.train.batch_shape.worker_counts()
    group = plan_workers(cluster_nodes(), running_gpus(), setup.workers, setup.device, counts)
    if not parent and not group.is_free():
        note(f"The cluster has no room for {group} just now. Waiting for it.")
    folder.mkdir(parents=True)
    (folder / "recipe.yaml").write_text(plan.recipe.as_yaml(), "utf-8")
    tags = run_tags(plan, group)
    note(
        f"Run {folder.name} ({tags['protocol']}): {group}, {len(description.trained_on)} people to "
        f"train on and {len(description.validated_on)} to validate on."
    )
    with tracker.begin(folder.name, plan.recipe, plan.dataset, tags, parent) as run:
        (folder / RUN_ID_FILE).write_text(run.id)
        monitor = _monitored(plan, group, folder, run)
        shutil.copytree(monitor.best.folder, folder / "model")
        if setup.register:
            write_card(folder / "model", plan.dataset, gpus=group.count if group.use_gpu else None)
        model = Registry(tracker).log(run, folder / "model", setup.register)
    return TrainResult(
        run_id=run.id,
        name=folder.name,
        model=model,
        steps=plan.steps,
        best_step=monitor.best.step,
        losses=monitor.recent_losses(),
        validation=monitor.best.validation.metrics() if monitor.best.validation else {},
        tracklets_per_second=monitor.tracklets_per_second(),
        data_wait=monitor.data_wait(),
        weights_sha256=weights_sha256(folder / "model"),
        mlflow_ui=tracker.ui(),
    )


def run_tags(plan: TrainingPlan, workers: Workers) -> dict[str, str]:
    description = plan.description
    return {
        "protocol": ", ".join(map(str, description.divisions.values())),
        "workers": str(workers),
        "view_angles": str(list(description.angles) or "none"),
        **({"parent": description.parent} if description.parent else {}),
    }


def _monitored(plan: TrainingPlan, workers: Workers, folder: Path, run: Run) -> Monitor:
    from jobs.train_on_ray import train_on_ray

    with progress("Training", plan.steps) as bar:
        monitor = Monitor(run, bar.advance, plan.recipe.train.batch_shape.size)
        try:
            train_on_ray(plan, workers, folder, monitor.hear)
        except Diverged as error:
            raise Diverged(f"{error} {monitor.remains()} Lower optimizer.lr.") from None
        except KeyboardInterrupt:
            note(monitor.remains())
            raise
        finally:
            monitor.flush()
    return monitor
