"""A file of boxes in MOT's format: frame, id, left, top, width, height, and optionally more."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from data_prep.errors import InputError
from data_prep.layouts.text_tables import read_text
from data_prep.storage import Location

COLUMNS = ("frame", "id", "left", "top", "width", "height", "confidence", "class", "visibility")
NEEDED = 6
ALIASES = {
    "frame": ("frame_id", "frame_number"),
    "id": ("track", "track_id"),
    "left": ("bb_left", "x"),
    "top": ("bb_top", "y"),
    "width": ("bb_width", "w"),
    "height": ("bb_height", "h"),
    "confidence": ("conf", "score"),
}
FORM = "Each line is: frame, id, left, top, width, height"
PEDESTRIAN, LEAST_VISIBLE, SMALLEST_SIDE = 1, 0.25, 4
LARGEST_NUMBER = 2**31


@dataclass(frozen=True)
class Boxes:
    by_track: dict[int, NDArray[np.int64]]  # rows of frame, left, top, right, bottom; pixels from 0
    left_out: dict[str, int]  # by reason


def read_boxes(path: Location) -> Boxes:
    values = array("d")
    for row in _rows(path):
        values.extend(row)
    if not values:
        raise InputError(f"{path} has no boxes. {FORM}.")
    table = np.unique(np.frombuffer(values).reshape(-1, len(COLUMNS)), axis=0)
    _, _, left, top, width, height, confidence, kind, visibility = table.T
    reasons = {
        "belong to no track": table[:, 1] < 0,
        f"are under {SMALLEST_SIDE} pixels across": np.minimum(width, height) < SMALLEST_SIDE,
    }
    if path.name.lower() == "gt.txt":  # elsewhere these columns mean other things
        reasons["are marked to be ignored"] = confidence == 0
        reasons["are not pedestrians"] = (kind >= 0) & (kind != PEDESTRIAN)
        reasons["are mostly hidden"] = (visibility >= 0) & (visibility < LEAST_VISIBLE)
    kept, left_out = np.ones(len(table), bool), {}
    for reason, applies in reasons.items():
        if count := int((kept & applies).sum()):
            left_out[reason] = count
        kept &= ~applies
    if not kept.any():
        raise InputError(
            f"No box in {path} is usable: they {max(left_out, key=left_out.__getitem__)}. "
            f"{FORM}, in pixels and with the ids of a tracker."
        )
    corners = np.stack([left, top, left + width, top + height], axis=1) - 1
    rows = np.column_stack([table[:, :2], corners.round()])[kept].astype(np.int64)
    rows = rows[np.lexsort((rows[:, 0], rows[:, 1]))]
    for frame, track, *_ in rows[1:][(np.diff(rows[:, :2], axis=0) == 0).all(axis=1)]:
        raise InputError(f"{path} has two boxes for track {track} in frame {frame}. Keep one.")
    tracks, starts = np.unique(rows[:, 1], return_index=True)
    pieces = np.split(np.delete(rows, 1, axis=1), starts[1:])
    return Boxes(dict(zip(tracks.tolist(), pieces, strict=True)), left_out)


def _rows(path: Location) -> Iterator[list[float]]:
    """Each box's COLUMNS, with -1 for those that the file lacks."""
    order: list[int | None] | None = None
    width = 0
    for number, line in enumerate(read_text(path).splitlines(), 1):
        cells = _cells(line)
        if not cells or cells[0].startswith("#"):
            continue
        where = f"{path}, line {number}"
        if not re.match(r"[-+]?\.?\d", cells[0]) or (not width and len(cells) < NEEDED):
            header = _header(where, cells)
            if width and not header:
                raise InputError(f"{where} is not a box. {FORM}.")
            order = header or order  # or else it is a title
            continue
        if len(cells) != (width := width or len(cells)):
            raise InputError(f"{where} has {len(cells)} values, and earlier lines {width}. {FORM}.")
        if order:
            cells = [cells[i] if i is not None and i < width else "-1" for i in order]
        elif width != len(COLUMNS):
            cells = [*cells, "-1"][: NEEDED + 1] + ["-1"] * 2  # ten columns end in a 3D position
        yield _numbers(where, cells)


def _cells(line: str) -> list[str]:
    """Beside another separator, a comma is a decimal one."""
    line = line.replace('"', "").strip(" \t,;|\xa0")
    if re.search(r"[;\t|]", line):
        return [cell.strip() for cell in re.split(r"[;\t|]", line.replace(",", "."))]
    return [cell.strip() for cell in line.split(",")] if "," in line else line.split()


def _header(where: str, cells: list[str]) -> list[int | None] | None:
    """Where each of COLUMNS is. None for a line that is no header."""
    names = [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]
    order = [
        next((names.index(n) for n in (column, *ALIASES.get(column, ())) if n in names), None)
        for column in COLUMNS
    ]
    if None not in order[:NEEDED]:
        return order
    if len(cells) >= NEEDED and order[:NEEDED].count(None) < NEEDED - 1:
        raise InputError(f"{where} names no column '{COLUMNS[order.index(None)]}'. {FORM}.")
    return None


def _numbers(where: str, cells: list[str]) -> list[float]:
    row = []
    for column, cell in zip(COLUMNS, cells, strict=True):
        try:
            value = float(cell)
        except ValueError:
            value = math.nan
        if not abs(value) < LARGEST_NUMBER or (column in COLUMNS[:2] and value % 1):
            kind = "a whole number" if column in COLUMNS[:2] else "a number"
            raise InputError(f"{where}: the {column} '{cell}' is not {kind}. {FORM}.")
        row.append(value)
    if row[0] < 1:
        raise InputError(f"{where} has frame {cells[0]}, but frames count from 1. Add 1 to each.")
    return row
