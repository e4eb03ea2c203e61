"""`prepare` against OpenGait's pretreatment, and the segmenter against one crop at a time."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np

from data_prep.dataset import Dataset
from data_prep.images import decode_frame, decode_mask, resize
from data_prep.segmentation import CROPS_AT_ONCE, DEFAULT_SEGMENTER
from tests.benchmarks.runner import Failure, Result, call, compare, cores, gaitfuse

COPIES = 11  # of CASIA-A's 19,135 masks
SHEETS, SINGLE_CROPS = 3, 32
LEAST_IOU = 0.9
LOST_IOU = 0.5  # with the given mask; below it, a side has not found the person


def masks(bench):
    """Start-up included. OpenGait's workers are chosen on one copy, to save time."""
    script = bench.opengait_script("datasets/pretreatment.py")
    original = bench.unpacked("casia-a-silhouettes")
    source = bench.made(f"casia-a-{COPIES}", partial(_link, original))
    count = COPIES * len(list(original.glob("*/*/*.png")))

    def pretreat(folder, workers):
        run = script("-i", folder, "-o", bench.vacant("pretreated"), "-n", workers)
        if len(list(bench.work.glob("pretreated/**/*.pkl"))) != len(list(folder.glob("*/*_*"))):
            raise Failure("OpenGait left out some walks.")
        return run

    def prepare():
        run = gaitfuse("prepare", source, bench.vacant("prepared"), cwd=bench.work)
        if run.said["frames"] != count:
            raise Failure(f"`prepare` stored {run.said['frames']} of {count} masks.")
        return run

    workers = min([cores(), 2 * cores()], key=lambda count: pretreat(original, count).seconds)
    return compare(
        bench.rounds(1),
        "masks/s",
        lambda run: count / run.seconds,
        {f"prepare {count:,} masks": (prepare, 2)},
        f"OpenGait, workers={workers}",
        lambda _: pretreat(source, workers),
    )


def _link(original, folder):
    """Hard links, since OpenGait does not follow links to folders."""
    for walk in original.glob("*/*_*"):
        person, names = walk.parent.name, [path.name for path in walk.glob("*.png")]
        for copy in range(COPIES):
            (target := folder / f"{person}{copy}" / walk.name).mkdir(parents=True)
            for name in names:
                os.link(walk / name, target / f"{person}{copy}{name.removeprefix(person)}")


def segmentation(bench):
    """Against Transformers' own forward pass: as it loads the model, and at our precision."""
    source, ours, theirs = bench.unpacked("kth-walkers"), bench.work / "a.npz", bench.work / "b.npz"
    given = [decode_mask(file) > 0 for file in _sample(source, "masks", SINGLE_CROPS)]
    for precision in ("float32", "auto"):
        (result,) = compare(
            bench.rounds(1),
            "crops/s",
            lambda run: run.said["crops_per_second"],
            {"segment": (partial(call, "preparing.in_sheets", source, ours), 30)},
            "one crop at a time",
            partial(call, "preparing.one_at_a_time", source, theirs),
            [f"precision={precision}"],
        )
        own, other = ([*np.load(path).values()][:SINGLE_CROPS] for path in (ours, theirs))
        each = _overlaps(own, other)
        yield result.requiring(f"IoU {LEAST_IOU}", each.mean() >= LEAST_IOU, IoU=each.tolist())
        yield Result("its masks, against the peer's", "IoU", each.mean())
        # Two sides that disagree do not say which of them is wrong.
        own, other = (_overlaps(side, given) for side in (own, other))
        yield Result("both, against the given masks", "IoU", own.mean(), peer=other.mean())
        lost = [int((side < LOST_IOU).sum()) for side in (own, other)]
        yield Result(f"people not found, of {SINGLE_CROPS}", "crops", lost[0], peer=lost[1])
        yield Result("its masks, where the peer found one", "IoU", each[other >= LOST_IOU].mean())


def _overlaps(first, second):
    return np.array([(a & b).sum() / (a | b).sum() for a, b in zip(first, second, strict=True)])


def whole_segmentation(bench):
    """All of KTH walkers as a user prepares it, against the masks that come with it."""
    from tests.support import mask_overlaps

    source, given = bench.kth_source(columns=["frames"]), Dataset(bench.kth())
    run = gaitfuse("prepare", source, target := bench.vacant("prepared"), cwd=bench.work)
    made = Dataset(target)
    yield Result("prepare KTH without masks", "s", run.seconds, run.GB)
    for column in ("masks", "silhouettes"):
        each = np.concatenate([mask_overlaps(made, given, i, column) for i in range(len(made))])
        yield Result(f"its {column}, against the given ones", "IoU", float(each.mean()))


# The rest runs in the measured processes.


def in_sheets(source, out):
    from reid_models.serving import load_segmenter

    segment, crops = load_segmenter(DEFAULT_SEGMENTER, ""), _crops(source, SHEETS * CROPS_AT_ONCE)
    sheets = [crops[start : start + CROPS_AT_ONCE] for start in range(0, len(crops), CROPS_AT_ONCE)]
    return _timed(segment, sheets, out)


def one_at_a_time(source, out, setting):
    import cv2
    import torch
    from transformers import Sam2Model

    from data_prep.sam import BOX, MEAN, STD, TORSO
    from reid_models.precision import default_device, uses_bf16

    device, side = default_device(), 1024
    bf16 = uses_bf16(setting.removeprefix("precision="), device)
    dtype = torch.bfloat16 if bf16 else torch.float32
    network = Sam2Model.from_pretrained(DEFAULT_SEGMENTER, dtype=dtype).to(device).eval()
    # The crop keeps its shape, in the middle. Stretched to a square, it gets far worse masks.
    width, margin = side // 2, side // 4
    points = torch.tensor(np.array([TORSO, *BOX]) * (width, side) + (margin, 0), device=device)
    prompt = {
        "input_points": points[0].float().view(1, 1, 1, 2),
        "input_labels": torch.ones(1, 1, 1, dtype=torch.int, device=device),
        "input_boxes": points[1:].float().view(1, 1, 4),
    }

    @torch.no_grad()
    def segment(crops):
        (crop,) = crops
        pixels = (resize(crop, (side, width)) / np.float32(255) - np.float32(MEAN)) / np.float32(
            STD
        )
        pixels = np.pad(pixels, ((0, 0), (margin, margin), (0, 0)))
        pixels = torch.from_numpy(pixels).to(device, dtype).permute(2, 0, 1)[None]
        logits = network(pixels, **prompt, multimask_output=False).pred_masks
        middle = logits[0, 0, 0].chunk(4, dim=1)[1:3]
        return [cv2.resize(torch.cat(middle, 1).float().cpu().numpy(), crop.shape[1::-1]) > 0]

    return _timed(segment, [[crop] for crop in _crops(source, SINGLE_CROPS)], out)


def _crops(source, count):
    return [*map(decode_frame, _sample(source, "frames", count))]


def _sample(source, kind, count):
    """The same first moments, whatever the kind and the count."""
    files = np.random.default_rng(0).permutation(sorted(Path(source, kind).glob("*/*/*/*")))
    return [file.read_bytes() for file in files[:count]]


def _timed(segment, groups, out):
    made = segment(groups[0])  # the first is slower
    started = time.perf_counter()
    rest = [mask for group in groups[1:] for mask in segment(group)]
    seconds = time.perf_counter() - started
    np.savez(out, *(mask > 0 for mask in made + rest))
    return {"crops_per_second": len(rest) / seconds}
