"""Recognising footage by its images, whatever they are named and whichever of them are left out.

A tracklet's sketch is the lowest few hashes of its images. Copies of it share most of those.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from itertools import islice

import cv2
import numpy as np

from data_prep import images
from data_prep.silhouettes import MIN_AREA

type Sketch = list[str]

COLUMNS = {"frames": "frames_sketch", "masks": "masks_sketch"}  # of the shards, and of the index
HASHES, DIGITS = 8, 16
FLAT = 8  # grey levels between a frame's darkest and brightest pixel, in each colour
BOX = 0.95  # the share of its bounding box that a mask fills, if it is only a box


def sketch(column: str, files: Sequence[bytes | None]) -> str:
    """Blank images are alike for everybody, and so are left out."""
    shows_somebody: Callable[[bytes], bool] = _is_picture if column == "frames" else _is_outline
    by_hash = {hashlib.sha256(file).hexdigest()[:DIGITS]: file for file in files if file}
    return "".join(islice((key for key in sorted(by_hash) if shows_somebody(by_hash[key])), HASHES))


def hashes(stored: str | None) -> Sketch:
    return [stored[i : i + DIGITS] for i in range(0, len(stored), DIGITS)] if stored else []


def is_among(own: Sketch, others: Container[str]) -> bool:
    return _is_enough(sum(each in others for each in own), own)


def shared_by_people(stored: Sequence[str | None], people: Sequence[str]) -> set[str]:
    """The hashes that several people have."""
    values = np.frombuffer(bytes.fromhex("".join(filter(None, stored))), ">u8").astype(np.uint64)
    numbers = {person: number for number, person in enumerate(dict.fromkeys(people))}
    owners = np.repeat([numbers[p] for p in people], [len(each or "") // DIGITS for each in stored])
    order = values.argsort()
    values, owners = values[order], owners[order]
    is_shared = (values[1:] == values[:-1]) & (owners[1:] != owners[:-1])
    return {f"{value:0{DIGITS}x}" for value in values[1:][is_shared].tolist()}


def copies(stored: Mapping[int, str], people: Mapping[int, str]) -> Iterator[tuple[int, int]]:
    """Pairs of tracklets that show the same footage as two people, each person's first."""
    shared = shared_by_people(list(stored.values()), [people[i] for i in stored])
    holders: dict[str, dict[str, int]] = defaultdict(dict)
    for i in stored if shared else ():
        for value in shared.intersection(hashes(stored[i])):
            holders[value].setdefault(people[i], i)
    for i in stored if shared else ():
        own = hashes(stored[i])
        held = [holders[value] for value in own if value in shared]
        for person, count in Counter(person for each in held for person in each).items():
            if person != people[i] and _is_enough(count, own):
                yield i, next(each[person] for each in held if person in each)


def _is_enough(count: int, own: Sketch) -> bool:
    """One image in common may be a placeholder, unless the tracklet has hardly more."""
    return count >= 2 or 0 < len(own) <= 2 * count


def _is_picture(encoded: bytes) -> bool:
    channels = cv2.split(images.decode_frame(encoded))
    return any(high - low > FLAT for low, high, *_ in map(cv2.minMaxLoc, channels))


def _is_outline(encoded: bytes) -> bool:
    mask = images.decode_mask(encoded)
    _, _, width, height = cv2.boundingRect(mask)
    return MIN_AREA <= cv2.countNonZero(mask) < BOX * width * height
