import json

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

from data_prep import planning
from data_prep.clips import Inputs, read_clip
from data_prep.dataset import Dataset
from data_prep.errors import InputError
from data_prep.footage import consecutive, spread
from data_prep.storage import local_path, written_whole
from tests.support import shard_file, write_dataset


@pytest.fixture
def long_source(tmp_path):
    """Frame n of 150 is grey level n. Every third has a mask, which is n // 3 + 8 rows tall."""
    for kind in ("frames", "masks"):
        (tmp_path / "source" / kind).mkdir(parents=True)
    for n in range(150):
        cv2.imwrite(str(tmp_path / f"source/frames/{n}.png"), np.full((64, 32, 3), n, np.uint8))
        if n % 3 == 0:
            mask = np.zeros((64, 32), np.uint8)
            mask[: n // 3 + 8, 8:16] = 255
            cv2.imwrite(str(tmp_path / f"source/masks/{n}.png"), mask)
    (tmp_path / "source/tracklets.csv").write_text(
        "person,camera,split,frames,masks\n1,a,train,frames,masks"
    )
    return tmp_path / "source"


def clip_at(dataset, positions, masks="outline"):
    inputs = Inputs(frames=True, masks=masks)
    return read_clip(dataset.footage(0), inputs, (64, 32), np.array(positions), np.array([]))


def test_a_long_tracklet_keeps_every_frame_in_time_order(long_source, tmp_path):
    dataset = write_dataset(long_source, tmp_path / "data")
    shard = pq.ParquetFile(shard_file(dataset.path))
    assert (shard.metadata.num_rows, shard.num_row_groups, dataset.manifest.frames) == (3, 3, 150)
    assert clip_at(dataset, range(150)).frames[:, 0, 0, 0].tolist() == list(range(150))


def test_masks_pair_with_frames_by_number_and_a_missing_one_hides_nothing(long_source, tmp_path):
    dataset = write_dataset(long_source, tmp_path / "data")
    areas = (clip_at(dataset, [0, 1, 99]).masks > 0).sum(axis=(1, 2))
    assert areas.tolist() == [8 * 8, 64 * 32, 41 * 8]
    assert dataset.footage(0).positions("silhouettes").tolist() == list(range(0, 150, 3))


def test_the_body_box_takes_reliable_keypoints_before_the_mask(long_source, tmp_path):
    points = {"3": [[10, 10, 0.9], [20, 50, 0.8], [31, 63, 0.1]]}
    (long_source / "pose.json").write_text(json.dumps(points))
    (long_source / "tracklets.csv").write_text(
        "person,camera,split,frames,masks,keypoints\n1,a,train,frames,masks,pose.json"
    )
    boxes = clip_at(write_dataset(long_source, tmp_path / "data"), [3, 6], masks="box").masks
    assert [cv2.boundingRect(box) for box in boxes] == [(6, 6, 18, 48), (8, 0, 8, 10)]
    (long_source / "pose.json").write_text('{"3": [[1, 2]]}')
    with pytest.raises(InputError, match="does not hold keypoints"):
        write_dataset(long_source, tmp_path / "other")


def test_jpegs_are_stored_as_they_came(source, dataset):
    (stored,) = dataset.footage(0).take({"frames": [0]})["frames"]
    assert stored == (source / dataset.labels[0].tracklet / "0001.jpg").read_bytes()


def test_unreadable_images_are_listed_and_too_many_fail(long_source, tmp_path):
    whole = (long_source / "frames/8.png").read_bytes()
    (long_source / "frames/7.png").write_bytes(b"")
    (long_source / "frames/8.png").write_bytes(whole[:60])
    manifest = write_dataset(long_source, tmp_path / "data").manifest
    assert manifest.frames == 148
    assert [item.path[-5:] for item in manifest.skipped] == ["7.png", "8.png"]
    for n in range(20):
        (long_source / f"frames/{n}.png").write_text("no image")
    with pytest.raises(InputError, match="20 of 200 images are unreadable"):
        write_dataset(long_source, tmp_path / "other")


def test_a_mask_of_another_crop_is_refused(long_source, tmp_path):
    cv2.imwrite(str(long_source / "masks/3.png"), np.zeros((240, 320), np.uint8))
    with pytest.raises(InputError, match="frame 3 is 32x64 but its mask is 320x240"):
        write_dataset(long_source, tmp_path / "data")


def test_the_fingerprint_follows_content_not_sharding(source, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "FEWEST_FRAMES_PER_SHARD", 50)
    resharded = write_dataset(source, tmp_path / "data")
    assert len(list((resharded.path / "shards").iterdir())) > 5
    assert resharded.manifest.fingerprint == dataset.manifest.fingerprint
    wanted = {"frames": [0, 7], "gei": [0]}
    assert all(
        resharded.footage(i).take(wanted) == dataset.footage(i).take(wanted)
        for i in range(len(dataset))
    )


def test_one_changed_image_changes_the_fingerprint(long_source, tmp_path):
    before = write_dataset(long_source, tmp_path / "before").manifest.fingerprint
    cv2.imwrite(str(long_source / "frames/70.png"), np.zeros((64, 32, 3), np.uint8))
    assert write_dataset(long_source, tmp_path / "after").manifest.fingerprint != before


def test_damage_is_named(long_source, tmp_path):
    path = shard_file(write_dataset(long_source, tmp_path / "data").path)
    whole = path.read_bytes()
    place = whole.index(b"IDAT")
    path.write_bytes(whole[:place] + b"?" + whole[place + 1 :])
    with pytest.raises(InputError, match=f"{path.name} is missing or damaged"):
        clip_at(Dataset(tmp_path / "data"), [0])
    path.write_bytes(whole[:-100])
    with pytest.raises(InputError, match=f"{path.name} is missing or damaged"):
        Dataset(tmp_path / "data").check_shards()


@pytest.mark.parametrize(
    ("manifest", "message"),
    [(None, "gaitfuse prepare"), ("{", "damaged"), ('{"format_version": 4}', "Upgrade gaitfuse")],
)
def test_what_is_no_dataset_is_refused(tmp_path, manifest, message):
    if manifest:
        (tmp_path / "manifest.json").write_text(manifest)
    with pytest.raises(InputError, match=message):
        Dataset(tmp_path)


def test_choosing_moments():
    ten, middles = np.arange(10, 20), np.full(4, 0.5)
    assert spread(ten, middles).tolist() == [11, 13, 16, 18]
    assert consecutive(ten, middles).tolist() == [13, 14, 15, 16]
    assert consecutive(ten, np.full(4, 0.99)).tolist() == [16, 17, 18, 19]
    assert (
        spread(ten[:2], middles).tolist()
        == consecutive(ten[:2], middles).tolist()
        == [10, 10, 11, 11]
    )


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), written_whole(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_address_is_not_taken_for_a_folder():
    with pytest.raises(InputError, match="not a local path"):
        local_path("s3://bucket/walkers")
