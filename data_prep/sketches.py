"""Recognising footage by its images, however they are named, and also from a part of them.

A tracklet's sketch is the lowest of its images' hashes. Any copy of an image has the same hash,
so a copy of the tracklet, or a clip from it, shares much of its own sketch with the original's.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from data_prep import images
from data_prep.silhouettes import HEIGHT, WIDTH

COLUMNS = ("frames_sketch", "masks_sketch")
NEEDED_COLUMNS = ("frames", "masks", "silhouettes")  # of the shards
FEWEST, DIGITS = 8, 16
LOWEST_QUARTER = "4"  # a hash in it sorts before this
FLAT = 8  # grey levels between a frame's darkest and brightest pixel, in each colour
BOX = 0.95  # the share of its bounding box that a mask fills, if it is only a box


def sketch(columns: Mapping[str, Sequence[bytes | None]]) -> dict[str, str]:
    """A tracklet's entries in the index. Blank images are alike for everybody, and left out."""
    frames = _lowest(zip(columns["frames"], columns["frames"], strict=True), _is_picture)
    masks = _lowest(zip(columns["masks"], columns["silhouettes"], strict=True), _is_outline)
    return dict(
        zip(COLUMNS, map("".join, (frames, masks[:FEWEST] if frames else masks)), strict=True)
    )


@dataclass(frozen=True)
class Sketch:
    hashes: list[str]
    needed: int  # of them in other footage, for that to be the same

    def is_among(self, others: Container[str]) -> bool:
        return sum(each in others for each in self.hashes) >= self.needed


@dataclass
class Sketches:
    """Of a dataset's tracklets, by row."""

    frames: Sequence[str | None]
    masks: Sequence[str | None]
    people: Sequence[str]

    def of(self, row: int, without: Container[str] = ()) -> tuple[Sketch, Sketch]:
        """Of its frames and of its masks."""
        frames, masks = (
            [each for each in _hashes(column[row]) if each not in without]
            for column in (self.frames, self.masks)
        )
        if not self.frames[row]:
            return _by_any_part(frames), _by_any_part(masks)
        # Beside frames, masks may be stand-ins, such as one ellipse for each size of crop.
        masks = [each for each in masks if self.shared.get(each, 1) < 3]
        return _by_any_part(frames), Sketch(masks, max(3, len(masks) // 2))

    @cached_property
    def shared(self) -> dict[str, int]:
        """The hashes that several people have, with their number."""
        stored = [(a or "") + (b or "") for a, b in zip(self.frames, self.masks, strict=True)]
        values = np.frombuffer(bytes.fromhex("".join(stored)), ">u8").astype(np.uint64)
        numbers = {person: number for number, person in enumerate(dict.fromkeys(self.people))}
        owners = np.repeat([numbers[p] for p in self.people], [len(s) // DIGITS for s in stored])
        order = np.lexsort((owners, values))
        values, owners = values[order], owners[order]
        further = values[1:][(values[1:] == values[:-1]) & (owners[1:] != owners[:-1])]
        return {f"{value:0{DIGITS}x}": 1 + n for value, n in Counter(further.tolist()).items()}

    def copies(self, rows: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Pairs of these tracklets that show the same footage as two people."""
        if not self.shared:
            return
        holders: dict[str, dict[str, int]] = defaultdict(dict)
        for row in rows:
            for value in (each for own in self.of(row) for each in own.hashes):
                if value in self.shared:
                    holders[value].setdefault(self.people[row], row)
        for row in rows:
            for own in self.of(row):
                held = [holders[value] for value in own.hashes if value in holders]
                for person, count in Counter(person for each in held for person in each).items():
                    if person != self.people[row] and count >= own.needed:
                        yield row, next(each[person] for each in held if person in each)


def _lowest(
    files: Iterable[tuple[bytes | None, bytes | None]], shows_somebody: Callable[[bytes], bool]
) -> list[str]:
    """Each file comes with what to judge it by."""
    by_hash = {
        hashlib.sha256(file).hexdigest()[:DIGITS]: seen for file, seen in files if file and seen
    }
    kept: list[str] = []
    for value in sorted(by_hash):
        if len(kept) >= FEWEST and value >= LOWEST_QUARTER:
            break
        if shows_somebody(by_hash[value]):
            kept.append(value)
    return kept


def _hashes(stored: str | None) -> list[str]:
    return [stored[i : i + DIGITS] for i in range(0, len(stored), DIGITS)] if stored else []


def _by_any_part(hashes: list[str]) -> Sketch:
    """An image or two in common may be placeholders, unless the tracklet has hardly more."""
    return Sketch(hashes, 1 if len(hashes) <= 2 else min(max(len(hashes) // 4, 2), 4))


def _is_picture(frame: bytes) -> bool:
    channels = cv2.split(images.decode_frame(frame))
    return any(high - low > FLAT for low, high, *_ in map(cv2.minMaxLoc, channels))


def _is_outline(silhouette: bytes) -> bool:
    body = (np.frombuffer(silhouette, np.uint8).reshape(HEIGHT, WIDTH) > 127).view(np.uint8)
    _, _, width, height = cv2.boundingRect(body)
    return cv2.countNonZero(body) < BOX * width * height
