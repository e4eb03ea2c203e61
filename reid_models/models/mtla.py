"""MTLA: appearance tokens and learned gait tokens, aligned, then fused by cross-attention.

Equation numbers are the paper's; docs/models/mtla.md lists where we had to interpret it.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from data_prep.clips import Inputs
from data_prep.errors import InputError
from reid_models.augment import GREY
from reid_models.batch import Batch
from reid_models.config import Share
from reid_models.models.backbone import HUB, Weights
from reid_models.models.base import ClipByClip, Context, ModelConfig, Outputs
from reid_models.models.gaitset import GaitSet, GaitSetSize
from reid_models.models.layers import Bands
from reid_models.models.space_time import SpaceTimeTransformer

EXPANSION = 4  # of the feed-forward layers


class MtlaConfig(ModelConfig):
    name: Literal["mtla"] = "mtla"
    backbone: str = "vit_small_patch16_224.augreg_in21k_ft_in1k"
    weights: Weights = HUB
    depth: PositiveInt = 2
    gaitset: GaitSetSize = GaitSetSize()
    tokens: PositiveInt | None = None  # k; by default frames x patches
    token_layers: PositiveInt = 2
    fusion_layers: PositiveInt = 2
    body_focus: Share = 0.5  # how far the frame fades outside the body's rectangle
    appearance_loss: bool = True
    alignment: bool = True
    token_learning: bool = True
    fusion: Literal["attention", "concatenate"] = "attention"

    @property
    def inputs(self) -> Inputs:
        return Inputs(frames=True, masks="box" if self.body_focus else None, silhouettes=True)

    def build(self, context: Context) -> nn.Module:
        return Mtla(self, context)


class Mtla(nn.Module):
    def __init__(self, config: MtlaConfig, context: Context) -> None:
        super().__init__()
        self.config = config
        self.transformer = SpaceTimeTransformer(
            config.backbone, config.weights, config.depth, context
        )
        width, patches = self.transformer.width, self.transformer.tokens
        if config.tokens and config.tokens > patches:
            raise InputError(f"A clip has {patches} patches. Lower model.tokens to at most that.")
        self.token_pool = Bands(patches, config.tokens, "model.tokens") if config.tokens else None
        self.gaitset = GaitSet(config.gaitset)
        self.to_width = nn.Linear(config.gaitset.strip_width, width)
        self.token_learner = None
        if config.token_learning:
            self.token_learner = TokenLearner(config.tokens or patches, width, config.token_layers)
        self.gait_classifier = nn.Linear(width, context.people)
        self.appearance_classifier = None
        if config.appearance_loss:
            self.appearance_classifier = nn.Linear(width, context.people)
        self.fusion = None
        if config.fusion == "attention":
            self.fusion = CorrelationFusion(width, config.fusion_layers, config.token_learning)

    def forward(self, batch: Batch) -> Outputs:
        frames = batch.frames
        if self.config.body_focus:  # section 4.2
            frames = frames + self.config.body_focus * (1 - batch.masks) * (GREY - frames)
        class_token, appearance = self.transformer(frames)  # (B, d), (B, k, d)
        if self.token_pool:  # patch by patch, so that a token keeps to one part of the body
            by_place = appearance.unflatten(1, (frames.shape[1], -1)).transpose(1, 2).flatten(1, 2)
            appearance = self.token_pool.pool(by_place.mT)
        gait = self.to_width(self.gaitset(batch.silhouettes))  # equation 10; (B, 62, d)
        if self.token_learner:
            gait = self.token_learner(gait)  # (B, k, d)

        logits = {"gait_cross_entropy": self.gait_classifier(gait.mean(dim=1))}
        if self.appearance_classifier:
            logits["cross_entropy"] = self.appearance_classifier(class_token)
        if self.fusion:
            embedding = self.fusion(appearance, gait).mean(dim=1)  # section 3.5
        else:
            embedding = torch.cat([appearance.mean(dim=1), gait.mean(dim=1)], dim=1)
        tokens = (appearance, gait) if self.config.alignment else None
        return Outputs(embedding, logits, {"triplet": embedding[:, None]}, tokens=tokens)


class TokenLearner(ClipByClip):
    """Learned tokens that read the gait features: (B, 62, d) -> (B, k, d)."""

    def __init__(self, tokens: int, width: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(tokens, width))
        self.layers = nn.ModuleList(TokenLayer(width) for _ in range(layers))

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.tokens.expand(features.shape[0], -1, -1)
        for layer in self.layers:
            tokens = layer(tokens, features)
        return tokens


class TokenLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.after_cross, self.after_self = nn.LayerNorm(width), nn.LayerNorm(width)
        self.feed_forward = FeedForward(width)

    def forward(self, tokens: Tensor, features: Tensor) -> Tensor:
        tokens = self.after_cross(tokens + _attention(tokens, features, features))  # 11, 12
        tokens = self.after_self(tokens + _attention(tokens, tokens, tokens))  # equations 13, 14
        return self.feed_forward(tokens)  # equations 15, 16


class CorrelationFusion(ClipByClip):
    """Two sets of tokens -> (B, k, d), or (B, 1, d) if they are not `paired` one to one."""

    def __init__(self, width: int, layers: int, paired: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            FusionLayer(width, paired, is_last=number == layers - 1) for number in range(layers)
        )

    def forward(self, appearance: Tensor, gait: Tensor) -> Tensor:
        fused = appearance.new_zeros(())
        for layer in self.layers:
            fused = layer(appearance + fused, gait + fused)
        return fused


class FusionLayer(nn.Module):
    def __init__(self, width: int, paired: bool, is_last: bool) -> None:
        super().__init__()
        self.paired = paired
        self.read_gait, self.read_appearance = CrossAttention(width), CrossAttention(width)
        self.norm = nn.LayerNorm(width)
        # Only the triplet loss sees the last layer, and it is blind to a bias.
        self.feed_forward = FeedForward(width, bias=not is_last)

    def forward(self, appearance: Tensor, gait: Tensor) -> Tensor:
        one, other = self.read_gait(appearance, gait), self.read_appearance(gait, appearance)
        if not self.paired:
            one, other = one.mean(dim=1, keepdim=True), other.mean(dim=1, keepdim=True)
        return self.feed_forward(self.norm(one + other))  # equations 23, 24


class CrossAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))

    def forward(self, readers: Tensor, read: Tensor) -> Tensor:
        return _attention(self.query(readers), self.key(read), self.value(read))  # equation 22


class FeedForward(nn.Module):
    """Norm(x + ReLU(x W1 + b1) W2 + b2)."""

    def __init__(self, width: int, bias: bool = True) -> None:
        super().__init__()
        self.widen = nn.Linear(width, EXPANSION * width)
        self.narrow = nn.Linear(EXPANSION * width, width)
        self.norm = nn.LayerNorm(width, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.narrow(F.relu(self.widen(x))))


def _attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """softmax(Q K' / sqrt(d)) V with one head. The fused kernels want that head's axis."""
    return F.scaled_dot_product_attention(queries[:, None], keys[:, None], values[:, None])[:, 0]
