"""Batched augmentation on the device. A clip is changed as a whole, as its draws decide."""

from dataclasses import replace
from typing import Annotated

import cv2
import numpy as np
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
    mirrored, shifts = flip[:, 0] < config.flip, config.crop * (2 * crop - 1)
    images = {
        name: _crop(clips, shifts, mirrored)
        if config.crop and name in ("frames", "masks")
        else torch.where(_per_clip(mirrored, clips), clips.flip(-1), clips)
        for name, clips in batch.images().items()
    }
    batch = replace(batch, **images)
    frames, masks = batch.frames, batch.masks
    if frames.numel():
        if config.colour:
            frames = _recolour(frames, 1 + config.colour * (2 * colour - 1))
        if config.erase:
            _erase(frames, erase[:, 0] < config.erase, erase[:, 1:])
    quality = batch.quality
    if config.drop_masks:
        dropped = drop[:, 0] < config.drop_masks
        quality = quality.masked_fill(dropped, 0)
        masks = masks.masked_fill(_per_clip(dropped, masks), 1) if masks.numel() else masks
    return replace(batch, frames=frames, masks=masks, quality=quality)


def _per_clip(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


def _crop(clips: Tensor, shifts: Tensor, mirrored: Tensor) -> Tensor:
    """Mirrors and crops in one pass. A window maps the result onto the clip, both from -1 to 1."""
    zoom, right, down = shifts.unbind(1)
    sign, zero = 1 - 2 * mirrored, torch.zeros_like(zoom)
    windows = torch.stack([sign * (1 + zoom), zero, sign * right, zero, 1 + zoom, down], dim=1)
    return (_sample_by_opencv if clips.is_cpu else _sample)(clips, windows.view(-1, 2, 3))


def _sample(clips: Tensor, windows: Tensor) -> Tensor:
    planes = clips.flatten(1, 2)
    grid = F.affine_grid(windows, list(planes.shape), align_corners=False)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False).view(clips.shape)


def _sample_by_opencv(clips: Tensor, windows: Tensor) -> Tensor:
    """The same, several times faster on a CPU, and with channels left last as they were decoded."""
    pixels, (height, width) = clips.movedim(2, -1).contiguous().numpy(), clips.shape[-2:]
    to_pixels = np.array([[width, 0, width - 1], [0, height, height - 1], [0, 0, 2]]) / 2
    matrices = to_pixels[:2, :2] @ windows.numpy() @ np.linalg.inv(to_pixels)
    matrices[:, :, 2] += to_pixels[:2, 2]
    result, how = (
        torch.empty(pixels.shape, dtype=clips.dtype),
        cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR,
    )
    for sources, targets, matrix in zip(pixels, result.numpy(), matrices, strict=True):
        for source, target in zip(sources, targets, strict=True):
            cv2.warpAffine(source, matrix, (width, height), target, how, cv2.BORDER_REPLICATE)
    return result.movedim(-1, 2)


def _recolour(frames: Tensor, factors: Tensor) -> Tensor:
    brightness, contrast, saturation = (_per_clip(f, frames) for f in factors.unbind(1))
    frames = torch.lerp(frames.mean(dim=2, keepdim=True), frames, saturation)
    frames = torch.lerp(frames.mean(dim=(1, 2, 3, 4), keepdim=True), frames, contrast)
    return (frames * brightness).clamp(0, 1)


def _erase(frames: Tensor, chosen: Tensor, draws: Tensor) -> None:
    area = ERASED_AREA[0] + (ERASED_AREA[1] - ERASED_AREA[0]) * draws[:, 0]
    aspect = ERASED_ASPECT ** (2 * draws[:, 1] - 1)

    def covered(extent: Tensor, place: Tensor, pixels: int) -> Tensor:
        extent = extent.clamp(max=1)[:, None]
        start = place[:, None] * (1 - extent)
        centres = (torch.arange(pixels, device=frames.device) + 0.5) / pixels
        return (centres >= start) & (centres < start + extent)

    rows = covered((area * aspect).sqrt(), draws[:, 2], frames.shape[-2]) & chosen[:, None]
    columns = covered((area / aspect).sqrt(), draws[:, 3], frames.shape[-1])
    if not frames.is_cpu:
        frames.masked_fill_((rows[:, :, None] & columns[:, None, :])[:, None, None], GREY)
        return
    for clip, down, across in zip(frames.numpy(), rows.numpy(), columns.numpy(), strict=True):
        top, left = down.argmax(), across.argmax()
        clip[..., top : top + down.sum(), left : left + across.sum()] = GREY
