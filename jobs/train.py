"""`gaitfuse train`: from a recipe and a dataset to a tracked, and optionally registered, model."""

import re
import secrets
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster.session import ray_session
from cluster.workers import Device, cluster_nodes, plan_workers, running_gpus
from data_prep.dataset import Dataset
from data_prep.errors import Diverged, InputError
from jobs.console import note, progress
from jobs.model_source import load_model
from jobs.recipe import load_recipe
from jobs.tracking import Tracker
from jobs.train_monitor import Monitor
from jobs.train_plan import plan_training, view_lender
from jobs.workspace import RUN_ID_FILE, run_folder, storage_folder
from reid_models.models.backbone import RANDOM
from reid_models.protocols import CROSS_CAMERA, check_protocol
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
    data: str | Path,
    overrides: Sequence[str] = (),
    *,
    protocol: str = CROSS_CAMERA,
    name: str | None = None,
    workers: int | None = None,
    device: Device = "auto",
    register: str | None = None,
    storage: str | Path | None = None,
) -> TrainResult:
    """`overrides` are `KEY=VALUE` strings. `register` names the model in MLflow's registry."""
    settings, root = load_recipe(recipe, overrides), storage_folder(storage)
    check_protocol(protocol)
    stem = re.sub(r"\W", "-", Path(recipe).stem).strip("-")[:40] or "run"
    name = name or f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    _check_name("--name", name)
    if register is not None:
        _check_name("--register", register)
    folder, shape = run_folder(root, name), settings.train.batch_shape
    if folder.exists():
        raise InputError(f"The run '{name}' exists, in {folder}. Choose another --name.")
    if workers is not None:
        shape.check_workers(workers)
    dataset, lender = Dataset(data), view_lender(settings)
    plan = plan_training(settings, dataset, load_model(lender, root).model if lender else None)
    plan.initial_model()  # fetches the weights once, and refuses sizes that do not fit
    for key, value in settings.flattened().items():
        if key.endswith("weights") and value == RANDOM:
            note(f"Starting from random weights ({key}={RANDOM}).")
    tracker = Tracker(root)

    with ray_session():
        from jobs.train_on_ray import train_on_ray

        group = plan_workers(
            cluster_nodes(), running_gpus(), workers, device, shape.worker_counts()
        )
        if not group.is_free():
            note(f"The cluster has no room for {group} just now. Waiting for it.")
        folder.mkdir(parents=True)
        (folder / "recipe.yaml").write_text(plan.recipe.as_yaml(), "utf-8")
        note(
            f"Run {name}: {group}, {len(plan.description.trained_on)} people to train on and "
            f"{len(plan.description.validated_on)} to validate on."
        )
        with tracker.run(name, plan, group) as run:
            (folder / RUN_ID_FILE).write_text(run.id)
            with progress("Training", plan.steps) as bar:
                monitor = Monitor(run, bar, shape.size)
                try:
                    train_on_ray(plan, group, folder, monitor.hear)
                except Diverged as error:
                    raise Diverged(f"{error} {monitor.remains()} Lower optimizer.lr.") from None
                except KeyboardInterrupt:
                    note(monitor.remains())
                    raise
                finally:
                    monitor.flush()
            best = monitor.best
            shutil.copytree(best.folder, folder / "model")
            model = run.log_model(folder / "model", best.step, register)
    return TrainResult(
        run_id=run.id,
        name=name,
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


def _check_name(option: str, name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(
            f"{option} '{name}' is not a usable name. Use up to 100 letters, digits, '.', '_' "
            "and '-', beginning with a letter or digit."
        )
