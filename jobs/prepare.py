"""`gaitfuse prepare`: from users' files to a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.workers import Device, cluster_nodes, plan_pool, running_cpus, running_gpus
from data_prep.appending import new_tracklets
from data_prep.dataset import Dataset
from data_prep.draft import Draft
from data_prep.labels import TEST_SPLITS, Labels, check_test_people_are_unseen, draw_test_people
from data_prep.layouts import read_source
from data_prep.layouts.source import Source
from data_prep.masking import crops_to_segment
from data_prep.planning import ShardPlan
from data_prep.segmentation import DEFAULT_SEGMENTER, Segment
from data_prep.shards import Receipt
from data_prep.storage import Location, explaining_s3, locate
from jobs.console import note, progress
from jobs.inspect import Summary, summarise
from jobs.preflight import Needs, checked_session
from jobs.pretrained import unpack_pretrained

if TYPE_CHECKING:
    from data_prep.pipeline import Pool

TEST_SHARE = 0.3


def prepare(
    source: str | Path,
    dataset: str | Path,
    *,
    layout: str | None = None,
    tracks: str | Path | None = None,
    keypoints: str | Path | None = None,
    segment: bool = True,
    segmenter: str | Path | None = None,
    device: Device = "auto",
    terms: str | None = None,
    seed: int = 0,
    append: bool = False,
    overwrite: bool = False,
) -> Summary:
    """Goes on where an earlier run stopped. `seed` draws the test people if no split is given."""
    root, target = locate(source), locate(dataset)
    boxes, poses = (locate(each) if each else None for each in (tracks, keypoints))
    reads = [*filter(None, (root, boxes, poses))]
    with explaining_s3(*reads, target):
        draft = Draft(target, overwrite, append)
        found = read_source(root, layout, boxes, poses)
        note(f"Found {len(found.tracklets):,} tracklets in the layout {found.settings['layout']}.")
        found.terms = terms
        present = draft.base.labels if draft.base else []
        if draft.base:
            found.tracklets = new_tracklets(found, draft.base)
            note(f"{len(found.tracklets):,} of them are new to {target}.")
            if not found.tracklets:
                return summarise(draft.base)
        _assign_splits(found, present, seed)
        check_test_people_are_unseen([*present, *(each.labels for each in found.tracklets)])

        model = None
        if segment and any(tracklet.lacks_masks for tracklet in found.tracklets):
            model = found.settings["segmenter"] = _segmenter_name(segmenter or DEFAULT_SEGMENTER)
        with draft.opened():
            tasks = draft.plan(found, model)
            if finished := len(draft.plans) - sum(map(len, tasks)):
                note(f"Resuming: {finished} of {len(draft.plans)} shards are written already.")
            with checked_session(Needs([root], [target])):
                _write(draft, tasks, reads, model, device)
            draft.seal(found)
        return summarise(Dataset(target))


def _write(
    draft: Draft,
    tasks: list[list[ShardPlan]],
    reads: list[Location],
    model: str | None,
    device: Device,
) -> None:
    """Every image is read and checked before the slow segmenting starts."""
    from data_prep import pipeline

    pool = _segmenters(draft, tasks, model, device) if model else None
    if tasks:
        with progress("Preparing frames", sum(len(plan) for task in tasks for plan in task)) as bar:
            for moments in pipeline.write_shards(tasks, reads, draft.folder):
                bar.advance(moments)
    if (
        model
        and pool
        and (lacking := {n: r for n, r in draft.receipts().items() if crops_to_segment(r)})
    ):
        with progress("Segmenting crops", sum(map(crops_to_segment, lacking.values()))) as bar:
            for crops in pipeline.segment_shards(
                [*lacking], draft.folder, model, _load_segmenter, pool
            ):
                bar.advance(crops)


def _segmenters(draft: Draft, tasks: list[list[ShardPlan]], model: str, device: Device) -> Pool:
    """Fits a pool to the cluster, and says how long it will take."""
    from data_prep import pipeline

    pending = {plan.number: plan for task in tasks for plan in task}
    counts = [sum(len(t) for t in plan.tracklets if t.lacks_masks) for plan in pending.values()]
    written = (Receipt.read(draft.folder, p.number) for p in draft.plans if p.number not in pending)
    counts = [count for count in (*counts, *map(crops_to_segment, filter(None, written))) if count]
    workers = plan_pool(cluster_nodes(), running_cpus(), running_gpus(), device, len(counts))
    pool = pipeline.Pool(workers.count, workers.cpus, int(workers.use_gpu))
    if counts:
        seconds = sum(counts) / (
            pipeline.crops_per_second(model, _load_segmenter, pool) * pool.size
        )
        note(
            f"{sum(counts):,} crops have no masks. Segmenting them with {model} on {workers} will "
            f"take about {timedelta(seconds=round(seconds))}. --no-segment goes without masks."
        )
    return pool


def _segmenter_name(given: str | Path) -> str:
    folder = Path(given).expanduser()
    return str(folder.resolve() if folder.is_dir() else given)


def _load_segmenter(model: str) -> Segment:
    """Runs in a worker, so that the command itself needs no PyTorch."""
    from reid_models.serving import load_segmenter

    unpack_pretrained()
    remedy = "Name a SAM 2 model or its folder as --segmenter, or go without masks: --no-segment."
    return load_segmenter(model, remedy)


def _assign_splits(source: Source, present: Sequence[Labels], seed: int) -> None:
    """A person who has a split stays on its side. The others are drawn."""
    labels = [tracklet.labels for tracklet in source.tracklets]
    sides = {
        label.person: "test" if label.split in TEST_SPLITS else label.split
        for label in (*present, *labels)
        if label.split not in ("", "junk")
    }
    if unplaced := [label for label in labels if not label.split and label.person not in sides]:
        drawn = draw_test_people(unplaced, TEST_SHARE, seed, len({x.person for x in present}))
        sides |= {label.person: "test" if label.person in drawn else "train" for label in unplaced}
        source.settings["split_seed"] = seed
        note(
            f"The source gives {len({label.person for label in unplaced}):,} people no split. "
            f"{TEST_SHARE:.0%} of the people ({len(drawn)}), drawn with seed {seed}, are test; "
            "the rest are train."
        )
    source.tracklets = [
        each if label.split else replace(each, labels=replace(label, split=sides[label.person]))
        for each, label in zip(source.tracklets, labels, strict=True)
    ]
