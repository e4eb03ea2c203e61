"""Decoding video as a stream."""

from collections.abc import Generator
from itertools import count

import av
import numpy as np

from data_prep.images import MAX_PIXELS, Pixels
from data_prep.storage import Location, open_file

# Named, because some of FFmpeg's formats are playlists that open further files and addresses.
CONTAINERS = "avi,mov,matroska,mpegts,mpeg,asf,flv,h264,hevc,m4v,mjpeg"


class UnreadableVideo(Exception):
    """The message is the reason."""


def decode(path: Location) -> Generator[tuple[int, av.VideoFrame]]:
    """Frames with their numbers, from 1. It stops at damage, after which numbers would be wrong."""
    numbers = count(1)
    try:
        with (
            open_file(path) as file,
            av.open(
                file,
                "r",
                container_options={"format_whitelist": CONTAINERS},
            ) as container,
        ):
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise UnreadableVideo("the file holds no video in a codec that FFmpeg knows")
            stream = container.streams.video[0]
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            yield from zip(numbers, container.decode(stream), strict=False)
    except (av.FFmpegError, FileNotFoundError, PermissionError) as error:
        raise UnreadableVideo(f"the video cannot be decoded ({error.strerror})") from error


def pixels(frame: av.VideoFrame) -> Pixels:
    """RGB, and upright as players and OpenCV show it."""
    image = np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
    return np.rot90(image, round(frame.rotation / 90))
