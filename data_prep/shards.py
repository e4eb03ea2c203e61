"""Planning shards, writing one, and sealing a dataset with its index and manifest."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from data_prep import schema
from data_prep.errors import InputError
from data_prep.footage import SEQUENCE_COLUMNS, LoadedFootage, load_footage
from data_prep.keypoints import read_keypoints
from data_prep.labels import LABEL_COLUMNS
from data_prep.layouts.source import ImageFolder, SourceTracklet
from data_prep.schema import FRAMES_PER_ROW, Manifest, Skipped

FEWEST_FRAMES_PER_SHARD, MOST_FRAMES_PER_SHARD = 2_000, 20_000
WANTED_SHARDS = 64
MAX_UNREADABLE_SHARE = 0.05
MAX_IMAGE_BYTES = 200_000_000
HASHED_COLUMNS = ("frames", "masks", "keypoints")

# Frames and masks are compressed already.
COMPRESSION = {"silhouettes.list.element": "zstd", "gei": "zstd"}


@dataclass(frozen=True)
class ShardPlan:
    number: int
    tracklets: list[SourceTracklet]


@dataclass
class WrittenShard:
    number: int
    moments: int  # as planned, for progress
    files: int = 0
    index: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def plan_shards(tracklets: Sequence[SourceTracklet]) -> list[ShardPlan]:
    """Depends on the source alone, so that any cluster writes the same dataset."""
    size = sum(map(len, tracklets)) // WANTED_SHARDS
    size = min(max(size, FEWEST_FRAMES_PER_SHARD), MOST_FRAMES_PER_SHARD)
    plans: list[ShardPlan] = []
    filled = size
    for tracklet in tracklets:
        if filled >= size:
            plans.append(ShardPlan(len(plans), []))
            filled = 0
        plans[-1].tracklets.append(tracklet)
        filled += len(tracklet)
    return plans


def write_shard(plan: ShardPlan, dataset: Path) -> WrittenShard:
    """Writes each row as its own row group, which is what makes random access fast."""
    written = WrittenShard(plan.number, sum(map(len, plan.tracklets)))
    path = schema.shard_path(dataset, plan.number)
    path.parent.mkdir(exist_ok=True)
    rows_written = 0
    with pq.ParquetWriter(
        path,
        schema.SHARD_SCHEMA,
        compression=COMPRESSION,
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for tracklet in plan.tracklets:
            written.files += len(tracklet.frames.names) + len(tracklet.masks.names)
            footage = _load(tracklet, written.skipped)
            if not footage.frame_numbers:
                continue
            labels = asdict(tracklet.labels)
            rows = [labels | row for row in _rows(footage)]
            writer.write_table(pa.Table.from_pylist(rows, schema.SHARD_SCHEMA), row_group_size=1)
            place = {"shard": plan.number, "first_row": rows_written}
            written.index.append(labels | place | _describe(footage))
            rows_written += len(rows)
    return written


def seal(
    dataset: Path,
    shards: Iterable[WrittenShard],
    skipped: list[Skipped],
    settings: dict[str, str | int],
) -> None:
    """Writes the index and then the manifest, whose presence marks the dataset as complete."""
    ordered = sorted(shards, key=lambda shard: shard.number)
    index = [entry for shard in ordered for entry in shard.index]
    unreadable = [item for shard in ordered for item in shard.skipped]
    files = sum(shard.files for shard in ordered)
    if len(unreadable) > MAX_UNREADABLE_SHARE * files:
        raise InputError(
            f"{len(unreadable):,} of {files:,} images are unreadable, over the limit of "
            f"{MAX_UNREADABLE_SHARE:.0%}. The first is {unreadable[0].path}: "
            f"{unreadable[0].reason}. Copy the source again, or remove these files."
        )
    pq.write_table(pa.Table.from_pylist(index, schema.INDEX_SCHEMA), dataset / schema.INDEX)
    identifying = (*LABEL_COLUMNS, *(f"{column}_sha256" for column in HASHED_COLUMNS))
    content = json.dumps([[entry[key] for key in identifying] for entry in index])
    manifest = Manifest(
        format_version=schema.FORMAT_VERSION,
        fingerprint=hashlib.sha256(content.encode()).hexdigest(),
        tracklets=len(index),
        frames=sum(len(entry["has_frames"]) for entry in index),
        people=sorted({entry["person"] for entry in index if entry["split"] != "junk"}),
        settings=settings,
        skipped=skipped + unreadable,
    )
    (dataset / schema.MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")


def _load(tracklet: SourceTracklet, skipped: list[Skipped]) -> LoadedFootage:
    footage = load_footage(
        tracklet.labels.tracklet,
        _read_files(tracklet.frames, skipped),
        _read_files(tracklet.masks, skipped),
        read_keypoints(tracklet.keypoints) if tracklet.keypoints else {},
    )
    for column, number, reason in footage.unreadable:
        folder = tracklet.frames if column == "frames" else tracklet.masks
        skipped.append(Skipped(path=str(folder.path / folder.names[number]), reason=reason))
    return footage


def _read_files(folder: ImageFolder, skipped: list[Skipped]) -> dict[int, bytes]:
    contents = {}
    for number, name in folder.names.items():
        path = folder.path / name
        try:
            if path.stat().st_size > MAX_IMAGE_BYTES:
                raise OSError(0, f"the file is over {MAX_IMAGE_BYTES:,} bytes")
            contents[number] = path.read_bytes()
        except OSError as error:
            skipped.append(Skipped(path=str(path), reason=str(error.strerror)))
    return contents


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
        f"has_{column}": bytes(entry is not None for entry in footage.columns[column])
        for column in ("frames", "silhouettes")
    }
    qualities = [quality for quality in footage.columns["quality"] if quality is not None]
    description["quality"] = sum(qualities) / max(len(qualities), 1)
    for column in HASHED_COLUMNS:
        digest = hashlib.sha256()
        present = footage.positions(column)
        for position in present:
            digest.update(f"{footage.frame_numbers[position]}:".encode())
            digest.update(footage.columns[column][position])
        description[f"{column}_sha256"] = digest.hexdigest() if len(present) else None
    return description
