"""MTLA's appearance transformer: a timm ViT whose blocks also attend over time."""

import copy
from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from data_prep.errors import InputError
from reid_models.models.backbone import Pretrained
from reid_models.models.base import ClipByClip, Context
from reid_models.models.layers import zeroed


class SpaceTimeTransformer(ClipByClip):
    """(B, T, 3, H, W) -> the class token (B, d) and the patch tokens (B, T * patches, d)."""

    def __init__(self, backbone: str, weights: str, depth: int, context: Context) -> None:
        super().__init__()
        self.spatial = Pretrained(backbone, weights, context.data.size, context.load_pretrained)
        vit = self.spatial.network
        if not isinstance(vit, VisionTransformer) or vit.cls_token is None:
            raise InputError(
                f"MTLA needs a ViT with a class token, and '{backbone}' is none. "
                "Set model.backbone to one, such as vit_small_patch16_224."
            )
        if depth > len(vit.blocks):
            raise InputError(f"'{backbone}' has {len(vit.blocks)} blocks. Lower model.depth.")
        vit.prune_intermediate_layers([depth - 1], prune_head=True)
        self.width, self.prefix = vit.embed_dim, vit.num_prefix_tokens
        self.tokens = context.data.tracklet_length * vit.patch_embed.num_patches
        self.time_positions = nn.Parameter(torch.zeros(context.data.tracklet_length, 1, self.width))
        self.temporal = nn.ModuleList(TemporalAttention(block) for block in vit.blocks)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        vit, clips = self.spatial.network, frames.shape[:2]
        embedded = vit._pos_embed(vit.patch_embed(self.spatial.normalise(frames.flatten(0, 1))))
        embedded = vit.norm_pre(embedded).unflatten(0, clips)
        summary = embedded[:, 0, : self.prefix]  # the class token, and any register tokens
        patches = embedded[:, :, self.prefix :] + self.time_positions  # equation 1; (B, T, m, d)
        for block, temporal in zip(vit.blocks, self.temporal, strict=True):
            in_space = nn.Sequential(block.norm1, block.attn, block.ls1)
            summary, patches = _attend(in_space, summary, patches)  # equations 2 to 7
            summary, patches = _attend(temporal, summary, patches.transpose(1, 2))
            patches = patches.transpose(1, 2)
            summary, patches = (  # equation 8
                z + block.ls2(block.mlp(block.norm2(z))) for z in (summary, patches)
            )
        return vit.norm(summary[:, 0]), vit.norm(patches.flatten(1, 2))  # equation 9


class TemporalAttention(nn.Sequential):
    """Starts as a copy of a block's spatial attention whose output is zero."""

    def __init__(self, block: Any) -> None:
        attention = copy.deepcopy(block.attn)
        zeroed(attention.proj)
        super().__init__(copy.deepcopy(block.norm1), attention)


def _attend(attention: nn.Module, summary: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Residual attention inside each group of (B, groups, n, d). The class token, (B, 1, d),
    joins every group, as in equation 5, and takes the mean of its results."""
    prefix = summary.shape[1]
    joined = torch.cat([summary[:, None].expand(-1, groups.shape[1], -1, -1), groups], dim=2)
    change = attention(joined.flatten(0, 1)).unflatten(0, groups.shape[:2])
    return summary + change[:, :, :prefix].mean(dim=1), groups + change[:, :, prefix:]
