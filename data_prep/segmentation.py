"""What a segmenter is, apart from the model that does the work."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from data_prep import images
from data_prep.images import Pixels

DEFAULT_SEGMENTER = "facebook/sam2.1-hiera-tiny"
CROPS_AT_ONCE = 32

type Segment = Callable[[Sequence[Pixels]], list[Pixels]]


def masks_for(frames: Iterable[bytes], segment: Segment) -> Iterator[bytes]:
    """An encoded mask for each encoded frame."""
    crops = map(images.decode_frame, frames)
    while sheet := list(islice(crops, CROPS_AT_ONCE)):
        yield from map(images.encode_mask, segment(sheet))
