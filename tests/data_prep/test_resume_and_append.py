import errno
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from data_prep import draft, images, planning, schema, shards, storage
from data_prep.dataset import Dataset
from data_prep.errors import InputError
from tests.support import shard_file
from tests.trees import two_cameras, write


@pytest.fixture(autouse=True)
def _a_shard_for_each_person(monkeypatch):
    monkeypatch.setattr(planning, "FEWEST_FRAMES_PER_SHARD", 48)


def interrupted(monkeypatch, owner, name, when):
    """A context in which `owner.name` is interrupted once `when` holds for its arguments."""
    usual = getattr(owner, name)

    def fail(*arguments):
        if when(*arguments):
            monkeypatch.setattr(owner, name, usual)
            raise KeyboardInterrupt
        return usual(*arguments)

    monkeypatch.setattr(owner, name, fail)
    return pytest.raises(KeyboardInterrupt)


def files(folder):
    """Without the part of their names that is drawn."""
    return sorted(re.sub(r"-\w{12}\.", ".", str(p.relative_to(folder))) for p in folder.rglob("*"))


def all_frames(folder):
    dataset = Dataset(folder)
    return [dataset.footage(i).take({"frames": range(8)}) for i in range(len(dataset))]


def test_a_rerun_writes_what_is_missing_changed_or_damaged(footage, tmp_path, prepare, monkeypatch):
    source, target = footage("s", "001", "002", "003", "004", "005"), tmp_path / "data"
    with interrupted(monkeypatch, shards, "_load", lambda each, *_: each.labels.person == "005"):
        prepare(source, target)
    with pytest.raises(InputError, match="is unfinished"):
        Dataset(target)
    walk = source / "frames/002/view000/walk1"
    shutil.copy(walk / "0002.jpg", walk / "0001.jpg")
    write(shard_file(target, 3), shard_file(target, 3).read_bytes()[:-20])
    resumed = prepare(source, target)
    assert prepare.written == [1, 3, 4]
    assert resumed.fingerprint == prepare(source, tmp_path / "unbroken").fingerprint
    assert files(target) == files(tmp_path / "unbroken")
    assert all_frames(target) == all_frames(tmp_path / "unbroken")


@pytest.mark.parametrize("option", ["append", "overwrite"])
@pytest.mark.parametrize("writer", ["written_whole", "write_whole"], ids=["index", "manifest"])
def test_a_change_cut_short_leaves_the_old_dataset(
    option, writer, footage, tmp_path, prepare, monkeypatch
):
    target, new = tmp_path / "data", footage("new", "001", "002")
    prepare(footage("old", "003"), target)
    before = all_frames(target)
    with interrupted(monkeypatch, draft, writer, lambda *_: True):
        prepare(new, target, **{option: True})
    assert all_frames(target) == before
    people = prepare(new, target, **{option: True}).people
    assert (people, prepare.written) == (3 if option == "append" else 2, [])
    assert len(all_frames(target)) == 6 * len(files(target / "shards")) == 6 * people


def test_a_failed_overwrite_leaves_the_old_dataset(footage, tmp_path, prepare, monkeypatch):
    prepare(footage("old", "003"), tmp_path / "data")
    before = all_frames(tmp_path / "data")
    with interrupted(monkeypatch, shards, "_load", lambda each, *_: each.labels.person == "002"):
        prepare(footage("new", "001", "002"), tmp_path / "data", overwrite=True)
    assert all_frames(tmp_path / "data") == before


def test_two_commands_do_not_write_one_dataset(footage, tmp_path, prepare):
    with FileLock(tmp_path / "data/.lock"), pytest.raises(InputError, match="Another command"):
        prepare(footage("s", "001"), tmp_path / "data")


def test_a_grown_source_adds_only_what_is_new(footage, tmp_path, prepare):
    source, target = footage("s", "001", "002", "003", "004"), tmp_path / "data"
    prepare(source, target)
    old = Dataset(target)
    shutil.copytree(source / "frames/002/view000/walk1", source / "frames/002/view000/walk3")
    footage("s", "009")
    assert (prepare(source, target, append=True).tracklets, prepare.written) == (31, [0, 1])
    grown = Dataset(target)
    assert grown.labels[:24] == old.labels
    assert len({(label.person, label.split) for label in grown.labels}) == 5
    moved = source.rename(tmp_path / "moved")
    assert (prepare(moved, target, append=True).fingerprint, prepare.written) == (
        grown.fingerprint,
        [],
    )


def test_another_days_footage_may_reuse_folder_names(footage, tmp_path, prepare):
    prepare(footage("monday", "001"), tmp_path / "data")
    for folder in footage("tuesday", "002").iterdir():
        (folder / "002").rename(folder / "001")
    for _ in range(2):
        assert prepare(tmp_path / "tuesday", tmp_path / "data", append=True).tracklets == 12
    assert Dataset(tmp_path / "data").labels[6].tracklet == "tuesday: 001/view000/walk1"
    for day in ("monday", "tuesday"):
        (tmp_path / day / "frames/001/view000/walk1/0008.jpg").unlink()
        with pytest.raises(InputError, match="has a tracklet 001/view000/walk1 already"):
            prepare(tmp_path / day, tmp_path / "data", append=True)


def test_what_would_spoil_a_dataset_is_not_appended(footage, dataset, tmp_path, prepare):
    target = Path(shutil.copytree(dataset.path, tmp_path / "data"))
    table = footage("s", "012") / "tracklets.csv"
    for row, message in [
        ("001,view000,test,frames/012/view000/walk1", "both training and test"),
        ("001,View000,train,frames/012/view000/walk1", "letter case"),
    ]:
        with pytest.raises(InputError, match=message):
            prepare(write(table, f"person,camera,split,frames\n{row}"), target, append=True)
    with pytest.raises(InputError, match="would change a benchmark"):
        prepare(two_cameras(tmp_path / "ilids", [1, 2], frames=1), target, append=True)
    assert files(target) == files(dataset.path)


def test_appending_does_not_drop_corrections(footage, tmp_path, prepare):
    table, target = footage("s", "001") / "tracklets.csv", tmp_path / "data"
    write(tmp_path / "s/pose.json", '{"1": [[1, 2, 0.9]]}')
    text = "person,camera,frames,clothes,keypoints\n001,a,frames/001/view000/walk1,"
    prepare(write(table, f"{text}coat,"), target)
    assert prepare(write(table, f"{text},"), target, append=True).tracklets == 1
    for cells, message in [("shirt,", "other labels"), ("coat,pose.json", "without keypoints")]:
        with pytest.raises(InputError, match=message):
            prepare(write(table, text + cells), target, append=True)


def test_a_dataset_without_its_index_can_be_overwritten(footage, tmp_path, prepare):
    before = prepare(source := footage("s", "001"), tmp_path / "data")
    (tmp_path / "data" / Dataset(tmp_path / "data").manifest.index).unlink()
    assert prepare(source, tmp_path / "data", overwrite=True).fingerprint == before.fingerprint


def test_blank_masks_are_named(footage, tmp_path, prepare):
    blank = images.encode_mask(np.zeros((128, 64), np.uint8))
    for mask in (source := footage("s", "001")).glob("masks/*/*/*/*"):
        write(mask, blank)
    assert "show no body" in prepare(source, tmp_path / "with frames").notes[0]
    shutil.rmtree(source / "frames")
    with pytest.raises(InputError, match="No mask shows a body"):
        prepare(source, tmp_path / "without")


def test_appending_keeps_unfinished_work_and_tells_alike_walks_apart(
    footage, tmp_path, prepare, monkeypatch
):
    first, second = footage("a", "001", "002"), footage("b", "003")
    for walk in (*first.glob("*/*/*/*"), *second.glob("*/*/*/*")):  # all begin with one image
        start = min(walk.iterdir())
        write(start, min((first / walk.parts[-4] / "001/view000/walk1").iterdir()).read_bytes())
    with interrupted(monkeypatch, shards, "_load", lambda each, *_: each.labels.person == "002"):
        prepare(first, tmp_path / "data")
    with pytest.raises(InputError, match="unfinished, and from another source"):
        prepare(second, tmp_path / "data", append=True)
    assert (prepare(first, tmp_path / "data").tracklets, prepare.written) == (12, [1])
    assert prepare(second, tmp_path / "data", append=True).tracklets == 18


def test_people_added_one_by_one_reach_both_splits_despite_old_damage(footage, tmp_path, prepare):
    write(footage("s", "001") / "frames/001/bad/walk/1.jpg")
    for person in range(2, 11):
        footage("s", f"{person:03d}")
        summary = prepare(tmp_path / "s", tmp_path / "data", append=True)
    assert (summary.splits["test"].people, summary.skipped) == (3, 1)
    shutil.copytree(
        tmp_path / "s/frames/001/view000",
        tmp_path / "s/frames/001/other",
        ignore=lambda _, names: sorted(names)[1:],
    )
    assert prepare(tmp_path / "s", tmp_path / "data", append=True).tracklets == 61


def test_an_outage_is_not_remembered_as_a_bad_file(footage, tmp_path, prepare, monkeypatch):
    def failing(*_):
        raise OSError(errno.EIO, "Input/output error")

    source = footage("s", "001")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
        patch.setattr(storage, "open", failing, raising=False)
        prepare(source, tmp_path / "data")
    assert prepare(source, tmp_path / "data").skipped == 0


def test_a_folder_with_leftovers_stays_ours(footage, tmp_path, prepare, monkeypatch):
    write(tmp_path / "data" / schema.UNFINISHED)
    write(tmp_path / "data/shards/.00000-g1-0123456789ab.parquet.0123abcd.partial/half")
    with interrupted(monkeypatch, shards, "_load", lambda *_: True):
        prepare(source := footage("s", "001"), tmp_path / "data")
    prepare(source, tmp_path / "data")
    assert len(files(tmp_path / "data")) == 4
