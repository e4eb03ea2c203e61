"""`gaitfuse tune`: a search for the best recipe, or a grid of variants to compare."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cluster.workers import Device, cluster_nodes, plan_trials, running_cpus, running_gpus
from data_prep.dataset import Dataset
from data_prep.errors import InputError, RunFailed
from jobs.console import note, progress, without_repeats
from jobs.divisions import Data, Split, choose_divisions
from jobs.evaluate import examine
from jobs.preflight import checked_session
from jobs.train_setup import Setup
from jobs.tuning import reports
from jobs.tuning.best import Best, adopt
from jobs.tuning.context import OpenStudy, open_study
from jobs.tuning.director import Budget, Director
from jobs.tuning.proposals import Grid, Search
from jobs.tuning.study import MOST_TRIALS, Study, load_study
from jobs.workspace import run_name
from reid_models.protocols import Division
from reid_models.saved_model import SavedModel
from reid_models.scores import Scores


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


@without_repeats()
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
    changes = design.with_settings(overrides)
    setup = Setup.of(
        design.recipe, data, changes, protocol, init, workers, device, register, storage
    )
    proposals, splits = _proposals(design, setup, split, seeds, refit)
    if isinstance(proposals, Grid):
        trials = min(trials or MOST_TRIALS, len(proposals.cells))
    budget = Budget(
        trials or (MOST_TRIALS if minutes else design.trials), 60 * (minutes or math.inf)
    )
    name = run_name(study, name)
    with open_study(design, setup, splits, name) as opened, checked_session(setup.needs()):
        _run_trials(opened, proposals, budget, workers, parallel)
        result = _reported(opened, proposals)
        if isinstance(proposals, Search) and (best := opened.ledger.best()):
            return replace(result, best=adopt(opened, proposals, best, refit))
        return result


def _proposals(
    design: Study, setup: Setup, split: Split, seeds: int, refit: bool
) -> tuple[Search | Grid, list[int | None]]:
    if design.variants:
        if refit or setup.register:
            raise InputError(
                "A grid reports test scores, so nothing may be chosen from it. Leave out --refit "
                "and --register."
            )
        divisions = choose_divisions(setup.datasets[0], setup.protocol, split)
        splits = [each.split for each in (divisions if split == "all" else divisions[:1])]
        return Grid(design, setup, splits, seeds), splits
    if seeds > 1 or split == "all":
        raise InputError("--seeds and --split all are for grids. Leave them out of a search.")
    return Search(design, setup, split), [split]


def _run_trials(
    study: OpenStudy, proposals: Search | Grid, budget: Budget, workers: int, parallel: int | None
) -> None:
    from jobs.tuning.on_ray import run_trials

    setup, ledger = study.setup, study.ledger
    cluster = cluster_nodes(), running_cpus(), running_gpus()
    group, at_once = plan_trials(*cluster, setup.device, workers, parallel, budget.trials)
    note(
        f"Study {study.folder.name}: {at_once} at a time, each on {group}. That --name resumes it."
    )
    test = partial(_test_scores, setup.datasets[0], ledger.identity["--protocol"][0])
    planned = None if budget.trials == MOST_TRIALS else max(budget.trials, len(ledger.trials))
    with progress("Trials", planned) as bar:
        bar.advance(len(ledger.ended()))
        director = Director(study, proposals, budget, group, bar)
        try:
            run_trials(director, at_once, test if isinstance(proposals, Grid) else None)
        finally:
            director.close()


def _test_scores(dataset: Dataset, protocol: str, split: int | None, folder: Path) -> Scores:
    model, division = SavedModel.load(folder), Division(protocol=protocol, split=split)
    return examine("", model, dataset, [division], model.description.test, "auto").scores


def _reported(study: OpenStudy, proposals: Search | Grid) -> TuneResult:
    name, ledger, report = study.folder.name, study.ledger, str(study.folder / reports.REPORT)
    states = {state: len(ledger.in_state(state)) for state in ("finished", "pruned", "failed")}
    result = TuneResult(study.run.id, name, len(ledger.trials), states, report, study.tracker.ui())
    if isinstance(proposals, Search):
        files = reports.search_report(name, study.design, ledger, proposals.sampler)
        result = replace(result, verdict=reports.verdict(ledger))
    else:
        files = reports.grid_report(name, study.design, ledger)
        result = replace(result, variants=reports.variant_rows(study.design, ledger))
    for file, contents in files.items():
        study.keep(file, contents)
    if not states["finished"]:
        raise RunFailed(f"No trial finished. {ledger.trials[-1].reason} See {report}.")
    return result
