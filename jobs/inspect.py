"""`gaitfuse inspect`: what a dataset holds."""

from dataclasses import dataclass, replace
from pathlib import Path

from data_prep.dataset import Dataset
from data_prep.labels import SPLITS
from data_prep.storage import output_file, written_whole
from jobs.contact_sheet import draw_contact_sheet
from jobs.workspace import storage_folder


@dataclass(frozen=True)
class SplitCounts:
    people: int
    cameras: int
    tracklets: int
    frames: int
    with_frames: int  # tracklets
    with_masks: int  # tracklets


@dataclass(frozen=True)
class Summary:
    dataset: str
    fingerprint: str
    tracklets: int
    frames: int
    people: int
    skipped: int
    skipped_files: dict[str, str]  # each with its reason
    splits: dict[str, SplitCounts]
    contact_sheet: str | None = None


def inspect(
    dataset: str | Path,
    *,
    sheet: str | Path | None = None,
    overwrite: bool = False,
    storage: str | Path | None = None,
) -> Summary:
    """Counts each split and draws a contact sheet, by default into the storage folder."""
    opened = Dataset(dataset)
    opened.check_shards()
    name = f"{opened.path.name}-{opened.manifest.fingerprint[:8]}.png"
    path = output_file(sheet, overwrite) if sheet else storage_folder(storage) / "sheets" / name
    with written_whole(path) as partial:
        draw_contact_sheet(opened).save(partial, format="PNG")
    return replace(summarise(opened), contact_sheet=str(path))


def summarise(dataset: Dataset) -> Summary:
    manifest = dataset.manifest
    return Summary(
        dataset=str(dataset.path),
        fingerprint=manifest.fingerprint,
        tracklets=manifest.tracklets,
        frames=manifest.frames,
        people=len(manifest.people),
        skipped=len(manifest.skipped),
        skipped_files={item.path: item.reason for item in manifest.skipped},
        splits={
            split: _count(dataset, members)
            for split in SPLITS
            if (members := dataset.in_splits(split))
        },
    )


def _count(dataset: Dataset, tracklets: list[int]) -> SplitCounts:
    return SplitCounts(
        people=len({dataset.labels[i].person for i in tracklets}),
        cameras=len({dataset.labels[i].camera for i in tracklets}),
        tracklets=len(tracklets),
        frames=sum(map(dataset.length, tracklets)),
        with_frames=sum(dataset.has(i, "frames") for i in tracklets),
        with_masks=sum(dataset.has(i, "silhouettes") for i in tracklets),
    )
