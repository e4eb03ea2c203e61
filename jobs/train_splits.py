"""`gaitfuse train --split all`: one model for each split of a protocol, and their mean scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cluster.session import ray_session
from cluster.workers import Device
from jobs.console import note
from jobs.divisions import Data, choose_divisions, open_datasets
from jobs.evaluate import examine, publish, report_path
from jobs.model_source import load_model
from jobs.recipe import load_recipe
from jobs.tracking import Tracker
from jobs.train import TrainResult, prepare_run, run_name
from jobs.workspace import storage_folder
from reid_models.scores import Scores


@dataclass(frozen=True)
class SplitsResult:
    run_id: str  # of the parent run
    name: str
    runs: list[TrainResult]
    scores: Scores  # the mean, with each split's under `splits`
    mlflow_ui: str


def train_splits(
    recipe: str | Path,
    data: Data,
    overrides: Sequence[str] = (),
    *,
    protocol: str | None = None,
    name: str | None = None,
    workers: int | None = None,
    device: Device = "auto",
    register: str | None = None,
    pictures: bool = True,
    storage: str | Path | None = None,
) -> SplitsResult:
    """The splits are those of the first dataset. Any others join in every training."""
    settings, root = load_recipe(recipe, overrides), storage_folder(storage)
    name, datasets = run_name(recipe, name), open_datasets(data)
    tested = datasets[0]
    divisions = choose_divisions(tested, protocol, "all")
    jobs = [
        prepare_run(
            settings,
            datasets,
            d.protocol,
            d.split,
            f"{name}-split{d.split}",
            workers,
            register,
            root,
        )
        for d in divisions
    ]
    jobs[0].check_model()
    tracker, runs, evaluations = Tracker(root), [], []
    with ray_session(), tracker.run(name, jobs[0].plan.recipe, tested) as parent:
        for job, division in zip(jobs, divisions, strict=True):
            runs.append(job.start(tracker, device, parent))
            found = load_model(runs[-1].model, root)
            options = found.model.description.test
            evaluation = examine(name, found.model, tested, [division], options, "auto")
            publish(evaluation, found.run, runs[-1].best_step)
            note(f"{division}: rank 1 is {100 * evaluation.scores.rank1:.1f}.")
            evaluations.append(evaluation)
        overall = replace(
            evaluations[0],
            splits=[split for each in evaluations for split in each.splits],
            outcomes=[outcome for each in evaluations for outcome in each.outcomes],
            left_out=sum(each.left_out for each in evaluations),
        )
        scores = publish(overall, parent, 0, report_path(root, overall), pictures)
    return SplitsResult(parent.id, name, runs, scores, tracker.ui())
