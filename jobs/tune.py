"""`gaitfuse tune`: a search for the best recipe, or a grid of variants to compare."""

import json
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cluster.session import ray_session
from cluster.workers import Device, cluster_nodes, plan_trials, running_cpus, running_gpus
from data_prep.dataset import Dataset
from data_prep.errors import Diverged, InputError
from data_prep.storage import written_whole
from jobs.console import note, progress
from jobs.divisions import Data, Split, choose_divisions
from jobs.evaluate import examine
from jobs.model_card import write_card
from jobs.registry import Registry
from jobs.tracking import Run, Tracker
from jobs.train import run_training
from jobs.train_setup import Setup
from jobs.tuning import reports
from jobs.tuning.director import Director
from jobs.tuning.ledger import Ledger, Trial
from jobs.tuning.proposals import Grid, Search
from jobs.tuning.study import MOST_TRIALS, Study, load_study
from jobs.workspace import run_name
from reid_models.protocols import Division
from reid_models.saved_model import SavedModel
from reid_models.scores import Scores

BEST_RECIPE = "best.yaml"


@dataclass(frozen=True)
class Best:
    number: int
    params: dict[str, Any]
    score: float  # on validation
    recipe: str  # a file that `train` takes
    model: str  # usable as MODEL: the trial's, or with `refit` the refitted one


@dataclass(frozen=True)
class TuneResult:
    run_id: str
    name: str
    trials: int
    states: dict[str, int]
    report: str
    mlflow_ui: str
    best: Best | None = None  # a grid chooses nothing
    verdict: str = ""
    variants: list[reports.VariantRow] = field(default_factory=list)


def tune(
    study: str | Path,
    data: Data,
    overrides: Sequence[str] = (),
    *,
    protocol: str | None = None,
    split: Split = None,
    init: str | Path | None = None,
    name: str | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    seeds: int = 1,
    workers: int = 1,
    parallel: int | None = None,
    device: Device = "auto",
    refit: bool = False,
    register: str | None = None,
    storage: str | Path | None = None,
) -> TuneResult:
    """The same `name` goes on with a study. `trials` and `minutes` count from its first start."""
    design = load_study(study).without({each.partition("=")[0] for each in overrides})
    settings = [f"{key}={json.dumps(value)}" for key, value in design.settings.items()]
    setup = Setup.of(
        design.recipe,
        data,
        [*settings, *overrides],
        protocol,
        init,
        workers,
        device,
        register,
        storage,
    )
    proposals, splits = _proposals(design, setup, split, seeds, refit)
    usual = (
        len(proposals.cells)
        if isinstance(proposals, Grid)
        else MOST_TRIALS
        if minutes
        else design.trials
    )
    folder = setup.storage / "studies" / run_name(study, name)
    with _locked(folder):
        ledger, tracker = (
            Ledger.open(folder, _identity(design, setup, splits)),
            Tracker(setup.storage),
        )
        with ray_session(), _parent_run(ledger, folder, setup, tracker) as parent:
            budget = min(trials or usual, MOST_TRIALS), 60 * minutes if minutes else math.inf
            _run(ledger, folder, design, setup, proposals, *budget, parallel, tracker, parent)
            result = _reported(ledger, folder, design, proposals, tracker, parent)
            if isinstance(proposals, Search) and (best := ledger.best()):
                result = replace(
                    result, best=_adopt(best, ledger, folder, proposals, refit, tracker, parent)
                )
    return result


def _proposals(
    design: Study, setup: Setup, split: Split, seeds: int, refit: bool
) -> tuple[Search | Grid, list[int | None]]:
    divisions = choose_divisions(setup.datasets[0], setup.protocol, split)
    splits = [each.split for each in (divisions if split == "all" else divisions[:1])]
    if design.variants:
        if refit or setup.register:
            raise InputError(
                "A grid reports test scores, so nothing may be chosen from it. Leave out --refit "
                "and --register."
            )
        return Grid(design, setup, splits, seeds), splits
    if seeds > 1 or len(splits) > 1:
        raise InputError("--seeds and --split all are for grids. Leave them out of a search.")
    return Search(design, setup, splits[0]), splits


def _identity(design: Study, setup: Setup, splits: list[int | None]) -> dict[str, Any]:
    return setup.recipe.flattened() | {
        "study": design.model_dump(mode="json", include={"vary", "variants", "objective"}),
        "--data": [dataset.fingerprint for dataset in setup.datasets],
        "--protocol": choose_divisions(setup.datasets[0], setup.protocol, None)[0].protocol,
        "--split": splits,
        "--init": setup.parent.weights_sha256 if setup.parent else None,
    }


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"The study '{folder.name}' is running in another command.") from None
    with lock:
        for leftover in folder.glob(".tune-*"):
            shutil.rmtree(leftover)
        yield


def _parent_run(ledger: Ledger, folder: Path, setup: Setup, tracker: Tracker) -> Run:
    if ledger.run_id:
        ended = len(ledger.trials) - len(ledger.in_state("running"))
        note(f"Going on with the study {folder.name}, in which {ended} trials have ended.")
        return tracker.reopen(ledger.run_id)
    run = tracker.begin(folder.name, setup.recipe, setup.datasets[0], {"study": folder.name})
    ledger.run_id = run.id
    ledger.save(folder)
    return run


def _run(
    ledger: Ledger,
    folder: Path,
    design: Study,
    setup: Setup,
    proposals: Search | Grid,
    most_trials: int,
    most_seconds: float,
    parallel: int | None,
    tracker: Tracker,
    parent: Run,
) -> None:
    from jobs.tuning.on_ray import run_trials

    running = cluster_nodes(), running_cpus(), running_gpus()
    group, at_once = plan_trials(*running, setup.device, setup.workers or 1, parallel, most_trials)
    note(f"Study {folder.name}: {at_once} at a time, each on {group}. That --name resumes it.")
    protocol = ledger.identity["--protocol"]
    test = partial(_test_scores, setup.datasets[0], protocol) if design.variants else None
    with progress("Trials", max(most_trials, len(ledger.trials))) as bar:
        bar.advance(len(ledger.trials) - len(ledger.in_state("running")))
        director = Director(
            ledger,
            folder,
            proposals,
            design.objective,
            most_trials,
            most_seconds,
            group,
            tracker,
            parent,
            bar,
        )
        try:
            run_trials(director, at_once, test)
        finally:
            director.abandon()
        director.remove_old_checkpoints()


def _test_scores(dataset: Dataset, protocol: str, folder: Path, split: int | None) -> Scores:
    model, division = SavedModel.load(folder), Division(protocol=protocol, split=split)
    return examine("", model, dataset, [division], model.description.test, "auto").scores


def _reported(
    ledger: Ledger,
    folder: Path,
    design: Study,
    proposals: Search | Grid,
    tracker: Tracker,
    parent: Run,
) -> TuneResult:
    states = {state: len(ledger.in_state(state)) for state in ("finished", "pruned", "failed")}
    report = str(folder / reports.REPORT)
    result = TuneResult(parent.id, folder.name, len(ledger.trials), states, report, tracker.ui())
    if isinstance(proposals, Search):
        files = reports.search_report(folder.name, design, ledger, proposals.sampler)
        result = replace(result, verdict=reports.verdict(ledger))
    else:
        files = reports.grid_report(folder.name, design, ledger)
        result = replace(result, variants=reports.variant_rows(design, ledger))
    for name, contents in files.items():
        _keep(folder / name, contents, parent)
    if not states["finished"]:
        raise Diverged(f"No trial finished. {ledger.trials[-1].reason} See {report}.")
    return result


def _adopt(
    best: Trial,
    ledger: Ledger,
    folder: Path,
    search: Search,
    refit: bool,
    tracker: Tracker,
    parent: Run,
) -> Best:
    """Writes the best recipe, and logs, refits or registers its model, each at most once."""
    setup, recipe = search.setup, search.setup.recipe.changed(best.params)
    _keep(folder / BEST_RECIPE, recipe.as_yaml().encode(), parent)
    parent.log_metrics([(len(ledger.trials), {"best_score": best.score or 0.0})])
    plain = f"trial {best.number}" + " refitted" * refit
    wanted = plain + f" as {setup.register}" * bool(setup.register)
    if wanted not in ledger.models:
        refitted = folder / f"{folder.name}-{best.number}-refit"
        model = (refitted if refit else folder / "trials" / str(best.number)) / "model"
        if refit and plain not in ledger.models:
            shutil.rmtree(refitted, ignore_errors=True)  # of an attempt that was cut short
            plan = setup.plan(recipe.changed({"train.validation": "none"}), search.split)
            trained = run_training(plan, refitted, setup, tracker, parent)
            ledger.models |= {plain: f"runs:/{trained.run_id}/model", wanted: trained.model}
        else:
            if setup.register:
                write_card(model, search.base.dataset)
            run_id = ledger.models[plain].split("/")[1] if refit else best.run_id
            ledger.models[wanted] = Registry(tracker).log(
                Run(tracker.client, run_id), model, setup.register
            )
        ledger.save(folder)
    return Best(
        best.number,
        best.params,
        best.score or 0.0,
        str(folder / BEST_RECIPE),
        ledger.models[wanted],
    )


def _keep(path: Path, contents: bytes, run: Run) -> None:
    with written_whole(path) as partial_file:
        partial_file.write_bytes(contents)
    run.log_file(path)
