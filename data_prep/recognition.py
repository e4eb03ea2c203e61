"""Signatures of footage, by which a model knows whom it has seen in any dataset."""

import hashlib
import json
import logging
import unicodedata
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import groupby

from data_prep import schema, sketches
from data_prep.cache import ShardCache
from data_prep.index import Row
from data_prep.labels import BENCHMARKS
from data_prep.names import as_read
from data_prep.shard_files import Shards, open_parquet, stored_columns
from data_prep.sketches import Sketch, Sketches
from data_prep.storage import write_whole


class Recogniser:
    """Of one dataset's tracklets, by their rows in its index."""

    def __init__(self, shards: Shards) -> None:
        self.shards, self.index = shards, shards.index
        self.benchmark = shards.layout if shards.layout in BENCHMARKS else None

    def __reduce__(self) -> tuple[type, tuple[Shards]]:
        return Recogniser, (self.shards,)

    def signatures(self, row: int) -> set[str]:
        wholes = self._wholes(row) if self.sketches.frames[row] is None else []
        named = self._under_its_name(row, [self.benchmark, *wholes])
        return named.union(*(each.hashes for each in self._of(row)))

    def is_among(self, row: int, signatures: Container[str]) -> bool:
        named = self._under_its_name(row, [self.benchmark, *self._wholes(row)])
        return any(each in signatures for each in named) or any(
            each.is_among(signatures) for each in self._of(row)
        )

    @cached_property
    def sketches(self) -> Sketches:
        frames, masks = map(self.index.column, sketches.COLUMNS)
        if None in frames and not self.benchmark:  # which is large, and known by its people's names
            frames, masks = self._from_the_shards()
        return Sketches(frames, masks, self.index.column("person"))

    def _of(self, row: int) -> tuple[Sketch, Sketch]:
        """A benchmark's split stands, whatever its makers repeated."""
        return self.sketches.of(row, without=self.sketches.shared if self.benchmark else ())

    def _wholes(self, row: int) -> list[str | None]:
        """Without sketches, as before version 3, a tracklet is known only whole and by name."""
        hashes = (self.index.column(f"{column}_sha256")[row] for column in ("frames", "masks"))
        return [
            whole
            for whole, own in zip(hashes, self._of(row), strict=True)
            if len(own.hashes) >= min(own.needed, 2) or self.benchmark
        ]

    def _under_its_name(self, row: int, marks: Iterable[str | None]) -> set[str]:
        """A benchmark's person is the same person whichever of its files were prepared."""
        person = self.index.column("person")[row]
        spellings = {person, as_read(person), unicodedata.normalize("NFD", person)}
        return {
            hashlib.sha256(f"{name}:{mark}".encode()).hexdigest()[:16]
            for mark in filter(None, marks)
            for name in spellings
        }

    def _from_the_shards(self) -> list[list[str]]:
        """For a dataset from before version 3. They are kept in this node's cache."""
        key = hashlib.sha256(self.index.contents + f"{self.index.length}".encode()).hexdigest()
        kept = ShardCache.of_this_node().folder.with_name("sketches") / f"{key}.json"
        with suppress(OSError, ValueError):
            return json.loads(kept.read_bytes())
        logging.getLogger(__name__).warning(
            "Reading %s once, to recognise its footage, since it is of an older format.",
            self.shards.folder,
        )
        shards, found = self.index.column("shard"), {}
        in_order = sorted(
            range(len(shards)), key=lambda i: (shards[i], Row(self.index, i)["first_row"])
        )
        for shard, rows in groupby(in_order, shards.__getitem__):
            with open_parquet(
                schema.shard_path(self.shards.folder, shard), read_ahead=True
            ) as file:
                for row in rows:
                    columns = stored_columns(file, Row(self.index, row), sketches.NEEDED_COLUMNS)
                    found[row] = sketches.sketch(columns)
        made = [[found[row][name] for row in range(len(shards))] for name in sketches.COLUMNS]
        with suppress(OSError):
            write_whole(kept, json.dumps(made))
        return made
