import io

import cv2
import numpy as np
import pytest
from PIL import Image

from data_prep import images, silhouettes


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def figure():
    """64 rows tall: a head of 8 columns on a trunk of 18."""
    mask = np.zeros((100, 80), np.uint8)
    mask[20:30, 36:44] = mask[30:84, 31:49] = 255
    return mask


def test_every_kind_of_mask_gives_the_same_body():
    body = figure()
    palette = Image.fromarray(body // 255).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0])
    parts = np.where(np.arange(100)[:, None] < 50, 1, 5).astype(np.uint8) * (body // 255)
    coloured = Image.fromarray(parts).convert("P")
    coloured.putpalette([0, 0, 0, 64, 0, 0, *[0, 255, 0] * 4])
    files = [
        encoded(Image.fromarray(parts)),
        encoded(coloured),
        encoded(Image.fromarray(body)),
        encoded(Image.fromarray(body // 255)),
        encoded(Image.fromarray(body).convert("1")),
        encoded(Image.fromarray(body.astype(np.uint16) * 257)),
        encoded(palette),
        encoded(Image.fromarray(body), "JPEG"),
        encoded(Image.fromarray(np.dstack([np.full_like(body, 90)] * 3 + [body]))),
    ]
    for file in files:
        np.testing.assert_array_equal(images.decode_mask(file), body)


def test_noise_in_a_blank_jpeg_is_no_body():
    noise = np.random.default_rng(0).integers(0, 9, (64, 64), np.uint8)
    assert not images.decode_mask(encoded(Image.fromarray(noise), "JPEG")).any()


def test_frames_are_rgb():
    assert images.decode_frame(encoded(Image.new("RGB", (2, 2), "red")))[0, 0].tolist() == [
        255,
        0,
        0,
    ]


def by_opencv(file, flags):
    return cv2.imdecode(np.frombuffer(file, np.uint8), flags)


@pytest.mark.parametrize("seed", range(5))
def test_the_faster_decoders_give_opencvs_pixels(seed):
    rng = np.random.default_rng(seed)
    picture = Image.fromarray(rng.integers(0, 256, (*rng.integers(1, 99, 2), 3), np.uint8))
    (turned := Image.Exif())[0x0112] = 6
    options = {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"exif": turned}
    files = [encoded(picture.convert(mode), "JPEG") for mode in ("RGB", "L", "CMYK")]
    files += [encoded(picture, "JPEG", **each) for each in options]
    files.append(files[0][:-2] + b"stray" * 9 + files[0][-2:])
    for file in files:
        expected = by_opencv(file, cv2.IMREAD_COLOR_RGB)
        np.testing.assert_array_equal(images.decode_frame(file), expected)
    for each in ({}, {"transparency": 0}, {"compress_level": 0}):
        grey = by_opencv(file := encoded(picture.convert("L"), **each), cv2.IMREAD_UNCHANGED)
        np.testing.assert_array_equal(images.decode_mask(file) > 0, grey > grey.max() // 2)


def test_damage_never_gives_another_mask():
    rng, whole = np.random.default_rng(0), encoded(Image.fromarray(figure()))
    refused = 0
    for place in range(len(whole)):
        file = bytearray(whole)
        file[place] ^= 1 << rng.integers(8)
        try:
            np.testing.assert_array_equal(images.decode_mask(images.checked(bytes(file))), figure())
        except images.UnreadableImage:
            refused += 1
    assert refused > len(whole) / 2


@pytest.mark.parametrize("kind", ["PNG", "BMP"])
def test_a_huge_image_is_refused_from_its_header(kind):
    with pytest.raises(images.UnreadableImage, match="over the limit"):
        images.checked(encoded(Image.new("1", (8000, 8000)), kind))


@pytest.mark.parametrize("length", [4, 20, 30, 60])
def test_a_png_that_is_cut_short_is_unreadable(length):
    start = encoded(Image.fromarray(figure()))[:length]
    with pytest.raises(images.UnreadableImage):
        images.decode_mask(images.checked(start))


@pytest.mark.parametrize("seed", range(20))
def test_alignment_is_the_fields(seed):
    rng = np.random.default_rng(seed)
    mask = np.zeros(rng.integers(60, 240, 2), np.uint8)
    for _ in range(3):
        ends = (rng.integers(0, mask.shape[::-1]).tolist() for _ in range(2))
        cv2.line(mask, *ends, 255, 9)
    rows = np.where(mask.sum(axis=1) > 0)[0]
    body = mask[rows.min() : rows.max() + 1]
    body = cv2.resize(
        body, (int(64 * body.shape[1] / len(body)), 64), interpolation=cv2.INTER_CUBIC
    )
    centre = next(x for x in range(body.shape[1]) if body[:, : x + 1].sum() > body.sum() / 2)
    expected = np.pad(body, ((0, 0), (22, 22)))[:, centre : centre + 44]
    np.testing.assert_array_equal(silhouettes.align(mask), expected)


def test_a_speck_gives_no_silhouette():
    assert silhouettes.align(np.pad(np.full((3, 3), 255, np.uint8), 30)) is None


def test_the_gei_is_the_mean():
    frames = [np.full((64, 44), value, np.uint8) for value in (255, 255, 0)]
    assert (silhouettes.gait_energy_image(frames) == 170).all()


def test_quality_falls_with_holes_fragments_and_a_missing_head():
    holed, broken, headless = figure(), figure(), figure()
    holed[40:70, 35:45] = broken[56:60] = headless[:30] = 0
    whole, *damaged = (
        silhouettes.quality(silhouettes.align(mask)) for mask in (figure(), holed, broken, headless)
    )
    assert whole == 1
    assert damaged == pytest.approx([1 - 300 / 1052, 548 / 980, 0])
