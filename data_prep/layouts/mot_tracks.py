"""Cutting tracks out of a video or a folder of whole frames, in one pass."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from data_prep import images, video
from data_prep.images import Pixels
from data_prep.layouts.source import ImageFolder, Images, SourceTracklet
from data_prep.schema import Skipped
from data_prep.storage import Location

LEAST_INSIDE = 0.5  # of a box's area
MARGIN = (0.15, 0.04)  # of its width and its height; trackers' boxes cut off hands and feet


@dataclass(frozen=True, kw_only=True)
class Track(SourceTracklet):
    scenes: Location | ImageFolder  # a video, or its frames
    boxes: NDArray[np.int64]  # rows of frame, left, top, right, bottom

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def lacks_masks(self) -> bool:
        return True

    @property
    def stream(self) -> Location:
        return self.scenes.path if isinstance(self.scenes, ImageFolder) else self.scenes

    @property
    def last_frame(self) -> int:
        return int(self.boxes[-1, 0])

    def files(self) -> list[tuple[Location, list[str]]]:
        if not isinstance(self.scenes, ImageFolder):
            return [(self.scenes.parent, [self.scenes.name])]
        names = self.scenes.names
        return [(self.scenes.path, [names[n] for n in self.boxes[:, 0].tolist() if n in names])]

    def portion(self) -> object:
        return self.boxes.tolist()

    @classmethod
    def read(cls, tracklets: Sequence[Self]) -> Iterator[Images]:
        """Yields a track once it has ended, so that only the open ones are in memory."""
        wanted = defaultdict(list)
        for place, track in enumerate(tracklets):
            for row, number in enumerate(track.boxes[:, 0].tolist()):
                wanted[number].append((place, row))
        found = {place: Images() for place in range(len(tracklets))}
        waiting, stream = deque(found), tracklets[0].stream
        missing = "the video ends before this frame"
        try:
            with closing(_scenes(tracklets[0].scenes, sorted(wanted))) as scenes:
                for number, load in scenes:
                    if here := wanted.pop(number, None):
                        scene = load()
                        for place, row in here:
                            _add_crop(found[place], tracklets[place], row, scene)
                    while waiting and tracklets[waiting[0]].last_frame <= number:
                        yield found.pop(waiting.popleft())
                    if not waiting:
                        return
        except video.UnreadableVideo as error:
            missing = str(error)
        for number, here in sorted(wanted.items()):
            for place, _ in here:
                lost = Skipped(path=f"{stream}, frame {number}", reason=missing)
                found[place].unreadable.append(lost)
        yield from found.values()


type Scene = Pixels | Skipped


def _scenes(
    scenes: Location | ImageFolder, numbers: list[int]
) -> Generator[tuple[int, Callable[[], Scene]]]:
    """Frames in order, each converted to pixels only if it is asked for."""
    if isinstance(scenes, ImageFolder):
        yield from ((number, partial(_read_scene, scenes, number)) for number in numbers)
    else:
        yield from (
            (number, partial(video.pixels, frame)) for number, frame in video.decode(scenes)
        )


def _read_scene(folder: ImageFolder, number: int) -> Scene:
    if number not in folder.names:
        return Skipped(path=f"{folder.path}, frame {number}", reason="there is no such image")
    unreadable: list[Skipped] = []
    contents = ImageFolder(folder.path, {number: folder.names[number]}).read(unreadable)
    if unreadable:
        return unreadable[0]
    try:
        return images.decode_frame(images.checked(contents[number]))
    except images.UnreadableImage as error:
        return Skipped(path=folder.file(number), reason=str(error))


def _add_crop(found: Images, track: Track, row: int, scene: Scene) -> None:
    if isinstance(scene, Skipped):
        found.unreadable.append(scene)
        return
    number, left, top, right, bottom = track.boxes[row].tolist()
    inside = scene[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
    if inside[..., 0].size >= LEAST_INSIDE * (right - left) * (bottom - top):
        x, y = round(MARGIN[0] * (right - left)), round(MARGIN[1] * (bottom - top))
        corner = found.corners[number] = (max(left - x, 0), max(top - y, 0))
        crop = scene[corner[1] : bottom + y, corner[0] : right + x]
        found.frames[number] = images.encode_frame(crop)
    else:
        reason = f"the box is mostly outside the {scene.shape[1]}x{scene.shape[0]} picture"
        found.skipped.append(Skipped(path=track.image_name("frames", number), reason=reason))
