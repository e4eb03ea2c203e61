"""Reading single rows of a dataset's Parquet files, from disk, the node's cache or S3."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from threading import local
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_prep import schema
from data_prep.cache import ShardCache
from data_prep.errors import DamagedFile
from data_prep.index import Entry, Index
from data_prep.storage import Location, explaining_s3, open_file

MOST_KEPT_OPEN = 64  # local shards, by each thread
IDENTIFYING = ("first_row", "tracklet", "frames_sha256", "masks_sha256")
ANOTHER_FILE = "it holds other footage than the index says"


class Shards:
    """The files of one dataset. `edition` names their contents in the cache, if they are remote."""

    def __init__(self, index: Index, layout: str, edition: str | None = None) -> None:
        self.index, self.folder = index, index.path.parent
        self.layout, self.edition = layout, edition
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self.index, self.layout, self.edition)  # the footers are large

    def close(self) -> None:
        """Frees the files that were kept open, and their footers."""
        self._footers: dict[str, tuple[pq.FileMetaData, int]] = {}  # with the file's size
        self._per_thread = local()  # an open file cannot serve two threads

    def read_row(self, entry: Entry, part: int, columns: Sequence[str]) -> pa.Table:
        shard = entry["shard"]
        with suppress(OSError, pa.ArrowInvalid):  # a fresh attempt explains what is wrong
            if file := self._kept_open(shard):
                return _row(file, entry, part, columns)
        if self.edition and (copy := ShardCache.of_this_node().find(self._key(shard))):
            try:
                return self._read(copy, entry, part, columns)
            except DamagedFile:
                copy.unlink(missing_ok=True)
        return self._read(schema.shard_path(self.folder, shard), entry, part, columns)

    def check(self, entry: Entry) -> None:
        """The entry's shard itself, which a sound copy on this node would hide from the others."""
        with open_parquet(schema.shard_path(self.folder, entry["shard"])) as file:
            self._check_receipt(file, entry["shard"])
            _row(file, entry, 0, [])

    def copy_to_node(self, shard: str) -> None:
        ShardCache.of_this_node().add(self._key(shard), schema.shard_path(self.folder, shard))

    def _key(self, shard: str) -> str:
        return f"{self.edition}-{shard}"

    def _kept_open(self, shard: str) -> pq.ParquetFile | None:
        """Opening a local shard takes twice as long as reading a row."""
        files = vars(self._per_thread).setdefault("files", {})
        has_room = len(files) < MOST_KEPT_OPEN and isinstance(self.folder, Path)
        if shard not in files and shard in self._footers and has_room:
            source = pa.OSFile(str(schema.shard_path(self.folder, shard)))
            files[shard] = _parquet(source, self._footers[shard][0])
        return files.get(shard)

    def _read(self, path: Location, entry: Entry, part: int, columns: Sequence[str]) -> pa.Table:
        shard = entry["shard"]
        footer = self._footers.get(shard)
        with open_parquet(path, *footer or ()) as file:
            if not footer:
                self._check_receipt(file, shard)
                self._footers[shard] = file.metadata, path.stat().st_size
            return _row(file, entry, part, columns)

    def _check_receipt(self, file: pq.ParquetFile, shard: str) -> None:
        """Version 1 has none."""
        if stored := (file.metadata.metadata or {}).get(schema.RECEIPT_KEY):
            held = {tuple(map(entry.get, IDENTIFYING)) for entry in json.loads(stored)["index"]}
            rows = self._identities.filter(pc.equal(self._identities["shard"], shard))
            if not held.issuperset(zip(*(rows[k].to_pylist() for k in IDENTIFYING), strict=True)):
                raise pa.ArrowInvalid(ANOTHER_FILE)

    @cached_property
    def _identities(self) -> pa.Table:
        return self.index.table(["shard", *IDENTIFYING])


@contextmanager
def open_parquet(
    path: Location,
    footer: pq.FileMetaData | None = None,
    size: int | None = None,
    read_ahead: bool = False,
) -> Iterator[pq.ParquetFile]:
    is_local = isinstance(path, Path)
    with explaining_s3(path):
        try:
            with (
                pa.OSFile(str(path)) if is_local else open_file(path, read_ahead, size) as source,
                _parquet(source, footer) as file,
            ):
                yield file
        except (OSError, pa.ArrowInvalid) as error:
            if isinstance(error, PermissionError) or (not is_local and _is_outage(error)):
                raise
            raise DamagedFile.at(path, error) from error


def stored_columns(
    file: pq.ParquetFile, entry: Entry, columns: Sequence[str]
) -> dict[str, list[Any]]:
    """One tracklet's entries, for all its moments."""
    parts = -(-len(entry["has_frames"]) // schema.FRAMES_PER_ROW)
    rows = [_row(file, entry, part, columns) for part in range(parts)]
    return {name: [each for row in rows for each in row[name][0].as_py()] for name in columns}


def stored_files(file: pq.ParquetFile, entry: Entry, column: str) -> dict[int, bytes]:
    """All of one tracklet's `frames`, `masks` or `keypoints`, by frame number."""
    numbers, files = stored_columns(file, entry, ["frame_numbers", column]).values()
    return {number: each for number, each in zip(numbers, files, strict=True) if each is not None}


def _row(file: pq.ParquetFile, entry: Entry, part: int, columns: Sequence[str]) -> pa.Table:
    if (number := entry["first_row"] + part) < file.num_row_groups:
        row = file.read_row_group(number, columns=["tracklet", *columns], use_threads=False)
        if row["tracklet"][0].as_py() == entry["tracklet"]:
            return row
    raise pa.ArrowInvalid(ANOTHER_FILE)


def _parquet(source: Any, footer: pq.FileMetaData | None) -> pq.ParquetFile:
    return pq.ParquetFile(
        source, metadata=footer, pre_buffer=False, page_checksum_verification=True
    )


def _is_outage(error: Exception) -> bool:
    from data_prep.s3 import is_outage

    return is_outage(error)
