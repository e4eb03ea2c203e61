"""Decoding chosen moments of a tracklet into arrays. Training and serving both come here."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from data_prep import images
from data_prep.footage import Footage, Positions
from data_prep.images import Pixels, Size
from data_prep.silhouettes import HEIGHT, MIN_AREA, WIDTH

RELIABLE_KEYPOINT = 0.3  # confidence
KEYPOINT_MARGIN = 0.1  # of the body's height; joints lie inside the outline


@dataclass(frozen=True)
class Inputs:
    """What a model reads, so that nothing else is fetched or decoded."""

    frames: bool = False
    masks: Literal["outline", "box"] | None = None  # the body in each frame
    silhouettes: bool = False
    gei: bool = False
    gait_is_optional: bool = False

    @property
    def required_columns(self) -> list[str]:
        """A tracklet can be embedded only if it has something in each of these."""
        needs_gait = (self.silhouettes or self.gei) and not self.gait_is_optional
        return ["frames"] * self.frames + ["silhouettes"] * needs_gait


@dataclass
class Clip:
    frames: Pixels | None = None  # (T, H, W, 3)
    masks: Pixels | None = None  # (T, H, W); all 255 where the body's place is unknown
    silhouettes: Pixels | None = None  # (S, 64, 44); blank if the tracklet has none
    gei: Pixels | None = None  # (64, 44)
    quality: float = 0.0  # the silhouettes' mean


def read_clip(
    footage: Footage, inputs: Inputs, size: Size, frames_at: Positions, silhouettes_at: Positions
) -> Clip:
    wanted: dict[str, Iterable[int]] = {}
    if inputs.frames:
        wanted["frames"] = frames_at
    if inputs.masks:
        wanted["masks"] = frames_at
    if inputs.masks == "box":
        wanted["keypoints"] = frames_at
    if inputs.silhouettes:
        wanted["silhouettes"] = wanted["quality"] = silhouettes_at
    if inputs.gei:
        wanted["gei"] = frames_at[:1] if inputs.frames else [0]  # a row that is read anyway
    taken = footage.take(wanted)

    clip = Clip()
    frames, shapes = [], []
    for encoded in taken.get("frames", []):  # one at a time, since any of them may be huge
        frames.append(images.resize(frame := images.decode_frame(encoded), size))
        shapes.append(frame.shape[:2])
    if inputs.frames:
        clip.frames = np.array(frames)
    if inputs.masks:
        masks = map(_outline, taken["masks"])
        if inputs.masks == "box":
            masks = map(_body_box, shapes, masks, taken["keypoints"], strict=True)
        clip.masks = np.array([images.resize(mask, size) for mask in masks])
    if inputs.silhouettes:
        clip.silhouettes = _silhouettes(taken["silhouettes"])
        clip.quality = float(np.mean([score or 0.0 for score in taken["quality"]]))
    if inputs.gei:
        clip.gei = _silhouettes(taken["gei"])[0]
    return clip


def _silhouettes(entries: list[bytes | None]) -> Pixels:
    joined = bytearray().join(raw or bytes(HEIGHT * WIDTH) for raw in entries)
    return np.frombuffer(joined, np.uint8).reshape(-1, HEIGHT, WIDTH)


def _outline(encoded: bytes | None) -> Pixels:
    """A missing or blank mask hides nothing."""
    if encoded and cv2.countNonZero(mask := images.decode_mask(encoded)) >= MIN_AREA:
        return mask
    return np.full((1, 1), 255, np.uint8)


def _body_box(frame_shape: tuple[int, ...], outline: Pixels, keypoints: bytes | None) -> Pixels:
    """The rectangle around the reliable keypoints, or else around the mask."""
    points = np.frombuffer(keypoints or b"", "<f4").reshape(-1, 3)
    reliable = points[points[:, 2] >= RELIABLE_KEYPOINT, :2]
    if len(reliable) >= 2:
        box = np.zeros(frame_shape, np.uint8)
        margin = KEYPOINT_MARGIN * np.ptp(reliable[:, 1])
        corners = np.stack([reliable.min(axis=0) - margin, reliable.max(axis=0) + margin])
        (left, top), (right, bottom) = corners.round().clip(0).astype(int)
        box[top:bottom, left:right] = 255
    else:
        box = np.zeros_like(outline)
        left, top, width, height = cv2.boundingRect(outline)
        box[top : top + height, left : left + width] = 255
    return box
