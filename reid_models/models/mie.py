"""MIE: two ResNets, for frames and for the GEI, that exchange attention and fuse in an autoencoder.

Equation numbers are the paper's; docs/models/mie.md lists where we had to interpret it.
"""

from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from timm.models import ResNet
from torch import Tensor, nn

from data_prep.clips import Inputs
from data_prep.errors import InputError
from reid_models.batch import Batch
from reid_models.models.backbone import HUB, Pretrained, Weights
from reid_models.models.base import ClipByClip, Context, ModelConfig, Outputs
from reid_models.models.layers import Bands, Neck
from reid_models.models.mie_attention import AttentionName, make_attention
from reid_models.models.view_estimator import ViewEstimator, ViewEstimatorConfig, gait_weight


class MieConfig(ModelConfig):
    name: Literal["mie"] = "mie"
    backbone: str = "resnet50.a1_in1k"
    weights: Weights = HUB
    placement: Literal["none", "layer2", "layer4", "both"] = "both"
    partitions: tuple[PositiveInt, PositiveInt] = (8, 2)  # after layer2, after layer4
    integration: Literal["add", "multiply", "average", "concatenate"] = "add"
    attention: AttentionName = "aaoe"
    stripes: PositiveInt = 8
    width: PositiveInt = 2048  # of the latent; the layers before it are 4 and 2 times as wide
    view_estimator: ViewEstimatorConfig | None = ViewEstimatorConfig()

    @property
    def inputs(self) -> Inputs:
        return Inputs(frames=True, gei=True)

    @property
    def learns_views(self) -> bool:
        return self.view_estimator is not None and self.view_estimator.source is None

    def build(self, context: Context) -> nn.Module:
        return Mie(self, context)


class Mie(nn.Module):
    def __init__(self, config: MieConfig, context: Context) -> None:
        super().__init__()
        self.size = context.data.size
        self.appearance, self.gait = Branch(config, context), Branch(config, context)
        middle, last = self.gait.map_shapes(self.size)
        self.middle_exchange = self.last_exchange = None
        if config.placement in ("layer2", "both"):
            self.middle_exchange = Exchange(config, middle, config.partitions[0])
        if config.placement in ("layer4", "both"):
            self.last_exchange = Exchange(config, last, config.partitions[1])
        self.view_estimator = None
        if config.view_estimator and context.angles:
            self.view_estimator = ViewEstimator(config.view_estimator, context)
        self.stripes = Bands(last[1], config.stripes, "model.stripes")
        widths = [config.stripes * last[0], 4 * config.width, 2 * config.width, config.width]
        self.encoder, self.decoder = _perceptron(widths), _perceptron(widths[::-1])
        self.neck = Neck(config.width, context.people)

    def forward(self, batch: Batch) -> Outputs:
        clips = batch.frames.shape[:2]  # B, T
        appearance = self.appearance.to_layer2(batch.frames.flatten(0, 1))  # (B * T, C, H, W)
        gait = self.gait.to_layer2(F.interpolate(batch.gei, self.size, mode="bilinear"))
        if self.middle_exchange:
            appearance, gait = self.middle_exchange(appearance, gait)
        appearance, gait = self.appearance.to_layer4(appearance), self.gait.to_layer4(gait)
        appearance = appearance.unflatten(0, clips).mean(dim=1)  # equation 1
        if self.last_exchange:
            appearance, gait = self.last_exchange(appearance, gait)

        view_logits = None
        if self.view_estimator:
            estimate = self.view_estimator(batch.gei)
            weight = gait_weight(self.view_estimator.angles[estimate.argmax(dim=1)])  # equation 3
            gait = gait * weight[:, None, None, None]  # appearance keeps weight 1: equation 2
            view_logits = None if self.view_estimator.is_borrowed else estimate
        fused = self.stripes.pool((appearance + gait).mean(dim=3)).flatten(1)
        latent = self.encoder(fused)  # equation 4
        embedding, logits = self.neck(latent)
        return Outputs(
            embedding,
            logits={"cross_entropy": logits},
            features={"triplet": latent[:, None]},
            reconstruction=(self.decoder(latent), fused) if self.training else None,
            view_logits=view_logits,
        )


class Branch(Pretrained):
    """A ResNet that can be interrupted after layer2."""

    def __init__(self, config: MieConfig, context: Context) -> None:
        super().__init__(
            config.backbone, config.weights, context.data.size, context.load_pretrained
        )
        if not isinstance(self.network, ResNet):
            raise InputError(
                f"MIE exchanges after a ResNet's layer2 and layer4, which '{config.backbone}' "
                "lacks. Set model.backbone to a ResNet, or use the recipe 'fusion'."
            )

    def to_layer2(self, images: Tensor) -> Tensor:
        net = self.network
        stem = net.maxpool(net.act1(net.bn1(net.conv1(self.normalise(images)))))
        return net.layer2(net.layer1(stem))

    def to_layer4(self, maps: Tensor) -> Tensor:
        return self.network.layer4(self.network.layer3(maps))

    @torch.no_grad()
    def map_shapes(self, size: tuple[int, int]) -> tuple[torch.Size, torch.Size]:
        middle = self.eval().to_layer2(torch.zeros(1, 3, *size))
        last = self.to_layer4(middle)
        self.train()
        return middle.shape[1:], last.shape[1:]


class Exchange(ClipByClip):
    """Section 3.3: each modality attends to the two combined, and keeps its own attention."""

    def __init__(self, config: MieConfig, shape: torch.Size, partitions: int) -> None:
        super().__init__()
        self.integration = config.integration
        if self.integration == "concatenate":
            self.reduce = nn.Conv2d(2 * shape[0], shape[0], 1)
        self.for_appearance = make_attention(config.attention, shape, partitions)
        self.for_gait = make_attention(config.attention, shape, partitions)

    def forward(self, appearance: Tensor, gait: Tensor) -> tuple[Tensor, Tensor]:
        """`appearance` is (B * T, C, H, W) and `gait` is (B, C, H, W); each keeps its shape."""
        clips = (gait.shape[0], -1)
        combined = self.integrate(appearance.unflatten(0, clips), gait[:, None])
        gait_gain = self.for_gait(combined).unflatten(0, clips).mean(dim=1)
        return appearance * self.for_appearance(combined), gait * gait_gain

    def integrate(self, appearance: Tensor, gait: Tensor) -> Tensor:
        """(B, T, C, H, W) and (B, 1, C, H, W) -> (B * T, C, H, W)."""
        if self.integration == "concatenate":
            return self.reduce(torch.cat([appearance, gait.expand_as(appearance)], 2).flatten(0, 1))
        if self.integration == "multiply":
            return (appearance * gait).flatten(0, 1)
        added = (appearance + gait).flatten(0, 1)
        return added / 2 if self.integration == "average" else added


def _perceptron(widths: list[int]) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
