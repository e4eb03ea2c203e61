"""The tracklet table: `tracklets.csv`, with one row a tracklet."""

import csv
import difflib
import io
import os
from collections.abc import Iterator
from pathlib import Path

from data_prep.errors import InputError, suggest
from data_prep.labels import LABEL_COLUMNS, SPLITS, Labels
from data_prep.layouts.source import ImageFolder, Source, SourceTracklet, list_images
from data_prep.schema import Skipped

NAME = "tracklets.csv"
COLUMNS = (*LABEL_COLUMNS[1:], "frames", "masks", "keypoints")
SEPARATORS = ",;\t|"
MAX_BYTES = 500_000_000  # about four million rows


def find(source: Path) -> Path | None:
    if source.is_file():
        return source
    return next((path for path in sorted(source.iterdir()) if path.name.lower() == NAME), None)


def read(source: Path) -> Source:
    table = find(source)
    if table is None:
        raise InputError(f"{source} has no {NAME}. Add one, or leave out --layout.")
    result = Source("table", [])
    lines: dict[Path, int] = {}
    spellings: dict[tuple[str, str], str] = {}
    for line, row in _rows(table):
        where = f"{table}, line {line}"
        _check_labels(where, row, spellings)
        paths = {
            column: _existing_path(where, table, column, row[column])
            for column in ("frames", "masks", "keypoints")
            if row.get(column)
        }
        folders = [paths[column] for column in ("frames", "masks") if column in paths]
        if not folders:
            raise InputError(f"{where} names no folder. Fill in 'frames' or 'masks'.")
        for folder in folders:
            if folder in lines:
                raise InputError(
                    f"{where}: {folder} is already named on line {lines[folder]}. "
                    "Give each tracklet its own folders for frames and for masks."
                )
            lines[folder] = line
        labels = Labels(
            tracklet=Path(os.path.relpath(folders[0], table.parent)).as_posix(),
            person=row["person"],
            camera=row["camera"],
            split=row.get("split", "").lower(),
            **{name: row.get(name) or None for name in LABEL_COLUMNS[4:]},
        )
        frames, masks = (
            list_images(paths[column]) if column in paths else ImageFolder()
            for column in ("frames", "masks")
        )
        result.skipped += [
            Skipped(path=str(listing.path), reason="the folder has no images")
            for listing in (frames, masks)
            if listing.path in folders and not listing.names
        ]
        if frames.names or masks.names:
            result.tracklets.append(SourceTracklet(labels, frames, masks, paths.get("keypoints")))
    if not result.tracklets:
        raise InputError(
            f"{table} lists no folder with images. Each row names the folder that directly "
            "holds one tracklet's images."
        )
    return result


def _rows(table: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, with their line numbers."""
    if table.stat().st_size > MAX_BYTES:
        raise InputError(f"{table} is over {MAX_BYTES:,} bytes. Is it the tracklet table?")
    try:
        text = table.read_text(encoding="utf-8-sig")
        reader = csv.reader(
            io.StringIO(text), delimiter=_separator(table, text), skipinitialspace=True
        )
        header: list[str] = []
        for row in reader:
            cells = [cell.strip() for cell in row]
            if _is_header(cells):
                header = _checked_header(table, [cell.lower() for cell in cells])
            elif header and any(cells):
                if any(cells[len(header) :]):
                    raise InputError(
                        f"{table}, line {reader.line_num} has more cells than the header. "
                        "Put quotes around values that contain the separator."
                    )
                cells += [""] * len(header)
                yield reader.line_num, dict(zip(header, cells, strict=False))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(
            f"{table} is not a UTF-8 table ({error}). Save it as CSV UTF-8."
        ) from error


def _is_header(cells: list[str]) -> bool:
    return {"person", "camera"} <= {cell.strip().lower() for cell in cells}


def _separator(table: Path, text: str) -> str:
    for line in text.splitlines():
        for separator in SEPARATORS:
            if _is_header(line.replace('"', "").split(separator)):
                return separator
    raise InputError(
        f"{table} has no header with the columns 'person' and 'camera'. "
        "Begin it with a line such as: person,camera,split,frames,masks"
    )


def _checked_header(table: Path, header: list[str]) -> list[str]:
    """Other columns are ignored, unless one looks like a misspelling of a missing one."""
    missing = [column for column in COLUMNS if column not in header]
    for column in header:
        if column in COLUMNS and header.count(column) > 1:
            raise InputError(f"{table} has two columns named '{column}'. Remove one.")
        if column not in COLUMNS and difflib.get_close_matches(column, missing, cutoff=0.8):
            raise InputError(f"{table} has a column '{column}'. {suggest(column, missing)}")
    return header


def _check_labels(where: str, row: dict[str, str], spellings: dict[tuple[str, str], str]) -> None:
    for column in ("person", "camera"):
        value = row[column]
        if not value:
            raise InputError(f"{where} has no {column}. Fill it in, or remove the line.")
        if (first := spellings.setdefault((column, value.casefold()), value)) != value:
            raise InputError(
                f"{where}: the {column} '{value}' is written '{first}' on an earlier line. "
                "Use one spelling, or names that differ by more than letter case."
            )
    if "split" in row and (split := row["split"].lower()) not in SPLITS:
        raise InputError(f"{where} has the split '{row['split']}'. {suggest(split, SPLITS)}")


def _existing_path(where: str, table: Path, column: str, cell: str) -> Path:
    path = Path(os.path.normpath(table.parent / cell.replace("\\", "/")))
    kind, found = ("file", path.is_file()) if column == "keypoints" else ("folder", path.is_dir())
    if not found:
        raise InputError(f"{where}: there is no {kind} {path}. Paths are relative to the table.")
    return path
