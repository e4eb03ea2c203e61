"""`gaitfuse prepare`: from users' files to a dataset."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.workers import Device, cluster_nodes, plan_pool, running_cpus, running_gpus
from data_prep.appending import new_tracklets
from data_prep.dataset import Dataset
from data_prep.draft import Draft
from data_prep.generations import remove_replaced
from data_prep.layouts import read_source
from data_prep.layouts.source import Source
from data_prep.masking import crops_to_segment
from data_prep.planning import ShardPlan
from data_prep.segmentation import DEFAULT_SEGMENTER, Segment
from data_prep.shards import Receipt
from data_prep.splitting import assign_splits, settle_names
from data_prep.storage import Location, explaining_s3, locate
from jobs.console import note, progress
from jobs.inspect import Summary, summarise
from jobs.preflight import Needs, checked_session
from jobs.pretrained import unpack_pretrained

if TYPE_CHECKING:
    from data_prep.pipeline import Pool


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
        settle_names(found, present)
        if draft.base:
            found.tracklets = new_tracklets(found, draft.base)
            note(f"{len(found.tracklets):,} of them are new to {target}.")
            if not found.tracklets:
                with suppress(PermissionError):
                    remove_replaced(target)
                return summarise(draft.base)
        assign_splits(found, present, seed, note)

        model = None
        if segment and any(tracklet.lacks_masks for tracklet in found.tracklets):
            model = found.settings["segmenter"] = _segmenter_name(segmenter or DEFAULT_SEGMENTER)
        with draft.opened():
            tasks = draft.plan(found, model)
            if finished := len(draft.plans) - sum(map(len, tasks)):
                note(f"Resuming: {finished} of {len(draft.plans)} shards are written already.")
            with checked_session(Needs([root], [target])):
                _write(draft, found, tasks, reads, model, device)
            draft.seal(found)
        return summarise(Dataset(target))


def _write(
    draft: Draft,
    source: Source,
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
    if not (model and pool):
        return
    receipts = draft.receipts()
    draft.index(source, list(receipts.values()))
    crops = {name: count for name, each in receipts.items() if (count := crops_to_segment(each))}
    if copies := [(name, draft.name_for_copy(name)) for name in crops]:
        with progress("Segmenting crops", sum(crops.values())) as bar:
            for done in pipeline.segment_shards(copies, draft.folder, model, _load_segmenter, pool):
                draft.replace_shard(*copies[done])
                bar.advance(crops[copies[done][0]])


def _segmenters(draft: Draft, tasks: list[list[ShardPlan]], model: str, device: Device) -> Pool:
    """Fits a pool to the cluster, and says how long it will take."""
    from data_prep import pipeline

    pending = {plan.file: plan for task in tasks for plan in task}
    counts = [sum(len(t) for t in plan.tracklets if t.lacks_masks) for plan in pending.values()]
    written = (Receipt.read(draft.folder, p.file) for p in draft.plans if p.file not in pending)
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
