"""Reading single rows of a dataset's Parquet files, from disk, the node's cache or S3."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import local
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from data_prep import schema
from data_prep.cache import ShardCache
from data_prep.errors import InputError
from data_prep.storage import Location, explaining_s3, open_file

MOST_KEPT_OPEN = 64  # local shards, by each thread


class Shards:
    """The files of one dataset. `edition` names their contents in the cache, if they are remote."""

    def __init__(self, folder: Location, layout: str, edition: str | None = None) -> None:
        self.folder, self.layout, self.edition = folder, layout, edition
        self._footers: dict[int, tuple[pq.FileMetaData, int]] = {}  # with the file's size
        self._per_thread = local()  # an open file cannot serve two threads

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self.folder, self.layout, self.edition)  # the footers are large

    def read_row(self, shard: int, row: int, columns: Sequence[str]) -> pa.Table:
        with suppress(OSError, pa.ArrowInvalid):  # a fresh attempt explains what is wrong
            if file := self._kept_open(shard):
                return file.read_row_group(row, columns=columns, use_threads=False)
        if self.edition and (copy := ShardCache.of_this_node().find(self._key(shard))):
            try:
                return self._read(copy, shard, row, columns)
            except DamagedFile:
                copy.unlink(missing_ok=True)
        return self._read(schema.shard_path(self.folder, shard), shard, row, columns)

    def check(self, shard: int) -> None:
        """Of the original, which a sound copy on this node would hide from the others."""
        self._read(schema.shard_path(self.folder, shard), shard, 0, [])

    def copy_to_node(self, shard: int) -> None:
        ShardCache.of_this_node().add(self._key(shard), schema.shard_path(self.folder, shard))

    def _key(self, shard: int) -> str:
        return f"{self.edition}-{shard}.parquet"

    def _kept_open(self, shard: int) -> pq.ParquetFile | None:
        """Opening a local shard takes twice as long as reading a row."""
        files = vars(self._per_thread).setdefault("files", {})
        if shard not in files and len(files) < MOST_KEPT_OPEN and isinstance(self.folder, Path):
            footer, _ = self._footers.get(shard, (None, None))
            files[shard] = _parquet(pa.OSFile(str(schema.shard_path(self.folder, shard))), footer)
        return files.get(shard)

    def _read(self, path: Location, shard: int, row: int, columns: Sequence[str]) -> pa.Table:
        with open_parquet(path, *self._footers.get(shard, ())) as file:
            if shard not in self._footers:
                self._footers[shard] = file.metadata, path.stat().st_size
            return file.read_row_group(row, columns=columns, use_threads=False)


class DamagedFile(InputError):
    """One of a dataset's own files cannot be read."""


@contextmanager
def open_parquet(
    path: Location, footer: pq.FileMetaData | None = None, size: int | None = None
) -> Iterator[pq.ParquetFile]:
    is_local = isinstance(path, Path)
    with explaining_s3(path):
        try:
            with (
                pa.OSFile(str(path)) if is_local else open_file(path, False, size) as source,
                _parquet(source, footer) as file,
            ):
                yield file
        except (OSError, pa.ArrowInvalid) as error:
            if not is_local and (isinstance(error, PermissionError) or _is_outage(error)):
                raise
            raise DamagedFile(
                f"{path} is missing or damaged ({error}). Copy or prepare the dataset again."
            ) from error


def _parquet(source: Any, footer: pq.FileMetaData | None) -> pq.ParquetFile:
    return pq.ParquetFile(
        source, metadata=footer, pre_buffer=False, page_checksum_verification=True
    )


def _is_outage(error: Exception) -> bool:
    from data_prep.s3 import is_outage

    return is_outage(error)
