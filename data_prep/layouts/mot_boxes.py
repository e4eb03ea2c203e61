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
    "frame": ("frame_id", "frame_number", "frame_idx"),
    "id": ("track", "track_id", "tracker_id"),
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
    values, is_ground_truth = array("d"), path.name.lower() == "gt.txt"
    for row in _rows(path, len(COLUMNS) if is_ground_truth else NEEDED):
        values.extend(row)
    if not values:
        return Boxes({}, {})
    table = np.unique(np.frombuffer(values).reshape(-1, len(COLUMNS)), axis=0)
    _, _, left, top, width, height, confidence, kind, visibility = table.T
    reasons = {
        "belong to no track": table[:, 1] < 0,
        f"are under {SMALLEST_SIDE} pixels across": np.minimum(width, height) < SMALLEST_SIDE,
    }
    if is_ground_truth:  # elsewhere these columns mean other things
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


def _rows(path: Location, wanted: int) -> Iterator[list[float]]:
    """Each box's COLUMNS, with -1 for those that the file lacks and for those past `wanted`."""
    order: list[int | None] | None = None
    width, heading = 0, [""]
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (cells := _cells(line)):
            continue
        where = f"{path}, line {number}"
        if cells[0].startswith("#"):  # a comment, or NumPy's way of writing a header
            order = (
                order if width else _header(where, _cells(line.replace("#", "", 1)), line) or order
            )
            continue
        if not re.match(r"[-+]?\.?\d", cells[0]) or (not width and len(cells) < NEEDED):
            if not width:
                order, heading = _header(where, cells, line) or order, cells  # or it is a title
            elif cells != heading:
                raise InputError(f"{where} is not a box. {FORM}.")
            continue
        if len(cells) != (width := width or len(cells)):
            raise InputError(f"{where} has {len(cells)} values, and earlier lines {width}. {FORM}.")
        if order:
            cells = [cells[i] if i is not None and i < width else "-1" for i in order]
        elif width != len(COLUMNS):
            cells = [*cells, "-1"][: NEEDED + 1] + ["-1"] * 2  # ten columns end in a 3D position
        yield _numbers(where, cells[:wanted] + ["-1"] * (len(COLUMNS) - wanted))


def _cells(line: str) -> list[str]:
    """Beside another separator, a comma is a decimal one."""
    line = line.replace('"', "").strip(" \t,;|\xa0")
    if re.search(r"[;\t|]", line):
        return [cell.strip() for cell in re.split(r"[;\t|]", line.replace(",", "."))]
    return [cell.strip() for cell in line.split(",")] if "," in line else line.split()


def _header(where: str, cells: list[str], line: str) -> list[int | None] | None:
    """Where each of COLUMNS is. None for a line that is no header."""
    names = [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]
    order = [
        next((names.index(n) for n in (column, *ALIASES.get(column, ())) if n in names), None)
        for column in COLUMNS
    ]
    if None not in order[:NEEDED]:
        return order
    is_prose = cells == line.lstrip("# ").split() and order[:NEEDED].count(None) >= NEEDED - 1
    if len(cells) >= NEEDED and not is_prose:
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
