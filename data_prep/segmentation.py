"""What a segmenter is, apart from the model that does the work."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from data_prep import images
from data_prep.images import Pixels

DEFAULT_SEGMENTER = "facebook/sam2.1-hiera-tiny"
CROPS_AT_ONCE = 32
MOST_PIXELS = 2**21  # of a crop on a sheet; the model sees a 64th of that

type Segment = Callable[[Sequence[Pixels]], list[Pixels]]


def masks_for(frames: Iterable[bytes], segment: Segment) -> Iterator[bytes]:
    """An encoded mask for each encoded frame."""
    crops = (_within_limit(images.decode_frame(frame)) for frame in frames)
    while sheet := list(islice(crops, CROPS_AT_ONCE)):
        yield from map(images.encode_mask, segment(sheet))


def _within_limit(crop: Pixels) -> Pixels:
    """A mask may have another scale than its frame."""
    height, width = crop.shape[:2]
    if (scale := math.sqrt(MOST_PIXELS / (height * width))) >= 1:
        return crop
    return images.resize(crop, (math.ceil(scale * height), math.ceil(scale * width)))
