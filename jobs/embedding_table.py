"""The embedding table: Parquet with labels and one vector a tracklet, from gaitfuse or any tool."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain, compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel

from data_prep.errors import InputError, suggest
from data_prep.labels import LABEL_COLUMNS, REQUIRED_LABELS, SPLITS, TEST_SPLITS, Labels
from data_prep.names import one_spelling
from data_prep.schema import LABEL_FIELDS, check_version
from data_prep.storage import Location, open_file
from reid_models.protocols import Division, Protocol, TestOptions

FORMAT_VERSION = 1
METADATA_KEY = b"gaitfuse"
ROWS_READ = 128  # wide rows decode faster, and in less memory, in small blocks

type Embeddings = NDArray[np.float32]


class Provenance(BaseModel):
    """What made a table. One from another tool has none."""

    format_version: int = FORMAT_VERSION
    weights_sha256: str = ""
    model: str = ""
    dataset: str = ""  # where it lay
    dataset_fingerprint: str = ""
    options: TestOptions = TestOptions()
    division: Division = Division()  # that gave the rows their splits
    seen_test_people: list[str] = []
    left_out: int = 0  # test tracklets that lacked what the model needs


def write_table(
    path: Path, blocks: Iterable[tuple[Sequence[Labels], Embeddings]], provenance: Provenance
) -> int:
    """Writes block by block, and returns the embeddings' width."""
    remaining = iter(blocks)
    first = next(remaining)
    width = first[1].shape[1]
    fields = [*LABEL_FIELDS, ("embedding", pa.list_(pa.float32(), width))]
    schema = pa.schema(fields, {METADATA_KEY: provenance.model_dump_json()})
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for labels, embeddings in chain([first], remaining):
            table = pa.Table.from_pylist(
                [asdict(label) for label in labels], pa.schema(LABEL_FIELDS)
            )
            vectors = pa.FixedSizeListArray.from_arrays(embeddings.ravel(), width)
            writer.write_table(table.append_column(schema.field("embedding"), vectors))
    return width


def read_provenance(path: Location) -> Provenance:
    with _opened(path) as file:
        stored = (file.schema_arrow.metadata or {}).get(METADATA_KEY, b"{}")
    check_version(path, json.loads(stored).get("format_version", 0), FORMAT_VERSION)
    return Provenance.model_validate_json(stored)


def read_test_rows(path: Location, protocol: Protocol) -> tuple[list[Labels], Embeddings]:
    """The query and gallery rows. Other rows' embeddings are never held in memory together."""
    with _opened(path) as file:
        names = _column_names(path, file.schema_arrow)
        labels = protocol.divided(_labels(path, file, names))
        wanted = np.array([label.split in TEST_SPLITS for label in labels], bool)
        embeddings = _embeddings(path, file, names["embedding"], labels, wanted)
    return list(compress(labels, wanted)), embeddings


def similarities_to(
    path: Location, query: NDArray[np.float32]
) -> tuple[list[Labels], NDArray[np.float32]]:
    """Of each row but the junk, in a table that `embed` wrote. It is read a block at a time."""
    with _opened(path) as file:
        labels = _labels(path, file, _column_names(path, file.schema_arrow))
        blocks = file.iter_batches(ROWS_READ, columns=["embedding"], use_threads=False)
        found = [block[0].flatten().to_numpy().reshape(len(block), -1) @ query for block in blocks]
    wanted = [label.split != "junk" for label in labels]
    return list(compress(labels, wanted)), np.concatenate(found)[wanted]


@contextmanager
def _opened(path: Location) -> Iterator[pq.ParquetFile]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Write one with `gaitfuse embed`.")
    try:
        with (
            pa.OSFile(str(path)) if isinstance(path, Path) else open_file(path) as source,
            pq.ParquetFile(source, pre_buffer=False, buffer_size=2**20) as file,
        ):
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is not an embedding table ({error}). It must be Parquet, with the text "
            f"columns {', '.join(REQUIRED_LABELS)}, and a list of numbers as embedding."
        ) from error


def _column_names(path: Location, schema: pa.Schema) -> dict[str, str]:
    names = {name.strip().lower(): name for name in schema.names}
    for column in (*REQUIRED_LABELS, "embedding"):
        if column not in names:
            raise InputError(
                f"{path} has no column '{column}', only {', '.join(schema.names)}. Add it."
            )
    return names


def _labels(path: Location, file: pq.ParquetFile, names: dict[str, str]) -> list[Labels]:
    present = [column for column in LABEL_COLUMNS if column in names]
    table, columns = file.read([names[column] for column in present]), {}
    for column in present:
        values = table[names[column]].cast(pa.string()).to_pylist()
        columns[column] = [(value or "").strip() for value in values]
        if column in REQUIRED_LABELS and "" in columns[column]:
            raise InputError(
                f"{path}, row {columns[column].index('')} has no {column}. Fill it in."
            )
    columns["split"] = [split.lower() for split in columns["split"]]
    for column in ("person", "camera"):
        columns[column] = [*map(one_spelling(columns[column]).__getitem__, columns[column])]
    for split in set(columns["split"]) - set(SPLITS):
        raise InputError(f"{path} has the split '{split}'. {suggest(split, SPLITS)}")
    return [
        Labels(**{column: value for column, value in zip(present, row, strict=True) if value})
        for row in zip(*columns.values(), strict=True)
    ]


def _embeddings(
    path: Location,
    file: pq.ParquetFile,
    column: str,
    labels: list[Labels],
    wanted: NDArray[np.bool_],
) -> Embeddings:
    result, read, filled = np.empty((0, 0), np.float32), 0, 0
    for batch in file.iter_batches(ROWS_READ, columns=[column], use_threads=False):
        rows = np.flatnonzero(wanted[read : read + len(batch)])
        if len(rows):
            lists = batch[0].take(rows)
            lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
            if not filled:
                result = np.empty((wanted.sum(), max(lengths[0], 1)), np.float32)
            is_bad = lengths != result.shape[1]
            if not is_bad.any():
                values = (
                    lists.flatten().cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
                )
                result[filled : filled + len(rows)] = values.reshape(len(rows), -1)
                is_bad = ~np.isfinite(result[filled : filled + len(rows)]).all(axis=1)
            if is_bad.any():
                raise InputError(
                    f"In {path}, the embedding of {labels[read + rows[is_bad.argmax()]].tracklet} "
                    "is empty, not finite, or not as long as the others. Embed it again."
                )
        read, filled = read + len(batch), filled + len(rows)
    return result
