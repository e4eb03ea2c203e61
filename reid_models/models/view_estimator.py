"""MIE's view estimator, and the weight that a view gives to gait."""

from typing import Self

import torch
from torch import Tensor, nn

from data_prep.silhouettes import HEIGHT, WIDTH
from reid_models.config import Config
from reid_models.models.backbone import HUB, Backbone, Weights
from reid_models.models.base import Context


class ViewEstimatorConfig(Config):
    backbone: str = "resnet34.a1_in1k"
    weights: Weights = HUB
    source: str | None = None  # a MODEL whose estimator is taken, and left as it is


class ViewEstimator(nn.Module):
    """Classifies a GEI's view: (B, 1, 64, 44) -> logits (B, angles)."""

    angles: Tensor

    def __init__(self, config: ViewEstimatorConfig, context: Context) -> None:
        super().__init__()
        self.is_borrowed = config.source is not None
        load = context.load_pretrained and not self.is_borrowed
        self.backbone = Backbone(config.backbone, config.weights, (HEIGHT, WIDTH), load)
        self.classifier = nn.Linear(self.backbone.channels, len(context.angles))
        self.register_buffer("angles", torch.tensor(context.angles), persistent=False)
        if self.is_borrowed:
            self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.is_borrowed)

    def forward(self, gei: Tensor) -> Tensor:
        return self.classifier(self.backbone(gei).mean(dim=(2, 3)))


def gait_weight(degrees: Tensor) -> Tensor:
    """Equation 3, mended: 0.5 from the front and the back, rising to 1 from the side."""
    return 1 - (degrees - 90).abs() / 180
