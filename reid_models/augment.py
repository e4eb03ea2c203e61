"""Batched augmentation on the device. A clip is changed as a whole, as its draws decide."""

from dataclasses import replace
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from reid_models.batch import Batch
from reid_models.config import Config, Share

DRAWS = 13  # uniform numbers that one clip uses
ERASED_AREA = (0.02, 0.33)
ERASED_ASPECT = 3.3  # at most, either way
GREY = 0.45  # the mean of natural images


class AugmentConfig(Config):
    flip: Share = 0.5  # chance
    crop: Annotated[float, Field(ge=0, le=0.5)] = 0.1  # greatest shift and zoom
    erase: Share = 0.5  # chance
    colour: Share = 0.0  # greatest change of brightness, contrast and saturation
    drop_masks: Share = 0.0  # chance that a clip looks like one that was never segmented


def augment(batch: Batch, config: AugmentConfig) -> Batch:
    """Takes and gives floats. Nothing here waits for the device."""
    flip, drop, crop, colour, erase = batch.draws.split([1, 1, 3, 3, 5], dim=1)
    batch = flipped(batch, flip[:, 0] < config.flip)
    frames, masks = batch.frames, batch.masks
    if frames.numel():
        if config.crop:
            shifts = config.crop * (2 * crop - 1)
            frames, masks = _crop(frames, shifts), _crop(masks, shifts) if masks.numel() else masks
        if config.colour:
            frames = _recolour(frames, 1 + config.colour * (2 * colour - 1))
        if config.erase:
            frames = _erase(frames, erase[:, 0] < config.erase, erase[:, 1:])
    quality = batch.quality
    if config.drop_masks:
        dropped = drop[:, 0] < config.drop_masks
        quality = quality.masked_fill(dropped, 0)
        masks = masks.masked_fill(_per_clip(dropped, masks), 1) if masks.numel() else masks
    return replace(batch, frames=frames, masks=masks, quality=quality)


def flipped(batch: Batch, chosen: Tensor) -> Batch:
    """Mirrors every image of the chosen clips."""
    images = {name: tensor for name, tensor in batch.tensors().items() if tensor.ndim >= 4}
    mirrored = {n: torch.where(_per_clip(chosen, t), t.flip(-1), t) for n, t in images.items()}
    return replace(batch, **mirrored)


def _per_clip(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


def _crop(clips: Tensor, shifts: Tensor) -> Tensor:
    zoom, right, down = shifts.unbind(1)
    zero = torch.zeros_like(zoom)
    window = torch.stack([1 + zoom, zero, right, zero, 1 + zoom, down], dim=1).view(-1, 2, 3)
    planes = clips.flatten(1, 2)
    grid = F.affine_grid(window, list(planes.shape), align_corners=False)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False).view(clips.shape)


def _recolour(frames: Tensor, factors: Tensor) -> Tensor:
    brightness, contrast, saturation = (_per_clip(f, frames) for f in factors.unbind(1))
    frames = torch.lerp(frames.mean(dim=2, keepdim=True), frames, saturation)
    frames = torch.lerp(frames.mean(dim=(1, 2, 3, 4), keepdim=True), frames, contrast)
    return (frames * brightness).clamp(0, 1)


def _erase(frames: Tensor, chosen: Tensor, draws: Tensor) -> Tensor:
    area = ERASED_AREA[0] + (ERASED_AREA[1] - ERASED_AREA[0]) * draws[:, 0]
    aspect = ERASED_ASPECT ** (2 * draws[:, 1] - 1)

    def covered(extent: Tensor, place: Tensor, pixels: int) -> Tensor:
        extent = extent.clamp(max=1)[:, None]
        start = place[:, None] * (1 - extent)
        centres = (torch.arange(pixels, device=frames.device) + 0.5) / pixels
        return (centres >= start) & (centres < start + extent)

    rows = covered((area * aspect).sqrt(), draws[:, 2], frames.shape[-2]) & chosen[:, None]
    columns = covered((area / aspect).sqrt(), draws[:, 3], frames.shape[-1])
    return frames.masked_fill((rows[:, :, None] & columns[:, None, :])[:, None, None], GREY)
