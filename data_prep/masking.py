"""Giving masks to the tracklets of a shard that have none."""

from data_prep import schema
from data_prep.dataset import labels_of
from data_prep.errors import InputError
from data_prep.footage import load_footage
from data_prep.segmentation import Segment, masks_for
from data_prep.shard_files import open_parquet, stored_files
from data_prep.shards import HASHED_COLUMNS, Receipt, shard_writer
from data_prep.storage import Location


def crops_to_segment(receipt: Receipt) -> int:
    return sum(len(entry["has_frames"]) for entry in receipt.index if not entry["masks_sha256"])


def add_masks(dataset: Location, shard: str, copy: str, segment: Segment, name: str) -> None:
    """Writes the shard again, with masks from the segmenter `name`, as the file `copy`."""
    if not (receipt := Receipt.read(dataset, shard)):
        raise InputError(f"A worker cannot read the shards in {dataset}. Use a shared folder.")
    new = receipt.model_copy(update={"index": [], "segmenter": name})
    with (
        shard_writer(dataset, copy, new) as writer,
        open_parquet(schema.shard_path(dataset, shard)) as file,
    ):
        # A sheet takes crops from several tracklets, so that it is full.
        lacking = (entry for entry in receipt.index if not entry["masks_sha256"])
        crops = (
            frame for entry in lacking for frame in stored_files(file, entry, "frames").values()
        )
        made = masks_for(crops, segment)
        for entry in receipt.index:
            frames, masks, keypoints = (
                stored_files(file, entry, column) for column in HASHED_COLUMNS
            )
            segmenter = None if masks else name
            masks = masks or dict(zip(frames, made, strict=False))
            footage = load_footage(entry["tracklet"], frames, masks, keypoints)
            writer.add(labels_of(entry), footage, origin=entry["origin"], segmenter=segmenter)
