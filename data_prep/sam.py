"""Masks for person crops, from SAM 2.1. Its one large input holds a sheet of 32 crops."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, Sam2Model
from transformers.utils import logging

from data_prep.errors import InputError, first_line
from data_prep.images import Pixels, resize
from data_prep.segmentation import CROPS_AT_ONCE

TILE, GRID = (256, 128), (4, 8)  # height and width; rows and columns
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# The prompt, as shares of a crop's width and height.
BOX = ((0.03, 0.015), (0.97, 0.985))
TORSO = (0.5, 0.4)


class Segmenter:
    def __init__(self, model: str, device: torch.device, bf16: bool) -> None:
        """`model` is a hub name or a folder. Only safetensors are read, and no code is run."""
        self.device, self.dtype = device, torch.bfloat16 if bf16 else torch.float32
        self.network = _load(model).to(device).eval()
        self.positions = _tiles(self.network.get_image_wide_positional_embeddings())
        rows, columns = np.divmod(np.arange(CROPS_AT_ONCE), GRID[1])
        corners = np.stack([columns, rows], axis=1)[:, None, None]
        points = torch.tensor(
            (corners + np.array([TORSO, *BOX])) * TILE[::-1], device=device
        ).float()
        self.prompts, _ = self.network.get_prompt_embeddings(
            input_points=points[:, :, :1],
            input_labels=torch.ones(CROPS_AT_ONCE, 1, 1, dtype=torch.int, device=device),
            input_boxes=points[:, :, 1:].flatten(2),
        )
        self.network.to(self.dtype)
        _remember_positions(self.network.vision_encoder)

    @torch.no_grad()
    def __call__(self, crops: Sequence[Pixels]) -> list[Pixels]:
        """For up to CROPS_AT_ONCE RGB crops, masks of their sizes, as 0 or 255."""
        *fine, coarse = map(_tiles, self.network.get_image_embeddings(self._sheet(crops)))
        # The decoder sees each crop's own slice of the features, a 32nd of the usual work.
        used = slice(len(crops))
        logits, *_ = self.network.mask_decoder(
            image_embeddings=coarse[used],
            image_positional_embeddings=self.positions[used].to(self.dtype),
            sparse_prompt_embeddings=self.prompts[used],
            dense_prompt_embeddings=self.network.prompt_encoder.no_mask_embed.weight[
                ..., None, None
            ],
            multimask_output=False,
            high_resolution_features=[features[used] for features in fine],
        )
        return [
            (cv2.resize(scores, crop.shape[1::-1]) > 0).view(np.uint8) * np.uint8(255)
            for scores, crop in zip(logits[:, 0, 0].float().cpu().numpy(), crops, strict=True)
        ]

    def _sheet(self, crops: Sequence[Pixels]) -> Tensor:
        """(1, 3, 1024, 1024). Too few crops are repeated, so that every sheet looks alike."""
        tiles = np.resize([resize(crop, TILE) for crop in crops], (*GRID, *TILE, 3))
        pixels = torch.from_numpy(tiles).to(self.device).transpose(1, 2).flatten(2, 3).flatten(0, 1)
        mean, std = (torch.tensor(values, device=self.device) for values in (MEAN, STD))
        return ((pixels / 255 - mean) / std).to(self.dtype).permute(2, 0, 1)[None]


def _tiles(maps: Tensor) -> Tensor:
    """(1, C, H, W) -> (32, C, H / 4, W / 8)"""
    cut = maps[0].unflatten(1, (GRID[0], -1)).unflatten(3, (GRID[1], -1))
    return cut.permute(1, 3, 0, 2, 4).flatten(0, 1)


def _remember_positions(encoder: Any) -> None:
    """Transformers works them out anew for every image, though they depend on its size alone."""
    for part, name in (
        (encoder.backbone, "_get_pos_embed"),
        (encoder.neck.position_encoding, "forward"),
    ):
        if hasattr(part, name):
            setattr(part, name, cache(getattr(part, name)))


def _load(model: str) -> Sam2Model:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        kind = AutoConfig.from_pretrained(model, trust_remote_code=False).model_type
        if not kind.startswith("sam2"):
            raise ValueError(f"it is a {kind} model, not SAM 2")
        loaded: Any = Sam2Model.from_pretrained(
            model, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        network, report = loaded
        if report["missing_keys"]:
            raise ValueError(f"its weights lack {min(report['missing_keys'])}")
    except (OSError, ValueError) as error:
        where = "folder" if Path(model).is_dir() else "hub model"
        raise InputError(
            f"Cannot load the {where} {model} as the segmenter: {first_line(error)}"
        ) from error
    return network
