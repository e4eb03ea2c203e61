"""Every built-in recipe and every ablation, at a tiny size."""

import torch

from jobs.recipe import load_recipe
from jobs.settings_files import BUILT_IN
from jobs.train_plan import plan_training
from reid_models.batch import Batch
from tests.support import tiny

ABLATIONS = {
    "mie": [
        *(f"model.integration={name}" for name in ("multiply", "average", "concatenate")),
        *(f"model.attention={name}" for name in ("spatial", "cbam", "multi-head")),
        *(f"model.placement={name}" for name in ("none", "layer2", "layer4")),
        "model.partitions=[3,1]",
        "model.view_estimator=null",
    ],
    "mtla": [
        *(f"model.{key}=false" for key in ("appearance_loss", "alignment", "token_learning")),
        "model.fusion=concatenate",
        "model.tokens=5",
        "model.body_focus=0",
        "model.depth=4",
        "augment.colour=0.3",
        "data.tracklet_length=6",
    ],
    "fusion": [
        "model.branches=appearance",
        "model.branches=gait",
        "model.backbone=test_resnet",
        "model.backbone=test_convnext",
        "model.backbone=test_efficientnet",
        "model.whitening_rank=0",
    ],
    "appearance": ["model.backbone=test_vit"],
}
CASES = [
    *BUILT_IN["recipe"],
    *(f"{name} {change}" for name, changes in ABLATIONS.items() for change in changes),
]
CPU = torch.device("cpu")


def plan_for(case, dataset, *overrides):
    name, *changes = case.split()
    settings = tiny(name, "train.precision=float32", "train.validation=none", *changes, *overrides)
    return plan_training(load_recipe(name, settings), dataset)


def trainer_and_batches(plan, device=CPU, network=None):
    return plan.trainer(network or plan.initial_model(), device), plan.batches()


def with_floats(batch, dtype):
    tensors = batch.as_floats().tensors()
    return Batch(**{n: x.to(dtype) if x.is_floating_point() else x for n, x in tensors.items()})


def relative_error(actual, expected):
    actual, expected = actual.detach().double().cpu(), expected.detach().double().cpu()
    return float((actual - expected).norm() / expected.norm())
