"""No training person is tested unannounced, and nobody is refused for a stranger's sake."""

import shutil
import unicodedata
from itertools import pairwise

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

from data_prep import images, sketches
from data_prep.dataset import Dataset, combine
from data_prep.errors import InputError
from data_prep.walkers import write_walkers
from jobs.divisions import training_data
from jobs.folds import held_out_people
from jobs.selection import note_unlabelled_training, seen_test_people
from tests.data_prep.test_video import boxes
from tests.reid_models.cases import plan_for
from tests.support import ROOT, write_dataset
from tests.trees import write, write_video

WALK = "001/view000/walk1"


def table(folder, *rows, columns=("frames", "masks")):
    """Each row is a person, a split and a walk."""
    lines = [f"{p},a,{s}," + ",".join(f"{c}/{walk}" for c in columns) for p, s, walk in rows]
    return write(
        folder / "tracklets.csv", "\n".join([f"person,camera,split,{','.join(columns)}", *lines])
    )


def copy_walk(folder, name, change=lambda files: files):
    for kind in ("frames", "masks"):
        for number, file in enumerate(change(sorted((folder / kind / WALK).iterdir())), 100):
            write(folder / kind / name / f"{number}{file.suffix}", file.read_bytes())
    return name


CHANGES = {
    "renumbered": list,
    "one dropped": lambda f: f[1:],
    "half": lambda f: f[::2],
    "one": lambda f: f[:1],
}


@pytest.mark.parametrize("columns", [["frames"], ["masks"], ["frames", "masks"]], ids="+".join)
@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_under_another_name_is_found(change, columns, dataset, footage, tmp_path, prepare):
    copy = copy_walk(source := footage("s", "001"), "copy", CHANGES[change])
    both = table(source, ("001", "train", WALK), ("x", "test", copy), columns=columns)
    with pytest.raises(InputError, match="hold the same images, so a training person"):
        prepare(both, tmp_path / "both")
    same_side = table(source, ("001", "train", WALK), ("x", "train", copy), columns=columns)
    assert "repeat another person's" in prepare(same_side, tmp_path / "both").notes[0]

    other = write_dataset(table(source, ("x", "test", copy), columns=columns), tmp_path / "other")
    assert seen_test_people(other, plan_for("gaitset", dataset).description) == ["x"]
    with pytest.raises(InputError, match="trained on and tested"):
        combine([dataset, other])
    shutil.copytree(dataset.path, tmp_path / "grown")
    with pytest.raises(InputError, match=r"the same images|with other labels"):
        prepare(source / "tracklets.csv", tmp_path / "grown", append=True)
    assert Dataset(tmp_path / "grown").fingerprint == dataset.fingerprint


def test_sketches_find_clips_of_long_tracklets_and_no_strangers():
    rng = np.random.default_rng(0)
    frames = [images.encode_frame(rng.integers(0, 255, (8, 8, 3), np.uint8)) for _ in range(600)]

    def sketch(files):
        none = [None] * len(files)
        stored = sketches.sketch({"frames": files, "masks": none, "silhouettes": none})
        return sketches.Sketches([stored["frames_sketch"]], [""], ["somebody"]).of(0)[0]

    whole = sketch(frames[:300])
    for start in range(0, 300, 50):
        clip = sketch(frames[start : start + 50])
        assert (clip.is_among(whole.hashes), whole.is_among(clip.hashes)) == (True, True)
    assert not sketch([*frames[300:307], frames[0]]).is_among(sketch(frames[:1]).hashes)
    assert not sketch(frames[300:]).is_among(whole.hashes)


def test_the_same_masks_give_away_frames_that_were_saved_again(footage, tmp_path, prepare):
    copy = copy_walk(source := footage("s", "001"), "copy")
    for file in (source / "frames/copy").iterdir():
        write(file, images.encode_frame(images.decode_frame(file.read_bytes()) // 2))
    with pytest.raises(InputError, match="hold the same images"):
        prepare(table(source, ("001", "train", WALK), ("x", "test", copy)), tmp_path / "data")


def test_a_blank_walk_does_not_stop_another_persons_append(footage, tmp_path, prepare):
    for person in ("001", "002"):
        shutil.rmtree(footage(person, person) / "frames")
        for file in tmp_path.glob(f"{person}/masks/*/view000/walk1/*"):
            write(file, images.encode_mask(np.zeros((128, 64), np.uint8)))
    counts = [
        prepare(tmp_path / p, tmp_path / "d", append=True).tracklets for p in ["001", "002"] * 2
    ]
    assert counts == [6, 12, 12, 12]


def test_an_older_benchmarks_footage_is_known_without_reading_it(tmp_path):
    old = shutil.copytree(ROOT / "tests/stored/version-2/dataset", tmp_path / "old")
    manifest = old / "manifest.json"
    write(manifest, manifest.read_text().replace('"layout": "table"', '"layout": "mars"'))
    shutil.rmtree(old / "shards")
    copy = Dataset(ROOT / "tests/stored/version-2/dataset")
    assert [copy.is_among(i, Dataset(old).signatures(0)) for i in (0, 2)] == [True, False]


def test_an_appended_val_split_joins_the_people_who_were_held_out(dataset, tmp_path, prepare):
    shutil.copytree(dataset.path, tmp_path / "data")
    write_walkers(tmp_path / "new", 2, 0, views=(0, 90), walks=1, frames=2, seed=7)
    rows = (
        (tmp_path / "new/tracklets.csv").read_text().replace("train", "val").replace("\n0", "\n9")
    )
    prepare(write(tmp_path / "new/tracklets.csv", rows), tmp_path / "data", append=True)
    before, after = (
        set(plan_for("gaitset", each, "train.validation=held-out").description.validated_on)
        for each in (dataset, Dataset(tmp_path / "data"))
    )
    assert (len(before), after) == (2, before | {"901", "902"})


@pytest.mark.parametrize("kind", ["blank", "full", "box", "one outline for all"])
def test_masks_that_show_nobody_make_no_two_people_one(kind, tmp_path):
    mask = np.zeros((128, 64), np.uint8) + np.uint8(255 * (kind == "full"))
    mask[10:120, 20:44] |= np.uint8(255 * (kind == "box"))
    if kind == "one outline for all":
        cv2.ellipse(mask, (32, 64), (20, 55), 0, 0, 360, 255, cv2.FILLED)
    made = []
    for seed in (1, 2):
        write_walkers(tmp_path / f"s{seed}", 4, 1, views=(0, 90), walks=1, frames=3, seed=seed)
        for file in tmp_path.glob(f"s{seed}/masks/*/*/*/*"):
            write(file, images.encode_mask(mask))
        made.append(write_dataset(tmp_path / f"s{seed}", tmp_path / f"d{seed}"))
    assert (len(combine(made)), any("repeat" in n for n in made[0].manifest.notes)) == (20, False)
    made[1].labels = [type(x)(x.tracklet, x.person, x.camera, "test") for x in made[1].labels]
    assert seen_test_people(made[1], plan_for("appearance", made[0]).description) == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("José", unicodedata.normalize("NFD", "José")),
        ("007", "007 "),
        ("a b", "a\u00a0b\u200b"),
        ("a b", "a\tb\x1a"),
    ],
)
@pytest.mark.parametrize("swapped", [False, True])
def test_names_that_read_the_same_are_one_person(
    first, second, swapped, footage, tmp_path, prepare
):
    first, second = (second, first) if swapped else (first, second)
    for day, person, name in (("monday", "001", first), ("tuesday", "002", second)):
        for kind in footage(day, person).iterdir():
            (kind / person).rename(kind / name)
        summary = prepare(tmp_path / day, tmp_path / "data", append=True)
    assert (summary.people, summary.tracklets, len(summary.splits)) == (1, 12, 1)
    assert "reads the same" in summary.notes[0]
    assert prepare(tmp_path / "tuesday", tmp_path / "data", append=True).tracklets == 12

    rows = (first, "train", WALK), (second, "test", "002/view000/walk1")
    with pytest.raises(InputError, match="both training and test"):
        prepare(table(footage("s", "001", "002"), *rows), tmp_path / "other")


def test_names_that_may_be_one_are_announced(footage, tmp_path, prepare):
    rows = ("7", "train", WALK), ("007", "test", "002/view000/walk1")
    assert (
        "two people" in prepare(table(footage("s", "001", "002"), *rows), tmp_path / "d").notes[0]
    )
    for kind in footage("t", "001", "002").iterdir():
        (kind / "001").rename(kind / "Anna")
        (kind / "002").rename(kind / "anna")
    with pytest.raises(InputError, match="letter case"):
        prepare(tmp_path / "t", tmp_path / "other")


def test_unlabelled_tracks_are_on_neither_side(tmp_path, prepare, capsys):
    rng = np.random.default_rng(0)
    write_video(tmp_path / "s/hall.avi", list(rng.integers(0, 255, (40, 64, 96, 3), np.uint8)))
    write(tmp_path / "s/hall.txt", boxes({n: range(4 * n - 3, 4 * n + 1) for n in range(1, 11)}))
    assert [*prepare(tmp_path / "s", tmp_path / "bare").splits] == ["unlabelled"]
    learned = plan_for("appearance", training_data([Dataset(tmp_path / "bare")], None, None)[0])
    assert len(learned.training) == 10

    write(tmp_path / "s/people.csv", "track,person\n" + "".join(f"{n},p{n}\n" for n in range(1, 8)))
    splits = prepare(tmp_path / "s", tmp_path / "some").splits
    assert {k: v.people for k, v in splits.items()} == {"train": 5, "test": 2, "unlabelled": 3}
    some, _ = training_data([Dataset(tmp_path / "some")], None, None)
    careful = plan_for("appearance", some)
    assert len(careful.training) == 5
    capsys.readouterr()
    note_unlabelled_training(some, careful.description)
    assert capsys.readouterr().err == ""
    note_unlabelled_training(some, learned.description)
    assert "learned from 3 tracks" in capsys.readouterr().err


def test_appending_leaves_the_validation_people_where_they_are(footage, dataset, tmp_path, prepare):
    write_walkers(tmp_path / "all", 24, 0, views=(0, 90), walks=1, frames=1, seed=5)
    header, *rows = (tmp_path / "all/tracklets.csv").read_text().splitlines()
    rows.append(rows.pop(1))  # a training person whom a second camera sees only at the end

    def folds(data):
        return [held_out_people(data, data.in_splits("train"), fold, 3) for fold in range(3)]

    history = []
    for count in (17, 19, 21, 33, 48):
        grown = write(tmp_path / "all/tracklets.csv", "\n".join([header, *rows[:count]]))
        prepare(grown, tmp_path / "data", append=True)
        data = Dataset(tmp_path / "data")
        history.append((set(data.manifest.people), folds(data), folds(combine([data, dataset]))))
    for (people, alone, joint), (_, later, later_joint) in pairwise(history):
        assert [fold & people for fold in later] == alone
        added = set().union(*later_joint) - set().union(*joint)
        assert [fold - added for fold in later_joint] == joint
    assert sorted(map(len, history[-1][1])) == [7, 8, 8]


def test_cameras_that_are_appended_one_by_one_can_be_validated_on(source, tmp_path, prepare):
    for view in ("view000", "view045"):
        for walk in source.glob(f"masks/*/{view}"):
            shutil.copytree(walk, tmp_path / view / walk.relative_to(source))
        prepare(tmp_path / view, tmp_path / "data", append=True)
    data = Dataset(tmp_path / "data")
    assert len(held_out_people(data, data.in_splits("train"), 0, 3)) == 3


@pytest.mark.parametrize("version", [2, 3])
def test_large_masks_that_begin_alike_are_told_apart(version, tmp_path, prepare):
    def masks(day, left):
        for number in range(3):
            mask = np.zeros((480, 640), np.uint8)  # a BMP begins with its lowest rows
            cv2.ellipse(mask, (left + 9 * number, 150), (30, 100), 0, 0, 360, 255, cv2.FILLED)
            write(
                tmp_path / day / f"masks/007/a/walk/{number}.bmp",
                cv2.imencode(".bmp", mask)[1].tobytes(),
            )
        return tmp_path / day

    prepare(masks("monday", 100), target := tmp_path / "data")
    if version == 2:
        index = pq.read_table(path := target / Dataset(target).manifest.index)
        halved = [[index["origin"][0].as_py()[:32]]]
        pq.write_table(index.drop_columns("origin").append_column("origin", halved), path)
    assert prepare(masks("a copy", 100), target, append=True).tracklets == 1
    assert prepare(masks("tuesday", 300), target, append=True).tracklets == 2
    with pytest.raises(InputError, match="not known to be the same"):
        prepare(masks("monday", 400), target, append=True)


def test_sequences_with_the_same_boxes_and_beginnings_are_told_apart(tmp_path, prepare):
    def sequence(name, grey):
        scene = np.zeros((480, 640, 3), np.uint8)
        scene[:100] = grey
        for number in (1, 2):
            write(tmp_path / name / f"img1/{number}.bmp", cv2.imencode(".bmp", scene)[1].tobytes())
        write(tmp_path / name / "gt.txt", boxes({1: [1, 2]}))

    for name, grey in (("a/north", 50), ("a/south", 100), ("b/east", 150)):
        sequence(name, grey)
    counts = [prepare(tmp_path / each, tmp_path / "d", append=True).tracklets for each in "abab"]
    assert counts == [2, 3, 3, 3]
