"""Finding a walker in front of a fixed camera, by comparison with the empty scene."""

from itertools import islice

import cv2
import numpy as np

from data_prep import video
from data_prep.images import Pixels
from data_prep.storage import Location

SCENE_FRAMES = 15
THRESHOLD = 25  # grey levels, in any channel
SMALLEST_HEIGHT = 0.1  # of the frame's
SPECKS = np.ones((3, 3), np.uint8)
CRACKS = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 7))
REACH = np.ones((15, 5), np.uint8)  # pieces this close, such as a head above a pale neck, are one


def empty_scene(path: Location, frames: int = SCENE_FRAMES) -> Pixels:
    first = [video.pixels(frame) for _, frame in islice(video.decode(path), frames)]
    if not first:
        raise video.UnreadableVideo("the video has no frames")
    return np.asarray(np.median(first, axis=0), np.uint8)


def changed(frame: Pixels, scene: Pixels) -> Pixels:
    """255 where the frame differs from the scene by more than a change of exposure."""
    if frame.shape != scene.shape:
        raise video.UnreadableVideo("its frames and the empty scene's differ in size")
    exposure = np.median((frame[::8, ::8] + 1.0) / (scene[::8, ::8] + 1.0), axis=(0, 1))
    expected = cv2.multiply(scene, np.append(exposure, 0))
    red, green, blue = cv2.split(cv2.absdiff(np.ascontiguousarray(frame), expected))
    return (cv2.max(cv2.max(red, green), blue) > THRESHOLD).view(np.uint8) * np.uint8(255)


def find_walker(frame: Pixels, scene: Pixels) -> Pixels | None:
    """The walker's mask. None if nobody is there, or if they are entering or leaving."""
    mask = cv2.morphologyEx(changed(frame, scene), cv2.MORPH_OPEN, SPECKS)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, CRACKS)
    count, pieces, statistics, _ = cv2.connectedComponentsWithStats(cv2.dilate(mask, REACH))
    if count < 2:
        return None
    walker = np.asarray(mask * (pieces == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()), np.uint8)
    left, _, width, height = cv2.boundingRect(walker)
    is_whole = left > 0 and left + width < walker.shape[1]
    return walker if is_whole and height >= SMALLEST_HEIGHT * len(walker) else None
