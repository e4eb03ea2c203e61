"""Random access to prepared datasets. Needs no Ray, and is safe to share between threads."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np

from data_prep import schema
from data_prep.errors import InputError
from data_prep.footage import Footage, Positions
from data_prep.labels import BENCHMARKS, LABEL_COLUMNS, Labels
from data_prep.shard_files import Shards, open_parquet
from data_prep.silhouettes import GAIT_VERSION
from data_prep.storage import Location, explaining_s3, locate

type Entry = dict[str, Any]  # a row of the index

REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class StoredFootage:
    """Footage that fetches only the rows and columns asked for."""

    shards: Shards
    entry: Entry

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
            row = self.shards.read_row(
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


@dataclass
class Tracklets:
    """Labelled footage: a dataset, a dataset as a protocol divides it, or several together."""

    name: str
    fingerprint: str
    labels: list[Labels]
    stored: list[StoredFootage]

    def __len__(self) -> int:
        return len(self.labels)

    def in_splits(self, *splits: str) -> list[int]:
        return [i for i, label in enumerate(self.labels) if label.split in splits]

    def footage(self, tracklet: int) -> StoredFootage:
        return self.stored[tracklet]

    def entry(self, tracklet: int) -> Entry:
        return self.stored[tracklet].entry

    def length(self, tracklet: int) -> int:
        return len(self.entry(tracklet)["has_frames"])

    def has(self, tracklet: int, column: str) -> bool:
        """Whether the tracklet has any `frames`, or any `silhouettes`."""
        return 1 in self.entry(tracklet)[f"has_{column}"]

    def quality(self, tracklet: int) -> float:
        """The lower of the silhouettes' mean and the GEI's."""
        entry = self.entry(tracklet)
        return min(score for score in (entry["quality"], entry["gei_quality"]) if score is not None)

    def gait_version(self, tracklets: Sequence[int]) -> int:
        """How most of their GEIs were made. Only tracklets of version 1 have no `origin`."""
        newer = sum(bool(self.entry(i)["origin"]) for i in tracklets)
        return GAIT_VERSION if 2 * newer >= len(tracklets) else 1

    def signatures(self, tracklet: int) -> set[str]:
        """Recognise this person's footage in any dataset, however that one is split."""
        entry, layout = self.entry(tracklet), self.stored[tracklet].shards.layout
        # A benchmark's person is the same person whichever of its files were prepared.
        marks = (entry["frames_sha256"], entry["masks_sha256"], layout in BENCHMARKS and layout)
        return {
            hashlib.sha256(f"{entry['person']}:{mark}".encode()).hexdigest()[:16]
            for mark in marks
            if mark
        }

    def locations(self) -> list[str]:
        return [str(shards.folder) for shards in dict.fromkeys(each.shards for each in self.stored)]

    def check_shards(self) -> None:
        """Finds a missing or truncated shard before a long job does."""
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(lambda pair: pair[0].check(pair[1]), self._shards_of(range(len(self)))))

    @contextmanager
    def caching(self, tracklets: Iterable[int]) -> Iterator[None]:
        """Copies these tracklets' remote shards to this node in the background, as far as they fit.

        Until a shard has come, its rows are read from where it is.
        """
        wanted = [pair for pair in self._shards_of(tracklets) if pair[0].edition]

        def copy() -> None:
            with suppress(IndexError):
                while True:
                    shards, number = wanted.pop()
                    with suppress(InputError, OSError), explaining_s3(shards.folder):
                        shards.copy_to_node(number)

        Thread(target=copy, daemon=True).start()
        try:
            yield
        finally:
            wanted.clear()

    def _shards_of(self, tracklets: Iterable[int]) -> list[tuple[Shards, int]]:
        return [*dict.fromkeys((self.stored[i].shards, self.entry(i)["shard"]) for i in tracklets)]

    def relabelled(self, labels: Iterable[Labels]) -> Tracklets:
        return Tracklets(self.name, self.fingerprint, list(labels), self.stored)


class Dataset(Tracklets):
    def __init__(self, location: str | Location) -> None:
        self.path = locate(location)
        self.manifest = schema.Manifest.read(self.path)
        with open_parquet(self.path / schema.INDEX) as file:
            # Further rows are those of an append that was cut short.
            index = file.read()[: self.manifest.tracklets].to_pylist()
        blank = dict.fromkeys(schema.INDEX_SCHEMA.names)
        edition = None
        if not isinstance(self.path, Path):  # the fingerprint does not say which row lies where
            contents = repr((str(self.path), self.manifest.format_version, index))
            edition = hashlib.sha256(contents.encode()).hexdigest()[:32]
        shards = Shards(self.path, self.manifest.layout, edition)
        super().__init__(
            str(self.path),
            self.manifest.fingerprint,
            [labels_of(entry) for entry in index],
            [StoredFootage(shards, blank | entry) for entry in index],
        )


def read_each[Result](
    read: Callable[..., Result], footage: Sequence[Footage], *more: Iterable[Any]
) -> list[Result]:
    """As `map` does. Footage on S3 is read side by side, since each request is mostly a wait."""
    if not any(isinstance(each, StoredFootage) and each.shards.edition for each in footage):
        return list(map(read, footage, *more, strict=True))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(read, footage, *more))


def labels_of(entry: Entry) -> Labels:
    return Labels(*(entry[name] for name in LABEL_COLUMNS))


def combine(parts: Sequence[Tracklets]) -> Tracklets:
    """One dataset's person 001 is not another's, so names get their dataset's number, from 1."""
    if len(parts) == 1:
        return parts[0]
    owners: dict[str, Tracklets] = {}
    for part in parts:
        for i in part.in_splits("train", "val"):
            for signature in part.signatures(i):
                if (owner := owners.setdefault(signature, part)) is not part:
                    raise InputError(
                        f"{owner.name} and {part.name} both hold the person "
                        f"'{part.labels[i].person}', who would be taken for two people. Name one "
                        "of them, or gather the footage in one dataset with `prepare --append`."
                    )
    return Tracklets(
        " + ".join(part.name for part in parts),
        hashlib.sha256("".join(part.fingerprint for part in parts).encode()).hexdigest(),
        [
            replace(label, person=f"{number}/{label.person}", camera=f"{number}/{label.camera}")
            for number, part in enumerate(parts, 1)
            for label in part.labels
        ],
        [footage for part in parts for footage in part.stored],
    )
