"""Fused optimisers, and a learning rate that is a pure function of the step."""

import math
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import nn

from reid_models.config import Config, Share
from reid_models.models.backbone import Pretrained


class OptimizerConfig(Config):
    name: Literal["adam", "adamw", "sgd"] = "adam"
    lr: PositiveFloat = 3e-4
    backbone_lr_scale: PositiveFloat = 1.0  # for the layers that come from timm
    weight_decay: NonNegativeFloat = 0.0
    momentum: Share = 0.9  # Nesterov; for sgd
    schedule: Literal["constant", "exponential", "cosine"] = "constant"
    decay_per_epoch: Share = 0.96  # for the exponential schedule
    warmup: Share = 0.0  # of all steps

    def rate(self, step: int, steps: int, steps_per_epoch: int) -> float:
        rate = self.lr * min(1.0, (step + 1) / max(1.0, self.warmup * steps))
        if self.schedule == "exponential":
            return rate * self.decay_per_epoch ** (step // steps_per_epoch)
        if self.schedule == "cosine":
            return rate * (1 + math.cos(math.pi * step / steps)) / 2
        return rate

    def build(self, model: nn.Module) -> torch.optim.Optimizer:
        """Each group's `lr` is a tensor, to be filled with `rate` times its `lr_scale`."""
        pretrained = {
            parameter
            for module in model.modules()
            if isinstance(module, Pretrained)
            for parameter in module.network.parameters()
        }
        device = next(model.parameters()).device
        by_scale: dict[float, list[nn.Parameter]] = {}
        for parameter in model.parameters():
            if parameter.requires_grad:
                scale = self.backbone_lr_scale if parameter in pretrained else 1.0
                by_scale.setdefault(scale, []).append(parameter)
        groups = [
            {
                "params": members,
                "lr_scale": scale,
                "lr": torch.tensor(self.lr * scale, device=device),
            }
            for scale, members in by_scale.items()
        ]
        if self.name == "sgd":
            return torch.optim.SGD(
                groups,
                momentum=self.momentum,
                nesterov=self.momentum > 0,
                weight_decay=self.weight_decay,
                fused=True,
            )
        return torch.optim.Adam(
            groups,
            weight_decay=self.weight_decay,
            decoupled_weight_decay=self.name == "adamw",
            capturable=device.type == "cuda",
            fused=True,
        )
