"""MIE's attention modules. Each maps (N, C, H, W) to a gain that starts at exactly 1."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reid_models.models.layers import Bands, zeroed

AttentionName = Literal["aaoe", "spatial", "cbam", "multi-head"]

REDUCTION = 16
NARROWEST = 16
HEADS = 4


def make_attention(name: AttentionName, shape: torch.Size, partitions: int) -> nn.Module:
    channels, height, width = shape
    if name == "aaoe":
        return BandAttention(channels, height, width, partitions)
    if name == "spatial":
        return SpatialAttention()
    return ChannelThenSpatial(channels) if name == "cbam" else MultiHeadAttention(channels)


def _scorer(channels: int, outputs: int) -> nn.Sequential:
    hidden = max(channels // REDUCTION, NARROWEST)
    return nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), zeroed(nn.Linear(hidden, outputs)))


class BandAttention(nn.Module):
    """AAOE: a position's gain is the score of its row band plus that of its column band."""

    def __init__(self, channels: int, height: int, width: int, partitions: int) -> None:
        super().__init__()
        self.rows = Bands(height, partitions, "model.partitions")
        self.columns = Bands(width, partitions, "model.partitions")
        self.score_row, self.score_column = _scorer(channels, 1), _scorer(channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        rows = self.score_row(self.rows.pool(x.mean(dim=3)))[..., 0].sigmoid()
        columns = self.score_column(self.columns.pool(x.mean(dim=2)))[..., 0].sigmoid()
        rows, columns = self.rows.spread(rows), self.columns.spread(columns)
        return rows[:, None, :, None] + columns[:, None, None, :]


class SpatialAttention(nn.Module):
    """A 7x7 convolution over each position's mean and maximum."""

    def __init__(self) -> None:
        super().__init__()
        self.score = zeroed(nn.Conv2d(2, 1, 7, padding=3))

    def forward(self, x: Tensor) -> Tensor:
        return 2 * self.score(torch.stack([x.mean(dim=1), x.amax(dim=1)], dim=1)).sigmoid()


class ChannelThenSpatial(nn.Module):
    """CBAM."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.score_channels = _scorer(channels, channels)
        self.spatial = SpatialAttention()

    def forward(self, x: Tensor) -> Tensor:
        scores = self.score_channels(x.mean(dim=(2, 3))) + self.score_channels(x.amax(dim=(2, 3)))
        gain = 2 * scores.sigmoid()[:, :, None, None]
        return gain * self.spatial(x * gain)


class MultiHeadAttention(nn.Module):
    """Self-attention among positions, at a reduced width."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = HEADS * max(channels // REDUCTION, NARROWEST)
        self.project = nn.Linear(channels, 3 * width, bias=False)
        self.score = zeroed(nn.Linear(width, channels))

    def forward(self, x: Tensor) -> Tensor:
        projected = self.project(x.flatten(2).mT).unflatten(2, (3, HEADS, -1))
        attended = F.scaled_dot_product_attention(*projected.permute(2, 0, 3, 1, 4))
        scores = self.score(attended.transpose(1, 2).flatten(2))
        return 2 * scores.sigmoid().mT.unflatten(2, x.shape[2:])
