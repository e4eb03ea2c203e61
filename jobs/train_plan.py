"""Everything about a training run that can be settled, or refused, before any worker starts."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from data_prep.clips import Inputs
from data_prep.dataset import Tracklets
from data_prep.segmentation import DEFAULT_SEGMENTER
from jobs.console import note
from jobs.model_source import FoundModel
from jobs.recipe import Recipe
from jobs.selection import people_shown_in, signatures_by_person, training_and_validation
from jobs.view_lending import settle_views
from reid_models.batch import ClipReader
from reid_models.fine_tuning import freeze, inherit
from reid_models.models.base import ModelConfig
from reid_models.models.fusion import FusionConfig
from reid_models.protocols import Division
from reid_models.sampling import TrainingBatches
from reid_models.saved_model import DataUse, Description, SavedModel
from reid_models.training import Trainer

CHECKPOINTS = 10  # in a run, unless the recipe says how often


@dataclass(frozen=True)
class TrainingPlan:
    recipe: Recipe
    description: Description
    dataset: Tracklets
    training: list[int]
    validation: list[int]
    borrowed_weights: dict[str, torch.Tensor]  # a parent's, or a view estimator's
    has_parents_views: bool = False
    first_weights: dict[str, torch.Tensor] | None = None  # all of them; see `self_contained`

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
            network = self.description.build(not (self.description.parent or self.first_weights))
        if self.first_weights:
            network.load_state_dict(self.first_weights)
        elif self.description.parent:
            inherit(network, self.borrowed_weights, self.has_parents_views)
        else:
            network.load_state_dict(self.borrowed_weights, strict=False)
        freeze(network, self.recipe.train.freeze)
        return network

    def self_contained(self) -> TrainingPlan:
        """With its first weights, so that workers need neither the model hub nor a local file."""
        if self.first_weights:
            return self
        return replace(self, first_weights=self.initial_model().state_dict(), borrowed_weights={})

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
            recipe.train.accumulate,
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
    parent: FoundModel | None = None,
    uses: Sequence[DataUse] = (),
) -> TrainingPlan:
    """`lender` gives the view estimator that the recipe names, and `parent` every weight."""
    dataset.check_shards()
    reader = ClipReader(recipe.model.inputs, recipe.data)
    training, validation = training_and_validation(dataset, reader, recipe.train)
    if not any(dataset.has(i, "silhouettes") for i in training):
        recipe = _without_gait(recipe)
    elif parent and _ignores_gait(recipe.model) and _ignores_gait(parent.model.description.model):
        note("The parent gives gait no weight. To use these masks, set model.gait_weight=0.7.")
    recipe, angles = settle_views(recipe, [dataset.labels[i] for i in training], lender, parent)

    description = Description(
        model=recipe.model,
        data=recipe.data,
        test=recipe.test,
        angles=angles,
        dataset_fingerprint=dataset.fingerprint,
        trained_on=signatures_by_person(dataset, training),
        validated_on=signatures_by_person(dataset, validation),
        divisions=divisions or {},
        parent=parent.address if parent else None,
        training_data=list(uses),
        gait_version=dataset.gait_version(training),
        segmenter=_segmenter(recipe, dataset, training),
    )
    if not (ancestor := parent.model if parent else lender):
        return TrainingPlan(recipe, description, dataset, training, validation, {})
    if known := people_shown_in(dataset, validation, ancestor.description.training_footage()):
        note(
            f"{len(known)} validation people trained the earlier model, which flatters validation."
        )
    weights = ancestor.network.state_dict()
    return TrainingPlan(
        recipe,
        _descended(description, ancestor.description, parent.card if parent else None),
        dataset,
        training,
        validation,
        {name: weights[name] for name in weights if parent or name.startswith("view_estimator.")},
        has_parents_views=angles == ancestor.description.angles,
    )


def _descended(own: Description, ancestor: Description, card: str | None) -> Description:
    """What an ancestor saw, and on what terms, holds for its descendants too."""
    seen = ancestor.seen_footage()
    stated = [DataUse(**use) for use in json.loads(card)["training_data"]] if card else None
    inherited = [use.model_copy(update={"is_inherited": True}) for use in stated or ancestor.uses()]
    changes = {
        "borrowed_footage": sorted(seen),
        "borrowed_validation": sorted(seen - ancestor.training_footage()),
        "training_data": own.training_data + inherited,
    }
    return own.model_copy(update=changes)


def _segmenter(recipe: Recipe, dataset: Tracklets, training: list[int]) -> str | None:
    """The one that made most of the training masks. None for a model that learned from no masks."""
    inputs, masked = recipe.model.inputs, [i for i in training if dataset.has(i, "silhouettes")]
    if not masked or not (inputs.masks or inputs.silhouettes or inputs.gei):
        return None
    makers = Counter(filter(None, (dataset.entry(i)["segmenter"] for i in masked)))
    return max(makers, key=makers.__getitem__, default=DEFAULT_SEGMENTER)


def _ignores_gait(model: ModelConfig) -> bool:
    return isinstance(model, FusionConfig) and not model.gait_weight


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
