"""CASIA-B: masks in folders or in one archive a person, videos, or both, anywhere in the source."""

import re
from collections import defaultdict
from contextlib import suppress
from itertools import product

from data_prep import images
from data_prep.errors import InputError
from data_prep.labels import Labels, in_casia_b_split
from data_prep.layouts.casia_b_walks import MASK, Walk
from data_prep.layouts.source import ImageFolder, Source
from data_prep.layouts.tree import Tree, is_image
from data_prep.schema import Skipped
from data_prep.storage import Location

EXPECTED = (
    "Expected masks such as 001/nm-01/090/001-nm-01-090-045.png, archives such as 001.tar.gz, or "
    "videos such as 001-nm-01-090.avi."
)
VIDEO = re.compile(r"(\d{3})-((?:nm|bg|cl)-\d{2}|bkgrd)-(\d{3})\.avi", re.IGNORECASE)
ARCHIVE = re.compile(r"(\d{3})\.(?:tar\.gz|tgz|tar|zip)", re.IGNORECASE)
CONDITIONS = ("bg-01", "bg-02", "cl-01", "cl-02", *(f"nm-0{n}" for n in range(1, 7)))
VIEWS = tuple(f"{angle:03d}" for angle in range(0, 181, 18))
EMPTY_SCENE = "bkgrd"

type Key = tuple[str, ...]  # person, condition, view


def detect(tree: Tree) -> bool:
    """By the ends of each folder's listing, since other sources have millions of names."""
    ends = [(f, name) for f, names in tree.files.items() for name in (*names[:3], *names[-3:])]
    if any(VIDEO.fullmatch(name) for _, name in ends):
        return True
    if masks := [(*folder, name) for folder, name in ends if MASK.fullmatch(name)]:
        has_frames = any(parts[0].lower() == "frames" for parts in masks)
        return not has_frames and not _is_photograph(tree.path(*masks[len(masks) // 2]))
    names = [name for _, name in ends]
    return any(map(ARCHIVE.fullmatch, names)) and not any(map(is_image, names))


def _is_photograph(path: Location) -> bool:
    """Frames that users cut from the videos have the same names as the masks."""
    with suppress(images.UnreadableImage):
        pixels = images.decode_frame(images.checked(path.read_bytes()))
        return bool(((pixels > 32) & (pixels < 224)).mean() > 0.25)
    return False


def read(tree: Tree) -> Source:
    masks, videos, archives = _find_files(tree)
    unpacked = {person for person, _, _ in masks}
    keys = {*masks, *(key for key in videos if key[1] != EMPTY_SCENE)}
    keys |= set(product(archives, CONDITIONS, VIEWS))
    source = Source([])
    for key in sorted(keys):
        person, condition, view = key
        walk = Walk(
            labels=Labels(
                "/".join(key), person, view, in_casia_b_split(person, condition), view, condition
            ),
            masks=masks.get(key),
            archive=None if key in masks else archives.get(person),
            video=videos.get(key),
            empty_scene=videos.get((person, EMPTY_SCENE, view)),
        )
        if walk.masks or walk.archive:
            source.tracklets.append(walk)
        elif person in unpacked:
            # Finding this walker anew would add a walk that published scores lack.
            source.skipped.append(Skipped(path=str(walk.video), reason="the walk has no masks"))
        elif walk.empty_scene:
            source.tracklets.append(walk)
        else:
            raise InputError(
                f"{walk.video} has no masks, and no {person}-{EMPTY_SCENE}-{view}.avi to find the "
                "walker with. Add either to the source."
            )
    if (masks or archives) and (bare := {key[0] for key in keys} - unpacked - archives.keys()):
        source.notes.append(
            f"{len(bare)} people, such as {min(bare)}, have no masks where the others do. Theirs "
            "come from the empty scene, and are not the published ones."
        )
    return source


def _find_files(
    tree: Tree,
) -> tuple[dict[Key, ImageFolder], dict[Key, Location], dict[str, Location]]:
    masks: dict[Key, ImageFolder] = {}
    videos: dict[Key, Location] = {}
    archives: dict[str, Location] = {}
    for folder, names in tree.files.items():
        path = tree.path(*folder)
        here: dict[Key, dict[int, str]] = defaultdict(dict)
        for name in names:
            if match := MASK.fullmatch(name):
                here[match[1], match[2].lower(), match[3]][int(match[4])] = name
            elif match := VIDEO.fullmatch(name):
                key = (match[1], match[2].lower(), match[3])
                _refuse_copies(videos.setdefault(key, path / name), path / name)
            elif match := ARCHIVE.fullmatch(name):
                _refuse_copies(archives.setdefault(match[1], path / name), path / name)
        for walk, numbered in here.items():
            _refuse_copies(masks.setdefault(walk, ImageFolder(path, numbered)).path, path)
    return masks, videos, archives


def _refuse_copies(first: Location, second: Location) -> None:
    if first != second:
        raise InputError(f"{first} and {second} hold the same walks. Keep one in the source.")
