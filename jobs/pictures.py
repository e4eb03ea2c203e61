"""Pictures of tracklets: a dataset's contact sheet, and the result of a search."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from data_prep.clips import Inputs, read_clip
from data_prep.dataset import Dataset
from data_prep.footage import Footage, spread
from data_prep.images import Pixels
from data_prep.labels import SPLITS
from data_prep.silhouettes import HEIGHT, WIDTH

TRACKLETS, COLUMNS, MOMENTS = 24, 4, 3
RANKING_COLUMNS = 5
FRAME = (2 * HEIGHT, HEIGHT)
CAPTION, MARGIN, FONT_SIZE = 18, 10, 12
PAPER, INK, OUTLINE = (250, 250, 250), (20, 20, 20), (0, 220, 90)


def draw_contact_sheet(dataset: Dataset, first: list[int] | None = None) -> Image.Image:
    """The first of the tracklets given, or else a sample."""
    chosen = first[:TRACKLETS] if first else _sample(dataset)
    show_frames = any(dataset.has(i, "frames") for i in chosen)
    show_gait = any(dataset.has(i, "silhouettes") for i in chosen) or not show_frames
    panels = [_panel(dataset, i, show_frames, show_gait) for i in chosen]
    width, height = panels[0].width + MARGIN, panels[0].height + MARGIN
    top, rows = CAPTION + 2 * MARGIN, -(-len(panels) // COLUMNS)
    sheet = Image.new("RGB", (MARGIN + COLUMNS * width, top + rows * height), PAPER)
    legend = [f"{len(chosen)} of {len(dataset)} tracklets, as split | person | camera"]
    legend[0] += " | quality." if show_gait else "."
    legend += ["Frames, with any mask outlined."] * show_frames
    legend += ["Three aligned silhouettes, then the GEI."] * show_gait
    _write(sheet, (MARGIN, MARGIN), " ".join(legend))
    for number, panel in enumerate(panels):
        row, column = divmod(number, COLUMNS)
        sheet.paste(panel, (MARGIN + column * width, top + row * height))
    return sheet


def draw_ranking(query: Footage, answers: list[tuple[str, Footage | None]]) -> Image.Image:
    """The query, then the answers in rows, each under its caption."""
    width, height = MOMENTS * FRAME[1] + MARGIN, FRAME[0] + 2 * CAPTION + MARGIN
    rows = 1 + -(-len(answers) // RANKING_COLUMNS)
    sheet = Image.new("RGB", (MARGIN + RANKING_COLUMNS * width, MARGIN + rows * height), PAPER)
    legend = "Query\nBelow: rank, cosine similarity, person | camera"
    for place, (caption, footage) in [(0, (legend, query)), *enumerate(answers, RANKING_COLUMNS)]:
        row, column = divmod(place, RANKING_COLUMNS)
        left, top = MARGIN + column * width, MARGIN + row * height
        sheet.paste(PAPER, (left, top, sheet.width, top + 2 * CAPTION))  # over a long caption
        _write(sheet, (left, top), caption)
        if footage:
            sheet.paste(Image.fromarray(_moments(footage)), (left, top + 2 * CAPTION))
    return sheet


def _moments(footage: Footage) -> Pixels:
    """Frames side by side, or silhouettes where there are none."""
    frames, gait = (footage.positions(column) for column in ("frames", "silhouettes"))
    inputs, middles = Inputs(bool(len(frames)), silhouettes=not len(frames)), np.full(MOMENTS, 0.5)
    clip = read_clip(footage, inputs, FRAME, spread(frames, middles), spread(gait, middles))
    return np.hstack(list(np.asarray(clip.silhouettes if clip.frames is None else clip.frames)))


def _sample(dataset: Dataset) -> list[int]:
    """Equally many from each split. Drawn, since even spacing can land on one camera alone."""
    rng = np.random.default_rng(0)
    splits = [members for split in SPLITS if (members := dataset.in_splits(split))]
    each = TRACKLETS // len(splits)
    return [int(i) for members in splits for i in sorted(rng.permutation(members)[:each])]


def _panel(dataset: Dataset, tracklet: int, show_frames: bool, show_gait: bool) -> Image.Image:
    footage, label = dataset.footage(tracklet), dataset.labels[tracklet]
    has_frames, middles = dataset.has(tracklet, "frames"), np.full(MOMENTS, 0.5)
    clip = read_clip(
        footage,
        Inputs(has_frames, "outline" if has_frames else None, silhouettes=True, gei=True),
        FRAME,
        spread(footage.positions("frames"), middles),
        spread(footage.positions("silhouettes"), middles),
    )
    footage.shards.close()  # a large dataset's footers would add up to gigabytes
    parts: list[Pixels] = []
    if clip.frames is not None and clip.masks is not None:
        parts += map(_outlined, clip.frames, clip.masks, strict=True)
    elif show_frames:
        parts.append(np.zeros((FRAME[0], MOMENTS * FRAME[1], 3), np.uint8))
    if show_gait and clip.silhouettes is not None and clip.gei is not None:
        tiles = np.stack([*clip.silhouettes, clip.gei])
        if show_frames:
            grey = tiles.reshape(2, 2, HEIGHT, WIDTH).swapaxes(1, 2).reshape(2 * HEIGHT, -1)
        else:
            grey = np.hstack(list(tiles))
        parts.append(np.dstack([grey] * 3))
    pixels = Image.fromarray(np.hstack(parts))
    panel = Image.new("RGB", (pixels.width, pixels.height + CAPTION), PAPER)
    panel.paste(pixels, (0, CAPTION))
    quality = f" | {dataset.quality(tracklet):.2f}" * dataset.has(tracklet, "silhouettes")
    _write(panel, (0, 2), f"{label.split} | {label.person} | {label.camera}{quality}")
    return panel


def _outlined(frame: Pixels, mask: Pixels) -> Pixels:
    if not mask.all():
        outlines, _ = cv2.findContours(mask // 128, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(frame, outlines, -1, OUTLINE)
    return frame


def _write(image: Image.Image, place: tuple[int, int], text: str) -> None:
    ImageDraw.Draw(image).text(place, text, INK, ImageFont.load_default(FONT_SIZE))
