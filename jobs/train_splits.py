"""`gaitfuse train --split all`: one model for each split of a protocol, and their mean scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cluster.workers import Device, WorkerCount
from data_prep.errors import InputError
from jobs.console import note, without_repeats
from jobs.divisions import Data, choose_divisions, divided
from jobs.embedding import pool_if_submitted
from jobs.evaluate import examine, publish, report_path
from jobs.model_source import load_model
from jobs.preflight import checked_session
from jobs.run_folder import PLAN, RunFolder, is_vacant
from jobs.selection import seen_test_people
from jobs.train import TrainResult, run_training, tracked_run
from jobs.train_setup import Setup, checked
from jobs.workspace import RUN_ID_FILE, run_folder, run_name
from reid_models.protocols import refuse_seen_people
from reid_models.scores import Scores


@dataclass(frozen=True)
class SplitsResult:
    run_id: str  # of the parent run
    name: str
    runs: list[TrainResult]
    scores: Scores  # the mean, with each split's under `splits`
    mlflow_ui: str


@without_repeats()
def train_splits(
    recipe: str | Path,
    data: Data,
    overrides: Sequence[str] = (),
    *,
    protocol: str | None = None,
    init: str | Path | None = None,
    name: str | None = None,
    workers: WorkerCount = None,
    device: Device = "auto",
    register: str | None = None,
    pictures: bool = True,
    storage: str | Path | None = None,
) -> SplitsResult:
    """The splits are those of the first dataset. Any others join in every training.

    The same `name` keeps the splits that have finished, and resumes the rest.
    """
    setup = Setup.of(recipe, data, overrides, protocol, init, workers, device, register, storage)
    name, tested, root = run_name(recipe, name), setup.datasets[0], setup.storage
    divisions = choose_divisions(tested, protocol, "all")
    folders = [RunFolder(run_folder(root, f"{name}-split{each.split}")) for each in divisions]
    plans = [setup.plan(setup.recipe, each.split) for each in divisions]
    for plan, folder, division in zip(plans, folders, divisions, strict=True):
        folder.check(plan, may_be_finished=True)
        refuse_seen_people(seen_test_people(divided(tested, division), plan.description))
    checked(plans[0])
    tracker, runs, evaluations = setup.tracker, [], []
    whole = RunFolder(run_folder(root, f"{name}-splits"))
    if whole.read(PLAN) or not (whole.read(RUN_ID_FILE) or is_vacant(whole.path)):
        raise InputError(f"{whole.path} holds something else. Choose another --name.")
    with (
        setup.data_in_use(),
        whole.held() as held,
        checked_session(setup.needs()),
        tracked_run(held, plans[0], tracker) as parent,
    ):
        for plan, folder, division in zip(plans, folders, divisions, strict=True):
            runs.append(run_training(plan, folder, setup, parent))
            found = load_model(runs[-1].model, root)
            options = found.model.description.test
            evaluation = examine(
                name, found.model, tested, [division], options, "auto", pool_if_submitted()
            )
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
