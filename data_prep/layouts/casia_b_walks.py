"""Reading one CASIA-B walk: its masks give the crops of its video, or the empty scene does."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np

from data_prep import archives, background, images, video
from data_prep.images import Pixels
from data_prep.layouts.source import ImageFolder, Images, SourceTracklet
from data_prep.schema import Skipped
from data_prep.silhouettes import MIN_AREA
from data_prep.storage import Location

MASK = re.compile(
    r"(\d{3})-((?:nm|bg|cl)-\d{2})-(\d{3})-(\d{1,9})\.(?:png|jpe?g|bmp)", re.IGNORECASE
)
USUAL_LENGTH = 80  # frames that show the walker
FEWEST_MASKS = 5  # under which the field's preprocessing counts a walk as empty
MARGIN = 0.05  # of the body's height
SHIFTS = (0, -1, 1, -2, 2)  # frames by which the masks' numbers might be off


@dataclass(frozen=True, kw_only=True)
class Walk(SourceTracklet):
    masks: ImageFolder | None
    archive: Location | None
    video: Location | None
    empty_scene: Location | None

    def __len__(self) -> int:
        return len(self.masks.names) if self.masks else USUAL_LENGTH

    @property
    def lacks_masks(self) -> bool:
        return False

    @property
    def stream(self) -> object:
        return self.archive or (self.empty_scene and self.labels.person)  # whose scenes they are

    def files(self) -> list[tuple[Location, list[str]]]:
        whole = filter(None, (self.archive, self.video, self.empty_scene))
        masks = [(self.masks.path, [*self.masks.names.values()])] if self.masks else []
        return [*masks, *((path.parent, [path.name]) for path in whole)]

    def portion(self) -> object:
        return self.labels.tracklet

    def image_name(self, column: str, number: int) -> str:
        if column == "masks" and self.masks:
            return self.masks.file(number)
        return f"{self.archive or self.video}: {super().image_name(column, number)}"

    @classmethod
    def read(cls, tracklets: Sequence[Self]) -> Iterator[Images]:
        unpack, scene_in = cache(_unpack), cache(background.empty_scene)
        for walk in tracklets:
            found, reading = Images(), walk.archive
            try:
                if walk.archive:
                    if isinstance(unpacked := unpack(walk.archive), Exception):
                        raise unpacked
                    found.masks = unpacked.get(walk.labels.tracklet, {})
                elif walk.masks:
                    found.masks = walk.masks.read(found.unreadable)
                if walk.video and (found.masks or not (walk.masks or walk.archive)):
                    reading, scene = walk.empty_scene, None
                    # Masks need the scene only for a check, for which the first frame will do.
                    with suppress(video.UnreadableVideo) if found.masks else nullcontext():
                        scene = scene_in(walk.empty_scene) if walk.empty_scene else None
                    reading = walk.video
                    scene = scene_in(walk.video, 1) if scene is None else scene
                    _crop(walk, walk.video, scene, found)
            except (archives.UnreadableArchive, video.UnreadableVideo) as error:
                lost = Skipped(path=str(reading), reason=str(error))
                found = Images(unreadable=[lost] * len(walk))
            if not found.unreadable and not _has_enough(found.masks):
                reason = f"the walk has under {FEWEST_MASKS} usable masks"
                found = Images(skipped=[Skipped(path=walk.labels.tracklet, reason=reason)])
            yield found


def _unpack(archive: Location) -> dict[str, dict[int, bytes]] | archives.UnreadableArchive:
    """Masks by walk and frame. An error is returned, so that it is cached too."""
    walks: dict[str, dict[int, bytes]] = defaultdict(dict)
    try:
        members = archives.read_members(archive, MASK.fullmatch)
    except archives.UnreadableArchive as error:
        return error
    for name, contents in members.items():
        if match := MASK.fullmatch(name):
            walks["/".join(match.groups()[:3]).lower()][int(match[4])] = contents
    return walks or archives.UnreadableArchive("it holds no masks named like 001-nm-01-090-045.png")


def _has_enough(masks: dict[int, bytes]) -> bool:
    usable = 0
    for encoded in masks.values():
        with suppress(images.UnreadableImage):
            usable += cv2.countNonZero(images.decode_mask(images.checked(encoded))) >= MIN_AREA
        if usable == FEWEST_MASKS:
            return True
    return False


def _crop(walk: Walk, path: Location, scene: Pixels, found: Images) -> None:
    """Replaces whole masks, if there are any, with crops of them and of the video."""
    has_masks, given = bool(found.masks), _decoded(walk, found, scene.shape[:2])
    found.masks, overlaps = {}, Counter[int]()
    for number, frame in video.decode(path):
        if has_masks and number not in given:
            continue
        pixels = video.pixels(frame)
        mask = given[number] if has_masks else background.find_walker(pixels, scene)
        if mask is None:
            continue
        if all(number - shift in given for shift in SHIFTS):
            changed = background.changed(pixels, scene)
            overlaps.update({s: cv2.countNonZero(changed & given[number - s]) for s in SHIFTS})
        left, top, width, height = _box_around(mask)
        found.corners[number] = (left, top)
        found.frames[number] = images.encode_frame(_cut(pixels, left, top, width, height, "edge"))
        found.masks[number] = images.encode_mask(_cut(mask, left, top, width, height, "constant"))
    if overlaps:
        found.mask_shift = overlaps.most_common(1)[0][0]
    reason = "the video ends before this mask's frame"
    for number in sorted(given.keys() - found.frames.keys()):
        found.unreadable.append(Skipped(path=walk.image_name("masks", number), reason=reason))


def _decoded(walk: Walk, found: Images, size: tuple[int, ...]) -> dict[int, Pixels]:
    """The masks that show a body."""
    masks = {}
    for number, encoded in found.masks.items():
        try:
            if (mask := images.decode_mask(images.checked(encoded))).shape != size:
                raise images.UnreadableImage("the mask and the video differ in size")
        except images.UnreadableImage as error:
            found.unreadable.append(
                Skipped(path=walk.image_name("masks", number), reason=str(error))
            )
        else:
            if cv2.countNonZero(mask) >= MIN_AREA:
                masks[number] = mask
    return masks


def _box_around(mask: Pixels) -> tuple[int, int, int, int]:
    """Twice as tall as wide where the body allows, so that a stride does not squeeze it."""
    left, top, width, height = cv2.boundingRect(mask)
    margin = round(MARGIN * height)
    wide = max(width + 2, height // 2 + margin)
    return left - (wide - width) // 2, top - margin, wide, height + 2 * margin


def _cut(image: Pixels, left: int, top: int, width: int, height: int, outside: str) -> Pixels:
    inside = np.ascontiguousarray(image[max(top, 0) : top + height, max(left, 0) : left + width])
    above, before = max(-top, 0), max(-left, 0)
    below, after = height - above - inside.shape[0], width - before - inside.shape[1]
    border = cv2.BORDER_REPLICATE if outside == "edge" else cv2.BORDER_CONSTANT
    return np.asarray(cv2.copyMakeBorder(inside, above, below, before, after, border))
