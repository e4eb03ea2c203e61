"""The usual video baseline: a backbone on each frame, and the mean over space and time."""

from typing import Literal

from torch import nn

from data_prep.clips import Inputs
from reid_models.batch import Batch
from reid_models.models.backbone import HUB, Backbone, Weights
from reid_models.models.base import Context, ModelConfig, Outputs
from reid_models.models.layers import Neck


class AppearanceConfig(ModelConfig):
    name: Literal["appearance"] = "appearance"
    backbone: str = "resnet50.a1_in1k"
    weights: Weights = HUB

    @property
    def inputs(self) -> Inputs:
        return Inputs(frames=True)

    def build(self, context: Context) -> nn.Module:
        return Appearance(self, context)


class Appearance(nn.Module):
    def __init__(self, config: AppearanceConfig, context: Context) -> None:
        super().__init__()
        self.backbone = Backbone(
            config.backbone, config.weights, context.data.size, context.load_pretrained
        )
        self.neck = Neck(self.backbone.channels, context.people)

    def forward(self, batch: Batch) -> Outputs:
        maps = self.backbone(batch.frames.flatten(0, 1))  # (B * T, C, h, w)
        features = maps.mean(dim=(2, 3)).unflatten(0, batch.frames.shape[:2]).mean(dim=1)
        embedding, logits = self.neck(features)
        return Outputs(embedding, {"cross_entropy": logits}, {"triplet": features[:, None]})
