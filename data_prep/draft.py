"""A dataset while it is written. Until it is sealed, readers see the old dataset or none."""

import hashlib
import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from data_prep import schema
from data_prep.dataset import Dataset, Entry
from data_prep.errors import InputError
from data_prep.labels import LABEL_COLUMNS
from data_prep.layouts.source import Source
from data_prep.locks import LOCK, locked
from data_prep.planning import ShardPlan, plan_shards
from data_prep.schema import Manifest
from data_prep.shards import HASHED_COLUMNS, Receipt
from data_prep.storage import SCRATCH_SUFFIX, Location, file_names, written_whole

MAX_UNREADABLE_SHARE = 0.05
BLANK_MASKS = "A body is bright on black, and masks of 0 and 1 do not survive JPEG."


class Draft:
    def __init__(self, folder: Location, overwrite: bool = False, append: bool = False) -> None:
        """Refuses a folder that may not be written, and writes nothing yet."""
        if overwrite and append:
            raise InputError("Pass --overwrite or --append, not both.")
        self.folder, self.found = folder, self._manifest_text(folder)
        if self.found is not None and not (overwrite or append):
            raise InputError(
                f"{folder} is a dataset already. Choose another name, or pass --append or "
                "--overwrite."
            )
        is_ours = self.found is not None or (folder / schema.UNFINISHED).is_file()
        if not is_ours and (folder.is_file() or set(_listing(folder)) - {LOCK}):
            raise InputError(f"{folder} exists and is not a dataset. Name a new or empty folder.")
        self.base = Dataset(folder) if append and self.found is not None else None
        self.append = append
        self.plans: list[ShardPlan] = []

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Marks the folder as ours, and keeps other commands out."""
        is_new = not self.folder.exists()
        with ExitStack() as stack:
            if isinstance(self.folder, Path):
                stack.callback(self._remove_if_empty, self.folder, is_new)
            stack.enter_context(locked(self.folder, f"Another command is preparing {self.folder}."))
            self._check_unchanged()
            (self.folder / schema.UNFINISHED).write_bytes(b"")
            try:
                yield
            finally:
                if not _shard_numbers(self.folder):  # nothing to resume from
                    (self.folder / schema.UNFINISHED).unlink(missing_ok=True)

    def plan(self, source: Source, segmenter: str | None) -> list[list[ShardPlan]]:
        """Numbers the shards, and returns the tasks that no earlier run has finished."""
        self.plans = plan_shards(source.tracklets, will_segment=segmenter is not None)
        taken, finished = self._sealed_numbers(), {}
        for number in _shard_numbers(self.folder) - taken:
            receipt = Receipt.read(self.folder, number)
            if receipt and receipt.segmenter in (None, segmenter):
                finished[receipt.digest] = number
        pending = []
        for plan in self.plans:
            if finished and (digest := plan.digest()) in finished:
                plan.number = finished[digest]
                taken.add(plan.number)
            else:
                pending.append(plan)
        if self.append and not self.base and finished and len(pending) == len(self.plans):
            raise InputError(
                f"{self.folder} is unfinished, and from another source. Run that `prepare` again "
                "before appending, or leave out --append to give it up."
            )
        for plan, number in zip(pending, (n for n in count() if n not in taken), strict=False):
            plan.number = number
        return [list(task) for _, task in groupby(pending, lambda plan: plan.task)]

    def receipts(self) -> dict[int, Receipt]:
        """Of the planned shards, as they lie in the folder. Refuses too many unreadable images."""
        receipts = {}
        for plan in self.plans:
            receipt = Receipt.read(self.folder, plan.number)
            planned = {tracklet.labels.tracklet for tracklet in plan.tracklets}
            if not receipt or any(entry["tracklet"] not in planned for entry in receipt.index):
                raise InputError(
                    f"{schema.shard_path(self.folder, plan.number)} is not what a worker wrote. "
                    "Use a folder that all nodes share, and one `prepare` at a time."
                )
            receipts[plan.number] = receipt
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

    def seal(self, source: Source) -> None:
        """Writes the index and then the manifest, whose presence marks the dataset as complete."""
        receipts = list(self.receipts().values())
        place = {"source": source.settings["source"]}
        added = [entry | place for receipt in receipts for entry in receipt.index]
        index = [each.entry for each in self.base.stored] if self.base else []
        index += sorted(added, key=lambda entry: entry["tracklet"])
        manifest = _manifest(index, source, receipts, self.base.manifest if self.base else None)
        self._check_unchanged()
        if not self.base:  # an appended index begins with the old one, so the old manifest fits it
            (self.folder / schema.MANIFEST).unlink(missing_ok=True)
        with written_whole(self.folder / schema.INDEX) as path:
            pq.write_table(pa.Table.from_pylist(index, schema.INDEX_SCHEMA), path)
        with written_whole(self.folder / schema.MANIFEST) as path:
            path.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        self._tidy({entry["shard"] for entry in index})

    def _tidy(self, used: set[int]) -> None:
        """Removes our own leftovers, and nothing else that was put beside them."""
        for number in _shard_numbers(self.folder) - used:
            schema.shard_path(self.folder, number).unlink()
        if isinstance(self.folder, Path):
            for folder in (self.folder, self.folder / schema.SHARDS):
                for scratch in folder.glob(f".*{SCRATCH_SUFFIX}"):
                    shutil.rmtree(scratch, ignore_errors=True)
        (self.folder / schema.UNFINISHED).unlink(missing_ok=True)

    def _sealed_numbers(self) -> set[int]:
        """The shards of the dataset that is there now, which must last until the new one does."""
        if self.found is not None:
            with suppress(InputError):  # a damaged dataset is the usual reason to overwrite one
                return {each.entry["shard"] for each in (self.base or Dataset(self.folder)).stored}
            return _shard_numbers(self.folder)
        return set()

    def _check_unchanged(self) -> None:
        if self._manifest_text(self.folder) != self.found:
            raise InputError(f"Another command changed {self.folder} meanwhile. Run this again.")

    @staticmethod
    def _manifest_text(folder: Location) -> bytes | None:
        # Other programs write a manifest.json too.
        is_dataset = (folder / schema.MANIFEST).is_file() and (
            (folder / schema.INDEX).is_file() or _shard_numbers(folder)
        )
        return (folder / schema.MANIFEST).read_bytes() if is_dataset else None

    @staticmethod
    def _remove_if_empty(folder: Path, is_new: bool) -> None:
        for path in [folder / schema.SHARDS, *[folder] * is_new]:
            with suppress(OSError):
                path.rmdir()


def _shard_numbers(folder: Location) -> set[int]:
    names = _listing(folder / schema.SHARDS)
    return {int(match[1]) for n in names if (match := re.fullmatch(r"(\d+)\.parquet", n))}


def _listing(folder: Location) -> list[str]:
    return file_names(folder) if folder.is_dir() else []


def _manifest(
    index: list[Entry], source: Source, receipts: Sequence[Receipt], old: Manifest | None
) -> Manifest:
    skipped = [*(old.skipped if old else []), *source.skipped]
    skipped += [item for receipt in receipts for item in (*receipt.unreadable, *receipt.skipped)]
    if not index:
        example = f", such as {skipped[-1].path}: {skipped[-1].reason}" if skipped else ""
        raise InputError(f"Every image of the source was skipped{example}.")
    blank = [entry["tracklet"] for entry in index if _has_only_blank_masks(entry)]
    if len(blank) == len(index) and not any(entry["frames_sha256"] for entry in index):
        raise InputError(f"No mask shows a body, as in {blank[0]}. {BLANK_MASKS}")
    identifying = (*LABEL_COLUMNS, *(f"{column}_sha256" for column in HASHED_COLUMNS))
    content: list[object] = [[entry[key] for key in identifying] for entry in index]
    content += [[name, *(s.model_dump() for s in splits)] for name, splits in source.splits.items()]
    notes = [*(old.notes if old else []), *source.notes, *_shift_notes(receipts)]
    if blank:
        notes.append(f"Some tracklets' masks show no body, as in {blank[0]}. {BLANK_MASKS}")
    if old and old.format_version == 1:
        notes.append(
            "The first tracklets are of format version 1, whose GEIs are not of whole gait cycles. "
            "To make them all alike, prepare the whole source with --overwrite."
        )
    return Manifest(
        format_version=schema.FORMAT_VERSION,
        fingerprint=hashlib.sha256(json.dumps(content).encode()).hexdigest(),
        tracklets=len(index),
        frames=sum(len(entry["has_frames"]) for entry in index),
        people=sorted({entry["person"] for entry in index if entry["split"] != "junk"}),
        settings=source.settings | (old.settings if old else {}),
        skipped=list({(item.path, item.reason): item for item in skipped}.values()),
        splits=source.splits,
        terms=list(dict.fromkeys(filter(None, [*(old.terms if old else []), source.terms]))),
        earlier=[*old.earlier, old.fingerprint] if old else [],
        notes=list(dict.fromkeys(notes)),
    )


def _has_only_blank_masks(entry: Entry) -> bool:
    return bool(entry["masks_sha256"]) and not entry["quality"] and entry["gei_quality"] is None


def _shift_notes(receipts: Sequence[Receipt]) -> list[str]:
    shifts = Counter(shift for receipt in receipts for shift in receipt.mask_shifts)
    return [
        f"In {walks:,} of {shifts.total():,} walks, mask n fits video frame n{shift:+d} better "
        "than frame n, from which it was cropped. Renumber the masks, and prepare again."
        for shift, walks in shifts.most_common(1)
        if shift
    ]
