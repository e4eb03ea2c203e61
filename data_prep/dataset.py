"""Random access to a prepared dataset. Needs no Ray, and is safe to share between threads."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_prep import schema
from data_prep.errors import InputError
from data_prep.footage import Positions
from data_prep.labels import LABEL_COLUMNS, Labels
from data_prep.storage import local_path


class Dataset:
    def __init__(self, location: str | Path) -> None:
        self.path = local_path(location)
        self.manifest = schema.Manifest.read(self.path)
        with _naming_damage(self.path / schema.INDEX):
            self._index = pq.ParquetFile(self.path / schema.INDEX).read().to_pylist()
        self.labels = [Labels(*(entry[name] for name in LABEL_COLUMNS)) for entry in self._index]
        self._footers: dict[int, pq.FileMetaData] = {}

    def __len__(self) -> int:
        return len(self.labels)

    def in_splits(self, *splits: str) -> list[int]:
        return [i for i, label in enumerate(self.labels) if label.split in splits]

    def length(self, tracklet: int) -> int:
        return len(self._index[tracklet]["has_frames"])

    def has(self, tracklet: int, column: str) -> bool:
        """Whether the tracklet has any `frames`, or any `silhouettes`."""
        return 1 in self._index[tracklet][f"has_{column}"]

    def quality(self, tracklet: int) -> float:
        return self._index[tracklet]["quality"]

    def footage(self, tracklet: int) -> "StoredFootage":
        return StoredFootage(self, self._index[tracklet])

    def signatures(self, tracklet: int) -> set[str]:
        """Recognise this person's footage in any dataset, however that one is split."""
        entry = self._index[tracklet]
        return {
            hashlib.sha256(f"{entry['person']}:{digest}".encode()).hexdigest()[:16]
            for digest in (entry["frames_sha256"], entry["masks_sha256"])
            if digest
        }

    def check_shards(self) -> None:
        """Finds a missing or truncated shard before a long job does."""
        for shard in {entry["shard"] for entry in self._index}:
            self.read_row(shard, 0, [])

    def read_row(self, shard: int, row: int, columns: Sequence[str]) -> pa.Table:
        path = schema.shard_path(self.path, shard)
        # Opening is cheap once the footer is known, and an open file cannot serve two threads.
        with (
            _naming_damage(path),
            pq.ParquetFile(
                pa.OSFile(str(path)),
                metadata=self._footers.get(shard),
                pre_buffer=False,
                page_checksum_verification=True,
            ) as file,
        ):
            self._footers[shard] = file.metadata
            return file.read_row_group(row, columns=columns, use_threads=False)


@dataclass(frozen=True)
class StoredFootage:
    """Footage that fetches only the rows and columns asked for."""

    dataset: Dataset
    entry: dict[str, Any]

    def positions(self, column: str) -> Positions:
        return np.flatnonzero(np.frombuffer(self.entry[f"has_{column}"], np.uint8))

    def take(self, wanted: Mapping[str, Iterable[int]]) -> dict[str, list[Any]]:
        places = {
            column: [divmod(int(position), schema.FRAMES_PER_ROW) for position in positions]
            for column, positions in wanted.items()
        }
        columns_by_part: dict[int, set[str]] = {}
        for column, pairs in places.items():
            for part, _ in pairs:
                columns_by_part.setdefault(part, set()).add(column)
        cells = {}
        for part, columns in columns_by_part.items():
            row = self.dataset.read_row(
                self.entry["shard"], self.entry["first_row"] + part, sorted(columns)
            )
            for column in columns:
                cell = row[column][0]
                cells[part, column] = (
                    [cell] * schema.FRAMES_PER_ROW if column == "gei" else cell.values
                )
        return {
            column: [cells[part, column][offset].as_py() for part, offset in pairs]
            for column, pairs in places.items()
        }


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(
            f"{path} is missing or damaged ({error}). Copy or prepare the dataset again."
        ) from error
