"""What becomes of a search's best trial: a recipe, and a logged, refitted or registered model."""

from dataclasses import dataclass
from typing import Any

from jobs.embedding import pool_if_submitted
from jobs.model_card import write_card
from jobs.registry import Registry
from jobs.run_folder import RunFolder
from jobs.tracking import Run
from jobs.train import run_training
from jobs.tuning.context import OpenStudy
from jobs.tuning.ledger import Trial
from jobs.tuning.proposals import Search

RECIPE = "best.yaml"


@dataclass(frozen=True)
class Best:
    number: int
    params: dict[str, Any]
    score: float  # on validation
    recipe: str  # a file that `train` takes
    init: str | None  # the --init that goes with it
    model: str  # usable as MODEL: the trial's, or the refitted one


def adopt(study: OpenStudy, search: Search, trial: Trial, refit: bool) -> Best:
    """Does nothing twice, however often the study is run again."""
    setup, models, score = study.setup, study.ledger.models, trial.score or 0.0
    recipe = setup.recipe.changed(trial.params)
    init = setup.parent.address if setup.parent else None
    how = f"# Tuned for: --init {init!r}\n" if init else ""
    path = study.keep(RECIPE, f"{how}{recipe.as_yaml()}".encode())
    study.run.log_metrics(len(study.ledger.trials), {"best_score": score})

    unregistered = f"trial {trial.number}" + " refitted" * refit
    wanted = unregistered + f" as {setup.register}" * bool(setup.register)
    refitted = RunFolder(study.folder / f"{study.folder.name}-{trial.number}-refit")
    if refit and unregistered not in models:
        plan = setup.plan(recipe.changed({"train.validation": "none"}), search.split)
        trained = run_training(plan, refitted, setup, study.run)
        models |= {unregistered: f"runs:/{trained.run_id}/model", wanted: trained.model}
    elif wanted not in models:
        run = Run(
            setup.tracker.client, models[unregistered].split("/")[1] if refit else trial.run_id
        )
        with (refitted if refit else study.trial_folder(trial)).local_model() as model:
            if setup.register:
                write_card(model, search.base.dataset, workers=pool_if_submitted())
            models[wanted] = Registry(setup.tracker).log_once(run, model, setup.register)
    study.save()
    return Best(trial.number, trial.params, score, str(path), init, models[wanted])
