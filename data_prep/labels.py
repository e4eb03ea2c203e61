"""What is known about a tracklet apart from its pixels, and who belongs to which split."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, fields

from data_prep.errors import InputError

UNLABELLED = "unlabelled"  # nobody said who it shows, so it may be anybody
SPLITS = ("train", "val", "query", "gallery", "test", UNLABELLED, "junk")
QUERY_SPLITS = ("query", "test")
GALLERY_SPLITS = ("gallery", "test")
TEST_SPLITS = ("query", "gallery", "test")
SIDES = {"train": "train", "val": "train"} | dict.fromkeys(TEST_SPLITS, "test")

# The layouts whose makers named the people.
BENCHMARKS = ("mars", "ilids-vid", "prid2011", "ccvid", "casia-b", "casia-a")
FIRST_CAMERAS = ("cam1", "cam_a")  # of iLIDS-VID and PRID2011


@dataclass(frozen=True, slots=True)
class Labels:
    tracklet: str
    person: str
    camera: str
    split: str
    view: str | None = None
    condition: str | None = None
    clothes: str | None = None

    @property
    def is_named_by_place(self) -> bool:
        """Whether the person was made up from a video and a track, as `north/9` is."""
        track = re.fullmatch(r"(.+/(?:0|[1-9]\d*))(?:-\d+)?", self.tracklet)
        return bool(track and track[1] == self.person)


LABEL_COLUMNS = tuple(field.name for field in fields(Labels))
REQUIRED_LABELS, OPTIONAL_LABELS = LABEL_COLUMNS[:4], LABEL_COLUMNS[4:]


def shuffled(people: Iterable[str], seed: int) -> list[str]:
    """An order that depends on the names and the seed alone, not on a library's generator."""
    return sorted(people, key=lambda person: hashlib.sha256(f"{seed}:{person}".encode()).digest())


def on_several_cameras(labels: Iterable[Labels]) -> set[str]:
    """The people who can be matched across cameras."""
    cameras = defaultdict(set)
    for label in labels:
        cameras[label.person].add(label.camera)
    return {person for person, seen in cameras.items() if len(seen) > 1}


def draw_test_people(
    labels: Sequence[Labels], share: float, seed: int, earlier: int = 0
) -> set[str]:
    """`share` of the people, taking first up to half of those whom several cameras saw.

    Rounding goes on from `earlier` people, so that those added one at a time are not all train.
    """
    matchable = on_several_cameras(labels)
    people = shuffled({label.person for label in labels}, seed)
    first = [person for person in people if person in matchable][: -(-len(matchable) // 2)]
    # Training and validation need the other half.
    places = dict.fromkeys(matchable, 1) | dict.fromkeys(first, -1)
    people.sort(key=lambda person: places.get(person, 0))
    return set(people[: round(share * (earlier + len(people))) - round(share * earlier)])


def in_two_camera_split(
    person: str, camera: str, train: Container[str], test: Container[str]
) -> str:
    """The first camera queries the second."""
    if person in test:
        return "query" if camera in FIRST_CAMERAS else "gallery"
    return "train" if person in train else "junk"


def in_casia_b_split(person: str, condition: str) -> str:
    """CASIA-B's standard protocol."""
    if int(person) <= 74:
        return "train"
    return "gallery" if condition in ("nm-01", "nm-02", "nm-03", "nm-04") else "query"


def in_casia_b_mie_split(person: str, condition: str) -> str:
    """Table 1 of the MIE paper, with the bag walks that its table 3 queries."""
    if int(person) <= 84:
        roles = {"train": ("nm-01", "nm-02", "nm-03", "nm-04"), "val": ("nm-05", "nm-06")}
    else:
        roles = {"gallery": ("nm-01", "nm-02"), "query": ("nm-05", "nm-06", "bg-01", "bg-02")}
    return next((split for split, walks in roles.items() if condition in walks), "junk")


def check_test_people_are_unseen(labels: Sequence[Labels]) -> None:
    seen = {label.person for label in labels if label.split in ("train", "val")}
    shared = sorted(seen & {label.person for label in labels if label.split in TEST_SPLITS})
    if shared:
        raise InputError(
            f"Person '{shared[0]}' ({len(shared)} in all) has both training and test tracklets, "
            "which would inflate every score. Put each person on one side of the split."
        )
