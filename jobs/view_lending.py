"""Where MIE's view estimator comes from: this run's views, a parent, or a lender."""

from collections.abc import Sequence

from data_prep.errors import InputError
from data_prep.labels import Labels
from jobs.console import note
from jobs.model_source import FoundModel
from jobs.recipe import Recipe
from reid_models.models.base import ModelConfig
from reid_models.models.mie import MieConfig
from reid_models.saved_model import Description, SavedModel
from reid_models.views import distinct_angles


def settle_views(
    recipe: Recipe, training: Sequence[Labels], lender: SavedModel | None, parent: FoundModel | None
) -> tuple[Recipe, tuple[float, ...]]:
    """The recipe as it will train, and the estimator's angles."""
    if not (isinstance(recipe.model, MieConfig) and recipe.model.view_estimator):
        return recipe, ()
    if lender:
        _check_lender(recipe, lender.description)
        return recipe, lender.description.angles
    angles = distinct_angles(training) if recipe.model.learns_views else ()
    if parent:
        return _with_parents_estimator(recipe, angles, parent)
    if not angles:
        note("The dataset has no views to tell apart, so the gait weight is 1 throughout.")
    return recipe, angles


def _with_parents_estimator(
    recipe: Recipe, angles: tuple[float, ...], parent: FoundModel
) -> tuple[Recipe, tuple[float, ...]]:
    """It learns on if the new data has views, and is otherwise kept as it is."""
    theirs, source = parent.model.description, view_lender(recipe)
    if source and source != _source_in(theirs.model):
        raise InputError(
            "With --init, the view estimator is the parent's. Unset model.view_estimator.source."
        )
    if not theirs.angles:
        note("The parent has no view estimator, so the gait weight is 1 throughout.")
        return recipe, ()
    if angles:
        return recipe, angles
    remedy = " To let it learn from this data's views, set model.view_estimator.source=null."
    note(f"The parent's view estimator is kept as it is.{remedy if source else ''}")
    return recipe.changed({"model.view_estimator.source": parent.address}), theirs.angles


def view_lender(recipe: Recipe) -> str | None:
    return _source_in(recipe.model)


def _source_in(model: ModelConfig) -> str | None:
    estimator = model.view_estimator if isinstance(model, MieConfig) else None
    return estimator.source if estimator else None


def _check_lender(recipe: Recipe, lender: Description) -> None:
    theirs = lender.model.view_estimator if isinstance(lender.model, MieConfig) else None
    if not theirs or not lender.angles:
        raise InputError(
            f"{view_lender(recipe)} has no view estimator. Set model.view_estimator.source to an "
            "MIE model that was trained on a dataset with views."
        )
    if recipe.flattened()["model.view_estimator.backbone"] != theirs.backbone:
        raise InputError(
            f"The view estimator of {view_lender(recipe)} has another backbone. "
            f"Set model.view_estimator.backbone={theirs.backbone}."
        )
