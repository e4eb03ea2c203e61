"""One reader for each way of laying out source files."""

from collections import Counter
from dataclasses import replace
from typing import Protocol

from data_prep import archives
from data_prep.errors import InputError, suggest
from data_prep.layouts import casia_a, casia_b, ccvid, folders, ilids_vid, mars, mot, prid, table
from data_prep.layouts.source import Source
from data_prep.layouts.tree import Tree
from data_prep.storage import Location


class Layout(Protocol):
    EXPECTED: str  # what its files look like

    def detect(self, tree: Tree) -> bool: ...

    def read(self, tree: Tree) -> Source: ...


RECOGNISABLE: dict[str, Layout] = {
    "mars": mars,
    "ilids-vid": ilids_vid,
    "prid2011": prid,
    "ccvid": ccvid,
    "casia-b": casia_b,
    "casia-a": casia_a,
}
LAYOUTS: dict[str, Layout] = {"table": table, **RECOGNISABLE, "mot": mot, "folders": folders}


def read_source(
    path: Location,
    layout: str | None = None,
    tracks: Location | None = None,
    keypoints: Location | None = None,
) -> Source:
    """Lists the tracklets under `path`. Detects the layout unless it is named."""
    for given in filter(None, (path, tracks, keypoints)):
        if not given.exists():
            raise InputError(f"{given} does not exist. Check the path.")
    tree = Tree(path.parent, path.name, tracks) if path.is_file() else Tree(path, None, tracks)
    if tree.named_file and path.name.lower().endswith(archives.SUFFIXES):
        raise InputError(f"{path} is an archive. Unpack it, and name the folder.")
    layout = layout or ("mot" if tracks else _detect(tree))
    if layout not in LAYOUTS:
        raise InputError(f"There is no layout '{layout}'. {suggest(layout, LAYOUTS)}")
    if tracks and layout != "mot":
        raise InputError(f"--tracks goes with a video, not with the layout {layout}. Leave it out.")
    source = LAYOUTS[layout].read(tree)
    if not source.tracklets:
        cause = "".join(f"{item.path}: {item.reason}. " for item in source.skipped[:1])
        raise InputError(
            f"{path} has no tracklets of the layout {layout}. {cause}{LAYOUTS[layout].EXPECTED}"
        )
    ((name, count),) = Counter(each.labels.tracklet for each in source.tracklets).most_common(1)
    if count > 1:
        raise InputError(f"{path} holds {name} {count} times. Name a folder with one copy.")
    if keypoints:
        _add_keypoints(source, keypoints)
    source.settings |= {"layout": layout, "source": str(path)}
    return source


def _detect(tree: Tree) -> str:
    if table.detect(tree):
        return "table"
    found = [name for name, layout in RECOGNISABLE.items() if layout.detect(tree)]
    if len(found) > 1:
        raise InputError(
            f"{tree.root} holds {' and '.join(found)}. Name the folder of one, or pass --layout."
        )
    return found[0] if found else "mot" if mot.detect(tree) else "folders"


def _add_keypoints(source: Source, folder: Location) -> None:
    files = Tree(folder).files if folder.is_dir() else {}
    present = {"/".join((*parts, name)) for parts, names in files.items() for name in names}
    wanted = [f"{each.labels.tracklet}.json" for each in source.tracklets]
    if present.isdisjoint(wanted):
        raise InputError(
            f"{folder} has keypoints for no tracklet. Name a folder with one file for each, such "
            f"as {wanted[0]}."
        )
    source.tracklets = [
        replace(each, keypoints=folder / name) if name in present else each
        for each, name in zip(source.tracklets, wanted, strict=True)
    ]
    if lacking := len(set(wanted) - present):
        source.notes.append(f"{lacking:,} tracklets have no keypoints in {folder}.")
