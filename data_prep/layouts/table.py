"""The tracklet table: `tracklets.csv`, with one row a tracklet."""

import os
import unicodedata
from pathlib import Path

from data_prep.errors import InputError
from data_prep.labels import OPTIONAL_LABELS, Labels
from data_prep.layouts.source import FolderTracklet, ImageFolder, Source, number_images
from data_prep.layouts.text_tables import labelled_rows
from data_prep.layouts.tree import Tree, is_video
from data_prep.schema import Skipped
from data_prep.storage import Location, file_names

NAME = "tracklets.csv"
REQUIRED = ("person", "camera")
OPTIONAL = ("split", "frames", "masks", "keypoints", *OPTIONAL_LABELS)
EXPECTED = "It lists no folder with images. Each row names the folder of one tracklet's images."


def detect(tree: Tree) -> bool:
    return _find(tree) is not None


def read(tree: Tree) -> Source:
    table = _find(tree)
    if table is None:
        raise InputError(f"{tree.root} has no {NAME}. Add one, or leave out --layout.")
    source = Source([])
    lines: dict[str, int] = {}
    for line, row in labelled_rows(table, REQUIRED, OPTIONAL):
        where = f"{table}, line {line}"
        paths = {
            column: _existing_path(where, tree, column, row[column])
            for column in ("frames", "masks", "keypoints")
            if row.get(column)
        }
        keypoints = paths.pop("keypoints", None)
        if not paths:
            raise InputError(f"{where} names no folder. Fill in 'frames' or 'masks'.")
        listings: dict[str, ImageFolder | None] = {}
        for column, folder in paths.items():
            if str(folder) in lines:
                raise InputError(
                    f"{where}: {folder} is already named on line {lines[str(folder)]}. "
                    "Give each tracklet its own folders for frames and for masks."
                )
            lines[str(folder)] = line
            listings[column] = number_images(folder, _names_in(tree, folder))
            if not listings[column]:
                source.skipped.append(Skipped(path=str(folder), reason="the folder has no images"))
        labels = Labels(
            tracklet=_relative(tree, next(iter(paths.values()))),
            person=row["person"],
            camera=row["camera"],
            split=row.get("split", ""),
            **{name: row.get(name) or None for name in OPTIONAL_LABELS},
        )
        if any(listings.values()):
            source.tracklets.append(FolderTracklet(labels=labels, keypoints=keypoints, **listings))
    source.tracklets.sort(key=lambda tracklet: tracklet.labels.tracklet)
    return source


def _find(tree: Tree) -> Location | None:
    if tree.named_file:
        return None if is_video(tree.named_file) else tree.path(tree.named_file)
    return next((tree.path(n) for n in sorted(file_names(tree.root)) if n.lower() == NAME), None)


def _relative(tree: Tree, path: Location) -> str:
    return os.path.relpath(str(path), str(tree.root))


def _existing_path(where: str, tree: Tree, column: str, cell: str) -> Location:
    kind = "file" if column == "keypoints" else "folder"
    # macOS stores an accent as a letter of its own, which a typed table does not.
    for spelling in (cell, *(unicodedata.normalize(form, cell) for form in ("NFC", "NFD"))):
        path = tree.root / spelling.replace("\\", "/")
        path = Path(os.path.normpath(path)) if isinstance(path, Path) else path.resolve()
        if path.is_file() if kind == "file" else _is_listed(tree, path) or path.is_dir():
            return path
    raise InputError(f"{where}: there is no {kind} {path}. Paths are relative to the table.")


def _is_listed(tree: Tree, folder: Location) -> bool:
    """On S3, one listing of the whole source saves a request for each row."""
    return not isinstance(folder, Path) and tuple(_relative(tree, folder).split("/")) in tree.files


def _names_in(tree: Tree, folder: Location) -> list[str]:
    if _is_listed(tree, folder):
        return tree.files[tuple(_relative(tree, folder).split("/"))]
    return file_names(folder)
