import unicodedata

import pytest

from data_prep.errors import InputError
from data_prep.labels import Labels, check_test_people_are_unseen, draw_test_people
from data_prep.layouts import read_source
from data_prep.layouts import source as listing
from data_prep.layouts.folders import KINDS

CLEAN = "person,camera,split,frames\n007,north,train,a/1\nZoë,south,test,b/1\n"


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def read_table(root, text):
    touch(root, "a/1/1.jpg", "b/1/1.jpg")
    (root / "tracklets.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [tracklet.labels for tracklet in read_source(root).tracklets]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("person,camera", '"Person","CAMERA"').replace("train", "Train"),
        "Walks, filmed in May\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        "notes,frames,split,camera,person\nx,b/1/,test,south,Zoë\ny,./a/1,train,north,007",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read_table(tmp_path, text) == [
        Labels("a/1", "007", "north", "train"),
        Labels("b/1", "Zoë", "south", "test"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (CLEAN.splitlines()[0], "lists no folder"),
        (CLEAN.encode("cp1252"), "Save it as CSV UTF-8"),
        (CLEAN.replace("split", "splits"), "Did you mean 'split'"),
        (CLEAN.replace("split", "frames"), "two columns"),
        (CLEAN.replace("train", "trian"), "line 2.*Did you mean 'train'"),
        (CLEAN.replace("test", ""), "line 3 has the split ''"),
        (CLEAN.replace("007", ""), "line 2 has no person"),
        (CLEAN.replace("south", "North"), "letter case"),
        (CLEAN.replace("b/1", "c/1"), "line 3: there is no folder"),
        (CLEAN.replace("b/1", "a/1"), "already named on line 2"),
        (CLEAN.replace("b/1", ""), "line 3 names no folder"),
        (CLEAN.replace("Zoë", "Doe, Zoë"), "more cells"),
    ],
)
def test_unclear_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(tmp_path, text)


def test_a_typed_name_finds_the_folder_that_macos_stored(tmp_path):
    touch(tmp_path, unicodedata.normalize("NFD", "Zoë/1.jpg"))
    assert read_table(tmp_path, CLEAN.replace("b/1", "Zoë"))[0].person == "Zoë"


def test_folders_pair_frames_and_masks_and_ignore_clutter(tmp_path):
    walk = "Zoë/cam 1/walk"
    frames = [f"Frames/{walk}/{name}" for name in ("10.JPG", "2.jpg", "Thumbs.db", "._2.jpg")]
    touch(tmp_path, *frames, f"masks/{walk}/m_0002.png", "masks/__MACOSX/a/b/1.png")
    (tracklet,) = read_source(tmp_path).tracklets
    assert tracklet.labels == Labels(walk, "Zoë", "cam 1", "")
    assert tracklet.frames.names == {2: "2.jpg", 10: "10.JPG"}
    assert tracklet.masks.names == {2: "m_0002.png"}


@pytest.mark.parametrize(
    "names",
    [
        {7: "07_cam1", 8: "08_cam1"},
        {1: "f0001_0.91", 2: "f0002_0.47", 3: "f0003_0.66"},
        {1: "x90_0001", 2: "x52_0002", 3: "x52_0003"},
        {1000: "5_1000", 1040: "6_1040"},
    ],
)
def test_the_number_that_counts_frames_is_the_frame_number(tmp_path, names):
    touch(tmp_path, *(f"p/c/t/{name}.jpg" for name in names.values()))
    found = read_source(tmp_path).tracklets[0].frames.names
    assert found == {number: f"{name}.jpg" for number, name in names.items()}


def test_other_datasets_are_not_silently_taken_for_folders(tmp_path):
    touch(tmp_path, "a/test/MOT17-01/img1/1.jpg", "a/test/MOT17-01/seqinfo.ini")
    with pytest.raises(InputError, match="no file of boxes"):
        read_source(tmp_path / "a")
    assert "cameras" in read_source(touch(tmp_path / "b", "001/nm-01/090/1.jpg")).notes[0]


def test_stray_images_are_listed(tmp_path):
    source = read_source(touch(tmp_path, "p/c/t/1.jpg", "p/c/u/1.jpg", "p/portrait.jpg"))
    assert [item.path for item in source.skipped] == [str(tmp_path / "p")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "has no images"),
        (["Jos\udce9/c/t/1.jpg"], "not UTF-8"),
        (["p/t/1.jpg"], "2 folders deep, not 3.*further out"),
        (["all/p/c/t/1.jpg"], "4 folders deep, not 3.*further in"),
        (["frames/p/t/1.jpg"], "2 folders deep"),
        (["images/p/c/t/1.jpg", "masks/p/c/t/1.png"], "images holds images.*Rename"),
        (["p/c/t/1.jpg", "p/c/t/01.jpg"], "order of the images"),
        (["p/c/t/2.jpg", "p/c/t/2 (1).jpg"], "order of the images"),
        (["frames/p/c/t/40.jpg", "masks/p/c/t/1.png"], "no number in common"),
        ([f"p/c/t/{time}.jpg" for time in ("16.967", "17.000", "17.033")], "order of the images"),
        ([f"p/c/t/{time}.jpg" for time in ("12-59-59", "13-00-00", "13-00-01")], "order of the"),
        (
            [f"{top}/p/c/t/{n + (top == 'frames')}.png" for top in KINDS for n in range(3)],
            "all off by 1",
        ),
    ],
)
def test_wrong_folders_name_the_remedy(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_source(touch(tmp_path, *files))


def test_an_overlong_tracklet_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FRAMES_PER_TRACKLET", 1)
    with pytest.raises(InputError, match="over the limit"):
        read_source(touch(tmp_path, "p/c/t/1.jpg", "p/c/t/2.jpg"))


def test_test_people_are_drawn_by_seed_from_those_on_several_cameras():
    labels = [Labels("", str(n), "a", "") for n in range(20)]
    labels += [Labels("", str(n), "b", "") for n in range(12)]
    drawn = draw_test_people(labels, 0.3, seed=0)
    assert len(drawn) == 6
    assert all(int(person) < 12 for person in drawn)
    assert drawn == draw_test_people(labels[::-1], 0.3, 0) != draw_test_people(labels, 0.3, 1)


def test_training_keeps_people_who_can_be_matched():
    labels = [Labels("", str(n), "a", "") for n in range(210)]
    labels += [Labels("", str(n), "b", "") for n in range(60)]
    drawn = draw_test_people(labels, 0.3, seed=0)
    assert (len(drawn), sum(int(person) < 60 for person in drawn)) == (63, 30)


@pytest.mark.parametrize("splits", [("train", "test"), ("val", "gallery")])
def test_a_person_on_both_sides_is_refused(splits):
    with pytest.raises(InputError, match="both training and test"):
        check_test_people_are_unseen([Labels("", "1", "a", split) for split in splits])
