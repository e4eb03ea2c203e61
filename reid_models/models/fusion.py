"""Our model: stripes of a masked backbone and GaitSet, each whitened, joined by gait's quality."""

from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor, nn

from data_prep.clips import Inputs
from reid_models.augment import GREY
from reid_models.batch import Batch
from reid_models.models.backbone import HUB, Backbone, Weights
from reid_models.models.base import ClipByClip, Context, ModelConfig, Outputs
from reid_models.models.gaitset import STRIPS, GaitSet, GaitSetSize
from reid_models.models.layers import Bands, Neck
from reid_models.models.whitening import Whitening

BACKGROUND_WEIGHT = 0.02  # in pooling; it keeps a stripe without any body defined


class FusionConfig(ModelConfig):
    name: Literal["fusion"] = "fusion"
    branches: Literal["both", "appearance", "gait"] = "both"
    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    weights: Weights = HUB
    stage: int = -1  # the backbone's stage or block to read, from 0; later ones are removed
    freeze_backbone: bool = False  # better with few people; then training skips the backbone
    stripes: PositiveInt = 6
    gaitset: GaitSetSize = GaitSetSize(strip_width=64)
    gait_weight: NonNegativeFloat = 0.7  # of clean silhouettes, against 1 for appearance
    whitening_rank: Annotated[int, Field(ge=0, le=4096)] = 256  # 0 turns whitening off

    @model_validator(mode="after")
    def _has_something_to_train(self) -> Self:
        if self.branches == "appearance" and self.freeze_backbone:
            raise ValueError(
                "a frozen appearance branch alone has nothing to train; set "
                "model.freeze_backbone=false, or keep both branches with model.gait_weight=0"
            )
        return self

    @property
    def inputs(self) -> Inputs:
        if self.branches == "gait":
            return Inputs(silhouettes=True)
        return Inputs(True, "outline", silhouettes=self.branches == "both", gait_is_optional=True)

    @property
    def training_inputs(self) -> Inputs:
        return Inputs(silhouettes=True) if self.freeze_backbone else self.inputs

    def build(self, context: Context) -> nn.Module:
        return Fusion(self, context)


class Fusion(nn.Module):
    def __init__(self, config: FusionConfig, context: Context) -> None:
        super().__init__()
        self.gait_weight = config.gait_weight
        self.appearance = self.neck = self.gait = None
        widths = {}
        if config.branches != "gait":
            self.appearance = MaskedStripes(config, context)
            widths["triplet"] = config.stripes * self.appearance.backbone.channels
            if config.freeze_backbone:
                self.appearance.requires_grad_(False)
            else:
                self.neck = Neck(widths["triplet"], context.people)
        if config.branches != "appearance":
            self.gait = GaitSet(config.gaitset)
            widths["gait_triplet"] = STRIPS * config.gaitset.strip_width
        self.whitenings = nn.ModuleDict(
            {name: Whitening(width, config.whitening_rank) for name, width in widths.items()}
        )

    def forward(self, batch: Batch) -> Outputs:
        logits, features, present = {}, {}, {}
        if self.appearance and (self.neck or not self.training):
            features["triplet"] = self.appearance(batch.frames, batch.masks)  # (B, stripes, C)
        if self.neck:
            _, logits["cross_entropy"] = self.neck(features["triplet"].flatten(1))
        if self.gait:
            features["gait_triplet"] = self.gait(batch.silhouettes)  # (B, 62, strip_width)
            present["gait_triplet"] = batch.quality > 0
        parts = [self.whitenings[name](each.flatten(1)) for name, each in features.items()]
        if self.appearance and self.gait:
            parts[-1] = parts[-1] * (self.gait_weight * batch.quality[:, None])
        return Outputs(torch.cat(parts, dim=1), logits, features, present)


class MaskedStripes(ClipByClip):
    """The body's features, pooled over time and each stripe: (B, stripes, C), unit length."""

    def __init__(self, config: FusionConfig, context: Context) -> None:
        super().__init__()
        self.backbone = Backbone(
            config.backbone,
            config.weights,
            context.data.size,
            context.load_pretrained,
            config.stage,
        )
        self.stripes = Bands(self.backbone.height, config.stripes, "model.stripes")

    def forward(self, frames: Tensor, masks: Tensor) -> Tensor:
        clips, frames, masks = frames.shape[:2], frames.flatten(0, 1), masks.flatten(0, 1)
        maps = self.backbone(GREY + masks * (frames - GREY))  # (B * T, C, h, w)
        body = F.adaptive_avg_pool2d(masks, maps.shape[2:]) + BACKGROUND_WEIGHT
        rows = (maps * body).sum(dim=3).unflatten(0, clips).sum(dim=1)  # (B, C, h)
        with torch.autocast(rows.device.type, enabled=False):
            return F.normalize(self.stripes.pool(rows), dim=2)
