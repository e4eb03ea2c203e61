"""What a layout's reader returns, and the file listing that readers share."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from data_prep.errors import InputError
from data_prep.images import IMAGE_SUFFIXES
from data_prep.labels import Labels
from data_prep.schema import Skipped

MAX_FRAMES_PER_TRACKLET = 100_000
MAX_FRAME_NUMBER = 2**63 - 1


@dataclass(frozen=True)
class ImageFolder:
    path: Path = Path()
    names: dict[int, str] = field(default_factory=dict)  # by frame number


@dataclass(frozen=True)
class SourceTracklet:
    labels: Labels  # the split is empty if the source names none
    frames: ImageFolder
    masks: ImageFolder
    keypoints: Path | None = None

    def __post_init__(self) -> None:
        frames, masks = self.frames.names, self.masks.names
        if frames and masks and frames.keys().isdisjoint(masks):
            raise InputError(
                f"{self.frames.path} has frames {min(frames)} to {max(frames)} and "
                f"{self.masks.path} has masks {min(masks)} to {max(masks)}, with no number in "
                "common. Give each mask its frame's number."
            )

    def __len__(self) -> int:
        return len(self.frames.names.keys() | self.masks.names.keys())


@dataclass
class Source:
    layout: str
    tracklets: list[SourceTracklet]
    skipped: list[Skipped] = field(default_factory=list)


def is_clutter(name: str) -> bool:
    """What operating systems and archivers leave beside users' files."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_clutter(name)


def list_images(folder: Path) -> ImageFolder:
    """Numbers a folder's images by the last number in their names that tells them apart."""
    names = sorted(entry.name for entry in os.scandir(folder) if is_image(entry.name))
    if len(names) > MAX_FRAMES_PER_TRACKLET:
        raise InputError(
            f"{folder} has {len(names):,} images, over the limit of {MAX_FRAMES_PER_TRACKLET:,} "
            "for one tracklet. Divide it into several."
        )
    if not names:
        return ImageFolder(folder)
    numbers = [re.findall(r"\d+", name.rpartition(".")[0]) for name in names]
    if len({len(found) for found in numbers}) == 1:
        for place in reversed(range(len(numbers[0]))):
            by_number = {int(found[place]): n for found, n in zip(numbers, names, strict=True)}
            if len(by_number) == len(names) and max(by_number) <= MAX_FRAME_NUMBER:
                return ImageFolder(folder, by_number)
    raise InputError(
        f"The order of the images in {folder} is unclear (see {max(names, key=len)}). Name them "
        "alike, each with its own frame number, such as 0001.jpg, and remove copies."
    )
