import shutil
import tarfile
import zipfile

import cv2
import numpy as np
import pytest

from data_prep import archives, images
from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.labels import Labels
from data_prep.layouts import read_source
from tests.trees import casia_b_archives, crossing, write, write_tar, write_video

NAME = "080-nm-01-090"
SCENE, PICTURES, MASKS = crossing(80)


def write_masks(root, shift=0):
    for number, mask in enumerate(MASKS, 1):
        if mask.any() and number != 12:
            path = root / f"silhouettes/080/nm-01/090/{NAME}-{number + shift:03d}.png"
            write(path, images.encode_mask(mask))


def write_videos(root):
    write_video(root / "DatasetB-2/video/080-bkgrd-090.avi", [SCENE] * 3)
    write_video(root / f"DatasetB-2/video/{NAME}.avi", PICTURES)


def stored(folder):
    dataset = Dataset(folder)
    columns = ("frame_numbers", "frames", "masks")
    taken = dataset.footage(0).take(dict.fromkeys(columns, range(dataset.length(0))))
    return zip(*(taken[column] for column in columns), strict=True)


def body(mask):
    left, top, width, height = cv2.boundingRect(mask)
    return np.s_[top : top + height, left : left + width]


def test_masks_crop_the_video_frames_of_the_same_numbers(tmp_path, prepare):
    write_masks(tmp_path / "b")
    write_videos(tmp_path / "b")
    assert prepare(tmp_path / "b", tmp_path / "data").notes == []
    assert Dataset(tmp_path / "data").labels == [
        Labels("080/nm-01/090", "080", "090", "gallery", "090", "nm-01")
    ]
    rows = list(stored(tmp_path / "data"))
    assert [number for number, _, _ in rows] == [n for n in range(4, 28) if n != 12]
    for number, frame, mask in rows:
        frame, mask, whole = images.decode_frame(frame), images.decode_mask(mask), MASKS[number - 1]
        np.testing.assert_array_equal(mask[body(mask)], whole[body(whole)])
        assert cv2.absdiff(frame[body(mask)], PICTURES[number - 1][body(whole)]).mean() < 12


@pytest.mark.parametrize("shift", [-1, 1])
def test_masks_that_are_numbered_otherwise_are_reported(shift, tmp_path, prepare):
    write_masks(tmp_path / "b", shift)
    write_videos(tmp_path / "b")
    (note,) = prepare(tmp_path / "b", tmp_path / "data").notes
    assert f"mask n fits video frame n{-shift:+d} better" in note


def test_without_masks_the_empty_scene_gives_the_walker(tmp_path, prepare):
    write_video(
        tmp_path / f"b/{NAME}.avi", [(0.85 * p).astype(np.uint8) for p in PICTURES], "mpeg4"
    )
    with pytest.raises(InputError, match=r"no 080-bkgrd-090\.avi"):
        prepare(tmp_path / "b", tmp_path / "data")
    write_video(tmp_path / "b/080-bkgrd-090.avi", [SCENE] * 3, "mpeg4")
    prepare(tmp_path / "b", tmp_path / "data")
    areas = {n: cv2.countNonZero(images.decode_mask(m)) for n, _, m in stored(tmp_path / "data")}
    whole = {n for n, mask in enumerate(MASKS, 1) if mask.any() and not mask[:, -1].any()}
    assert set(range(10, 28)) <= set(areas) <= whole
    assert all(0.9 < area / cv2.countNonZero(MASKS[n - 1]) < 1.35 for n, area in areas.items())


def test_archives_and_folders_give_the_same_dataset(tmp_path, prepare):
    empty = ["005-nm-01-000", "005-nm-02-000", "005-nm-03-000"]
    packed = casia_b_archives(tmp_path / "packed", [5, 75], empty, views=("000", "090"))
    for archive in packed.iterdir():
        with tarfile.open(archive) as tar:
            tar.extractall(tmp_path / "unpacked", filter="data")
    shutil.make_archive(tmp_path / "mixed/005", "zip", tmp_path / "unpacked", "005")
    shutil.copytree(tmp_path / "unpacked/075", tmp_path / "mixed/075")
    results = [
        prepare(tmp_path / n, tmp_path / f"{n}-data") for n in ("packed", "unpacked", "mixed")
    ]
    assert {(result.fingerprint, result.tracklets) for result in results} == {
        (results[0].fingerprint, 37)
    }
    assert "under 5 usable masks" in results[0].skipped_files["005/nm-02/000"]


def test_archive_members_go_nowhere(tmp_path):
    write(tmp_path / "secret.png", "secret")
    write_tar(tmp_path / "in/001.tar.gz", {"../../up.png": b"a", f"{tmp_path}/absolute.png": b"b"})
    with tarfile.open(tmp_path / "in/002.tar", "w") as tar:
        link = tarfile.TarInfo("link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "secret.png")
        tar.addfile(link)
    before = set(tmp_path.rglob("*"))
    members = archives.read_members(tmp_path / "in/001.tar.gz", bool)
    assert members == {"up.png": b"a", "absolute.png": b"b"}
    assert archives.read_members(tmp_path / "in/002.tar", bool) == {}
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_MEMBERS"])
def test_archives_have_limits(limit, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "001.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "abc":
            archive.writestr(name, bytes(1000))
    monkeypatch.setattr(archives, limit, 2)
    with pytest.raises(archives.UnreadableArchive, match="holds over"):
        archives.read_members(tmp_path / "001.zip", bool)


def test_a_truncated_archive_is_named(tmp_path, prepare):
    source = casia_b_archives(tmp_path / "b", [1, 75], views=("090",))
    write(source / "075.tar.gz", (source / "075.tar.gz").read_bytes()[:900])
    with pytest.raises(InputError, match=r"unreadable.*075\.tar\.gz: the archive is damaged"):
        prepare(source, tmp_path / "data")


def test_frames_with_the_masks_names_are_frames(tmp_path):
    write(tmp_path / f"080/090/nm-01/{NAME}-001.jpg", images.encode_frame(PICTURES[9]))
    assert read_source(tmp_path).settings["layout"] == "folders"


def test_masks_do_without_the_empty_scene_and_their_lack_is_noted(tmp_path, prepare):
    write_masks(tmp_path / "b")
    write_videos(tmp_path / "b")
    for video in (tmp_path / "b/DatasetB-2/video").glob("*"):
        shutil.copy(video, tmp_path / "b" / video.name.replace("080", "081"))
    write(tmp_path / "b/DatasetB-2/video/080-bkgrd-090.avi", "damaged")
    summary = prepare(tmp_path / "b", tmp_path / "data")
    assert (summary.tracklets, "1 people, such as 081, have no masks" in summary.notes[0]) == (
        2,
        True,
    )
