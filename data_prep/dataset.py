"""Random access to prepared datasets. Needs no Ray, and is safe to share between threads."""

import hashlib
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np

from data_prep import generations, schema
from data_prep.errors import DamagedFile, InputError
from data_prep.footage import Footage, Positions
from data_prep.index import Entry, Index, Row
from data_prep.labels import LABEL_COLUMNS, SIDES, Labels
from data_prep.recognition import Recogniser
from data_prep.shard_files import Shards
from data_prep.silhouettes import GAIT_VERSION
from data_prep.storage import Location, explaining_s3, locate

REQUESTS_AT_ONCE = 16
ROWS_CHECKED_AT_ONCE = 5_000  # a shard's footer takes 15 KB of memory for each


@dataclass(frozen=True, slots=True)
class StoredFootage:
    """Footage that fetches only the rows and columns asked for."""

    shards: Shards
    recogniser: Recogniser
    row: int  # in the index

    @property
    def entry(self) -> Entry:
        return Row(self.shards.index, self.row)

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
            row = self.shards.read_row(self.entry, part, sorted(columns))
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
        """They recognise this footage in any dataset, however it is named or split there."""
        return self.stored[tracklet].recogniser.signatures(self.stored[tracklet].row)

    def is_among(self, tracklet: int, signatures: Container[str]) -> bool:
        return self.stored[tracklet].recogniser.is_among(self.stored[tracklet].row, signatures)

    def parts(self) -> list[Shards]:
        """One for each dataset."""
        return [*dict.fromkeys(each.shards for each in self.stored)]

    def locations(self) -> list[str]:
        return [str(shards.folder) for shards in self.parts()]

    def check_shards(self) -> None:
        """Finds a missing, truncated or exchanged shard before a long job does."""
        last = {(each.shards, each.entry["shard"]): each for each in self.stored}
        rows = max(Counter((each.shards, each.entry["shard"]) for each in self.stored).values())
        threads = min(ROWS_CHECKED_AT_ONCE // rows or 1, REQUESTS_AT_ONCE)
        with ThreadPoolExecutor(threads) as pool:
            for_each = pool.map if threads > 1 else map  # a thread's heap would keep that memory
            list(for_each(lambda each: each.shards.check(each.entry), last.values()))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within the block these tracklets stay readable, even if their dataset is overwritten."""
        with ExitStack() as stack:
            for shards in self.parts():
                stack.enter_context(generations.reading(shards.index))
            yield

    @contextmanager
    def caching(self, tracklets: Iterable[int]) -> Iterator[None]:
        """Copies these tracklets' remote shards to this node in the background, as far as they fit.

        Until a shard has come, its rows are read from where it is.
        """
        wanted = [pair for pair in self._shards_of(tracklets) if pair[0].edition]

        def copy() -> None:
            with suppress(IndexError):
                while True:
                    shards, name = wanted.pop()
                    with suppress(InputError, OSError), explaining_s3(shards.folder):
                        shards.copy_to_node(name)

        Thread(target=copy, daemon=True).start()
        try:
            yield
        finally:
            wanted.clear()

    def _shards_of(self, tracklets: Iterable[int]) -> list[tuple[Shards, str]]:
        return [*dict.fromkeys((self.stored[i].shards, self.entry(i)["shard"]) for i in tracklets)]

    def relabelled(self, labels: Iterable[Labels]) -> Tracklets:
        return Tracklets(self.name, self.fingerprint, list(labels), self.stored)


class Dataset(Tracklets):
    def __init__(self, location: str | Location) -> None:
        self.path = locate(location)
        self.manifest, self.index = _manifest_and_index(self.path)
        edition = None
        if not isinstance(self.path, Path):  # the fingerprint does not say which row lies where
            edition = hashlib.sha256(str(self.path).encode() + self.index.contents).hexdigest()[:32]
        shards = Shards(self.index, self.manifest.layout, edition)
        self.recogniser = Recogniser(shards)
        labels = [*map(Labels, *map(self.index.column, LABEL_COLUMNS), strict=True)]
        stored = [StoredFootage(shards, self.recogniser, row) for row in range(len(labels))]
        super().__init__(str(self.path), self.manifest.fingerprint, labels, stored)


def _manifest_and_index(dataset: Location) -> tuple[schema.Manifest, Index]:
    while True:
        manifest = schema.Manifest.read(dataset)
        try:
            return manifest, Index.read(dataset / manifest.index, manifest.tracklets)
        except DamagedFile:
            if schema.Manifest.read(dataset) == manifest:  # or it was replaced this very moment
                raise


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
    _check_no_shared_footage(parts)
    return Tracklets(
        " + ".join(part.name for part in parts),
        schema.joint_fingerprint([part.fingerprint for part in parts]),
        [
            replace(label, person=f"{number}/{label.person}", camera=f"{number}/{label.camera}")
            for number, part in enumerate(parts, 1)
            for label in part.labels
        ],
        [footage for part in parts for footage in part.stored],
    )


def _check_no_shared_footage(parts: Sequence[Tracklets]) -> None:
    learned = [set().union(*map(part.signatures, part.in_splits("train", "val"))) for part in parts]
    for first, second in permutations(range(len(parts)), 2):
        owner, part = parts[first], parts[second]
        for i in part.in_splits(*SIDES):
            if part.is_among(i, learned[first]):
                label = part.labels[i]
                is_tested = SIDES[label.split] == "test"
                raise InputError(
                    f"{owner.name} and {part.name} both hold the person '{label.person}', as in "
                    f"{label.tracklet}, who would be "
                    f"{'trained on and tested' if is_tested else 'taken for two people'}. Name one "
                    "of them, or gather the footage in one dataset with `prepare --append`."
                )
