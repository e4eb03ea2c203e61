"""A dataset's index. A column is decoded when it is first used, since most commands use few."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_prep import schema
from data_prep.errors import DamagedFile
from data_prep.storage import Location, explaining_s3

type Entry = Mapping[str, Any]  # what the index says about one tracklet


class Index:
    def __init__(self, path: Location, contents: bytes, length: int | None = None) -> None:
        """Rows past `length` are those of an append that was cut short."""
        self.path, self.contents, self.length = path, contents, length
        self._columns: dict[str, list[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.path, self.contents, self.length)

    @classmethod
    def read(cls, path: Location, length: int | None = None) -> Self:
        with explaining_s3(path):
            try:
                return cls(path, path.read_bytes(), length)
            except FileNotFoundError as error:
                raise DamagedFile.at(path, error) from error

    def table(self, names: Sequence[str] = schema.INDEX_SCHEMA.names) -> pa.Table:
        """In today's schema, whichever version was stored."""
        try:
            file = pq.ParquetFile(pa.BufferReader(self.contents), page_checksum_verification=True)
            if lacking := set(schema.FIRST_INDEX_COLUMNS) - set(file.schema_arrow.names):
                raise pa.ArrowInvalid(f"it has no column {min(lacking)}")
            stored = file.read(names, use_threads=False)[: self.length]
        except (OSError, pa.ArrowInvalid) as error:
            raise DamagedFile.at(self.path, error) from error
        rows = file.metadata.num_rows if self.length is None else self.length
        if file.metadata.num_rows < rows:
            raise DamagedFile.at(self.path, "it has fewer tracklets than the manifest counts")
        return pa.table({name: _current(stored, name, rows) for name in names})

    def column(self, name: str) -> list[Any]:
        if name not in self._columns:
            values, first = self.table([name])[0].to_pylist(), {}  # type: ignore[var-annotated]
            self._columns[name] = [first.setdefault(each, each) for each in values]  # one copy
        return self._columns[name]


@dataclass(frozen=True, slots=True)
class Row(Mapping[str, Any]):
    index: Index
    number: int

    def __getitem__(self, name: str) -> Any:
        return self.index.column(name)[self.number]

    def __iter__(self) -> Iterator[str]:
        return iter(schema.INDEX_SCHEMA.names)

    def __len__(self) -> int:
        return len(schema.INDEX_SCHEMA)


def _current(stored: pa.Table, name: str, rows: int) -> pa.Array | pa.ChunkedArray:
    if name not in stored.column_names:
        return pa.nulls(rows, schema.INDEX_SCHEMA.field(name).type)
    if name == "shard" and pa.types.is_integer(stored[name].type):  # before version 3
        number = pc.utf8_lpad(stored[name].cast(pa.string()), 5, "0")
        return pc.binary_join_element_wise(number, "parquet", ".")
    return stored[name]
