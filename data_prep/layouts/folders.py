"""Folders without a table: `person/camera/tracklet/`, alone or under `frames/` and `masks/`."""

import os
from pathlib import Path

from data_prep.errors import InputError
from data_prep.labels import Labels
from data_prep.layouts.source import (
    ImageFolder,
    Source,
    SourceTracklet,
    is_clutter,
    is_image,
    list_images,
)
from data_prep.schema import Skipped

DEPTH = 3
EXPECTED = (
    "Expected a tracklets.csv, or images at person/camera/tracklet/0001.jpg, either directly in "
    "the folder or under frames/ and masks/."
)


def read(source: Path) -> Source:
    if not source.is_dir():
        raise InputError(f"{source} is not a folder. {EXPECTED}")
    children = {path.name.lower(): path for path in source.iterdir() if path.is_dir()}
    roots = {kind: children[kind] for kind in ("frames", "masks") if kind in children}
    for other in sorted(set(children.values()) - set(roots.values())) if roots else []:
        if not is_clutter(other.name) and _folders_with_images(other):
            raise InputError(
                f"{other} holds images, but beside {' and '.join(roots)} only frames/ and masks/ "
                "are read. Rename it to one of those, or move it away."
            )
    found: dict[tuple[str, ...], dict[str, ImageFolder]] = {}
    misplaced: list[tuple[Path, int]] = []
    for kind, root in (roots or {"frames": source}).items():
        for folder in _folders_with_images(root):
            parts = folder.relative_to(root).parts
            if len(parts) == DEPTH:
                found.setdefault(parts, {})[kind] = list_images(folder)
            else:
                misplaced.append((folder, len(parts)))

    if len(misplaced) > len(found):
        folder, depth = misplaced[0]
        remedy = (
            "Name a folder further in, or describe this layout in a tracklets.csv."
            if depth > DEPTH
            else "Name a folder further out, or describe this layout in a tracklets.csv."
        )
        raise InputError(
            f"The images in {folder} are {depth} folders deep, not {DEPTH}. {EXPECTED} {remedy}"
        )
    if not found:
        raise InputError(f"{source} has no images. {EXPECTED}")
    tracklets = [
        SourceTracklet(
            Labels("/".join(parts), person=parts[0], camera=parts[1], split=""),
            frames=folders.get("frames", ImageFolder()),
            masks=folders.get("masks", ImageFolder()),
        )
        for parts, folders in found.items()
    ]
    reason = "its images are not at person/camera/tracklet/"
    return Source("folders", tracklets, [Skipped(path=str(p), reason=reason) for p, _ in misplaced])


def _folders_with_images(root: Path) -> list[Path]:
    """Looks a little deeper than the layout, to explain wrong nesting."""
    found = []
    for folder, children, files in os.walk(root, onerror=_raise, followlinks=True):
        too_deep = len(Path(folder).relative_to(root).parts) > 2 * DEPTH
        children[:] = [] if too_deep else sorted(c for c in children if not is_clutter(c))
        if any(map(is_image, files)):
            found.append(Path(folder))
    return found


def _raise(error: OSError) -> None:
    """`os.walk` would pass over a folder that it may not read, and people would go missing."""
    raise error
