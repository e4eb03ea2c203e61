"""`gaitfuse promote`: moving an alias to a version that is no worse than its holder."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from data_prep.errors import InputError
from jobs.divisions import Data
from jobs.embedding import pool_if_submitted
from jobs.model_source import FoundModel, load_model
from jobs.registry import Registry
from jobs.tracking import Tracker
from jobs.validation_set import data_for, validate, validation_set
from jobs.workspace import check_name, storage_folder
from reid_models.intervals import Lead, lead


@dataclass(frozen=True)
class PromoteResult:
    model: str  # by its alias
    version: int
    previous: int | None  # the version that held the alias
    reason: str
    mAP: dict[str, float] = field(default_factory=dict)  # of both, if they were compared
    lead: Lead | None = None


def promote(
    name: str,
    version: int,
    *,
    alias: str = "champion",
    data: Data = (),
    force: bool = False,
    storage: str | Path | None = None,
) -> PromoteResult:
    """`data` gives the validation people, by default those of the version's run."""
    check_name("--alias", alias)
    root = storage_folder(storage)
    candidate = load_model(f"models:/{name}/{version}", root)
    registry = Registry(Tracker(root))
    holder = registry.holder(name, alias)
    result = PromoteResult(f"models:/{name}@{alias}", version, holder, "No version held the alias.")
    if holder == version:
        return replace(result, reason="It held the alias already.")
    if holder is not None:
        try:
            result = _compared(
                result, candidate, load_model(f"models:/{name}/{holder}", root), data
            )
            if result.mAP[candidate.address] < max(result.mAP.values()):
                raise InputError(f"Version {version} is worse. {result.reason}")
        except InputError as error:
            if not force:
                raise InputError(
                    f"{error}\nThe alias {alias} stays with version {holder}. --force moves it "
                    "all the same."
                ) from error
            result = replace(result, reason=f"Forced. {error}")
    if registry.holder(name, alias) != holder:
        raise InputError(f"Another command moved the alias {alias} meanwhile. Run this again.")
    registry.move(name, alias, version, result.reason)
    return result


def _compared(
    result: PromoteResult, candidate: FoundModel, holder: FoundModel, data: Data
) -> PromoteResult:
    dataset, both = data_for(candidate, data), (candidate, holder)
    tracklets = validation_set(dataset, {each.address: each.model.description for each in both})
    pool = pool_if_submitted()
    new, old = (validate(each.model, dataset, tracklets, pool)[0] for each in both)
    ahead = lead(new.mAP_by_person, old.mAP_by_person)
    return replace(
        result,
        reason=(
            f"On {len(tracklets):,} validation tracklets of {dataset.name}, its mAP is "
            f"{100 * new.mAP:.2f} against {100 * old.mAP:.2f} for version {result.previous}. "
            f"Person by person, its lead is {ahead}."
        ),
        mAP={candidate.address: new.mAP, holder.address: old.mAP},
        lead=ahead,
    )
