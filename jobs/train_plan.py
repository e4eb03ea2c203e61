"""Everything about a training run that can be settled, or refused, before any worker starts."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from data_prep.clips import Inputs
from data_prep.dataset import Tracklets
from data_prep.errors import InputError
from jobs.console import note
from jobs.recipe import Recipe
from jobs.selection import signatures_by_person, training_and_validation
from reid_models.batch import ClipReader
from reid_models.models.fusion import FusionConfig
from reid_models.models.mie import MieConfig
from reid_models.protocols import Division
from reid_models.sampling import TrainingBatches
from reid_models.saved_model import Description, SavedModel
from reid_models.training import Trainer
from reid_models.views import distinct_angles

CHECKPOINTS = 10  # in a run, unless the recipe says how often


@dataclass(frozen=True)
class TrainingPlan:
    recipe: Recipe
    description: Description
    dataset: Tracklets
    training: list[int]
    validation: list[int]
    borrowed_weights: dict[str, torch.Tensor]

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.training) / self.recipe.train.batch_shape.size)

    @property
    def steps(self) -> int:
        return self.recipe.train.steps or (self.recipe.train.epochs or 0) * self.steps_per_epoch

    @property
    def checkpoint_every(self) -> int:
        return self.recipe.train.checkpoint_every or math.ceil(self.steps / CHECKPOINTS)

    def initial_model(self) -> nn.Module:
        """The same on every worker."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.recipe.seed)
            network = self.description.build(load_pretrained=True)
        network.load_state_dict(self.borrowed_weights, strict=False)
        return network

    def trainer(self, network: nn.Module, device: torch.device) -> Trainer:
        recipe = self.recipe
        return Trainer(
            network,
            recipe.augment,
            recipe.loss,
            recipe.optimizer,
            device,
            recipe.train.precision,
            recipe.train.cuda_graph,
        )

    def batches(self, inputs: Inputs | None = None) -> TrainingBatches:
        """By default, with only what a training step reads."""
        recipe, description = self.recipe, self.description
        angles = description.angles if recipe.model.learns_views else ()
        return TrainingBatches(
            self.dataset,
            self.training,
            ClipReader(inputs or recipe.model.training_inputs, recipe.data),
            recipe.train.batch_shape,
            angles,
            recipe.seed,
        )


def plan_training(
    recipe: Recipe,
    dataset: Tracklets,
    lender: SavedModel | None = None,
    divisions: dict[str, Division] | None = None,
) -> TrainingPlan:
    """`lender` is the model that the recipe takes its view estimator from."""
    dataset.check_shards()
    reader = ClipReader(recipe.model.inputs, recipe.data)
    training, validation = training_and_validation(dataset, reader, recipe.train)
    if not any(dataset.has(i, "silhouettes") for i in training):
        recipe = _without_gait(recipe)
    angles: tuple[float, ...] = ()
    borrowed = {}
    if lender:
        _check_lender(recipe, lender.description)
        angles, weights = lender.description.angles, lender.network.state_dict()
        borrowed = {name: weights[name] for name in weights if name.startswith("view_estimator.")}
    elif recipe.model.learns_views:
        angles = distinct_angles(dataset.labels[i] for i in training)
        if not angles:
            note("The dataset has no views to tell apart, so the gait weight is 1 throughout.")
    description = Description(
        model=recipe.model,
        data=recipe.data,
        test=recipe.test,
        angles=angles,
        dataset_fingerprint=dataset.fingerprint,
        trained_on=signatures_by_person(dataset, training),
        validated_on=signatures_by_person(dataset, validation),
        borrowed_footage=sorted(lender.description.seen_footage()) if lender else [],
        divisions=divisions or {},
    )
    return TrainingPlan(recipe, description, dataset, training, validation, borrowed)


def view_lender(recipe: Recipe) -> str | None:
    model = recipe.model
    return (
        model.view_estimator.source
        if isinstance(model, MieConfig) and model.view_estimator
        else None
    )


def _without_gait(recipe: Recipe) -> Recipe:
    """An untrained gait branch must not join in when a later tracklet does have masks."""
    if not isinstance(recipe.model, FusionConfig) or recipe.model.branches != "both":
        return recipe
    note("No training tracklet has masks, so the model will use appearance alone.")
    changes: dict[str, object] = {"model": recipe.model.model_copy(update={"gait_weight": 0.0})}
    if recipe.model.freeze_backbone:
        note("Its backbone is frozen, so one step is enough: only the whitening is fitted.")
        changes["train"] = recipe.train.model_copy(update={"steps": 1, "epochs": None})
    return recipe.model_copy(update=changes)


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
