"""A batch of clips, and the choice of a clip's moments."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from data_prep.clips import Clip, Inputs, read_clip
from data_prep.footage import Footage, consecutive, spread
from reid_models.config import Config, Share

Side = Annotated[int, Field(ge=16, le=1024)]
Length = Annotated[int, Field(ge=1, le=256)]


class DataConfig(Config):
    size: tuple[Side, Side] = (256, 128)  # height, width
    tracklet_length: Length = 4  # frames in a clip
    silhouettes: Length = 30  # in a clip; always spread over the whole tracklet
    sampling: Literal["spread", "consecutive"] = "spread"
    min_quality: Share = 0.0  # of the silhouettes; tracklets below it are left out


def _absent() -> Tensor:
    return torch.empty(0)


@dataclass(frozen=True)
class Batch:
    """Images travel as uint8, and reach a model as floats from 0 to 1. Unused fields are empty."""

    frames: Tensor = field(default_factory=_absent)  # (B, T, 3, H, W)
    masks: Tensor = field(default_factory=_absent)  # (B, T, 1, H, W)
    silhouettes: Tensor = field(default_factory=_absent)  # (B, S, 1, 64, 44)
    gei: Tensor = field(default_factory=_absent)  # (B, 1, 64, 44)
    quality: Tensor = field(default_factory=_absent)  # (B,); 0 without silhouettes
    # Training only.
    people: Tensor = field(default_factory=_absent)  # (B,) class numbers
    views: Tensor = field(default_factory=_absent)  # (B,) class numbers; -1 where unknown
    draws: Tensor = field(default_factory=_absent)  # (B, n) uniform numbers, for augmentation

    def tensors(self) -> dict[str, Tensor]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def images(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.tensors().items() if tensor.ndim >= 4}

    def pin_memory(self) -> Batch:
        return Batch(**{name: tensor.pin_memory() for name, tensor in self.tensors().items()})

    def to(self, device: torch.device) -> Batch:
        return Batch(**{n: t.to(device, non_blocking=True) for n, t in self.tensors().items()})

    def as_floats(self) -> Batch:
        images = {
            n: t.float().div_(255) for n, t in self.tensors().items() if t.dtype == torch.uint8
        }
        return replace(self, **images)


def collate(clips: Sequence[Clip]) -> Batch:
    tensors = {"quality": torch.tensor([clip.quality for clip in clips], dtype=torch.float32)}
    for name in ("frames", "masks", "silhouettes", "gei"):
        if getattr(clips[0], name) is not None:
            stacked = torch.from_numpy(np.stack([getattr(clip, name) for clip in clips]))
            tensors[name] = stacked.movedim(-1, -3) if name == "frames" else stacked.unsqueeze(-3)
    return Batch(**tensors)


@dataclass(frozen=True)
class ClipReader:
    """The one preprocessing that training, validation and serving share."""

    inputs: Inputs
    config: DataConfig

    def random(self, footage: Footage, rng: np.random.Generator) -> Clip:
        frames, silhouettes = self.config.tracklet_length, self.config.silhouettes
        return self._read(footage, rng.random(frames), rng.random(silhouettes))

    def fixed(self, footage: Footage, number: int = 0, count: int = 1) -> Clip:
        """One of `count` evenly spaced clips. The only one of one is the middle clip."""
        phase = (number + 0.5) / count
        frames, silhouettes = self.config.tracklet_length, self.config.silhouettes
        return self._read(footage, np.full(frames, phase), np.full(silhouettes, phase))

    def clips_to_cover(self, footage: Footage) -> int:
        if self.inputs.frames:
            return -(-len(footage.positions("frames")) // self.config.tracklet_length)
        return -(-len(footage.positions("silhouettes")) // self.config.silhouettes)

    def _read(self, footage: Footage, frames: np.ndarray, silhouettes: np.ndarray) -> Clip:
        choose = spread if self.config.sampling == "spread" else consecutive
        frames_at = silhouettes_at = np.zeros(0, np.intp)
        if self.inputs.frames or self.inputs.masks:
            frames_at = choose(footage.positions("frames"), frames)
        if self.inputs.silhouettes:
            silhouettes_at = spread(footage.positions("silhouettes"), silhouettes)
        return read_clip(footage, self.inputs, self.config.size, frames_at, silhouettes_at)
