"""Folders without a table: `person/camera/tracklet/`, alone or under `frames/` and `masks/`."""

import re

from data_prep.errors import InputError
from data_prep.labels import Labels
from data_prep.layouts.source import FolderTracklet, ImageFolder, Source, number_images
from data_prep.layouts.tree import Folder, Tree, is_image
from data_prep.schema import Skipped

DEPTH = 3
KINDS = ("frames", "masks")
EXPECTED = (
    "Expected a benchmark as it is distributed, a video with its tracks, a tracklets.csv, or "
    "images at person/camera/tracklet/0001.jpg, directly in the folder or under frames/ and masks/."
)
CASIA_B_NOTE = (
    "CASIA-B's conditions, such as nm-01, were taken for cameras. For the views as cameras, "
    "prepare its masks and videos, or write a tracklets.csv."
)


def detect(tree: Tree) -> bool:
    return any(len(_kind_and_place(folder)[1]) == DEPTH for folder in _with_images(tree))


def read(tree: Tree) -> Source:
    if tree.named_file:
        raise InputError(f"{tree.path(tree.named_file)} is not a folder. {EXPECTED}")
    with_images = _with_images(tree)
    tops = {folder[0] for folder in with_images if folder}
    if kinds := {top for top in tops if top.lower() in KINDS}:
        for other in sorted(tops - kinds):
            raise InputError(
                f"{tree.path(other)} holds images, but beside {' and '.join(sorted(kinds))} only "
                "frames/ and masks/ are read. Rename it to one of those, or move it away."
            )
    found: dict[Folder, dict[str, ImageFolder | None]] = {}
    misplaced = []
    for folder in with_images:
        kind, place = _kind_and_place(folder)
        if len(place) == DEPTH:
            found.setdefault(place, {})[kind] = number_images(
                tree.path(*folder), tree.files[folder]
            )
        else:
            misplaced.append((tree.path(*folder), len(place)))

    if len(misplaced) > len(found):
        path, depth = misplaced[0]
        raise InputError(
            f"The images in {path} are {depth} folders deep, not {DEPTH}. {EXPECTED} Name a folder "
            f"further {'in' if depth > DEPTH else 'out'}, or describe this layout in a "
            "tracklets.csv."
        )
    if not found:
        raise InputError(f"{tree.root} has no images. {EXPECTED}")
    reason = "its images are not at person/camera/tracklet/"
    return Source(
        [
            FolderTracklet(
                labels=Labels("/".join(place), person=place[0], camera=place[1], split=""),
                frames=found[place].get("frames"),
                masks=found[place].get("masks"),
            )
            for place in sorted(found)
        ],
        [Skipped(path=str(path), reason=reason) for path, _ in misplaced],
        [CASIA_B_NOTE] if all(re.fullmatch(r"(nm|bg|cl)-\d\d", p[1]) for p in found) else [],
    )


def _with_images(tree: Tree) -> list[Folder]:
    return [folder for folder, names in tree.files.items() if any(map(is_image, names))]


def _kind_and_place(folder: Folder) -> tuple[str, Folder]:
    is_sorted = folder and folder[0].lower() in KINDS
    return (folder[0].lower(), folder[1:]) if is_sorted else ("frames", folder)
