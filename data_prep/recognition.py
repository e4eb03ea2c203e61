"""Signatures of footage, by which a model knows whom it has seen in any dataset."""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable
from functools import cached_property

from data_prep import schema, sketches
from data_prep.index import Row
from data_prep.labels import BENCHMARKS
from data_prep.names import as_read
from data_prep.shard_files import Shards, open_parquet, stored_files
from data_prep.sketches import Sketch


class Recogniser:
    """Of one dataset's tracklets, by their rows in its index."""

    def __init__(self, shards: Shards) -> None:
        self.shards, self.index = shards, shards.index
        self.benchmark = shards.layout if shards.layout in BENCHMARKS else None

    def __reduce__(self) -> tuple[type, tuple[Shards]]:
        return Recogniser, (self.shards,)

    def signatures(self, row: int) -> set[str]:
        frames, masks = self._telling(row)
        return {*frames, *masks, *self._under_its_name(row, [self.benchmark])}

    def is_among(self, row: int, signatures: Container[str]) -> bool:
        telling = self._telling(row)
        # Models from before version 3 of the dataset know a tracklet only whole, and by name.
        wholes = [
            self.index.column(f"{column}_sha256")[row]
            for column, own in zip(sketches.COLUMNS, telling, strict=True)
            if own or self.benchmark
        ]
        named = self._under_its_name(row, [self.benchmark, *wholes])
        return any(sketches.is_among(own, signatures) for own in telling) or any(
            each in signatures for each in named
        )

    @cached_property
    def stored_sketches(self) -> dict[str, list[str | None]]:
        """By their columns in the index. Before version 3, they are made from the shards."""
        found = {name: [*self.index.column(name)] for name in sketches.COLUMNS.values()}
        lacking = defaultdict(list)
        for row, stored in enumerate(found["frames_sketch"]):
            if stored is None and not self.benchmark:  # large, and known by its people's names
                lacking[self.index.column("shard")[row]].append(row)
        for shard, rows in lacking.items():
            with open_parquet(schema.shard_path(self.shards.folder, shard)) as file:
                for row in rows:
                    for column, name in sketches.COLUMNS.items():
                        files = stored_files(file, Row(self.index, row), column)
                        found[name][row] = sketches.sketch(column, [*files.values()])
        return found

    def _telling(self, row: int) -> tuple[Sketch, Sketch]:
        """Of its frames and its masks, without images that do not tell this person from others."""
        frames, masks = (sketches.hashes(each[row]) for each in self.stored_sketches.values())
        if frames or self.benchmark:
            masks = [each for each in masks if each not in self._shared["masks_sketch"]]
        if self.benchmark:  # whose split stands, whatever its makers repeated
            frames = [each for each in frames if each not in self._shared["frames_sketch"]]
        return frames, masks

    @cached_property
    def _shared(self) -> dict[str, set[str]]:
        people = self.index.column("person")
        return {k: sketches.shared_by_people(v, people) for k, v in self.stored_sketches.items()}

    def _under_its_name(self, row: int, marks: Iterable[str | None]) -> set[str]:
        """A benchmark's person is the same person whichever of its files were prepared."""
        person = self.index.column("person")[row]
        spellings = {person, as_read(person), unicodedata.normalize("NFD", person)}
        return {
            hashlib.sha256(f"{name}:{mark}".encode()).hexdigest()[:16]
            for mark in filter(None, marks)
            for name in spellings
        }
