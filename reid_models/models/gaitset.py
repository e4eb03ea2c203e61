"""GaitSet: a walk as an unordered set of silhouettes, described strip by strip."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from data_prep.clips import Inputs
from reid_models.batch import Batch
from reid_models.config import Config
from reid_models.models.base import ClipByClip, Context, ModelConfig, Outputs

STRIP_COUNTS = (1, 2, 4, 8, 16)
STRIPS = 2 * sum(STRIP_COUNTS)


class GaitSetSize(Config):
    channels: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 64, 128)
    strip_width: PositiveInt = 256


class GaitSetConfig(GaitSetSize, ModelConfig):
    name: Literal["gaitset"] = "gaitset"

    @property
    def inputs(self) -> Inputs:
        return Inputs(silhouettes=True)

    def build(self, context: Context) -> nn.Module:
        return GaitSetAlone(self)


class GaitSetAlone(nn.Module):
    def __init__(self, size: GaitSetSize) -> None:
        super().__init__()
        self.gaitset = GaitSet(size)

    def forward(self, batch: Batch) -> Outputs:
        strips = self.gaitset(batch.silhouettes)
        return Outputs(strips.flatten(1), features={"triplet": strips})


class GaitSet(ClipByClip):
    """(B, S, 1, 64, 44) -> (B, 62, strip_width)."""

    def __init__(self, size: GaitSetSize) -> None:
        super().__init__()
        first, second, third = size.channels
        self.frame_stages = nn.ModuleList(
            [
                _Stage(1, first, pool=True, kernel=5),
                _Stage(first, second, pool=True),
                _Stage(second, third, pool=False),
            ]
        )
        self.global_stages = nn.ModuleList(
            [_Stage(first, second, pool=True), _Stage(second, third, pool=False)]
        )
        self.projections = nn.Parameter(torch.empty(STRIPS, third, size.strip_width))
        for parameter in self.parameters():
            nn.init.xavier_uniform_(parameter)

    def forward(self, silhouettes: Tensor) -> Tensor:
        frames, sets = silhouettes.flatten(0, 1), []
        for stage in self.frame_stages:
            frames = stage(frames)
            sets.append(_set_maximum(frames, silhouettes.shape[1]))
        global_map = sets[0]  # the multilayer global pipeline, MGP
        for stage, pooled in zip(self.global_stages, sets[1:], strict=True):
            global_map = stage(global_map) + pooled
        # Strips differ by little against what they share, which bf16 would round away.
        with torch.autocast(silhouettes.device.type, enabled=False):
            maps = (each.to(self.projections.dtype) for each in (sets[-1], global_map))
            strips = torch.cat([_pyramid(each) for each in maps], dim=2)
            return torch.einsum("bcs,scd->bsd", strips, self.projections)


class _Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int, pool: bool, kernel: int = 3) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.pool = nn.MaxPool2d(2) if pool else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = F.leaky_relu_(self.first(x).contiguous(memory_format=torch.channels_last))
        # The activation is monotonic, so pooling first gives the same result for less work.
        return F.leaky_relu(self.pool(self.second(x)))


def _set_maximum(frames: Tensor, length: int) -> Tensor:
    """(B * S, C, H, W) -> (B, C, H, W), reduced in the order in which it lies in memory."""
    return frames.movedim(1, -1).unflatten(0, (-1, length)).max(dim=1).values.movedim(-1, 1)


def _pyramid(maps: Tensor) -> Tensor:
    """Horizontal pyramid mapping, HPM: (B, C, 16, 11) -> (B, C, 31)."""
    places = maps.flatten(2).contiguous()
    cuts = (places.unflatten(2, (count, -1)) for count in STRIP_COUNTS)
    return torch.cat([cut.mean(dim=3) + cut.amax(dim=3) for cut in cuts], dim=2)
