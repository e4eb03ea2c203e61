"""Tables of labels, as people and spreadsheets save them."""

import csv
import difflib
import io
from collections.abc import Iterator, Sequence

from data_prep.errors import InputError, suggest
from data_prep.labels import SPLITS
from data_prep.storage import Location

SEPARATORS = ",;\t|"
MAX_BYTES = 500_000_000  # about four million rows, or ten million boxes


def read_text(path: Location) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Divide it.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as CSV UTF-8.") from error


def labelled_rows(
    table: Location, required: Sequence[str], optional: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, with their line numbers. The split is in lower case."""
    spellings: dict[tuple[str, str], str] = {}
    for line, row in _rows(table, required, optional):
        where = f"{table}, line {line}"
        for column in (name for name in (*required, "camera") if name in row):
            if not (value := row[column]):
                raise InputError(f"{where} has no {column}. Fill it in, or remove the line.")
            if (first := spellings.setdefault((column, value.casefold()), value)) != value:
                raise InputError(
                    f"{where}: the {column} '{value}' is written '{first}' on an earlier line. "
                    "Use one spelling, or names that differ by more than letter case."
                )
        if "split" in row:
            if (split := row["split"].lower()) not in SPLITS:
                raise InputError(
                    f"{where} has the split '{row['split']}'. {suggest(split, SPLITS)}"
                )
            row["split"] = split
        yield line, row


def _rows(
    table: Location, required: Sequence[str], optional: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    def is_header(cells: list[str]) -> bool:
        return set(required) <= {cell.strip().lower() for cell in cells}

    text = read_text(table)
    separators = (
        separator
        for line in text.splitlines()
        for separator in SEPARATORS
        if is_header(line.replace('"', "").split(separator))
    )
    if (separator := next(separators, None)) is None:
        raise InputError(
            f"{table} has no header with the columns {' and '.join(map(repr, required))}. "
            f"Begin it with a line such as: {','.join([*required, *optional[:3]])}"
        )
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    header: list[str] = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if is_header(cells):
                header = _checked(table, [cell.lower() for cell in cells], [*required, *optional])
            elif header and any(cells):
                if any(cells[len(header) :]):
                    raise InputError(
                        f"{table}, line {reader.line_num} has more cells than the header. "
                        "Put quotes around values that contain the separator."
                    )
                cells += [""] * len(header)
                yield reader.line_num, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"{table} is not a table ({error}). Save it as CSV UTF-8.") from error


def _checked(table: Location, header: list[str], known: list[str]) -> list[str]:
    """Other columns are ignored, unless one looks like a misspelling of a missing one."""
    missing = [column for column in known if column not in header]
    for column in header:
        if column in known and header.count(column) > 1:
            raise InputError(f"{table} has two columns named '{column}'. Remove one.")
        if column not in known and difflib.get_close_matches(column, missing, cutoff=0.8):
            raise InputError(f"{table} has a column '{column}'. {suggest(column, missing)}")
    return header
