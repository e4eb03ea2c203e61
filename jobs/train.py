"""`gaitfuse train`: from a recipe and a dataset to a tracked, and optionally registered, model."""

import re
import secrets
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster.session import ray_session
from cluster.workers import Device, Workers, cluster_nodes, plan_workers, running_gpus
from data_prep.dataset import Dataset
from data_prep.errors import Diverged, InputError
from jobs.console import note, progress
from jobs.divisions import Data, open_datasets, training_data
from jobs.model_source import load_model
from jobs.recipe import Recipe, load_recipe
from jobs.tracking import Run, Tracker
from jobs.train_monitor import Monitor
from jobs.train_plan import TrainingPlan, plan_training, view_lender
from jobs.workspace import RUN_ID_FILE, run_folder, storage_folder
from reid_models.models.backbone import RANDOM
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
    name: str | None = None,
    workers: int | None = None,
    device: Device = "auto",
    register: str | None = None,
    storage: str | Path | None = None,
) -> TrainResult:
    """`overrides` are `KEY=VALUE` strings. `register` names the model in MLflow's registry."""
    settings, root = load_recipe(recipe, overrides), storage_folder(storage)
    name, datasets = run_name(recipe, name), open_datasets(data)
    job = prepare_run(settings, datasets, protocol, split, name, workers, register, root)
    job.check_model()
    tracker = Tracker(root)
    with ray_session():
        return job.start(tracker, device)


@dataclass(frozen=True)
class PreparedRun:
    plan: TrainingPlan
    folder: Path
    workers: int | None
    register: str | None

    def check_model(self) -> None:
        self.plan.initial_model()  # fetches the weights once, and refuses sizes that do not fit
        for key, value in self.plan.recipe.flattened().items():
            if key.endswith("weights") and value == RANDOM:
                note(f"Starting from random weights ({key}={RANDOM}).")

    def start(self, tracker: Tracker, device: Device, parent: Run | None = None) -> TrainResult:
        """Ray must be running."""
        plan, folder, description = self.plan, self.folder, self.plan.description
        counts = plan.recipe.train.batch_shape.worker_counts()
        group = plan_workers(cluster_nodes(), running_gpus(), self.workers, device, counts)
        if not parent and not group.is_free():
            note(f"The cluster has no room for {group} just now. Waiting for it.")
        folder.mkdir(parents=True)
        (folder / "recipe.yaml").write_text(plan.recipe.as_yaml(), "utf-8")
        protocols = ", ".join(map(str, description.divisions.values()))
        note(
            f"Run {folder.name} ({protocols}): {group}, {len(description.trained_on)} people to "
            f"train on and {len(description.validated_on)} to validate on."
        )
        angles = str(list(description.angles) or "none")
        tags = {"protocol": protocols, "workers": str(group), "view_angles": angles}
        with tracker.run(folder.name, plan.recipe, plan.dataset, tags, parent) as run:
            (folder / RUN_ID_FILE).write_text(run.id)
            monitor = _monitored(plan, group, folder, run)
            best = monitor.best
            shutil.copytree(best.folder, folder / "model")
            model = run.log_model(folder / "model", best.step, self.register)
        return TrainResult(
            run_id=run.id,
            name=folder.name,
            model=model,
            steps=plan.steps,
            best_step=best.step,
            losses=monitor.recent_losses(),
            validation=best.validation,
            tracklets_per_second=monitor.tracklets_per_second(),
            data_wait=monitor.data_wait(),
            weights_sha256=weights_sha256(folder / "model"),
            mlflow_ui=tracker.ui(),
        )


def prepare_run(
    recipe: Recipe,
    datasets: Sequence[Dataset],
    protocol: str | None,
    split: int | None,
    name: str,
    workers: int | None,
    register: str | None,
    storage: Path,
) -> PreparedRun:
    """Refuses what can be refused without a cluster."""
    if register is not None:
        _check_name("--register", register)
    if (folder := run_folder(storage, name)).exists():
        raise InputError(f"The run '{name}' exists, in {folder}. Choose another --name.")
    if workers is not None:
        recipe.train.batch_shape.check_workers(workers)
    tracklets, divisions = training_data(datasets, protocol, split)
    lender = load_model(source, storage).model if (source := view_lender(recipe)) else None
    return PreparedRun(
        plan_training(recipe, tracklets, lender, divisions), folder, workers, register
    )


def run_name(recipe: str | Path, given: str | None) -> str:
    stem = re.sub(r"\W", "-", Path(recipe).stem).strip("-")[:40] or "run"
    name = given or f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    _check_name("--name", name)
    return name


def _monitored(plan: TrainingPlan, workers: Workers, folder: Path, run: Run) -> Monitor:
    from jobs.train_on_ray import train_on_ray

    with progress("Training", plan.steps) as bar:
        monitor = Monitor(run, bar, plan.recipe.train.batch_shape.size)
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


def _check_name(option: str, name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(
            f"{option} '{name}' is not a usable name. Use up to 100 letters, digits, '.', '_' "
            "and '-', beginning with a letter or digit."
        )
