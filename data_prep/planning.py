"""Dividing a source into shards, and recognising work that is done already."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from data_prep.layouts.source import SourceTracklet
from data_prep.schema import FORMAT_VERSION
from data_prep.storage import Location, file_versions

FEWEST_FRAMES_PER_SHARD, MOST_FRAMES_PER_SHARD = 2_000, 20_000
FEWEST_TO_SEGMENT = 500  # segmenting is so slow that smaller shards share it out better
WANTED_SHARDS = 64


@dataclass
class ShardPlan:
    tracklets: list[SourceTracklet]
    task: int  # shards that are cut from one long video share a task
    file: str = ""  # its name, which no other shard ever has

    def __len__(self) -> int:
        return sum(map(len, self.tracklets))

    def digest(self) -> str:
        """Changes with the labels, and when any of the files is touched."""
        digest = hashlib.sha256(f"{FORMAT_VERSION}".encode())
        by_folder: dict[Location, list[str]] = defaultdict(list)
        for tracklet in self.tracklets:
            digest.update(repr((tracklet.labels, tracklet.portion())).encode())
            poses = [(path.parent, [path.name]) for path in filter(None, [tracklet.keypoints])]
            for folder, names in tracklet.files() + poses:
                by_folder[folder] += names
        for folder, names in by_folder.items():
            digest.update(repr((str(folder), names, file_versions(folder, names))).encode())
        return digest.hexdigest()


def plan_shards(tracklets: Sequence[SourceTracklet], will_segment: bool) -> list[ShardPlan]:
    """Depends on the source alone, so that any cluster writes the same dataset."""
    fewest = FEWEST_TO_SEGMENT if will_segment else FEWEST_FRAMES_PER_SHARD
    size = min(max(sum(map(len, tracklets)) // WANTED_SHARDS, fewest), MOST_FRAMES_PER_SHARD)
    plans: list[ShardPlan] = []
    filled = size
    for group in by_stream(tracklets):
        is_long = len(group) > 1 and sum(map(len, group)) > size
        task = len(plans)
        for place, tracklet in enumerate(group):
            if (filled >= size and (is_long or place == 0)) or (is_long and place == 0):
                plans.append(ShardPlan([], task))
                filled = 0
            plans[-1].tracklets.append(tracklet)
            filled += len(tracklet)
        filled = size if is_long else filled
    return plans


def by_stream(tracklets: Sequence[SourceTracklet]) -> Iterator[list[SourceTracklet]]:
    """Runs of tracklets that are read together."""
    for _, group in groupby(tracklets, lambda each: each.stream or each.labels.tracklet):
        yield list(group)
