"""A dataset while it is written. Until it is sealed, readers see the old dataset or none."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from data_prep import generations, schema, sketches
from data_prep.dataset import Dataset
from data_prep.errors import InputError, LeaseLost
from data_prep.layouts.source import Source
from data_prep.locks import LOCK, check_leases, locked
from data_prep.manifests import describe
from data_prep.permissions import file_mode
from data_prep.planning import ShardPlan, plan_shards
from data_prep.schema import Manifest
from data_prep.shards import Receipt
from data_prep.splitting import check_copies
from data_prep.storage import (
    SCRATCH,
    Location,
    names_in,
    remove_file,
    remove_folder,
    write_whole,
    written_whole,
)

MAX_UNREADABLE_SHARE = 0.05


class Draft:
    def __init__(self, folder: Location, overwrite: bool = False, append: bool = False) -> None:
        """Refuses a folder that may not be written, and writes nothing yet."""
        if overwrite and append:
            raise InputError("Pass --overwrite or --append, not both.")
        self.folder, self.append = folder, append
        self.found = self._manifest_text()
        self.generation = 1 + self._own_generation()
        if self.found is not None and not (overwrite or append):
            raise InputError(
                f"{folder} is a dataset already. Choose another name, or pass --append or "
                "--overwrite."
            )
        self.base = Dataset(folder) if append and self.found is not None else None
        self.plans: list[ShardPlan] = []

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Marks the folder as ours, and keeps other commands out. Write through `folder`."""
        place, is_new = self.folder, not self.folder.exists()
        with ExitStack() as stack:
            if isinstance(place, Path):
                stack.callback(_remove_if_empty, place, is_new)
            self.folder = stack.enter_context(
                locked(place, f"Another command is preparing {place}.")
            )
            self._check_unchanged()
            if isinstance(place, Path):
                (place / schema.UNFINISHED).touch(file_mode(place))  # whole, with no scratch folder
            else:
                write_whole(self.folder / schema.UNFINISHED, "")
            try:
                yield
            except BaseException:
                left = self._own_shards() if self.found else names_in(place / schema.SHARDS)
                if not left:  # to resume from, or to remove
                    with suppress(LeaseLost):
                        remove_file(self.folder / schema.UNFINISHED)
                raise

    def plan(self, source: Source, segmenter: str | None) -> list[list[ShardPlan]]:
        """Names the shards, and returns the tasks that no earlier run has finished."""
        self.plans = plan_shards(source.tracklets, will_segment=segmenter is not None)
        finished: dict[str, str] = {}
        for name in self._own_shards():
            receipt = Receipt.read(self.folder, name)
            if receipt and receipt.segmenter is None:
                finished.setdefault(receipt.digest, name)
            elif receipt and receipt.segmenter == segmenter:
                finished[receipt.digest] = name
        pending = []
        for number, plan in enumerate(self.plans):
            if finished and (digest := plan.digest()) in finished:
                plan.file = finished[digest]
            else:
                plan.file = generations.new_name(f"{number:05d}", self.generation)
                pending.append(plan)
        if self.append and not self.base and finished and len(pending) == len(self.plans):
            raise InputError(
                f"{self.folder} is unfinished, and from another source. Run that `prepare` again "
                "before appending, or leave out --append to give it up."
            )
        return [list(task) for _, task in groupby(pending, lambda plan: plan.task)]

    def name_for_copy(self, shard: str) -> str:
        return generations.new_name(shard.partition("-")[0], self.generation)

    def replace_shard(self, shard: str, copy: str) -> None:
        next(plan for plan in self.plans if plan.file == shard).file = copy
        remove_file(schema.shard_path(self.folder, shard))

    def receipts(self) -> dict[str, Receipt]:
        """Of the planned shards, as they lie in the folder. Refuses too many unreadable images."""
        receipts = {}
        for plan in self.plans:
            receipt = Receipt.read(self.folder, plan.file)
            planned = {tracklet.labels.tracklet for tracklet in plan.tracklets}
            if not receipt or any(entry["tracklet"] not in planned for entry in receipt.index):
                check_leases()
                raise InputError(
                    f"{schema.shard_path(self.folder, plan.file)} is not what a worker wrote. "
                    "Use a folder that all nodes share."
                )
            receipts[plan.file] = receipt
        known = {item.path for item in self.base.manifest.skipped} if self.base else set()
        unreadable = [i for r in receipts.values() for i in r.unreadable if i.path not in known]
        images = sum(receipt.images for receipt in receipts.values())
        if len(unreadable) > MAX_UNREADABLE_SHARE * images:
            raise InputError(
                f"{len(unreadable):,} of {images:,} images are unreadable, over the limit of "
                f"{MAX_UNREADABLE_SHARE:.0%}. The first is {unreadable[0].path}: "
                f"{unreadable[0].reason}. Copy the source again, or remove these files."
            )
        return receipts

    def index(self, source: Source, receipts: Sequence[Receipt]) -> tuple[pa.Table, list[str]]:
        """With notes on it. Refuses footage that is on both sides of the split."""
        old = self.base.manifest if self.base else None
        place = {"source": source.settings["source"], "append": len(old.earlier) + 1 if old else 0}
        added = [entry | place for receipt in receipts for entry in receipt.index]
        added.sort(key=lambda entry: entry["tracklet"])
        index = pa.Table.from_pylist(added, schema.INDEX_SCHEMA)
        if self.base:
            present, known = self.base.index.table(), self.base.recogniser.sketches
            for name, values in zip(sketches.COLUMNS, (known.frames, known.masks), strict=True):
                number = present.column_names.index(name)
                present = present.set_column(number, name, pa.array(values, pa.string()))
            index = pa.concat_tables([present, index])
        return index, check_copies(index, old.layout if old else str(source.settings["layout"]))

    def seal(self, source: Source) -> None:
        """Writes the index and then the manifest, with which the new dataset replaces the old."""
        receipts = list(self.receipts().values())
        index, notes = self.index(source, receipts)
        manifest = describe(index, source, receipts, self.base.manifest if self.base else None)
        manifest.notes = list(dict.fromkeys([*manifest.notes, *notes]))
        manifest.generation = self.generation
        manifest.index = generations.new_name("index", self.generation)
        with written_whole(self.folder / manifest.index) as path:
            pq.write_table(index, path, compression="zstd", write_page_checksum=True)
        self._check_unchanged()
        write_whole(self.folder / schema.MANIFEST, manifest.model_dump_json(indent=1))
        self.tidy()

    def tidy(self) -> None:
        """Removes our own leftovers, and nothing else that was put beside them."""
        generations.remove_replaced(self.folder)
        for folder in (self.folder, self.folder / schema.SHARDS):
            for scratch in filter(None, map(SCRATCH.fullmatch, names_in(folder))):
                if scratch[1] == schema.MANIFEST or generations.is_named_by_us(scratch[1]):
                    remove_folder(folder / scratch[0])
        remove_file(self.folder / schema.UNFINISHED)

    def _own_shards(self) -> list[str]:
        """Those that this run wrote, or an earlier attempt at it."""
        found = generations.shard_generations(self.folder)
        return sorted(name for name in found if found[name] == self.generation)

    def _own_generation(self) -> int:
        """Of the dataset that is there, or 0. Other programs write a manifest.json too."""
        if self.found is None:
            names = set(names_in(self.folder)) - {LOCK}
            if not self.folder.is_file() and (not names or schema.UNFINISHED in names):
                return 0
        else:
            path = self.folder / schema.MANIFEST
            with suppress(ValidationError):
                return schema.read_versioned(path, Manifest, schema.FORMAT_VERSION).generation
            if indexes := generations.index_generations(self.folder):  # ours, but damaged
                return max(indexes.values())
        raise InputError(f"{self.folder} exists and is not a dataset. Name a new or empty folder.")

    def _check_unchanged(self) -> None:
        if self._manifest_text() != self.found:
            check_leases()
            raise InputError(f"Another command changed {self.folder} meanwhile. Run this again.")

    def _manifest_text(self) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.folder / schema.MANIFEST).read_bytes()
        return None


def _remove_if_empty(folder: Path, is_new: bool) -> None:
    for path in [folder / schema.SHARDS, *[folder] * is_new]:
        with suppress(OSError):
            path.rmdir()
