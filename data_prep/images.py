"""Decoding frames and masks."""

import io
import struct
import warnings
from contextlib import suppress

import cv2
import kornia_rs
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

type Pixels = NDArray[np.uint8]
type Size = tuple[int, int]  # height, width

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
MAX_PIXELS = 40_000_000  # an 8K video frame has 33 million
MAX_IMAGE_BYTES = 200_000_000
DAMAGED = "the image is damaged or cut short"
JPEG_QUALITY = 95
MOST_BODY_PARTS = 64  # a mask with only darker values numbers its parts
JPEG_SIGNATURE = b"\xff\xd8"
PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"  # the width and the height follow
PNG_KIND, GREY_BYTES = slice(24, 26), b"\x08\x00"  # its bit depth and colour type


class UnreadableImage(Exception):
    """The message is the reason."""


def checked(encoded: bytes) -> bytes:
    """Refuses what is no image, or a huge one, before any pixel is decoded."""
    width, height = stated_size(encoded)
    if width * height > MAX_PIXELS:
        raise UnreadableImage(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")
    return encoded


def decode_frame(encoded: bytes) -> Pixels:
    """RGB, (H, W, 3)."""
    # The same pixels in 60% of the time, but only OpenCV turns them as EXIF says.
    if encoded.startswith(JPEG_SIGNATURE) and b"Exif" not in encoded:
        with suppress(ValueError):  # OpenCV also forgives more
            return simplejpeg.decode_jpeg(encoded)
    return _decode(encoded, cv2.IMREAD_COLOR_RGB)


def decode_mask(encoded: bytes) -> Pixels:
    """0 or 255, (H, W), from a two-valued, soft or transparent mask, or a map of body parts."""
    image, is_coloured = _decode_unchanged(encoded), False
    if image.ndim == 3 and image.shape[2] == 4 and image[..., 3].min() < image[..., 3].max():
        image = image[..., 3]
    elif image.ndim == 3:
        is_coloured = bool((image[..., :2] != image[..., 1:3]).any())
        image = np.maximum(np.maximum(image[..., 0], image[..., 1]), image[..., 2])
    if encoded.startswith(JPEG_SIGNATURE):
        threshold = 127  # fixed, or the noise in a blank one would become a body
    else:
        brightest = int(image.max())
        threshold = 0 if is_coloured or brightest < MOST_BODY_PARTS else brightest // 2
    is_body = (image > threshold).view(np.uint8)
    return np.negative(is_body, out=is_body)  # -1 is 255


def encode_frame(frame: Pixels) -> bytes:
    bgr = cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def encode_mask(mask: Pixels) -> bytes:
    return cv2.imencode(".png", mask, [cv2.IMWRITE_PNG_BILEVEL, 1])[1].tobytes()


def resize(image: Pixels, size: Size) -> Pixels:
    if image.shape[:2] == size:
        return image
    # Bilinear sampling skips pixels when it shrinks by more than half.
    method = cv2.INTER_AREA if image.shape[0] > 2 * size[0] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, size[::-1], interpolation=method))


def stated_size(encoded: bytes) -> tuple[int, int]:
    # Pillow takes as long to open a small mask as OpenCV to decode it.
    if encoded.startswith(PNG_START) and len(encoded) >= len(PNG_START) + 8:
        return struct.unpack_from(">II", encoded, len(PNG_START))
    try:
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(encoded)).size
    except (OSError, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"not an image of at most {MAX_PIXELS:,} pixels") from error


def _decode_unchanged(encoded: bytes) -> Pixels:
    if not (encoded.startswith(PNG_START) and encoded[PNG_KIND] == GREY_BYTES):
        return _decode(encoded, cv2.IMREAD_UNCHANGED)
    # Gait datasets are such files, whose long runs take OpenCV five times as long.
    try:
        return kornia_rs.io.decode_image_png_u8(encoded, stated_size(encoded)[::-1], "mono")[..., 0]
    except Exception as error:  # it has no class of its own
        raise UnreadableImage(DAMAGED) from error


def _decode(encoded: bytes, flags: int) -> Pixels:
    image = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    if image is None:
        raise UnreadableImage(DAMAGED)
    return np.asarray(image)
