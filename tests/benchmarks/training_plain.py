"""The baseline: our models, losses and batches, trained as PyTorch does by default."""

from contextlib import contextmanager
from unittest.mock import patch

import torch

from jobs.train_plan import TrainingPlan
from reid_models.augment import augment
from reid_models.losses import compute_losses
from reid_models.models import gaitset
from reid_models.models.backbone import Pretrained


class PlainTrainer:
    def __init__(self, plan, network, device):
        self.recipe, self.network = plan.recipe, network.to(device).train()
        settings = plan.recipe.optimizer
        trained = [each for each in network.parameters() if each.requires_grad]
        options = {"lr": settings.lr, "weight_decay": settings.weight_decay}
        if settings.name == "sgd":
            options |= {"momentum": settings.momentum, "nesterov": settings.momentum > 0}
        kinds = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
        self.optimizer = kinds[settings.name](trained, **options)

    def step(self, batch, rate):
        self.optimizer.param_groups[0]["lr"] = rate
        batch = augment(batch.as_floats(), self.recipe.augment)
        self.optimizer.zero_grad()
        losses = compute_losses(self.network(batch), batch, self.recipe.loss)
        losses["total"].backward()
        self.optimizer.step()
        return {name: value.detach() for name, value in losses.items()}


@contextmanager
def plain_pytorch():
    """Inside, a plan trains plainly, and the models keep to the default memory format."""
    contiguous = torch.Tensor.contiguous

    def set_maximum(frames, length):
        return frames.unflatten(0, (-1, length)).max(dim=1).values

    def normalise(network, images):
        return ((images - network.mean) / network.std).contiguous()

    with (
        patch.object(Pretrained, "normalise", normalise),
        patch.object(TrainingPlan, "trainer", lambda *arguments: PlainTrainer(*arguments)),
        patch.object(torch.Tensor, "contiguous", lambda x, memory_format=None: contiguous(x)),
        patch.object(gaitset, "_set_maximum", set_maximum),
    ):
        yield
