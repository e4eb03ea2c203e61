"""Giving masks to the tracklets of a shard that have none."""

import pyarrow.parquet as pq

from data_prep import schema
from data_prep.dataset import Entry, labels_of
from data_prep.errors import InputError
from data_prep.footage import load_footage
from data_prep.segmentation import Segment, masks_for
from data_prep.shard_files import open_parquet
from data_prep.shards import HASHED_COLUMNS, Receipt, shard_writer
from data_prep.storage import Location


def crops_to_segment(receipt: Receipt) -> int:
    return sum(len(entry["has_frames"]) for entry in receipt.index if not entry["masks_sha256"])


def add_masks(dataset: Location, number: int, segment: Segment, name: str) -> int:
    """Replaces the shard, and returns how many crops a model has segmented in it."""
    if not (receipt := Receipt.read(dataset, number)):
        raise InputError(f"A worker cannot read the shards in {dataset}. Use a shared folder.")
    if receipt.segmenter:  # by a worker that was lost before it could say so
        return sum(len(entry["has_frames"]) for entry in receipt.index if entry["segmenter"])
    new = receipt.model_copy(update={"index": [], "segmenter": name})
    with (
        shard_writer(dataset, number, new) as writer,
        open_parquet(schema.shard_path(dataset, number)) as file,
    ):
        # A sheet takes crops from several tracklets, so that it is full.
        lacking = (entry for entry in receipt.index if not entry["masks_sha256"])
        crops = (frame for entry in lacking for frame in _column(file, entry, "frames").values())
        made = masks_for(crops, segment)
        for entry in receipt.index:
            frames, masks, keypoints = (_column(file, entry, column) for column in HASHED_COLUMNS)
            segmenter = None if masks else name
            masks = masks or dict(zip(frames, made, strict=False))
            footage = load_footage(entry["tracklet"], frames, masks, keypoints)
            writer.add(labels_of(entry), footage, origin=entry["origin"], segmenter=segmenter)
    return crops_to_segment(receipt)


def _column(file: pq.ParquetFile, entry: Entry, column: str) -> dict[int, bytes]:
    parts = -(-len(entry["has_frames"]) // schema.FRAMES_PER_ROW)
    rows = range(entry["first_row"], entry["first_row"] + parts)
    return {
        number: value
        for row in file.read_row_groups(rows, ["frame_numbers", column], False).to_pylist()
        for number, value in zip(row["frame_numbers"], row[column], strict=True)
        if value is not None
    }
