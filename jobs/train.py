"""`gaitfuse train`: from a recipe and a dataset to a tracked, and optionally registered, model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from cluster.workers import Device, WorkerCount, Workers, cluster_nodes, plan_run, running_gpus
from data_prep.errors import RunFailed
from jobs.console import note, progress
from jobs.divisions import Data
from jobs.errors import Diverged
from jobs.model_card import write_card
from jobs.preflight import checked_session
from jobs.run_folder import RESULT, RunFolder
from jobs.train_plan import TrainingPlan
from jobs.train_setup import Setup, checked
from jobs.workspace import RUN_ID_FILE, run_folder, run_name
from reid_models.saved_model import weights_sha256

if TYPE_CHECKING:  # MLflow is imported while the workers start, and Ray only inside its session
    from jobs.crew import Crew
    from jobs.tracking import Run, Tracker
    from jobs.train_monitor import Monitor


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
    workers: WorkerCount = None,
    device: Device = "auto",
    register: str | None = None,
    storage: str | Path | None = None,
) -> TrainResult:
    """`overrides` are `KEY=VALUE` strings. The `name` of an unfinished run resumes it.

    `workers` may be a pair, the fewest and the most.
    """
    setup = Setup.of(recipe, data, overrides, protocol, init, workers, device, register, storage)
    folder = RunFolder(run_folder(setup.storage, run_name(recipe, name)))
    with setup.data_in_use():
        plan = setup.plan(setup.recipe, split)
        folder.check(plan)
        plan = checked(plan)
        with checked_session(setup.needs()):
            return run_training(plan, folder, setup)


def run_training(
    plan: TrainingPlan, folder: RunFolder, setup: Setup, parent: Run | None = None
) -> TrainResult:
    """Starts or resumes the run. Ray must be running.

    One that has finished is refused, unless it is part of a `parent` that goes on.
    """
    group = _workers_for(plan, setup)  # first, so that a refusal leaves the name free
    with folder.opened(plan, may_be_finished=bool(parent)) as held:
        if finished := held.read(RESULT):
            return replace(STORED.validate_json(finished), mlflow_ui=setup.tracker.ui())
        result = _trained(plan, held, setup, group, parent)
        held.write(RESULT, STORED.dump_json(result).decode())
        held.checkpoints.finish({result.best_step, plan.steps})
    return result


def _workers_for(plan: TrainingPlan, setup: Setup) -> Workers:
    counts = plan.recipe.train.batch_shape.worker_counts()
    return plan_run(cluster_nodes(), running_gpus(), setup.workers, setup.device, counts)


def _trained(
    plan: TrainingPlan, folder: RunFolder, setup: Setup, group: Workers, parent: Run | None
) -> TrainResult:
    from jobs.crew import Crew, Task

    description, name, tags = plan.description, folder.path.name, run_tags(plan, group)
    if not parent and not group.is_free():
        note(f"The cluster has no room for {group} just now. Waiting for it.")
    note(
        f"{'Resuming' if folder.read(RUN_ID_FILE) else 'Run'} {name} ({tags['protocol']}): "
        f"{group}, {len(description.trained_on)} people to train on and "
        f"{len(description.validated_on)} to validate on."
    )
    with Crew(group) as crew:
        crew.assign(Task(plan.self_contained(), folder.checkpoints.folder))
        with tracked_run(folder, plan, setup.tracker, tags, parent) as run:
            return _logged(plan, folder, setup, _monitored(plan, crew, folder, run), group)


def tracked_run(
    folder: RunFolder,
    plan: TrainingPlan,
    tracker: Tracker,
    tags: Mapping[str, str] = {},
    parent: Run | None = None,
) -> Run:
    """The folder's MLflow run, begun or running again."""
    if earlier := folder.read(RUN_ID_FILE):
        return tracker.reopen(earlier)[0]
    run = tracker.begin(folder.path.name, plan.recipe, plan.dataset, tags, parent)
    folder.write(RUN_ID_FILE, run.id)
    return run


def run_tags(plan: TrainingPlan, workers: Workers) -> dict[str, str]:
    description = plan.description
    return {
        "protocol": ", ".join(map(str, description.divisions.values())),
        "workers": str(workers),
        "view_angles": str(list(description.angles) or "none"),
        **({"parent": description.parent} if description.parent else {}),
    }


def _logged(
    plan: TrainingPlan, folder: RunFolder, setup: Setup, monitor: Monitor, group: Workers
) -> TrainResult:
    from jobs.registry import Registry

    best = monitor.best
    with folder.local_model() as model:
        if setup.register:
            write_card(model, plan.dataset, workers=group.only(1) if group.use_gpu else None)
        return TrainResult(
            run_id=monitor.run.id,
            name=folder.path.name,
            model=Registry(setup.tracker).log_once(monitor.run, model, setup.register),
            steps=plan.steps,
            best_step=best.step,
            losses=monitor.recent_losses(),
            validation=best.validation.metrics() if best.validation else {},
            tracklets_per_second=monitor.tracklets_per_second(),
            data_wait=monitor.data_wait(),
            weights_sha256=weights_sha256(model),
            mlflow_ui=setup.tracker.ui(),
        )


def _monitored(plan: TrainingPlan, crew: Crew, folder: RunFolder, run: Run) -> Monitor:
    from jobs.train_monitor import Monitor

    resume = f"resume with --name {folder.path.name}"
    with progress("Training", plan.steps) as bar:
        monitor = Monitor(run, bar.advance, plan.recipe.train.batch_shape.size)
        try:
            for event in crew.events():
                monitor.hear(event)
            crew.dismiss()
            folder.keep_model(monitor.best.step)
            monitor.outbox.close()
        except Diverged as error:
            raise Diverged(f"{error} {_remains(folder)} Lower optimizer.lr.") from None
        except RunFailed as error:
            raise RunFailed(f"{error}\nOnce the cause is mended, {resume}.") from None
        except KeyboardInterrupt, SystemExit:
            note(f"To go on from the last checkpoint, {resume}.")
            raise
        finally:
            monitor.outbox.abandon()
    return monitor


def _remains(folder: RunFolder) -> str:
    if not (steps := folder.checkpoints.steps()):
        return "No checkpoint had been saved yet."
    return f"The last good checkpoint, usable as a MODEL, is {folder.checkpoints.place(steps[0])}."
