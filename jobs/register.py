"""`gaitfuse register`: a finished run's model as a version in the registry, with its card."""

from dataclasses import dataclass
from pathlib import Path

from data_prep.errors import InputError
from jobs.divisions import Data
from jobs.embedding import pool_if_submitted
from jobs.model_card import write_card
from jobs.model_source import opened_model
from jobs.registry import Registry
from jobs.tracking import Tracker
from jobs.validation_set import data_for
from jobs.workspace import check_name, storage_folder


@dataclass(frozen=True)
class RegisterResult:
    model: str  # usable as MODEL
    run_id: str
    card: dict[str, object]
    card_text: str


def register(
    run: str,
    name: str,
    *,
    data: Data = (),
    terms: str | None = None,
    storage: str | Path | None = None,
) -> RegisterResult:
    """`data` gives the validation people, by default the run's own."""
    check_name("NAME", name)
    root = storage_folder(storage)
    with opened_model(run, root) as (folder, found):
        if not found.run:
            raise InputError(f"{run} is a folder. Name the run that trained it, or its id.")
        dataset, metrics = data_for(found, data), found.run.metrics()
        card = write_card(folder, dataset, metrics, terms, pool_if_submitted())
        model = Registry(Tracker(root)).log(found.run, folder, name)
    return RegisterResult(model, found.run.id, card.model_dump(mode="json"), card.as_markdown())
