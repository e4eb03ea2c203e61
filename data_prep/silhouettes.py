"""The gait field's silhouette normalisation, the gait energy image, and silhouette quality."""

import cv2
import numpy as np

from data_prep.images import Pixels

HEIGHT, WIDTH = 64, 44
# Version 1, which stored models still use, knows neither cycles nor specks and cuts.
GAIT_VERSION = 2
MIN_AREA = 40  # pixels; anything smaller is a speck
WIDEST = 64  # heights of the body that are scaled; a long, thin mask could take gigabytes

# In an aligned silhouette, a head is at most this wide, and shoulders are at least this wide.
HEAD_WIDTH, SHOULDER_WIDTH = 10, 16
HEAD_ROWS = 6
# Shares of a body's height along the picture's side: a heel that touches it, and a cut through it.
TOUCHING, CUT = 0.3, 0.6


def align(mask: Pixels) -> Pixels | None:
    """Scales the body to 64 rows and centres it in 44 columns. None for a near-empty mask."""
    if cv2.countNonZero(mask) < MIN_AREA:
        return None
    start, top, span, height = cv2.boundingRect(mask)
    if span > WIDEST * height:
        return None
    body = mask[top : top + height]
    if body.shape[1] > WIDEST * height:
        body = body[:, max(start - height, 0) : start + span + height]
    width = max(1, int(HEIGHT * body.shape[1] / body.shape[0]))
    scaled = cv2.resize(body, (width, HEIGHT), interpolation=cv2.INTER_CUBIC)
    running = cv2.integral(scaled)[-1, 1:]
    left = int((running > running[-1] // 2).argmax()) - WIDTH // 2
    kept = scaled[:, max(left, 0) : left + WIDTH]
    silhouette = np.zeros((HEIGHT, WIDTH), np.uint8)
    silhouette[:, max(-left, 0) :][:, : kept.shape[1]] = kept
    return silhouette


def gait_energy_image(silhouettes: list[Pixels]) -> Pixels:
    return np.asarray(np.mean(silhouettes, axis=0, dtype=np.float32).round(), np.uint8)


def quality(silhouette: Pixels, version: int = GAIT_VERSION) -> float:
    """From 0 to 1: high for a body in one piece, without holes, that has a head."""
    body = (silhouette > 127).view(np.uint8)
    outlines, _ = cv2.findContours(body, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return 0.0
    largest = max(outlines, key=cv2.contourArea)
    filled = np.zeros(body.shape, np.uint8)
    cv2.drawContours(filled, [largest], 0, 1, cv2.FILLED)
    share = cv2.countNonZero(filled & body) / cv2.countNonZero(filled | body)
    _, top, _, height = cv2.boundingRect(largest)
    head = filled[top : top + min(HEAD_ROWS, height)]
    if version > 1 and len(outlines) > 1:
        # A speck above the head takes the top rows, and shrinks the body below it.
        share = min(share, height / cv2.boundingRect(body)[3])
    return share * _falling(cv2.countNonZero(head) / len(head), HEAD_WIDTH, SHOULDER_WIDTH)


def wholeness(mask: Pixels) -> float:
    """From 0 to 1: low for a body that the left or the right edge of its picture cuts through."""
    on_edge = max(np.count_nonzero(mask[:, 0]), np.count_nonzero(mask[:, -1]))
    if not on_edge:
        return 1.0
    return _falling(on_edge / cv2.boundingRect(mask)[3], TOUCHING, CUT)


def _falling(value: float, start: float, end: float) -> float:
    """From 1 at `start` to 0 at `end`."""
    return 1.0 if value <= start else float(np.interp(value, (start, end), (1, 0)))
