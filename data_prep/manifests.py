"""What a manifest says about a dataset: its fingerprint, counts, and notes on what was found."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from data_prep import schema
from data_prep.errors import InputError
from data_prep.index import Entry
from data_prep.labels import LABEL_COLUMNS
from data_prep.layouts.source import Source
from data_prep.schema import Manifest
from data_prep.shards import HASHED_COLUMNS, Receipt

BLANK_MASKS = "A body is bright on black, and masks of 0 and 1 do not survive JPEG."


def describe(
    table: pa.Table, source: Source, receipts: Sequence[Receipt], old: Manifest | None
) -> Manifest:
    index = table.to_pylist()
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
