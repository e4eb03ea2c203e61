"""One tracklet's encoded images, the same whether they came from a shard or from a request."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from data_prep import images, silhouettes
from data_prep.errors import InputError
from data_prep.gait_cycles import whole_cycles

type Positions = NDArray[np.intp]

SEQUENCE_COLUMNS = ("frames", "masks", "keypoints", "silhouettes", "quality")
ASPECT_TOLERANCE = 0.05


class Footage(Protocol):
    """Columns of one length, in time order. An entry is None where that moment lacks it."""

    def positions(self, column: str) -> Positions:
        """The moments that have a frame (`frames`) or a silhouette (`silhouettes`)."""

    def take(self, wanted: Mapping[str, Iterable[int]]) -> dict[str, list[Any]]:
        """For each column its entries at the given positions. `gei` is the same at all."""


@dataclass
class LoadedFootage:
    """Footage in memory."""

    frame_numbers: list[int]
    columns: dict[str, list[Any]]
    unreadable: list[tuple[str, int, str]] = field(default_factory=list)  # column, frame, reason
    gei_quality: float | None = None
    cycle: int | None = None  # in frames

    def positions(self, column: str) -> Positions:
        return np.flatnonzero([entry is not None for entry in self.columns[column]])

    def take(self, wanted: Mapping[str, Iterable[int]]) -> dict[str, list[Any]]:
        return {name: [self.columns[name][i] for i in where] for name, where in wanted.items()}


def load_footage(
    name: str,
    frames: Mapping[int, bytes],
    masks: Mapping[int, bytes],
    keypoints: Mapping[int, bytes],
    version: int = silhouettes.GAIT_VERSION,
) -> LoadedFootage:
    """Pairs images by frame number, checks that they decode, and derives the gait inputs."""
    footage = LoadedFootage([], {column: [] for column in SEQUENCE_COLUMNS})
    aligned = {}
    for number in sorted(frames.keys() | masks.keys()):
        pixels = {}
        for column, encoded, decode in (
            ("frames", frames.get(number), images.decode_frame),
            ("masks", masks.get(number), images.decode_mask),
        ):
            if encoded is not None:
                try:
                    pixels[column] = decode(images.checked(encoded))
                except images.UnreadableImage as error:
                    footage.unreadable.append((column, number, str(error)))
        if not pixels:
            continue
        moment: dict[str, Any] = dict.fromkeys(SEQUENCE_COLUMNS)
        if "frames" in pixels:
            moment["frames"], moment["keypoints"] = frames[number], keypoints.get(number)
        if "masks" in pixels:
            _check_same_shape(name, number, pixels.get("frames", pixels["masks"]), pixels["masks"])
            moment["masks"] = masks[number]
            if (silhouette := silhouettes.align(pixels["masks"])) is not None:
                aligned[number] = silhouette
                moment["silhouettes"] = silhouette.tobytes()
                uncut = silhouettes.wholeness(pixels["masks"]) if version > 1 else 1.0
                moment["quality"] = uncut * silhouettes.quality(silhouette, version)
        footage.frame_numbers.append(number)
        for column, entry in moment.items():
            footage.columns[column].append(entry)
    footage.columns["gei"] = [None] * len(footage.frame_numbers)
    if in_order := list(aligned.values()):
        if version > 1:
            kept, footage.cycle = whole_cycles(in_order, list(aligned))
            in_order = [in_order[position] for position in kept]
        gei = silhouettes.gait_energy_image(in_order)
        footage.columns["gei"] = [gei.tobytes()] * len(footage.frame_numbers)
        footage.gei_quality = silhouettes.quality(gei)
    return footage


def spread(available: Positions, phases: np.ndarray) -> Positions:
    """One moment from each of `len(phases)` equal spans; a phase says where in its span."""
    if not len(available):
        return np.zeros(len(phases), np.intp)
    places = (np.arange(len(phases)) + phases) * len(available) / len(phases)
    return available.take(places.astype(np.intp), mode="clip")


def consecutive(available: Positions, phases: np.ndarray) -> Positions:
    """A run of moments; the first phase says where its centre lies."""
    length = len(phases)
    if len(available) <= length:
        return spread(available, np.full(length, 0.5))
    start = np.clip(round(phases[0] * len(available) - length / 2), 0, len(available) - length)
    return available[start : start + length]


def _check_same_shape(name: str, number: int, frame: images.Pixels, mask: images.Pixels) -> None:
    (height, width), (mask_height, mask_width) = frame.shape[:2], mask.shape
    if abs(width * mask_height / (height * mask_width) - 1) > ASPECT_TOLERANCE:
        raise InputError(
            f"In {name}, frame {number} is {width}x{height} but its mask is "
            f"{mask_width}x{mask_height}. Crop each mask with the same box as its frame."
        )
