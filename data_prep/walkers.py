"""Rendered walking figures, for the demo and for tests: a jointed body seen from any side."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from data_prep.footage import LoadedFootage, load_footage
from data_prep.images import Pixels, encode_frame, encode_mask, resize

SIZE = (128, 64)
OVERSAMPLING = 2
PIXELS_PER_METRE = 60 * OVERSAMPLING
CAMERA_TILT = 0.2  # radians above the horizon; without it, front and back views would be alike

type Point = NDArray[np.float64]  # forward, left, up; in metres
UP = np.array([0.0, 0.0, 1.0])
type Limb = tuple[Point, Point, float, Point]  # two ends, radius, colour


@dataclass(frozen=True)
class Walker:
    leg: float
    torso: float
    shoulders: float
    girth: float
    lean: float
    stride: float
    knee_bend: float
    arm_swing: float
    period: float  # frames in a gait cycle
    shirt: Point
    trousers: Point
    skin: Point
    sleeves: bool

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Walker:
        return cls(
            leg=rng.uniform(0.74, 0.96),
            torso=rng.uniform(0.46, 0.6),
            shoulders=rng.uniform(0.15, 0.23),
            girth=rng.uniform(0.8, 1.35),
            lean=rng.uniform(-0.03, 0.2),
            stride=rng.uniform(0.26, 0.48),
            knee_bend=rng.uniform(0.5, 1.1),
            arm_swing=rng.uniform(0.1, 0.65),
            period=rng.uniform(11, 16),
            shirt=rng.uniform(20, 235, 3),
            trousers=rng.uniform(15, 170, 3),
            skin=np.array([235.0, 190.0, 160.0]) * rng.uniform(0.4, 1.0),
            sleeves=bool(rng.random() < 0.5),
        )

    def limbs(self, time: float) -> list[Limb]:
        phase = 2 * np.pi * time / self.period
        pelvis = np.array([0.0, 0.0, self.leg + 0.015 * np.cos(2 * phase)])
        neck = pelvis - _hanging(-self.lean, self.torso)
        head = neck + np.array([0.03, 0.0, 0.15])
        limbs = [(neck, head, 0.045, self.skin), (head, head + 0.01, 0.1, self.skin)]
        for side in (1, -1):
            across = np.array([0.0, side, 0.0])
            swing = side * np.sin(phase)
            hip, shoulder = pelvis + 0.08 * across, neck + self.shoulders * across - 0.06 * UP
            knee = hip + _hanging(self.stride * swing, self.leg / 2)
            bend = self.knee_bend * max(0.0, side * np.cos(phase + 0.6))
            ankle = knee + _hanging(self.stride * swing - bend, self.leg / 2 - 0.04)
            elbow = shoulder + _hanging(-self.arm_swing * swing, 0.28) + 0.04 * across
            hand = elbow + _hanging(0.3 - self.arm_swing * swing, 0.27)
            limbs += [
                (hip + 0.08 * UP, shoulder - 0.09 * across, 0.1 * self.girth, self.shirt),
                (hip, knee, 0.072 * self.girth, self.trousers),
                (knee, ankle, 0.052 * self.girth, self.trousers),
                (ankle, ankle + np.array([0.15, 0.0, -0.02]), 0.035, self.trousers / 3),
                (shoulder, elbow, 0.045 * self.girth, self.shirt * 0.85),
                (elbow, hand, 0.036, self.shirt * 0.85 if self.sleeves else self.skin),
            ]
        return limbs


def _hanging(angle: float, length: float) -> Point:
    """A bone that hangs down and is swung forward by `angle`."""
    return length * np.array([np.sin(angle), 0.0, -np.cos(angle)])


def render(walker: Walker, view: float, time: float, scene: Pixels) -> tuple[Pixels, Pixels]:
    """An RGB frame and its mask. The walker faces the camera at view 0 and goes left at 90."""
    angle = np.radians(view)
    rightward = np.array([-np.sin(angle), np.cos(angle), 0.0])
    nearer = np.array([np.cos(angle), np.sin(angle), 0.0])
    upward = np.array([0.0, 0.0, np.cos(CAMERA_TILT)]) - np.sin(CAMERA_TILT) * nearer
    frame, mask = scene.copy(), np.zeros(scene.shape[:2], np.uint8)

    def pixel(point: Point) -> tuple[int, int]:
        x, y = PIXELS_PER_METRE * (point @ rightward), PIXELS_PER_METRE * (point @ upward)
        return round(scene.shape[1] / 2 + x), round(0.93 * scene.shape[0] - y)

    far_to_near = sorted(walker.limbs(time), key=lambda limb: float((limb[0] + limb[1]) @ nearer))
    for start, end, radius, colour in far_to_near:
        ends, thickness = (pixel(start), pixel(end)), round(2 * radius * PIXELS_PER_METRE)
        cv2.line(frame, *ends, colour.tolist(), thickness)
        cv2.line(mask, *ends, 255, thickness)
    return resize(frame, SIZE), (resize(mask, SIZE) > 127).view(np.uint8) * np.uint8(255)


def rendered_footage(seed: int, frames: int = 32) -> LoadedFootage:
    """One walk in memory, where a sample is needed that shows nobody real."""
    rng = np.random.default_rng(seed)
    walker, view = Walker.draw(rng), rng.uniform(0, 180)
    scene = np.full((SIZE[0] * OVERSAMPLING, SIZE[1] * OVERSAMPLING, 3), 120, np.uint8)
    moments = {time: render(walker, view, time, scene) for time in range(frames)}
    return load_footage(
        "a rendered walk",
        {time: encode_frame(frame) for time, (frame, _) in moments.items()},
        {time: encode_mask(mask) for time, (_, mask) in moments.items()},
        {},
    )


def write_walkers(
    folder: Path,
    train_people: int,
    test_people: int,
    views: Sequence[int] = (0, 45, 90, 135),
    walks: int = 2,
    frames: int = 16,
    seed: int = 0,
) -> None:
    """Writes frames, masks and a tracklet table. Each view is a camera with its own light."""
    rng = np.random.default_rng(seed)
    lights = {view: rng.uniform(0.7, 1.1) * rng.uniform(0.88, 1.12, 3) for view in views}
    rows = []
    for number in range(train_people + test_people):
        walker, person = Walker.draw(rng), f"{number + 1:03d}"
        split = "train" if number < train_people else "test"
        for view in views:
            for walk in range(1, walks + 1):
                camera = f"view{view:03d}"
                paths = [f"{kind}/{person}/{camera}/walk{walk}" for kind in ("frames", "masks")]
                _write_walk([folder / p for p in paths], walker, view, lights[view], frames, rng)
                rows.append((person, camera, split, view, *paths))
    with (folder / "tracklets.csv").open("w", newline="") as table:
        csv.writer(table).writerows(
            [("person", "camera", "split", "view", "frames", "masks"), *rows]
        )


def _write_walk(
    folders: list[Path],
    walker: Walker,
    view: int,
    light: Point,
    frames: int,
    rng: np.random.Generator,
) -> None:
    for folder in folders:
        folder.mkdir(parents=True)
    blotches = rng.integers(70, 170, (6, 3, 1), np.uint8) + rng.integers(0, 25, (6, 3, 3), np.uint8)
    scene = resize(blotches, (SIZE[0] * OVERSAMPLING, SIZE[1] * OVERSAMPLING))
    start, heading = rng.uniform(0, walker.period), view + rng.uniform(-3, 3)
    for number in range(1, frames + 1):
        frame, mask = render(walker, heading, start + number, scene)
        lit = (frame * light).clip(0, 255).astype(np.uint8)
        cv2.imencode(".jpg", lit[..., ::-1])[1].tofile(folders[0] / f"{number:04d}.jpg")
        cv2.imencode(".png", mask)[1].tofile(folders[1] / f"{number:04d}.png")
