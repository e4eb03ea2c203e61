"""`gaitfuse inspect`: what a dataset holds."""

from dataclasses import dataclass, replace
from pathlib import Path

from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.labels import SPLITS
from data_prep.storage import output_file, written_whole
from jobs.pictures import TRACKLETS, draw_contact_sheet
from jobs.workspace import storage_folder
from reid_models.protocols import offered_protocols


@dataclass(frozen=True)
class SplitCounts:
    people: int
    cameras: int
    tracklets: int
    frames: int
    with_frames: int  # tracklets
    with_masks: int  # tracklets
    with_cycles: int  # tracklets in which a gait cycle shows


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
    protocols: list[str]  # the default first
    notes: list[str]
    lowest_quality: dict[str, float]  # the worst tracklets
    contact_sheet: str | None = None


def inspect(
    dataset: str | Path,
    *,
    sheet: str | Path | None = None,
    worst: bool = False,
    overwrite: bool = False,
    storage: str | Path | None = None,
) -> Summary:
    """Counts each split and draws a sample of tracklets, or the `worst` by quality."""
    opened = Dataset(dataset)
    opened.check_shards()
    name = f"{opened.path.name}-{opened.manifest.fingerprint[:8]}{'-worst' * worst}.png"
    if worst and not by_quality(opened):
        raise InputError(f"{opened.path} has no masks, and so no quality. Leave out --worst.")
    path = output_file(sheet, overwrite) if sheet else storage_folder(storage) / "sheets" / name
    with written_whole(path) as partial:
        draw_contact_sheet(opened, by_quality(opened) if worst else None).save(
            partial, format="PNG"
        )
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
        protocols=offered_protocols(manifest, dataset.labels),
        notes=manifest.notes,
        lowest_quality={
            dataset.labels[i].tracklet: dataset.quality(i) for i in by_quality(dataset)[:TRACKLETS]
        },
    )


def by_quality(dataset: Dataset) -> list[int]:
    """The tracklets that have silhouettes, worst first."""
    return sorted(
        (i for i in range(len(dataset)) if dataset.has(i, "silhouettes")), key=dataset.quality
    )


def _count(dataset: Dataset, tracklets: list[int]) -> SplitCounts:
    return SplitCounts(
        people=len({dataset.labels[i].person for i in tracklets}),
        cameras=len({dataset.labels[i].camera for i in tracklets}),
        tracklets=len(tracklets),
        frames=sum(map(dataset.length, tracklets)),
        with_frames=sum(dataset.has(i, "frames") for i in tracklets),
        with_masks=sum(dataset.has(i, "silhouettes") for i in tracklets),
        with_cycles=sum(bool(dataset.entry(i)["cycle"]) for i in tracklets),
    )
