"""Writing shards. Each appears whole, with a receipt in its footer that says what it holds."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from data_prep import schema, sketches
from data_prep.errors import DamagedFile, InputError
from data_prep.footage import SEQUENCE_COLUMNS, LoadedFootage, load_footage
from data_prep.keypoints import read_keypoints
from data_prep.labels import Labels
from data_prep.layouts.source import Images, SourceTracklet
from data_prep.origins import Origins
from data_prep.planning import ShardPlan, by_stream
from data_prep.schema import FRAMES_PER_ROW, RECEIPT_KEY, Skipped
from data_prep.shard_files import open_parquet
from data_prep.storage import Location, written_whole

HASHED_COLUMNS = ("frames", "masks", "keypoints")

# Frames and masks are compressed already.
COMPRESSION = {"silhouettes.list.element": "zstd", "gei": "zstd"}


class Receipt(BaseModel):
    digest: str  # of the plan
    index: list[dict[str, Any]] = []
    images: int = 0  # that were read
    unreadable: list[Skipped] = []
    skipped: list[Skipped] = []
    mask_shifts: list[int] = []
    segmenter: str | None = None

    @classmethod
    def read(cls, dataset: Location, name: str) -> Receipt | None:
        """None for a shard that is missing or damaged."""
        try:
            with open_parquet(schema.shard_path(dataset, name)) as file:
                stored = (file.metadata.metadata or {}).get(RECEIPT_KEY)
        except DamagedFile:
            return None
        return cls.model_validate_json(stored) if stored else None


@dataclass
class ShardWriter:
    file: pq.ParquetWriter
    name: str
    receipt: Receipt
    rows: int = 0

    def add(self, labels: Labels, footage: LoadedFootage, **provenance: str | None) -> None:
        """Writes each row as its own row group, which is what makes random access fast."""
        rows = [asdict(labels) | row for row in _rows(footage)]
        self.file.write_table(pa.Table.from_pylist(rows, schema.SHARD_SCHEMA), row_group_size=1)
        place = {"shard": self.name, "first_row": self.rows}
        self.receipt.index.append(asdict(labels) | place | _describe(footage) | provenance)
        self.rows += len(rows)


@contextmanager
def shard_writer(dataset: Location, name: str, receipt: Receipt) -> Iterator[ShardWriter]:
    with (
        written_whole(schema.shard_path(dataset, name)) as path,
        pq.ParquetWriter(
            path,
            schema.SHARD_SCHEMA,
            compression=COMPRESSION,
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        ) as file,
    ):
        yield ShardWriter(file, name, receipt)
        file.add_key_value_metadata({RECEIPT_KEY: receipt.model_dump_json()})


def write_shards(plans: Sequence[ShardPlan], dataset: Location) -> None:
    """The shards of one task, in one pass over any video or archive that they share."""
    groups = by_stream([tracklet for plan in plans for tracklet in plan.tracklets])
    images = (found for group in groups for found in type(group[0]).read(group))
    origins = Origins()
    for plan in plans:
        with shard_writer(dataset, plan.file, Receipt(digest=plan.digest())) as writer:
            for tracklet in plan.tracklets:
                footage = _load(tracklet, found := next(images), writer.receipt)
                if footage.frame_numbers:
                    writer.add(tracklet.labels, footage, origin=origins.of(tracklet, found))


def _load(tracklet: SourceTracklet, found: Images, receipt: Receipt) -> LoadedFootage:
    keypoints = read_keypoints(tracklet.keypoints, found.corners) if tracklet.keypoints else {}
    if keypoints and found.frames and keypoints.keys().isdisjoint(found.frames):
        raise InputError(
            f"{tracklet.keypoints} has keypoints for frames {min(keypoints)} to {max(keypoints)}, "
            f"and the tracklet has {min(found.frames)} to {max(found.frames)}. Use its numbers."
        )
    footage = load_footage(tracklet.labels.tracklet, found.frames, found.masks, keypoints)
    receipt.images += len(found.frames) + len(found.masks) + len(found.unreadable)
    receipt.skipped += found.skipped
    receipt.unreadable += found.unreadable + [
        Skipped(path=tracklet.image_name(column, number), reason=reason)
        for column, number, reason in footage.unreadable
    ]
    if found.mask_shift is not None:
        receipt.mask_shifts.append(found.mask_shift)
    return footage


def _rows(footage: LoadedFootage) -> Iterable[dict[str, Any]]:
    for part, start in enumerate(range(0, len(footage.frame_numbers), FRAMES_PER_ROW)):
        span = slice(start, start + FRAMES_PER_ROW)
        yield {
            "part": part,
            "frame_numbers": footage.frame_numbers[span],
            "gei": footage.columns["gei"][0],
            **{column: footage.columns[column][span] for column in SEQUENCE_COLUMNS},
        }


def _describe(footage: LoadedFootage) -> dict[str, Any]:
    description: dict[str, Any] = {
        # As text, which JSON can hold and the index stores as the same bytes.
        f"has_{column}": bytes(entry is not None for entry in footage.columns[column]).decode()
        for column in ("frames", "silhouettes")
    }
    qualities = [quality for quality in footage.columns["quality"] if quality is not None]
    description["quality"] = sum(qualities) / max(len(qualities), 1)
    description |= {"gei_quality": footage.gei_quality, "cycle": footage.cycle}
    for column in HASHED_COLUMNS:
        digest = hashlib.sha256()
        present = footage.positions(column)
        for position in present:
            digest.update(f"{footage.frame_numbers[position]}:".encode())
            digest.update(footage.columns[column][position])
        description[f"{column}_sha256"] = digest.hexdigest() if len(present) else None
    return description | sketches.sketch(footage.columns)
