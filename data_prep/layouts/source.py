"""What a layout's reader returns: tracklets that are listed now, and read later by a worker."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

from data_prep.errors import InputError
from data_prep.images import MAX_IMAGE_BYTES
from data_prep.labels import Labels
from data_prep.layouts.tree import is_image
from data_prep.schema import PeopleSplit, Skipped
from data_prep.storage import Location, read_files

MAX_FRAMES_PER_TRACKLET = 100_000
MAX_FRAME_NUMBER = 2**63 - 1
COUNTER_DENSITY = 0.8  # the share of the numbers in its range that a counter takes, at least


@dataclass
class Images:
    """One tracklet's encoded images, by frame number."""

    frames: dict[int, bytes] = field(default_factory=dict)
    masks: dict[int, bytes] = field(default_factory=dict)
    corners: dict[int, tuple[int, int]] = field(default_factory=dict)  # of crops, in their scenes
    unreadable: list[Skipped] = field(default_factory=list)  # one for each image that is lost
    skipped: list[Skipped] = field(default_factory=list)  # as the layout intends
    mask_shift: int | None = None  # frames by which the masks fit the video best, if checked


@dataclass(frozen=True)
class ImageFolder:
    path: Location
    names: dict[int, str]  # by frame number

    def read(self, unreadable: list[Skipped]) -> dict[int, bytes]:
        contents = {}
        results = read_files(self.path, list(self.names.values()), MAX_IMAGE_BYTES + 1)
        for number, result in zip(self.names, results, strict=True):
            if len(result) > MAX_IMAGE_BYTES:
                result = f"the file is over {MAX_IMAGE_BYTES:,} bytes"
            if isinstance(result, bytes):
                contents[number] = result
            else:
                unreadable.append(Skipped(path=self.file(number), reason=result))
        return contents

    def file(self, number: int) -> str:
        return f"{self.path}/{self.names[number]}"


@dataclass(frozen=True, kw_only=True)
class SourceTracklet(ABC):
    labels: Labels  # the split is empty if the source names none
    keypoints: Location | None = None

    @abstractmethod
    def __len__(self) -> int:
        """Moments, or a guess at them."""

    @property
    @abstractmethod
    def lacks_masks(self) -> bool: ...

    @property
    def stream(self) -> object:
        """Names the videos or archive that it shares with its neighbours, to be read only once."""
        return None

    @abstractmethod
    def files(self) -> list[tuple[Location, list[str]]]:
        """Folders, each with the names that are read from it."""

    def portion(self) -> object:
        """Which part of those files is this tracklet, if they hold others too."""
        return None

    def image_name(self, column: str, number: int) -> str:
        return f"{self.labels.tracklet}, frame {number}"

    @classmethod
    @abstractmethod
    def read(cls, tracklets: Sequence[Self]) -> Iterator[Images]:
        """The images of tracklets that share a stream, in their order."""


@dataclass(frozen=True, kw_only=True)
class FolderTracklet(SourceTracklet):
    """Image files that are stored as they are."""

    frames: ImageFolder | None = None
    masks: ImageFolder | None = None

    def __post_init__(self) -> None:
        if not (self.frames and self.masks):
            return
        frames, masks = sorted(self.frames.names), sorted(self.masks.names)
        shift, problem = masks[0] - frames[0], ""
        if set(frames).isdisjoint(masks):
            problem = "with no number in common"
        elif shift and masks == [number + shift for number in frames]:
            problem = f"all off by {abs(shift)}"
        if problem:
            raise InputError(
                f"{self.frames.path} has frames {frames[0]} to {frames[-1]} and {self.masks.path} "
                f"has masks {masks[0]} to {masks[-1]}, {problem}. Give each mask its frame's "
                "number."
            )

    def __len__(self) -> int:
        return len({n for folder in (self.frames, self.masks) if folder for n in folder.names})

    @property
    def lacks_masks(self) -> bool:
        return self.masks is None

    def files(self) -> list[tuple[Location, list[str]]]:
        return [(each.path, [*each.names.values()]) for each in (self.frames, self.masks) if each]

    def image_name(self, column: str, number: int) -> str:
        return getattr(self, column).file(number)

    @classmethod
    def read(cls, tracklets: Sequence[Self]) -> Iterator[Images]:
        for tracklet in tracklets:
            images = Images()
            images.frames = tracklet.frames.read(images.unreadable) if tracklet.frames else {}
            images.masks = tracklet.masks.read(images.unreadable) if tracklet.masks else {}
            yield images


@dataclass
class Source:
    tracklets: list[SourceTracklet]
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    splits: dict[str, list[PeopleSplit]] = field(default_factory=dict)
    terms: str | None = None
    settings: dict[str, str | int] = field(default_factory=dict)


def number_images(folder: Location, files: Iterable[str]) -> ImageFolder | None:
    """Numbers the images by the one of the numbers in their names that counts the frames."""
    names = sorted(filter(is_image, files))
    if len(names) > MAX_FRAMES_PER_TRACKLET:
        raise InputError(
            f"{folder} has {len(names):,} images, over the limit of {MAX_FRAMES_PER_TRACKLET:,} "
            "for one tracklet. Divide it into several."
        )
    if not names:
        return None
    fields = [[*map(int, re.findall(r"\d+", name.rpartition(".")[0]))] for name in names]
    if len(set(map(len, fields))) == 1 and (numbers := _frame_numbers(fields)):
        return ImageFolder(folder, dict(zip(numbers, names, strict=True)))
    raise InputError(
        f"The order of the images in {folder} is unclear (see {max(names, key=len)}). Name them "
        "alike, each with its own frame number, such as 0001.jpg, and remove copies."
    )


def _frame_numbers(fields: list[list[int]]) -> list[int] | None:
    """Not just any number that differs in all names: a confidence or a millisecond may too."""
    columns = [[*column] for column in zip(*fields, strict=True)]
    distinct = [c for c in columns if len(set(c)) == len(c) and max(c) <= MAX_FRAME_NUMBER]
    in_order = sorted(range(len(fields)), key=fields.__getitem__)
    if distinct and all(_rises(column, in_order) for column in distinct):
        return distinct[-1]
    counters = [c for c in distinct if len(c) >= COUNTER_DENSITY * (max(c) - min(c) + 1)]
    return counters[0] if len(counters) == 1 else None


def _rises(column: list[int], order: list[int]) -> bool:
    return all(column[a] < column[b] for a, b in pairwise(order))
