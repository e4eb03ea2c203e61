"""One reader for each way of laying out source files."""

from collections.abc import Callable
from pathlib import Path

from data_prep.errors import InputError, suggest
from data_prep.layouts import folders, table
from data_prep.layouts.source import Source

LAYOUTS: dict[str, Callable[[Path], Source]] = {"table": table.read, "folders": folders.read}


def read_source(path: Path, layout: str | None = None) -> Source:
    """Lists the tracklets under `path`, sorted by name. Detects the layout unless it is named."""
    if not path.exists():
        raise InputError(f"The source {path} does not exist. Check the path.")
    if path.name.lower().endswith((".zip", ".tar", ".gz", ".tgz")):
        raise InputError(f"{path} is an archive. Unpack it, and name the folder.")
    layout = layout or ("table" if table.find(path) else "folders")
    if layout not in LAYOUTS:
        raise InputError(f"There is no layout '{layout}'. {suggest(layout, LAYOUTS)}")
    source = LAYOUTS[layout](path)
    source.tracklets.sort(key=lambda tracklet: tracklet.labels.tracklet)
    return source
